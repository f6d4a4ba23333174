"""Layers that standardise their input."""

from collections.abc import Callable, Iterable
from functools import cache
from math import inf, prod
from typing import Any, Generic

from typedtensor.core.arguments import nonnegative
from typedtensor.core.autograd.writes import update
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import run_rule
from typedtensor.core.methods.formulas import apply_along_axes, apply_formula
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops import layers
from typedtensor.core.ops.makers import ones, zeros
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import DTypeLike
from typedtensor.expr.nodes import Expr
from typedtensor.nn.arguments import probability
from typedtensor.nn.layer import FLOAT32, NO_WEIGHT, E, F, Layer, S, Width, constant
from typedtensor.nn.members import buffer
from typedtensor.primitives.fusible import rows
from typedtensor.runtime.interrupts import uninterrupted
from typedtensor.shapes.aliases import Rank0, Rank1
from typedtensor.shapes.dims import Dims, show
from typedtensor.shapes.dtypes import ElementType, i64
from typedtensor.shapes.varying import bare


def layer_norm(
    x: Tensor[S, F], weight: Tensor[Any, F] | None = None, bias: Tensor[Any, F] | None = None, eps: float = 1e-5
) -> Tensor[S, F]:
    """What `LayerNorm` computes, with a weight and a bias that you give.

    >>> nn.layer_norm(tt.tensor([1.0, 3.0]), tt.tensor([2.0, 5.0]), eps=0).tolist()
    [-2.0, 5.0]
    """
    run_rule("nn.layer_norm", x, weight, bias)
    return layers.layer_norm(x, weight, bias, nonnegative("layer_norm", "eps", eps))


class LayerNorm(Layer, Generic[Width, E]):
    """(x − mean) / √(variance + eps) · weight + bias, over the last axis.

    >>> nn.LayerNorm(2)(tt.tensor([[1.0, 5.0]])).round().tolist()
    [[-1.0, 1.0]]
    """

    weight: Tensor[Rank1[Width], E]
    bias: Tensor[Rank1[Width], E]

    def __init__(
        self,
        width: int,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        self.eps = nonnegative("LayerNorm", "eps", eps)
        self._configure(width, eps, elementwise_affine, bias, dtype=dtype)
        self.weight = constant((width,), 1, dtype, device) if elementwise_affine else NO_WEIGHT
        self.bias = constant((width,), 0, dtype, device) if elementwise_affine and bias else NO_WEIGHT

    def __call__(self, x: Tensor[S, E]) -> Tensor[S, E]:
        self._check(x)
        return layers.layer_norm(x, self.weight, self.bias, self.eps)


class RMSNorm(Layer, Generic[Width, E]):
    """x / √(mean(x²) + eps) · weight, over the last axis. `eps` is the arithmetic's machine epsilon unless given.

    >>> nn.RMSNorm(2)(tt.tensor([[3.0, 4.0]])).numpy().round(2)
    array([[0.85, 1.13]], dtype=float32)
    """

    weight: Tensor[Rank1[Width], E]

    def __init__(
        self,
        width: int,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        element = self._configure(width, eps, elementwise_affine, dtype=dtype).E
        precision = 2.0 ** (1 - element.working.significand_bits)
        self.eps = nonnegative("RMSNorm", "eps", precision if eps is None else eps)
        self.weight = constant((width,), 1, dtype, device) if elementwise_affine else NO_WEIGHT

    def __call__(self, x: Tensor[S, E]) -> Tensor[S, E]:
        self._check(x)
        return layers.rms_norm(x, self.weight, self.eps)


def _per_channel(x: AnyTensor, *values: AnyTensor) -> list[AnyTensor]:
    """Those of some vectors that the layer has, each shaped to broadcast against (batch, channels, ...)."""
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    return [each.reshape(shape) if shape[1:] else each for each in values if each is not NO_WEIGHT]


@composite
def _by_group(x: AnyTensor, shape: Dims, groups: int, eps: float, weight: AnyTensor, bias: AnyTensor) -> AnyTensor:
    channels, pixels = shape[1] // groups, prod(shape[2:])
    affine = [each.reshape((groups, channels, 1)) for each in (weight, bias) if each is not NO_WEIGHT]
    grouped, share = x.reshape((shape[0], groups, channels, pixels)), 1 / max(channels * pixels, 1)
    return apply_along_axes("GroupNorm", rows.layer_norm, (2, 3), grouped, share, eps, *affine).reshape(shape)


class GroupNorm(Layer, Generic[Width, E]):
    """Standardises each example of (B, C, ...) over each group of neighbouring channels, then scales each channel.

    >>> tt.nn.GroupNorm(2, 4, eps=0)(tt.tensor([[1.0, 3.0, 40.0, 20.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    weight: Tensor[Rank1[Width], E]
    bias: Tensor[Rank1[Width], E]

    def __init__(
        self,
        groups: int,
        channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        self.eps = nonnegative("GroupNorm", "eps", eps)
        width = self._configure(groups, channels, eps, affine, dtype=dtype).Width
        self.groups = groups
        self.weight = constant((width,), 1, dtype, device) if affine else NO_WEIGHT
        self.bias = constant((width,), 0, dtype, device) if affine else NO_WEIGHT

    def __call__(self, x: Tensor[S, E]) -> Tensor[S, E]:
        return _by_group(x, self._check(x).shape, self.groups, self.eps, self.weight, self.bias)


def _others(x: AnyTensor) -> Dims:
    """All axes but the channels'."""
    return 0, *range(2, x.ndim)


@composite
def _by_statistics(x: AnyTensor, mean: AnyTensor, variance: AnyTensor, eps: float, *affine: AnyTensor) -> AnyTensor:
    operands = *_per_channel(x, mean, variance), eps, *_per_channel(x, *affine)
    return apply_along_axes("batch_norm", rows.standardised, _others(x), x, *operands)


@composite
def _by_batch(x: AnyTensor, count: int, eps: float, *affine: AnyTensor) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """The result, and the batch's mean and variance, which do not record."""
    plain, others = widen(x.detach()), _others(x)
    mean = apply_along_axes("batch_norm", rows.mean, others, plain, count, keepdims=False)
    variance = apply_along_axes("batch_norm", rows.variance, others, plain, count, count, keepdims=False)
    result = apply_along_axes("batch_norm", rows.batch_norm, others, x, count, eps, *_per_channel(x, *affine))
    return result, mean, variance


class _BatchNorm(Layer, Generic[Width, E]):
    weight: Tensor[Rank1[Width], E]
    bias: Tensor[Rank1[Width], E]
    running_mean: Tensor[Rank1[Width], E]
    running_var: Tensor[Rank1[Width], E]
    num_batches_tracked: Tensor[Rank0, i64]
    # Narrow running statistics would round each batch's small share away. So they are blended in these wide
    # copies, and rounded from them.
    _wide: tuple[AnyTensor, ...] = ()

    def __init__(
        self,
        channels: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        self.eps = nonnegative(type(self).__name__, "eps", eps)
        self.momentum = probability(type(self).__name__, "momentum", momentum)
        width = self._configure(channels, eps, momentum, affine, dtype=dtype).Width
        self.weight = constant((width,), 1, dtype, device) if affine else NO_WEIGHT
        self.bias = constant((width,), 0, dtype, device) if affine else NO_WEIGHT
        self.running_mean = buffer(zeros((width,), dtype, device=device))
        self.running_var = buffer(ones((width,), dtype, device=device))
        self.num_batches_tracked = buffer(zeros((), i64, device=device))
        self._keep_wide_statistics()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._keep_wide_statistics(state.get("_wide"))

    def _retype(self, dtype: ElementType) -> None:
        super()._retype(dtype)
        self._keep_wide_statistics()

    def _keep_wide_statistics(self, known: Iterable[AnyTensor] | None = None) -> None:
        narrow = (each for each in (self.running_mean, self.running_var) if each._spec.dtype.is_narrow)
        self._wide = tuple(buffer(widen(each), persistent=False) for each in known or narrow)

    def _normalize(self, x: AnyTensor) -> Tensor[Any, E]:
        self._check(x)
        if not self.training:
            variance = self.running_var
            if self._wide:  # A variance overflows f16 long before its inputs do.
                finite = _finite_variance(variance._spec.dtype)
                variance = apply_formula("batch_norm", finite, widen(variance), self._wide[1])
            return _by_statistics(x, self.running_mean, variance, self.eps, self.weight, self.bias)
        count = prod((x.shape[0], *x.shape[2:]))
        if count < 2:
            name = type(self).__name__
            raise ValueError(f"{name}: training needs two or more values a channel, got {show(x.shape)}; use eval()")
        result, mean, variance = _by_batch(x, count := bare(count), self.eps, self.weight, self.bias)
        self._track(mean, variance, count)
        return result

    def _track(self, mean: AnyTensor, variance: AnyTensor, count: int) -> None:
        running = self.running_mean, self.running_var, *self._wide
        blend = _narrow_blend(running[0]._spec.dtype) if self._wide else _blend
        with uninterrupted():
            update("running_statistics", blend, running, mean, variance, self.momentum, count / (count - 1), key=blend)
            update("count_batch", _increment, (self.num_batches_tracked,), key=_increment)


def _unrounded(kept: Expr, wide: Expr, dtype: ElementType) -> Expr:
    """The wide copy of a statistic, except where the statistic has since been loaded or written."""
    return (wide.astype(dtype).astype(wide.dtype) == kept).where(wide, kept)


def _blend(mean: Any, variance: Any, new_mean: Any, new_variance: Any, momentum: Any, unbias: Any) -> tuple[Any, Any]:
    return mean + momentum * (new_mean - mean), variance + momentum * (unbias * new_variance - variance)


@cache
def _narrow_blend(dtype: ElementType) -> Callable[..., tuple[Expr, ...]]:
    """`_blend`, of the narrow statistics and then their wide copies."""

    def blend(mean: Expr, variance: Expr, wide_mean: Expr, wide_variance: Expr, *rest: Expr) -> tuple[Expr, ...]:
        return 2 * _blend(_unrounded(mean, wide_mean, dtype), _unrounded(variance, wide_variance, dtype), *rest)

    return blend


@cache
def _finite_variance(dtype: ElementType) -> Callable[[Expr, Expr], Expr]:
    return lambda kept, wide: (kept.abs() < inf).where(kept, _unrounded(kept, wide, dtype))


def _increment(count: Any) -> tuple[Any]:
    return (count + 1,)


class BatchNorm1d(_BatchNorm[Width, E]):
    """Standardises each channel of (B, C) or (B, C, L): by the batch in training, and by running statistics after.

    >>> norm = nn.BatchNorm1d(1, momentum=0.5)
    >>> norm(tt.tensor([[1.0], [5.0]])).round().tolist()
    [[-1.0], [1.0]]
    >>> norm.running_mean.tolist(), norm.running_var.tolist(), norm.num_batches_tracked.item()
    ([1.5], [4.5], 1)
    """

    def __call__(self, x: Tensor[S, E]) -> Tensor[S, E]:
        return self._normalize(x)


class BatchNorm2d(_BatchNorm[Width, E]):
    """Standardises each channel of (B, C, H, W): by the batch in training, and by running statistics after.

    >>> nn.BatchNorm2d(3)(tt.randn((4, 3, 8, 8))).shape
    (4, 3, 8, 8)
    """

    def __call__(self, x: Tensor[S, E]) -> Tensor[S, E]:
        return self._normalize(x)
