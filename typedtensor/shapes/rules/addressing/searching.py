"""Finding values among others, and counting them."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import fresh
from typedtensor.shapes.dtypes import bool_, i64
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import operand_dtype
from typedtensor.shapes.rules.reductions import total
from typedtensor.shapes.spec import Operand, Spec
from typedtensor.shapes.traits import Trait


@rule("searchsorted", traits=Trait.COPIES)
def searchsorted(op: str, ordered: Spec, values: Operand, side: str = "left") -> Spec:
    checks.require_tensors(op, ordered)
    checks.require_rank(op, ordered, 1, role="sorted tensor")
    checks.require_real(op, operand_dtype(op, ordered, values))
    checks.require_choice(op, "side", side, "left", "right")
    return Spec(values.shape if isinstance(values, Spec) else (), i64)


@rule("isin", traits=Trait.KEEPS_AXES | Trait.COPIES)
def isin(op: str, x: Spec, members: Spec, invert: object = False) -> Spec:
    checks.require_tensors(op, x, members)
    checks.require_real(op, checks.common_dtype(op, x.dtype, members.dtype))
    return Spec(x.shape, bool_)


@rule("unique", traits=Trait.COPIES)
def unique(
    op: str, x: Spec, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Spec | tuple[Spec, ...]:
    checks.require_tensors(op, x)
    checks.require_real(op, x.dtype)
    distinct = (fresh(),)
    extras = [
        ("return_index", return_index, distinct),
        ("return_inverse", return_inverse, x.shape),
        ("return_counts", return_counts, distinct),
    ]
    wanted = [Spec(shape, i64) for role, value, shape in extras if checks.flag(op, role, value)]
    return (Spec(distinct, x.dtype), *wanted) if wanted else Spec(distinct, x.dtype)


@rule("bincount", traits=Trait.COPIES)
def bincount(op: str, x: Spec, weights: Spec | None = None, minlength: int = 0) -> Spec:
    checks.require_tensors(op, x)
    checks.require_integer(op, x.dtype, "tensor")
    checks.require_rank(op, x, 1)
    checks.size(op, "minlength", minlength)
    if weights is None:
        return Spec((fresh(),), i64)
    checks.require_tensors(op, weights)
    checks.require_real(op, weights.dtype)
    checks.common_shape(op, x.shape, weights.shape)
    return Spec((fresh(),), total(op, weights).dtype)
