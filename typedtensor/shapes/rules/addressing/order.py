"""Sorting, and picking the best few."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import Symbolic, provably_less, show
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


def _require_flag(op: str, role: str, value: bool) -> None:
    if not isinstance(value, Symbolic):  # The shape does not depend on it.
        checks.flag(op, role, value)


@rule("Tensor.sort", traits=Trait.MIXES_ALONG_AXIS | Trait.COPIES)
def sort(op: str, x: Spec, axis: int = -1, descending: bool = False) -> Spec:
    checks.require_real(op, x.dtype)
    checks.axis_of(op, x.shape, axis)
    _require_flag(op, "descending", descending)
    return x


@rule("Tensor.argsort", traits=Trait.MIXES_ALONG_AXIS | Trait.COPIES)
def argsort(op: str, x: Spec, axis: int = -1, descending: bool = False) -> Spec:
    return Spec(sort(op, x, axis, descending).shape, i64)


@rule("Tensor.topk", traits=Trait.MIXES_ALONG_AXIS)
def topk(op: str, x: Spec, k: int, axis: int = -1, largest: bool = True) -> tuple[Spec, Spec]:
    axis, k = checks.axis_of(op, x.shape, axis), checks.size(op, "k", k)
    checks.require_real(op, x.dtype)
    _require_flag(op, "largest", largest)
    if provably_less(x.shape[axis], k):
        raise ShapeError(f"{op}: k is {k}, but axis {axis} of {show(x.shape)} has only {x.shape[axis]} to choose from")
    shape = checks.resized(x.shape, axis, k)
    return Spec(shape, x.dtype), Spec(shape, i64)
