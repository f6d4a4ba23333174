"""Fourier transforms, with NumPy's arguments and scaling. SciPy and CuPy do the arithmetic.

They take `f32`, `f64`, `c64` and `c128`, and keep the precision. A length that is given cuts the signal short or pads
it with zeros. `norm` says which direction divides by the length; with `"ortho"`, both divide by its root.

>>> tt.fft.irfft(tt.fft.rfft(tt.tensor([1.0, 2.0, 3.0, 4.0])), 4).tolist()
[1.0, 2.0, 3.0, 4.0]
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.reductions import Axes
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.signals.fourier import FOURIER, Norm
from typedtensor.shapes import checks
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.rules.complex_numbers import complex_dtype
from typedtensor.shapes.varying import bare

__all__ = ["fft", "fft2", "fftshift", "ifft", "ifft2", "ifftshift", "irfft", "irfft2", "rfft", "rfft2", "stft"]

Sizes: TypeAlias = tuple[int, int]
Pair: TypeAlias = tuple[AxisLike, AxisLike]


def _transformed(op: str, x: AnyTensor, sizes: Any, axes: Any, norm: Norm | None) -> AnyTensor:
    shape, name = run_rule(f"fft.{op}", x, sizes, axes, norm).shape, op.removesuffix("2")
    positions = checks.axes_of(op, x.shape, axes)
    given: Sequence[int | None] = (sizes,) if name == op else sizes or (None, None)
    lengths = tuple(bare(x.shape[axis] if size is None else size) for axis, size in zip(positions, given, strict=True))
    x = x._named(x._spec.bare.shape)
    for axis, size, length in zip(positions, given, lengths, strict=True):
        if size is not None and name != "irfft":
            x = x.narrow(axis, 0, length) if length <= x.shape[axis] else x.pad(axis, 0, length - x.shape[axis])
    x = x if name == "rfft" else x.astype(complex_dtype(op, x._spec.dtype))
    return apply(FOURIER[name], x, params=(lengths, positions, norm or "backward"))._named(shape)


def fft(x: AnyTensor, n: int | None = None, axis: AxisLike = -1, norm: Norm | None = "backward") -> AnyTensor:
    """The complex spectrum along an axis: frequency 0, then the positive ones, then the negative.

    >>> tt.fft.fft(tt.tensor([3.0, 1.0])).tolist()
    [(4+0j), (2+0j)]
    """
    return _transformed("fft", x, n, axis, norm)


def ifft(x: AnyTensor, n: int | None = None, axis: AxisLike = -1, norm: Norm | None = "backward") -> AnyTensor:
    """The inverse of `fft`.

    >>> tt.fft.ifft(tt.tensor([4 + 0j, 2 + 0j])).real.tolist()
    [3.0, 1.0]
    """
    return _transformed("ifft", x, n, axis, norm)


def rfft(x: AnyTensor, n: int | None = None, axis: AxisLike = -1, norm: Norm | None = "backward") -> AnyTensor:
    """The n // 2 + 1 bins of a real signal's spectrum that are not negative. The others are their conjugates.

    >>> tt.fft.rfft(tt.ones((5,))).abs().tolist()
    [5.0, 0.0, 0.0]
    """
    return _transformed("rfft", x, n, axis, norm)


def irfft(x: AnyTensor, n: int, axis: AxisLike = -1, norm: Norm | None = "backward") -> AnyTensor:
    """The real signal of `n` samples whose `rfft` is `x`, which must have n // 2 + 1 bins. To resample, pad it first.

    >>> tt.fft.irfft(tt.tensor([3 + 0j, 0j]), 3).tolist()
    [1.0, 1.0, 1.0]
    """
    return _transformed("irfft", x, n, axis, norm)


def fft2(x: AnyTensor, s: Sizes | None = None, axes: Pair = (-2, -1), norm: Norm | None = "backward") -> AnyTensor:
    """`fft` along two axes.

    >>> tt.fft.fft2(tt.ones((2, 2))).real.tolist()
    [[4.0, 0.0], [0.0, 0.0]]
    """
    return _transformed("fft2", x, s, axes, norm)


def ifft2(x: AnyTensor, s: Sizes | None = None, axes: Pair = (-2, -1), norm: Norm | None = "backward") -> AnyTensor:
    """The inverse of `fft2`.

    >>> tt.fft.ifft2(tt.ones((2, 2))).real.tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    return _transformed("ifft2", x, s, axes, norm)


def rfft2(x: AnyTensor, s: Sizes | None = None, axes: Pair = (-2, -1), norm: Norm | None = "backward") -> AnyTensor:
    """`rfft` along the second of two axes, and `fft` along the first.

    >>> tt.fft.rfft2(tt.ones((3, 8, 8))).shape
    (3, 8, 5)
    """
    return _transformed("rfft2", x, s, axes, norm)


def irfft2(x: AnyTensor, s: Sizes, axes: Pair = (-2, -1), norm: Norm | None = "backward") -> AnyTensor:
    """The real image of the sizes `s` whose `rfft2` is `x`.

    >>> tt.fft.irfft2(tt.zeros((3, 8, 5), c64), (8, 9)).shape
    (3, 8, 9)
    """
    return _transformed("irfft2", x, s, axes, norm)


def _shifted(op: str, x: Tensor[S, E], axes: Axes, sign: int) -> Tensor[S, E]:
    run_rule(f"fft.{op}", x, axes)
    for axis in checks.axes_of(op, x.shape, axes):
        x = x.roll(sign * (x.shape[axis] // 2), axis)
    return x


def fftshift(x: Tensor[S, E], axes: Axes) -> Tensor[S, E]:
    """Frequency 0 moved to the middle of some axes. They must be given, since NumPy's default shifts the batch too.

    >>> tt.fft.fftshift(tt.tensor([0, 1, 2, -2, -1]), 0).tolist()
    [-2, -1, 0, 1, 2]
    """
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Tensor[S, E], axes: Axes) -> Tensor[S, E]:
    """The inverse of `fftshift`, from which it differs on an axis of odd length.

    >>> tt.fft.ifftshift(tt.tensor([-2, -1, 0, 1, 2]), 0).tolist()
    [0, 1, 2, -2, -1]
    """
    return _shifted("ifftshift", x, axes, -1)


def stft(x: Tensor[Any, E], size: int, hop: int, window: Tensor[tuple[Any], E] | None = None) -> AnyTensor:
    """(..., samples) -> (..., frames, size // 2 + 1): the `rfft` of each frame of `size`, `hop` apart, times `window`.

    It does not pad. To centre the frames as PyTorch does, pad each end by size // 2 with `mode="reflect"`.

    >>> tt.fft.stft(tt.zeros((2, 16000)), 400, 160, tt.ones((400,))).shape
    (2, 98, 201)
    """
    shape = run_rule("fft.stft", x, size, hop, window).shape
    frames = x.windows(size, hop)
    return rfft(frames if window is None else frames * window)._named(shape)
