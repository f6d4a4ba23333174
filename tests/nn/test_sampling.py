"""Padding, windows and sampling, at the edges that the op table does not reach. Their values are in tests/parity/."""

import math
from typing import TypeVar

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.testing import assert_close, check_gradients

Shape = TypeVar("Shape", bound=tt.Shape)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("length", [1, 2, 4])
def test_padding_that_is_longer_than_its_axis_is_numpys(mode, length):
    assert_close(tt.arange(length).pad(0, 9, 11, mode=mode), np.pad(np.arange(length), (9, 11), mode))


def test_a_value_needs_the_constant_mode():
    with pytest.raises(ValueError, match='pad: mode "edge" takes no value'):
        tt.ones((2,)).pad(0, 1, 1, 5, "edge")
    with pytest.raises(ValueError, match='pad: mode must be "constant", "reflect", "edge" or "wrap"'):
        tt.ones((2,)).pad(0, 1, 1, mode="replicate")


@pytest.mark.parametrize(("size", "step"), [(2, 5), (5, 2), (11, 1)])
def test_each_element_gets_the_gradient_of_every_window_that_holds_it(size, step, device):
    x = tt.zeros((12,), device=device).trace()
    counts = [sum(start <= at < start + size for start in range(0, 13 - size, step)) for at in range(12)]
    assert x.windows(size, step).sum().backward()[x].tolist() == counts


@pytest.mark.parametrize("compile", [lambda f: f, tt.jit])
def test_windows_refuse_writes(compile, any_device):
    x = tt.zeros((4,), device=any_device)
    with pytest.raises(ValueError, match="read-only"):
        compile(lambda x: x.windows(2)[1:].write(tt.ones((2, 2), device=any_device)))(x)
    assert not x.any()


def test_nearest_keeps_integers_whole(device):
    assert nn.interpolate(tt.tensor([[2**62 + 1, 3]], device=device), (2, 3)).tolist() == [[2**62 + 1] * 2 + [3]] * 2


def test_an_infinite_pixel_reaches_only_its_neighbours(device):
    line = tt.tensor([math.inf, 0, 0, 0], device=device)
    assert nn.interpolate(line, 8, "linear").tolist() == [math.inf] * 3 + [0] * 5
    grid = tt.tensor([[[[-9, 0], [1e30, 0], [0.5, 0]]]], device=device)
    assert nn.grid_sample(line.reshape((1, 1, 1, 4)), grid).tolist() == [[[[0, 0, 0]]]]


@pytest.mark.parametrize("padding", ["border", "reflection"])
def test_no_coordinate_reads_past_the_image(padding, device):
    grid = tt.tensor([[[[math.nan, 0], [math.inf, -math.inf], [1e30, -1e30]]]], device=device)
    read = nn.grid_sample(tt.full((1, 1, 2, 3), 7, device=device), grid, "linear", padding).numpy()
    assert np.isnan(read[0, 0, 0, 0]) and read[0, 0, 0, 1:].tolist() == [7, 7]


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_sampling_has_gradients_of_any_order(mode, device):
    tt.seed(0)
    x, grid = tt.randn((1, 2, 4, 3), tt.f64, device=device), tt.randn((1, 2, 2, 2), tt.f64, device=device)
    check_gradients(lambda x, grid: nn.grid_sample(x, grid, mode).sin(), x, grid * 0.5, order=2)


@pytest.mark.parametrize(("channels", "height"), [(3, 9), (21, 9), (21, 900)])
def test_generated_sampling_over_many_points(channels, height, device):
    def run(device):
        tt.seed(0)
        x, grid = (tt.randn(shape, tt.f64, device=device) for shape in [(2, channels, height, 11), (2, 45, 23, 2)])
        y = nn.grid_sample(x.trace(), grid.trace())
        grads = y.sin().sum().backward()
        return y, grads[x], grads[grid]

    results = run(device)
    with tt.use_kernels("numpy"):
        for result, expected in zip(results, run("cpu"), strict=True):
            assert_close(result, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: nn.interpolate(x, (8, 8), "bilinear"), 'mode must be "nearest", "linear" or "cubic"'),
        (lambda x: nn.interpolate(x, (8, 8), antialias=True), 'need mode "linear" or "cubic"'),
        (lambda x: nn.grid_sample(x, x), r"needs a grid of \(1, height, width, 2\), got \(1, 2, 4, 4\)"),
        (lambda x: nn.Embedding(4, 2, 4), "padding_idx 4 is not one of the 4 rows"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(tt.zeros((1, 2, 4, 4)))


def test_one_trace_serves_images_of_any_size():
    @tt.jit(dynamic=True)
    def there_and_back(x: tt.Tensor[Shape]):
        small = nn.interpolate(x, (x.shape[2] // 2, 3), "linear", antialias=True)
        return nn.interpolate(small, x.shape[2:], "cubic").pad(2, 2, 1, mode="reflect").windows(3, 2, 2)

    with tt.use_kernels("numpy"):
        for x in (tt.randn((2, 5, 12, 7)), tt.randn((2, 5, 19, 11))):
            assert_close(there_and_back(x), there_and_back.__wrapped__(x))
    assert there_and_back.traces == 1


@pytest.mark.parametrize(("rank", "resized"), [(1, 1), (2, 1), (3, 1), (4, 2), (5, 3)])
def test_a_bare_size_is_for_every_axis_after_the_channels(rank, resized):
    assert nn.interpolate(tt.ones((2,) * rank), 5).shape == (2,) * (rank - resized) + (5,) * resized
