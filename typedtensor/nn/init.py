"""Initial weights, with PyTorch's arguments and distributions. Each fills a tensor in place, and returns it.

A weight is (out, in, *kernel). Its fan-in is in · kernel, and its fan-out is out · kernel.
"""

from collections.abc import Callable
from math import prod, sqrt
from typing import Any, Literal, TypeAlias

import numpy as np

from typedtensor.core.arguments import nonnegative
from typedtensor.core.dispatch import require_data, run_rule
from typedtensor.core.ops.makers import from_numpy, full
from typedtensor.core.ops.random import rand, randn
from typedtensor.core.state.state_dicts import on_host, overwrite
from typedtensor.core.state.unloaded import Unloaded, is_skipping_init
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.nn.arguments import finite, positive
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import f64

__all__ = [
    "constant",
    "kaiming_normal",
    "kaiming_uniform",
    "normal",
    "ones",
    "orthogonal",
    "trunc_normal",
    "uniform",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

Fan: TypeAlias = Literal["fan_in", "fan_out"]
Nonlinearity: TypeAlias = Literal["leaky_relu", "relu", "tanh", "selu", "sigmoid", "linear"]
_NEVER_DRAWN = 9  # Standard deviations that 53 random bits do not reach.


def _filled(op: str, tensor: Tensor[S, E], draw: Callable[[Any, Any, str], AnyTensor]) -> Tensor[S, E]:
    """`draw` takes a shape, a dtype and a device. Under `skip_init`, a new weight is left to be loaded."""
    if tensor.device != "meta" and not (isinstance(tensor, Unloaded) and is_skipping_init()):
        values = draw(tensor.shape, tensor._spec.dtype.working, tensor.device).astype(tensor.dtype)
        overwrite(op, {"weight": tensor}, {"weight": values.to(tensor.device)})
    return tensor


def _fans(shape: Dims) -> dict[str, int]:
    """Never 0, which would only divide the spread of no elements."""
    return {"fan_in": prod(shape[1:]) or 1, "fan_out": shape[0] * prod(shape[2:]) or 1}


def normal(tensor: Tensor[S, E], mean: float = 0.0, std: float = 1.0) -> Tensor[S, E]:
    """Draw each element from the normal distribution.

    >>> layer = tt.nn.Linear(100, 100)
    >>> round(tt.nn.init.normal(layer.weight, std=0.02).var().sqrt().item(), 2)
    0.02
    """
    run_rule("nn.init.normal", tensor)
    mean, std = finite("normal", "mean", mean), nonnegative("normal", "std", std)
    return _filled("normal", tensor, lambda *like: randn(*like) * std + mean)


def uniform(tensor: Tensor[S, E], a: float = 0.0, b: float = 1.0) -> Tensor[S, E]:
    """Draw each element evenly from `a` to `b`.

    >>> tt.nn.init.uniform(tt.zeros((100,)), 2, 3).min().item() >= 2
    True
    """
    run_rule("nn.init.uniform", tensor)
    a, b = finite("uniform", "a", a), finite("uniform", "b", b)
    if a > b:
        raise ValueError(f"uniform: a must be at most b, got {a} and {b}")
    return _filled("uniform", tensor, lambda *like: rand(*like) * (b - a) + a)


def trunc_normal(
    tensor: Tensor[S, E], mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor[S, E]:
    """Draw each element from the part of a normal distribution between `a` and `b`, which are not counted in `std`s.

    >>> tt.nn.init.trunc_normal(tt.zeros((1000,)), a=0.0, b=0.5).max().item() <= 0.5
    True
    """
    op = "trunc_normal"
    run_rule("nn.init.trunc_normal", tensor)
    mean, std = finite(op, "mean", mean), finite(op, "std", positive(op, "std", std))
    if not a < b:
        raise ValueError(f"{op}: a must be less than b, got {a} and {b}")
    # Probabilities are exact only in the lower tail, so an upper one is drawn as its mirror image.
    scale = -std if a > mean else std
    low, high = sorted((end - mean) / scale for end in (a, b))

    def draw(shape: Dims, dtype: Any, device: str) -> AnyTensor:
        from scipy.special import log_ndtr, ndtri_exp

        require_data(op)
        if low < -_NEVER_DRAWN and high > _NEVER_DRAWN:
            return randn(shape, dtype, device) * std + mean
        most, share = log_ndtr(high), on_host(rand(shape, f64))
        logs = most + np.log1p(share * np.expm1(log_ndtr(low) - most))
        return from_numpy(np.asarray(np.clip(ndtri_exp(logs) * scale + mean, a, b)))

    return _filled(op, tensor, draw)


def _constant(op: str, tensor: Tensor[S, E], value: float) -> Tensor[S, E]:
    run_rule(f"nn.init.{op}", tensor, value)
    return _filled(op, tensor, lambda shape, dtype, device: full(shape, value, dtype, device))


def constant(tensor: Tensor[S, E], value: float) -> Tensor[S, E]:
    """Set each element to `value`.

    >>> tt.nn.init.constant(tt.nn.Linear(3, 2).bias, 0.5).tolist()
    [0.5, 0.5]
    """
    return _constant("constant", tensor, value)


def zeros(tensor: Tensor[S, E]) -> Tensor[S, E]:
    """Set each element to 0.

    >>> tt.nn.init.zeros(tt.nn.Linear(3, 2).bias).tolist()
    [0.0, 0.0]
    """
    return _constant("zeros", tensor, 0)


def ones(tensor: Tensor[S, E]) -> Tensor[S, E]:
    """Set each element to 1.

    >>> tt.nn.init.ones(tt.nn.Linear(3, 2).bias).tolist()
    [1.0, 1.0]
    """
    return _constant("ones", tensor, 1)


def _centred(op: str, tensor: Tensor[S, E], std: float) -> Tensor[S, E]:
    """Draw from the distribution that `op` ends in, about 0."""
    if op.endswith("normal"):
        return _filled(op, tensor, lambda *like: randn(*like) * std)
    bound = sqrt(3) * std
    return _filled(op, tensor, lambda *like: rand(*like) * (2 * bound) - bound)


def _xavier(op: str, tensor: Tensor[S, E], gain: float) -> Tensor[S, E]:
    run_rule(f"nn.init.{op}", tensor)
    return _centred(op, tensor, nonnegative(op, "gain", gain) * sqrt(2 / sum(_fans(tensor.shape).values())))


def xavier_uniform(tensor: Tensor[S, E], gain: float = 1.0) -> Tensor[S, E]:
    """Draw each element evenly from ±gain · √(6 / (fan-in + fan-out)).

    >>> tt.nn.init.xavier_uniform(tt.zeros((4, 20))).abs().max().item() <= 0.5
    True
    """
    return _xavier("xavier_uniform", tensor, gain)


def xavier_normal(tensor: Tensor[S, E], gain: float = 1.0) -> Tensor[S, E]:
    """Draw each element from the normal distribution with the variance of `xavier_uniform`.

    >>> round(tt.nn.init.xavier_normal(tt.zeros((150, 50))).var().item(), 2)
    0.01
    """
    return _xavier("xavier_normal", tensor, gain)


def _kaiming(op: str, tensor: Tensor[S, E], a: float, mode: Fan, nonlinearity: Nonlinearity) -> Tensor[S, E]:
    run_rule(f"nn.init.{op}", tensor)
    fans = _fans(tensor.shape)
    gains = {"leaky_relu": sqrt(2 / (1 + finite(op, "a", a) ** 2)), "relu": sqrt(2), "tanh": 5 / 3, "selu": 3 / 4}
    gains |= {"sigmoid": 1, "linear": 1}
    for role, value, choices in (("mode", mode, fans), ("nonlinearity", nonlinearity, gains)):
        if value not in choices:
            raise ValueError(f"{op}: {role} must be one of {', '.join(choices)}, got {value!r}")
    return _centred(op, tensor, gains[nonlinearity] / sqrt(fans[mode]))


def kaiming_normal(
    tensor: Tensor[S, E], a: float = 0.0, mode: Fan = "fan_in", nonlinearity: Nonlinearity = "leaky_relu"
) -> Tensor[S, E]:
    """Draw each element from a normal distribution that keeps the variance through the layer and its nonlinearity.

    `a` is the slope of a leaky ReLU below 0. `"fan_out"` keeps the variance of the gradient instead.

    >>> round(tt.nn.init.kaiming_normal(tt.zeros((500, 200))).var().item(), 3)
    0.01
    """
    return _kaiming("kaiming_normal", tensor, a, mode, nonlinearity)


def kaiming_uniform(
    tensor: Tensor[S, E], a: float = 0.0, mode: Fan = "fan_in", nonlinearity: Nonlinearity = "leaky_relu"
) -> Tensor[S, E]:
    """Draw each element evenly, with the variance of `kaiming_normal`.

    >>> tt.nn.init.kaiming_uniform(tt.zeros((4, 24))).abs().max().item() <= 0.5
    True
    """
    return _kaiming("kaiming_uniform", tensor, a, mode, nonlinearity)


def orthogonal(tensor: Tensor[S, E], gain: float = 1.0) -> Tensor[S, E]:
    """Draw a matrix of (out, in · kernel) whose rows are orthonormal, or its columns if those are fewer, times `gain`.

    >>> w = tt.nn.init.orthogonal(tt.zeros((2, 5)))
    >>> tt.testing.assert_close(w @ w.transpose(0, 1), [[1, 0], [0, 1]])
    """
    run_rule("nn.init.orthogonal", tensor)
    gain = finite("orthogonal", "gain", gain)

    def draw(shape: Dims, dtype: Any, device: str) -> AnyTensor:
        require_data("orthogonal")
        rows, columns = shape[0], prod(shape[1:])
        q, r = np.linalg.qr(on_host(randn((max(rows, columns), min(rows, columns)), dtype)))
        q *= np.where(np.diagonal(r) < 0, -gain, gain)  # LAPACK's choice of signs would bias the draw.
        return from_numpy((q.T if rows < columns else q).reshape(shape))

    return _filled("orthogonal", tensor, draw)
