"""Reading an image between its pixels: on an even grid, or at any points."""

from math import prod
from typing import Any

from typedtensor.codegen.kernels.indexing.sampling import FEWEST_FOR_LANES, SAMPLES
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.reductions import widen
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E
from typedtensor.expr.sampling import Mode, PaddingMode, Sampling
from typedtensor.primitives.signals.resampling import RESAMPLE
from typedtensor.primitives.signals.sampling import SAMPLINGS
from typedtensor.primitives.sources import FULL
from typedtensor.runtime.array_kernels.taps import Filter
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.varying import at_present, bare


@composite
def resized(x: Tensor[Any, E], shape: Dims, how: Filter) -> Tensor[Any, E]:
    """One axis at a time. The last costs most for each pixel, so it is resized while the image is at its smallest."""
    last = x.ndim - 1

    def turn(axis: int) -> int:
        return 0 if axis == last else 1 if at_present(shape[axis]) > at_present(x.shape[axis]) else -1

    y = x if how.mode == "nearest" else widen(x)
    for axis in sorted((axis for axis in range(x.ndim) if bare(shape[axis]) != bare(x.shape[axis])), key=turn):
        y = apply(RESAMPLE, y, params=(axis, bare(shape[axis]), how, False))
    return (x.clone() if y is x else y.astype(x.dtype))._named(shape)


def interpolate(
    x: Tensor[Any, E],
    size: int | tuple[int, ...],
    mode: Mode = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor[Any, E]:
    """`x` with its last axes resized, one for each number in `size`. The values are PyTorch's.

    A bare int is for every axis after the batch and the channels, or below rank 3 for the last.
    With `align_corners` the first and last pixels keep their centres, and otherwise the image keeps its edges.
    `antialias` widens the filter along an axis that shrinks, so that every pixel counts. `"nearest"` takes any dtype.

    >>> nn.interpolate(tt.tensor([0.0, 4.0]), (4,), "linear").tolist()
    [0.0, 1.0, 3.0, 4.0]
    """
    shape = run_rule("nn.interpolate", x, size, mode, align_corners, antialias).shape
    return resized(x, shape, Filter(mode, bool(align_corners), bool(antialias)))


@composite
def grid_sample(
    x: Tensor[Any, E],
    grid: Tensor[Any, E],
    mode: Mode = "linear",
    padding_mode: PaddingMode = "zeros",
    align_corners: bool = False,
) -> Tensor[Any, E]:
    """Images (B, C, H, W) read at the points of a grid (B, H', W', 2), which gives (B, C, H', W'). So too for volumes.

    As in PyTorch, a point is (x, y), across and then down, and the image reaches from -1 to 1.

    >>> nn.grid_sample(tt.tensor([[[[1.0, 3.0]]]]), tt.zeros((1, 1, 1, 2))).item()
    2.0
    """
    shape = run_rule("nn.grid_sample", x, grid, mode, padding_mode, align_corners).shape
    (batch, channels, *sides), points = map(bare, x.shape), prod(map(bare, shape[2:]))
    sampling = Sampling(mode, padding_mode, bool(align_corners), len(sides))
    coordinates = widen(grid)._named(tuple(map(bare, grid.shape))).reshape((batch, points, len(sides))).mT.clone()
    image = widen(x)._named((batch, channels, *sides)).reshape((batch, channels, prod(sides))).mT
    is_read_whole = at_present(points) * sampling.taps >= at_present(prod(sides))
    if is_read_whole and at_present(channels) >= FEWEST_FOR_LANES:  # Both passes read it with its channels last.
        image = image.clone()
    ones = apply(FULL, params=((batch, 1, points), 1, image._spec.dtype, image._spec.device))
    samples = apply(SAMPLINGS[SAMPLES], coordinates, image, ones, params=(sampling, tuple(sides[::-1])))
    return samples.mT.astype(x.dtype).reshape(shape)
