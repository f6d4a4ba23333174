"""Writing by index, and reducing by segment."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims, has_rank, show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.addressing.indexing import replace_dim
from typedtensor.shapes.rules.elementwise import operand_dtype
from typedtensor.shapes.rules.reductions import total
from typedtensor.shapes.spec import Operand, Spec
from typedtensor.shapes.traits import Trait


def _require_index(op: str, index: Spec, role: str = "index", is_flat: bool = False) -> None:
    checks.require_tensors(op, index)
    checks.require_integer(op, index.dtype, role)
    if is_flat and has_rank(index.shape):
        checks.require_rank(op, index, 1, role=role)


def _require_values(op: str, x: Spec, index: Spec, values: Operand, wanted: Dims) -> None:
    if isinstance(values, Spec) and (len(values.shape) != len(wanted) or values.shape != wanted):
        raise ShapeError(
            f"{op}: for tensor {show(x.shape)} and index {show(index.shape)}, "
            f"the values must have shape {show(wanted)}, got {show(values.shape)}"
        )


@rule("Tensor.scatter", traits=Trait.COPIES)
def scatter(op: str, x: Spec, index: Spec, values: Operand) -> Spec:
    """The values have the shape of `x.gather(index)`, which is `ReplaceDim`."""
    _require_index(op, index)
    operand_dtype(op, x, values)
    _require_values(op, x, index, values, replace_dim(x.shape, index.shape, op))
    return x


@rule("Tensor.scatter_add", traits=Trait.COPIES)
def scatter_add(op: str, x: Spec, index: Spec, values: Operand) -> Spec:
    checks.require_arithmetic(op, x.dtype)
    return scatter(op, x, index, values)


@rule("Tensor.index_copy", traits=Trait.COPIES)
def index_copy(op: str, x: Spec, axis: int, index: Spec, values: Operand) -> Spec:
    _require_index(op, index, is_flat=True)
    operand_dtype(op, x, values)
    _require_values(op, x, index, values, checks.replaced(x.shape, checks.axis_of(op, x.shape, axis), index.shape[0]))
    return x


@rule("Tensor.index_add", traits=Trait.COPIES)
def index_add(op: str, x: Spec, axis: int, index: Spec, values: Operand) -> Spec:
    checks.require_arithmetic(op, x.dtype)
    return index_copy(op, x, axis, index, values)


def segments(op: str, x: Spec, ids: Spec, count: int) -> Spec:
    _require_index(op, ids, "ids", is_flat=True)
    rows = x.shape[checks.axis_of(op, x.shape, 0)]
    if has_rank(ids.shape) and ids.shape[0] != rows:
        raise ShapeError(f"{op}: the ids {show(ids.shape)} must have one element for each row of {show(x.shape)}")
    return Spec(checks.within_limits(op, checks.replaced(x.shape, 0, checks.size(op, "count", count))), x.dtype)


@rule("Tensor.segment_max")
def segment_max(op: str, x: Spec, ids: Spec, count: int) -> Spec:
    checks.require_real(op, x.dtype)
    return segments(op, x, ids, count)


@rule("Tensor.segment_sum")
def segment_sum(op: str, x: Spec, ids: Spec, count: int) -> Spec:
    return Spec(segments(op, x, ids, count).shape, total(op, x).dtype)


@rule("Tensor.segment_mean")
def segment_mean(op: str, x: Spec, ids: Spec, count: int) -> Spec:
    checks.require_floating(op, x.dtype)
    return segments(op, x, ids, count)


@rule("Tensor.segment_softmax")
def segment_softmax(op: str, x: Spec, ids: Spec, count: int) -> Spec:
    segment_mean(op, x, ids, count)
    return x
