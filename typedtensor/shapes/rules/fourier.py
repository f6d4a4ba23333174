"""Fourier transforms. A real signal of n samples has n // 2 + 1 bins, along the last of the axes."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.axes import named_as
from typedtensor.shapes.dims import Dims, Symbolic, is_literal, show
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules import arranging
from typedtensor.shapes.rules.complex_numbers import complex_dtype, real_dtype
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


def transformed(op: str, x: Spec, lengths: tuple[Any, ...], axes: tuple[Any, ...], norm: str) -> Spec:
    """The op's name says which transform it is. A length of `None` is the axis's own."""
    checks.require_tensors(op, x)
    dtype, shape, is_to_real = complex_dtype(op, x.dtype), x.shape, op.startswith("irfft")
    checks.require_choice(op, "norm", "backward" if norm is None else norm, "backward", "ortho", "forward")
    positions = checks.axes_of(op, shape, axes)
    for axis, given in zip(positions, lengths, strict=True):
        length = shape[axis] if given is None and not is_to_real else checks.size(op, "each length", given, least=1)
        if is_literal(length, 0):
            raise ShapeError(f"{op}: axis {axis} of {show(x.shape)} is empty, so it has no frequencies")
        bins = length // 2 + 1 if axis == positions[-1] and "rfft" in op else length
        if is_to_real and named_as(bins, None) != shape[axis]:
            raise ShapeError(
                f"{op}: {length} samples have {bins} bins, but axis {axis} of {show(x.shape)} has {shape[axis]}"
            )
        shape = checks.resized(shape, axis, length if is_to_real else bins)
    if op.startswith("rfft"):
        checks.require_real(op, x.dtype)
    return Spec(checks.within_limits(op, shape), real_dtype(dtype) if is_to_real else dtype)


@rule("fft.fft", "fft.ifft", "fft.rfft", traits=Trait.MIXES_ALONG_AXIS | Trait.LINEAR | Trait.COPIES)
def along_one(op: str, x: Spec, n: int | None = None, axis: int = -1, norm: str = "backward") -> Spec:
    return transformed(op, x, (n,), (axis,), norm)


@rule("fft.irfft", traits=Trait.MIXES_ALONG_AXIS | Trait.LINEAR | Trait.COPIES)
def to_real(op: str, x: Spec, n: int, axis: int = -1, norm: str = "backward") -> Spec:
    return along_one(op, x, n, axis, norm)


def _pair(op: str, role: str, value: Any) -> Dims:
    if isinstance(value, Symbolic):
        raise Undecided
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ShapeError(f"{op}: {role} must be a pair, got {value!r}")
    return tuple(value)


@rule("fft.fft2", "fft.ifft2", "fft.rfft2", traits=Trait.LINEAR | Trait.COPIES)
def along_two(op: str, x: Spec, s: Any = None, axes: Any = (-2, -1), norm: str = "backward") -> Spec:
    return transformed(op, x, (None, None) if s is None else _pair(op, "s", s), _pair(op, "axes", axes), norm)


@rule("fft.irfft2", traits=Trait.LINEAR | Trait.COPIES)
def two_to_real(op: str, x: Spec, s: Any, axes: Any = (-2, -1), norm: str = "backward") -> Spec:
    return along_two(op, x, _pair(op, "s", s), axes, norm)


@rule("fft.fftshift", "fft.ifftshift", traits=Trait.COPIES)
def shift(op: str, x: Spec, axes: Any) -> Spec:
    checks.require_tensors(op, x)
    return arranging.flip(op, x, axes)


@rule("fft.stft", traits=Trait.COPIES)
def stft(op: str, x: Spec, size: int, hop: int, window: Spec | None = None) -> Spec:
    checks.require_tensors(op, x)
    checks.require_real(op, x.dtype)
    *frames, size = arranging.windows(op, x, size, checks.size(op, "hop", hop, least=1)).shape
    if window is not None and not isinstance(window, Symbolic):
        checks.require_tensors(op, window)
        checks.common_dtype(op, x.dtype, window.dtype)
        if window.shape != (size,):
            raise ShapeError(f"{op}: frames of {size} need a window of ({size}), got {show(window.shape)}")
    return Spec((*frames, size // 2 + 1), complex_dtype(op, x.dtype))
