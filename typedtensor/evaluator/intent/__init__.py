"""The checks of intent: bugs that keep every size right."""

from collections.abc import Hashable
from typing import Any


class Intent:
    def judge(self, call: Any) -> Hashable:
        return None

    def join(self, a: Any, b: Any) -> Hashable:
        return None

    def finish(self) -> None:
        return None
