"""Ops that are functions, because no one operand owns them."""

from collections.abc import Sequence
from typing import Any, Literal, cast

from typedtensor.core.advice import with_advice
from typedtensor.core.autograd.views import current
from typedtensor.core.autograd.writes import update, write
from typedtensor.core.base import require_tensor
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, is_recording, run_rule
from typedtensor.core.methods.closures import Closure, apply_closure, formula_of
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.fusible.elementwise import ATAN2, MAXIMUM, MINIMUM, WHERE
from typedtensor.primitives.products import GEMM
from typedtensor.primitives.views import CONCAT
from typedtensor.shapes import checks
from typedtensor.shapes.axes import AxisLike, position_of
from typedtensor.shapes.dtypes import bool_
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules.arranging import grid_axes


def where(mask: Tensor[Any, bool_], a: Tensor[Any, E] | float, b: Tensor[Any, E] | float) -> Tensor[Any, E]:
    """`a` where the mask is true, and `b` elsewhere.

    >>> x = tt.tensor([-1.0, 2.0])
    >>> tt.where(x > 0, x, 0.0).tolist()
    [0.0, 2.0]
    """
    return apply(WHERE, mask, a, b)


def maximum(a: Tensor[Any, E] | float, b: Tensor[Any, E] | float) -> Tensor[Any, E]:
    """The larger of each pair. NaN wins, and a tie shares the gradient.

    >>> tt.maximum(tt.tensor([1, 5]), tt.tensor([3, 2])).tolist()
    [3, 5]
    """
    return apply(MAXIMUM, a, b)


def minimum(a: Tensor[Any, E] | float, b: Tensor[Any, E] | float) -> Tensor[Any, E]:
    """The smaller of each pair. NaN wins, and a tie shares the gradient.

    >>> tt.minimum(tt.tensor([1, 5]), 2).tolist()
    [1, 2]
    """
    return apply(MINIMUM, a, b)


def atan2(y: Tensor[Any, E] | float, x: Tensor[Any, E] | float) -> Tensor[Any, E]:
    """The angle of each point (x, y), in radians from -π to π. At the origin its slopes are 0.

    >>> round(tt.atan2(tt.tensor(0.0), -1.0).item(), 4)
    3.1416
    """
    return apply(ATAN2, y, x)


def gemm(a: Tensor[Any, E], b: Tensor[Any, E], transpose_a: bool = False, transpose_b: bool = False) -> Tensor[Any, E]:
    """`a @ b` for matrices or stacks, with the last two axes of either swapped first.

    >>> tt.gemm(tt.ones((2, 3)), tt.ones((4, 3)), transpose_b=True).shape
    (2, 4)
    """
    return apply(GEMM, a, b, params=(transpose_a, transpose_b))


@with_advice("torch.cat")
def concat(tensors: Sequence[Tensor[Any, E]], axis: AxisLike = 0) -> Tensor[Any, E]:
    """The tensors end to end along an axis that they have.

    >>> tt.concat((tt.arange(2), tt.arange(3))).tolist()
    [0, 1, 0, 1, 2]
    """
    if not isinstance(tensors, tuple | list):
        run_rule("concat", tensors, axis)
    return apply(CONCAT, *tensors, params=(cast(int, axis),))


@with_advice("torch.stack")
def stack(tensors: Sequence[Tensor[Any, E]], axis: AxisLike = 0) -> Tensor[Any, E]:
    """Tensors of one shape, side by side along a new axis.

    >>> tt.stack((tt.arange(2), tt.arange(2)), axis=1).tolist()
    [[0, 0], [1, 1]]
    """
    if not isinstance(tensors, tuple | list):
        run_rule("stack", tensors, axis)
    return _stacked(axis, *tensors)


@composite
def _stacked(axis: AxisLike, *tensors: Tensor[Any, E]) -> Tensor[Any, E]:
    shape = run_rule("stack", tensors, axis).shape
    if isinstance(axis, type):  # The new axis goes before the named one.
        axis = position_of("stack", shape[1:], axis)
    return concat([tensor.unsqueeze(axis) for tensor in tensors], axis)


def add_unary_grad(x: Tensor[S, E], x_grad: Tensor[S, E], out_grad: Tensor[S, E], df: Closure) -> None:
    """`x_grad += out_grad * df(x)`, in place and in one kernel.

    >>> total = tt.ones((2,))
    >>> tt.add_unary_grad(tt.tensor([1.0, 2.0]), total, tt.ones((2,)), lambda v: 2 * v)
    >>> total.tolist()
    [3.0, 5.0]
    """
    op = "add_unary_grad"
    run_rule(op, x, x_grad, out_grad)
    if is_recording() and any(current(each)._node is not None for each in (x, x_grad, out_grad)):
        write(x_grad, x_grad + out_grad * apply_closure("apply_fn", x, df, None), op)
        return
    update(op, lambda total, value, g: total + g * formula_of(op, df, value), [x_grad], x, out_grad)


@composite
def outer(a: Tensor[Any, E], b: Tensor[Any, E]) -> Tensor[tuple[Any, Any], E]:
    """(M) and (N) -> (M, N): the product of each pair of elements.

    >>> tt.outer(tt.tensor([1, 2]), tt.tensor([1, 10])).tolist()
    [[1, 10], [2, 20]]
    """
    run_rule("outer", a, b)
    return a.unsqueeze(1) * b.unsqueeze(0)


@composite
def diff(x: Tensor[Any, E], n: int = 1, axis: AxisLike = -1) -> Tensor[Any, E]:
    """Each element less the one before it along an axis, `n` times over. For bools, whether the two differ.

    >>> tt.diff(tt.tensor([1, 4, 9])).tolist()
    [3, 5]
    """
    run_rule("diff", x, n, axis)
    leading = (slice(None),) * checks.axis_of("diff", x.shape, axis)
    for _ in range(min(n, x.shape[len(leading)])):
        later, earlier = x[(*leading, slice(1, None))], x[(*leading, slice(-1))]
        x = later ^ earlier if x._spec.dtype is bool_ else later - earlier
    return x


def meshgrid(*vectors: Tensor[Any, E], indexing: Literal["ij", "xy"]) -> tuple[Tensor[Any, E], ...]:
    """Each vector repeated over the grid that all of them span.

    With `"ij"` the grid's axes are in the vectors' order, and with `"xy"` the first two are swapped.

    >>> rows, columns = tt.meshgrid(tt.arange(2), tt.arange(3), indexing="ij")
    >>> rows.tolist(), columns.tolist()
    ([[0, 0, 0], [1, 1, 1]], [[0, 1, 2], [0, 1, 2]])
    """
    for vector in vectors:
        require_tensor("meshgrid", vector)
    specs = RULES["meshgrid"](*(vector._spec for vector in vectors), indexing=indexing)
    lines = [
        vector.reshape(checks.replaced((1,) * len(vectors), axis, *vector.shape))
        for vector, axis in zip(vectors, grid_axes("meshgrid", len(vectors), indexing), strict=True)
    ]
    return tuple(line.broadcast_to(spec.shape).clone() for line, spec in zip(lines, specs, strict=True))
