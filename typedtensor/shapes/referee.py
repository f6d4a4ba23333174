"""Rules compare dims with `==`. For symbolic ones the checker answers, and notes what the answers rest on."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

REFEREE: ContextVar[Callable[[Any, Any], bool] | None] = ContextVar("referee", default=None)


class refereed:
    """Within this, it is `may_meet` that answers."""

    def __init__(self, may_meet: Callable[[Any, Any], bool] | None) -> None:
        self._may_meet = may_meet

    def __enter__(self) -> None:
        self._token = REFEREE.set(self._may_meet)

    def __exit__(self, *error: object) -> None:
        REFEREE.reset(self._token)
