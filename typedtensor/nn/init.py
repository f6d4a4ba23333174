"""Initial weights, with PyTorch's arguments and distributions. Each fills a tensor in place, and returns it.

A weight is (out, in, *kernel). Its fan-in is in · kernel, and its fan-out is out · kernel.
"""

from collections.abc import Callable
from math import prod, sqrt
from typing import Any, Literal

import numpy as np

from typedtensor.core.arguments import nonnegative
from typedtensor.core.dispatch import require_data, run_rule
from typedtensor.core.ops.makers import from_numpy
from typedtensor.core.ops.random import rand, randn
from typedtensor.core.state.state_dicts import on_host, overwrite
from typedtensor.core.state.unloaded import Unloaded, is_skipping_init
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.nn.arguments import finite
from typedtensor.shapes.dims import Dims

__all__ = ["kaiming_normal", "normal", "orthogonal", "uniform", "xavier_uniform"]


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


def xavier_uniform(tensor: Tensor[S, E], gain: float = 1.0) -> Tensor[S, E]:
    """Draw each element evenly from ±gain · √(6 / (fan-in + fan-out)).

    >>> tt.nn.init.xavier_uniform(tt.zeros((4, 20))).abs().max().item() <= 0.5
    True
    """
    run_rule("nn.init.xavier_uniform", tensor)
    bound = nonnegative("xavier_uniform", "gain", gain) * sqrt(6 / sum(_fans(tensor.shape).values()))
    return _filled("xavier_uniform", tensor, lambda *like: rand(*like) * (2 * bound) - bound)


def kaiming_normal(
    tensor: Tensor[S, E],
    a: float = 0.0,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    nonlinearity: Literal["leaky_relu", "relu", "tanh", "selu", "sigmoid", "linear"] = "leaky_relu",
) -> Tensor[S, E]:
    """Draw each element from a normal distribution that keeps the variance through the layer and its nonlinearity.

    `a` is the slope of a leaky ReLU below 0. `"fan_out"` keeps the variance of the gradient instead.

    >>> round(tt.nn.init.kaiming_normal(tt.zeros((500, 200))).var().item(), 3)
    0.01
    """
    op = "kaiming_normal"
    run_rule("nn.init.kaiming_normal", tensor)
    fans = _fans(tensor.shape)
    gains = {"leaky_relu": sqrt(2 / (1 + finite(op, "a", a) ** 2)), "relu": sqrt(2), "tanh": 5 / 3, "selu": 3 / 4}
    gains |= {"sigmoid": 1, "linear": 1}
    for role, value, choices in (("mode", mode, fans), ("nonlinearity", nonlinearity, gains)):
        if value not in choices:
            raise ValueError(f"{op}: {role} must be one of {', '.join(choices)}, got {value!r}")
    return _filled(op, tensor, lambda *like: randn(*like) * (gains[nonlinearity] / sqrt(fans[mode])))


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
