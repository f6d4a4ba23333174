"""Ops that work along axes."""

from contextlib import suppress
from typing import Any, cast

from typedtensor.shapes import checks
from typedtensor.shapes.dims import ANYTHING, UNKNOWN, AnyRank, Dims, Repeated, Symbolic, has_rank, is_literal, show
from typedtensor.shapes.dtypes import Integer, bool_, i64
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.registry import methods, rule
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


def reduced_shape(op: str, shape: Dims, axis: Any, keepdims: bool) -> Dims:
    keepdims = checks.flag(op, "keepdims", keepdims)
    if axis is None and not keepdims:
        return ()
    if not has_rank(shape):
        return cast(Dims, UNKNOWN)
    if isinstance(axis, Symbolic) and axis is not ANYTHING and not isinstance(axis, AnyRank | Repeated) and shape:
        return (UNKNOWN,) * (len(shape) - (not keepdims))
    axes = checks.axes_of(op, shape, axis)
    if keepdims:
        return tuple(1 if position in axes else dim for position, dim in enumerate(shape))
    return tuple(dim for position, dim in enumerate(shape) if position not in axes)


@rule("Tensor.sum", traits=Trait.REDUCTION | Trait.TOTALS)
def total(op: str, x: Spec, axis: Any = None, keepdims: bool = False) -> Spec:
    dtype = i64 if checks.is_kind(x.dtype, Integer, bool_) else x.dtype
    return Spec(reduced_shape(op, x.shape, axis, keepdims), dtype)


@rule("Tensor.prod", traits=Trait.REDUCTION)
def product(op: str, x: Spec, axis: Any = None, keepdims: bool = False) -> Spec:
    checks.require_real(op, x.dtype)
    return total(op, x, axis, keepdims)


@rule(*methods("cumsum cumprod"), traits=Trait.KEEPS_AXES | Trait.MIXES_ALONG_AXIS | Trait.COPIES)
def running_total(op: str, x: Spec, axis: int) -> Spec:
    with suppress(Undecided):  # The result is the same along any axis.
        checks.axis_of(op, x.shape, axis)
    return Spec(x.shape, (total if op == "cumsum" else product)(op, x).dtype)


@rule("Tensor.mean", traits=Trait.REDUCTION | Trait.TOTALS)
def mean(op: str, x: Spec, axis: Any = None, keepdims: bool = False) -> Spec:
    checks.require_inexact(op, x.dtype)
    return Spec(reduced_shape(op, x.shape, axis, keepdims), x.dtype)


@rule("Tensor.logsumexp", traits=Trait.REDUCTION)
def average(op: str, x: Spec, axis: Any = None, keepdims: bool = False) -> Spec:
    checks.require_real(op, x.dtype)
    return mean(op, x, axis, keepdims)


@rule(*methods("var std"), traits=Trait.REDUCTION)
def variance(op: str, x: Spec, axis: Any = None, keepdims: bool = False, ddof: int = 0) -> Spec:
    checks.size(op, "ddof", ddof)
    return average(op, x, axis, keepdims)


@rule("Tensor.norm", traits=Trait.REDUCTION | Trait.NORMALIZES)
def norm(op: str, x: Spec, axis: Any = None, keepdims: bool = False, p: object = 2) -> Spec:
    return average(op, x, axis, keepdims)


@rule(*methods("any all"), traits=Trait.REDUCTION)
def truth(op: str, x: Spec, axis: Any = None, keepdims: bool = False) -> Spec:
    return Spec(reduced_shape(op, x.shape, axis, keepdims), bool_)


@rule(*methods("max min"), traits=Trait.REDUCTION)
def extreme(op: str, x: Spec, axis: Any = None, keepdims: bool = False) -> Spec:
    checks.require_real(op, x.dtype)
    shape = reduced_shape(op, x.shape, axis, keepdims)
    if has_rank(x.shape):
        for position in checks.axes_of(op, x.shape, axis):
            if is_literal(x.shape[position], 0):
                raise ShapeError(f"{op}: axis {position} of {show(x.shape)} is empty, so it has no extreme")
    return Spec(shape, x.dtype)


@rule(*methods("argmax argmin"), traits=Trait.REDUCTION)
def place_of_extreme(op: str, x: Spec, axis: int, keepdims: bool = False) -> Spec:
    return Spec(extreme(op, x, checks.axis_of(op, x.shape, axis), keepdims).shape, i64)


@rule(
    *methods("softmax log_softmax"), traits=Trait.KEEPS_AXES | Trait.MIXES_ALONG_AXIS | Trait.NORMALIZES | Trait.COPIES
)
def softmax(op: str, x: Spec, axis: int = -1) -> Spec:
    checks.require_floating(op, x.dtype)
    checks.axis_of(op, x.shape, axis)
    return x


@rule("Tensor.normalize", traits=Trait.KEEPS_AXES | Trait.MIXES_ALONG_AXIS | Trait.NORMALIZES | Trait.COPIES)
def normalize(op: str, x: Spec, axis: int | None = None) -> Spec:
    if axis is None and has_rank(x.shape) and len(x.shape) > 2:
        raise ShapeError(
            f"{op}: above rank 2 the axis must be given, got shape {show(x.shape)}; "
            "write x.normalize(-1) for the last, or x.normalize(1) for PyTorch's default"
        )
    return softmax(op, x, -1 if axis is None else axis)
