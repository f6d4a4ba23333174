"""The discrete Fourier transform, by SciPy or CuPy."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from math import prod
from typing import Any, Literal, TypeAlias

from typedtensor import forking
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.primitives.base import ArrayFunction, Batch, Call, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.sources import ARANGE, Counting
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.rules.fourier import transformed

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Transforming: TypeAlias = tuple[Dims, Dims, Norm]  # The signal's lengths, their axes, and which direction divides.

_OPPOSITE: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_FEWEST_FOR_THREADS = 1 << 15


class Fourier(Primitive[Transforming]):
    """The transpose of each is its inverse, with the division left to the other direction."""

    def __init__(self, name: str) -> None:
        super().__init__(name, partial(transformed, name))

    def kernel(self, call: Call[Transforming]) -> ArrayFunction:
        xp, (lengths, axes, norm), shape = call.xp, call.params, call.output.shape
        if not prod(shape):
            return lambda x: xp.empty(shape, NUMPY_DTYPES[call.output.dtype])
        if not call.output.device.has_host_memory:
            return partial(getattr(xp.fft, f"{self.name}n"), s=lengths, axes=axes, norm=norm)
        with forking.NO_FORK:
            function = getattr(import_module("scipy.fft"), f"{self.name}n")
        workers = thread_count() if prod(shape) >= _FEWEST_FOR_THREADS else 1
        return partial(function, s=lengths, axes=axes, norm=norm, workers=workers)

    def gradient(self, step: RecordedCall[Transforming], position: int, g: TensorLike) -> TensorLike:
        lengths, axes, norm = step.call.params
        inverse = FOURIER[self.name[1:] if self.name.startswith("i") else f"i{self.name}"]
        # Each bin of a real signal also stands for its mirror image, unless it is its own.
        g = _mirrored_bins_times(step, g, 0.5) if self.name == "rfft" else g
        g = step.apply(inverse, g, params=(lengths, axes, _OPPOSITE[norm]))
        return _mirrored_bins_times(step, g, 2.0) if self.name == "irfft" else g

    def batched(self, batch: Batch) -> TensorLike:
        lengths, axes, norm = batch.call.params
        return batch.apply(self, *batch.operands, params=(lengths, tuple(axis + 1 for axis in axes), norm))


def _mirrored_bins_times(step: RecordedCall[Transforming], spectrum: Any, factor: float) -> Any:
    length, axis = step.call.params[0][-1], step.call.params[1][-1]
    counting: Counting = spectrum.shape[axis], i64, step.call.output.device
    bins: Any = step.apply(ARANGE, params=counting)
    factors = ((bins > 0) & (2 * bins < length)).astype(spectrum._spec.dtype.real) * (factor - 1) + 1
    return spectrum * factors.astype(spectrum.dtype).reshape(checks.replaced((1,) * spectrum.ndim, axis, counting[0]))


FOURIER = {name: Fourier(name) for name in ("fft", "ifft", "rfft", "irfft")}
