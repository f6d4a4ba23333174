"""Subclasses that use, in their own way, names which their base class gained later."""

from collections.abc import Mapping
from typing import Any

import typedtensor as tt
from typedtensor import nn, optim


class Renaming(nn.Module):
    def load_state_dict(self, state: Mapping[str, tt.Tensor[Any, Any]]) -> None:
        super().load_state_dict({name.removeprefix("old."): value for name, value in state.items()})

    def astype(self, name: str) -> str:
        return name

    @property
    def store_as(self) -> str:
        return "safetensors"


class Convenient(optim.Adam):
    def update(
        self,
        loss: tt.Tensor[tt.Rank0, tt.f32],
    ) -> None:
        self.step(loss.backward())
