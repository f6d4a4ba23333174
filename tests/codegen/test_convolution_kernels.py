"""Convolution and both its gradients against a loop over the window, on whole numbers, whose sums are exact."""

from itertools import product

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.codegen import builder
from typedtensor.codegen.ir.targets import AVX2, AVX512, NEON
from typedtensor.codegen.kernels.convolution import direct as convolution
from typedtensor.core.ops.layers import convolve
from typedtensor.runtime.array_kernels import convolution as array_kernels
from typedtensor.shapes.rules.windows import Window


def by_loops(x, w, g, window, groups):
    padded = np.pad(x, [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)])
    y, x_slope, w_slope = np.zeros_like(g), np.zeros_like(padded), np.zeros_like(w)
    outputs, channels = len(w) // groups, w.shape[1]
    for group, *tap in product(range(groups), *map(range, window.kernel)):
        axes = zip(tap, window.dilation, window.stride, g.shape[2:], strict=True)
        spans = [slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes]
        pixels = (slice(None), slice(group * channels, (group + 1) * channels), *spans)
        own = slice(group * outputs, (group + 1) * outputs)
        weights = (own, slice(None), *tap)
        y[:, own] += np.einsum("nchw,oc->nohw", padded[pixels], w[weights])
        x_slope[pixels] += np.einsum("nohw,oc->nchw", g[:, own], w[weights])
        w_slope[weights] = np.einsum("nohw,nchw->oc", g[:, own], padded[pixels])
    top, left = window.before
    return y, x_slope[..., top : top + x.shape[2], left : left + x.shape[3]], w_slope


def check(random, images, channels, outputs, groups, size, window, dtype=np.float32):
    shapes = (
        (images, channels * groups, *size),
        (outputs * groups, channels, *window.kernel),
        (images, outputs * groups, *window.positions("convolve", size)),
    )
    arrays = [random.integers(-3, 4, shape).astype(dtype) for shape in shapes]
    x, w, g = map(tt.from_numpy, arrays)
    y = convolve(x.trace(), w.trace(), window, groups)
    grads = y.backward(g)
    for actual, wanted in zip((y, grads[x], grads[w]), by_loops(*arrays, window, groups), strict=True):
        np.testing.assert_array_equal(actual.numpy(), wanted, err_msg=f"{shapes} {window}")


def check_random_shapes(count, dtype=np.float32):
    random = np.random.default_rng(0)

    def pair(low, high):
        return tuple(random.integers(low, high + 1, 2).tolist())

    for _ in range(count):
        window = Window(pair(1, 4), pair(1, 3), pair(0, 3), pair(0, 3), pair(1, 3))
        least = np.maximum(1, np.subtract(window.reach(), window.padded((0, 0))))
        size = tuple((least + random.choice([0, 1, 6, 19], 2)).tolist())
        channels, outputs = random.choice([1, 3, 7, 30, 61, 70], 2).tolist()
        images, groups = pair(1, 3)
        check(random, images, channels, outputs, groups, size, window, dtype)


@pytest.fixture
def target(request, monkeypatch):
    """Kernels take this target's shapes, and run on the processor that is here. `None` is that processor's own."""
    if request.param is not None:
        monkeypatch.setattr(builder, "target_of", lambda _: request.param._replace(name="a shape only"))


on_every_target = pytest.mark.parametrize(
    "target", [None, *(pytest.param(x, marks=pytest.mark.slow) for x in (AVX512, AVX2, NEON))], indirect=True
)


def test_random_shapes(kernels):
    check_random_shapes(40)


@pytest.mark.parametrize(("images", "groups", "size"), [(3, 1, (5, 4)), (2, 3, (1, 7)), (9, 2, (2, 2))])
def test_a_window_of_one_pixel(kernels, images, groups, size):
    check(np.random.default_rng(0), images, 5, 7, groups, size, Window((1, 1), (1, 1), (0, 0), (0, 0), (1, 1)))


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_an_infinite_weight_reaches_only_the_pixels_that_it_meets(stride):
    window = Window((3, 3), (stride, stride), (1, 0), (0, 1), (1, 1))
    x, w, g = np.ones((2, 5, 7, 7)), np.ones((3, 5, 3, 3)), np.ones((2, 3, *window.positions("convolve", (7, 7))))
    w[1, :, 0, 0] = np.inf
    with tt.use_kernels("numpy"), np.errstate(invalid="ignore"):
        image = tt.tensor(x).trace()
        slope = convolve(image, tt.tensor(w), window, 1).backward(tt.tensor(g))[image]
        np.testing.assert_array_equal(slope.numpy(), by_loops(x, w, g, window, 1)[1])


@pytest.mark.slow
@pytest.mark.parametrize("target", [AVX512, AVX2, NEON], ids=lambda target: target.name, indirect=True)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_targets_tiles(target, dtype):
    with tt.use_kernels("compiled"):
        check_random_shapes(15, dtype)


def test_a_product_that_is_cut_into_bands_and_parts():
    with tt.use_kernels("compiled"):
        check(np.random.default_rng(0), 5, 3, 7, 1, (170, 171), Window((7, 7), (2, 2), (3, 3), (3, 3), (1, 1)))


@on_every_target
def test_rows_that_run_on_leave_other_chunks_alone(target):
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    with tt.use_kernels("compiled"):
        for groups, size in ((4001, (1, 1)), (1501, (7, 7)), (701, (11, 3)), (101, (19, 17)), (3, (203, 33))):
            check(np.random.default_rng(0), 7, 1, 1, groups, size, window)


WINOGRAD = [(3, 48, 80, (13, 18)), (1, 144, 64, (57, 62)), (40, 64, 160, (6, 7))]


@on_every_target
def test_winograds_form_with_every_padding(monkeypatch, target):
    monkeypatch.setattr(convolution, "implicit_product", None)
    paddings = [((1, 1), (1, 1)), ((0, 3), (0, 0)), ((2, 0), (3, 1))]
    with tt.use_kernels("compiled"):
        for (images, channels, outputs, size), padding in zip(WINOGRAD, paddings, strict=True):
            window = Window((3, 3), (1, 1), *padding, (1, 1))
            check(np.random.default_rng(0), images, channels, outputs, 1, size, window)


@pytest.mark.parametrize("spoilt", range(3))
def test_winograds_form_gives_way_to_what_is_not_finite(monkeypatch, spoilt):
    monkeypatch.setattr(convolution, "implicit_product", None)
    random, window = np.random.default_rng(0), Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    shapes = (8, 32, 9, 8), (80, 32, 3, 3), (8, 80, 9, 8)
    arrays = [random.integers(1, 4, shape).astype(np.float32) for shape in shapes]
    arrays[spoilt][0, 0, -1, 0], arrays[spoilt][5, 20, 1, 1], arrays[spoilt][7, 3, 0, 2] = np.inf, -np.inf, np.nan
    x, w, g = map(tt.from_numpy, arrays)
    with tt.use_kernels("compiled"), np.errstate(invalid="ignore"):
        y = convolve(x.trace(), w.trace(), window, 1)
        grads = y.backward(g)
        for actual, wanted in zip((y, grads[x], grads[w]), by_loops(*arrays, window, 1), strict=True):
            np.testing.assert_array_equal(actual.detach().numpy(), wanted)


def test_winograds_form_rounds_no_more_than_a_long_sum_does():
    random, window = np.random.default_rng(0), Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    arrays = [random.random(shape, np.float32) for shape in ((4, 64, 30, 30), (64, 64, 3, 3), (4, 64, 30, 30))]
    x, w, g = map(tt.from_numpy, arrays)
    with tt.use_kernels("compiled"):
        y = convolve(x.trace(), w.trace(), window, 1)
        grads = y.backward(g)
    exact = by_loops(*(array.astype(np.float64) for array in arrays), window, 1)
    for actual, wanted in zip((y, grads[x], grads[w]), exact, strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=5e-6)


def test_array_kernels_that_unfold_an_image_at_a_time(monkeypatch):
    monkeypatch.setattr(array_kernels, "_MOST_CELLS", 1)
    with tt.use_kernels("numpy"):
        check_random_shapes(8)
