"""Running code for its shapes alone, whatever devices its tensors are on."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import interpreting
from typedtensor.primitives.base import Call
from typedtensor.runtime.devices import ABSENT, META, Array, DeviceError, placed


def _on_meta(tensor: TensorBase[Any, Any]) -> TensorBase[Any, Any]:
    spec = tensor._spec
    return wrap(ABSENT, spec if spec.device is META else placed(spec.shape, spec.dtype, META))


class _ShapesOnly:
    has_values = False

    def operands(self, operands: Sequence[Any]) -> Sequence[Any]:
        return [_on_meta(x) if isinstance(x, TensorBase) else x for x in operands]

    def run(self, call: Call, arrays: Sequence[Any], recording: int) -> Array:
        return ABSENT

    def write(self, target: TensorBase[Any, Any], source: TensorBase[Any, Any], at: object = None) -> None:
        pass

    def rebind(self, tensor: TensorBase[Any, Any], node: object) -> None:
        pass

    def as_of(self, array: Array, spec: object, clock: int) -> Array:
        return ABSENT

    def random_key(self, device: str) -> int:
        return 0

    def observe(self, owner: object, name: str, value: object) -> None:
        pass

    def assigning(self, owner: object, name: str) -> None:
        pass

    def values_of(self, op: str, tensor: TensorBase[Any, Any]) -> Array:
        self.forbid(op)

    def forbid(self, op: str) -> None:
        raise DeviceError(f"{op}: there are no values to read while only shapes are being checked")


def shapes_only() -> AbstractContextManager[None]:
    """A context in which every tensor counts as `"meta"`: rules run, and nothing is computed, written or drawn."""
    return interpreting(_ShapesOnly())
