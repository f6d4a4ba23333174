"""Ops whose result has a size that only the values decide."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import UNKNOWN, fresh, has_rank, show
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


@rule("Tensor.nonzero", traits=Trait.COUNTS_MASK)
def nonzero(op: str, x: Spec) -> Spec:
    return Spec((fresh(), len(x.shape) if has_rank(x.shape) else UNKNOWN), i64)


@rule("Tensor.compress", traits=Trait.COUNTS_MASK | Trait.PICKS)
def compress(op: str, x: Spec, mask: Spec) -> Spec:
    checks.require_tensors(op, mask)
    checks.require_mask(op, mask.dtype)
    if has_rank(mask.shape):
        checks.require_rank(op, mask, 1, role="mask")
        if x.shape[checks.axis_of(op, x.shape, 0)] != mask.shape[0]:
            raise ShapeError(f"{op}: the mask {show(mask.shape)} must have one element for each row of {show(x.shape)}")
    return Spec(checks.replaced(x.shape, 0, fresh()), x.dtype)
