"""Generated kernels against the array kernels, at sizes on both sides of every number in the kernels' source.

Inputs are broadcast, strided, empty and now and then not finite, and NaN lies all round them. `KERNEL_EXAMPLES` says
how many cases of each family to draw, and `KERNEL_SEED` the first one's seed, which a failure names.
"""

import ast
import math
import os
from pathlib import Path

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import codegen, nn
from typedtensor.core import planning
from typedtensor.core.ops import layers
from typedtensor.shapes.rules.windows import Window

EXAMPLES, FIRST_SEED = int(os.environ.get("KERNEL_EXAMPLES", 1)), int(os.environ.get("KERNEL_SEED", 0))
MOST_ELEMENTS = 1 << 22 if EXAMPLES > 1 else 1 << 16


def numbers_in(*parts):
    """Every whole number that is written in these parts of the generator, `1 << n` included."""
    found = set()
    for part in parts:
        place = Path(codegen.__file__).parent / part
        for path in place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]:
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Constant) and type(node.value) is int:
                    found.add(node.value)
                elif isinstance(node, ast.BinOp) and ast.unparse(node).removeprefix("1 << ").isdecimal():
                    found.add(1 << node.right.value)
    return sorted(x for x in found if 1 < x <= MOST_ELEMENTS)


class Draw:
    def __init__(self, seed, numbers):
        self.random, self.numbers = np.random.default_rng(seed), numbers
        self.dtype = self.one_of(*["float32"] * 6, "float64")
        self.is_spoilt = self.chance(0.2)
        self.precision, self.tolerance = self.one_of("full", "bf16"), 1e-7  # Small whole numbers are exact in either.

    def one_of(self, *options):
        return options[self.random.integers(len(options))]

    def chance(self, probability=0.5):
        return bool(self.random.random() < probability)

    def size(self, most, least=0):
        if self.chance(0.02):
            return least
        numbers = [x for x in self.numbers if x <= most]
        near = self.one_of(1, *numbers) * self.one_of(1, 1, 1, 2, 3) + self.one_of(-1, 0, 0, 1)
        return max(least, 1, near if near <= most + 1 else most)

    def sizes(self, count, most=MOST_ELEMENTS, least=0):
        """Their product is about `most` at most. It may itself lie at a threshold."""
        found = []
        for _ in range(count):
            room = max(1, most // math.prod(max(size, 1) for size in found))
            found.append(self.size(room, least))
        return [found[at] for at in self.random.permutation(count)]

    def laid_out(self, values, fence):
        """The values as a view with any order of axes, steps and gaps, or else dense between two fences."""
        if self.chance(0.4) or not values.ndim:
            view = np.full(values.size + 128, fence, values.dtype)[64:-64].reshape(values.shape)
        else:
            order, steps = self.random.permutation(values.ndim), [self.one_of(1, 1, 1, 2, -1) for _ in values.shape]
            order = np.arange(values.ndim) if self.chance() else order
            room = [values.shape[axis] * abs(steps[axis]) + 1 for axis in order]
            whole = np.full(room, fence, values.dtype).transpose(np.argsort(order))
            view = whole[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, values.shape))]
        view[...] = values
        return tt.from_numpy(view)

    def stretched(self, shape, make):
        thin = [1 if self.chance() and size else size for size in shape] if self.chance(0.2) else shape
        return make(thin).broadcast_to(tuple(shape))

    def floats(self, *shape, whole=True):
        """Small whole numbers, whose sums are exact in any order, or else normal ones."""

        def make(shape):
            values = self.random.integers(-2, 3, shape) if whole else self.random.standard_normal(shape)
            values = np.asarray(values, self.dtype)
            if self.is_spoilt and values.size and self.chance(0.6):
                values.flat[self.random.integers(values.size, size=2)] = self.one_of(np.nan, np.inf, -np.inf)
            return self.laid_out(values, np.nan)

        return self.stretched(shape, make)

    def indices(self, bound, *shape, least=0):
        return self.stretched(shape, lambda x: self.laid_out(np.asarray(self.random.integers(least, bound, x)), 2**40))


def formulas(draw):
    shape = draw.sizes(draw.one_of(1, 2, 3))
    axes = tuple(axis for axis in range(len(shape)) if draw.chance()) or (0,)
    folds = [lambda x: x, lambda x: x.sum(axes), lambda x: x.cumsum(axes[0])]
    folds += [lambda x: x.max(axes[0]), lambda x: x.argmin(axes[0])] * all(shape)
    fold = draw.one_of(*folds)
    return lambda a, b: fold(a * b + a), [draw.floats(*shape), draw.floats(*shape)]


def rows(draw):
    draw.is_spoilt, draw.tolerance = False, 2e-4
    count, width = draw.sizes(2)
    ops = lambda x, w: x.softmax(-1), lambda x, w: x.log_softmax(0), lambda x, w: layers.rms_norm(x, w, 1e-2)
    return draw.one_of(*ops), [draw.floats(count, width, whole=False), draw.floats(width)]


def along_axes(draw):
    draw.is_spoilt, draw.tolerance = False, 2e-4
    shape = draw.sizes(draw.one_of(2, 3, 4))
    axes = tuple(axis for axis in range(len(shape)) if draw.chance()) or (0,)
    thin = [size if draw.chance() else 1 for size in shape]
    ops = [lambda x: x.softmax(axes[0]), lambda x: x.var(axes), lambda x: x.logsumexp(axes), lambda x: x.mean(axes)]
    op = draw.one_of(*ops)
    return lambda x, w: op(x * w), [draw.floats(*shape, whole=False), draw.floats(*thin)]


def products(draw):
    while True:
        stack, rows, depth, columns = draw.sizes(4, 32 * MOST_ELEMENTS)
        stack = () if draw.chance() else (stack,)
        if math.prod(stack) * max(rows * depth, depth * columns, rows * columns) <= MOST_ELEMENTS >= depth * columns:
            break
    draw.dtype = draw.one_of(*[draw.dtype] * 4, tt.bf16.dtype, "float16") if depth * rows < 2**14 else draw.dtype
    return lambda a, b: a @ b, [draw.floats(*stack, rows, depth), draw.floats(*draw.one_of((), stack), depth, columns)]


def stored_products(draw):
    draw.dtype, draw.tolerance, (depth, columns) = "float32", 0.03, draw.sizes(2, least=1)
    rows, layer = draw.size(MOST_ELEMENTS // max(depth, columns)), nn.Linear(depth, columns).freeze()
    if bits := draw.one_of(4, 8, None):
        layer.quantize(bits)
    else:
        layer.store_as(draw.one_of(tt.bf16, tt.f16))
    return layer, [draw.floats(*draw.one_of((), (), (2,)), rows, depth, whole=False)]


def window_and_image(draw, most):
    def pair(*options):
        return draw.one_of(*options), draw.one_of(*options)

    window = Window(pair(1, 2, 3, 5), pair(1, 1, 2, 3), pair(0, 1, 2), pair(0, 1, 2), pair(1, 1, 2))
    if draw.chance(0.4):
        window = Window((3, 3), (1, 1), pair(0, 1, 1), pair(0, 1, 1), (1, 1))
    images, *size = draw.sizes(3, most)
    return window, images, [max(x, reach) for x, reach in zip(size, window.reach(), strict=True)]


def convolutions(draw):
    window, images, size = window_and_image(draw, MOST_ELEMENTS // 512)
    channels, outputs, groups = draw.size(160, 1), draw.size(160, 1), draw.one_of(1, 1, 1, 2)
    if draw.chance(0.3):
        channels, outputs, groups = draw.one_of(32, 48, 64, 144), draw.one_of(32, 64, 80, 144), 1
    x, w = draw.floats(images, groups * channels, *size), draw.floats(groups * outputs, channels, *window.kernel)
    return lambda x, w: layers.convolve(x, w, window, groups), [x, w]


def depthwise(draw):
    window, images, size = window_and_image(draw, MOST_ELEMENTS // 64)
    channels = draw.size(64, 1)
    x, w = draw.floats(images, channels, *size), draw.floats(channels, 1, *window.kernel)
    return lambda x, w: layers.convolve(x, w, window, channels), [x, w]


def pooling(draw):
    window, images, size = window_and_image(draw, MOST_ELEMENTS // 32)
    halves = [tuple(min(x, k // 2) for x, k in zip(side, window.kernel, strict=True)) for side in window[2:4]]
    window = window._replace(before=halves[0], after=halves[1], dilation=(1, 1))
    return lambda x: layers.max_pool(x, window), [draw.floats(images, draw.one_of(1, 3), *size)]


def attention(draw):
    queries, keys = draw.size(MOST_ELEMENTS // 4096 + 40), draw.size(MOST_ELEMENTS // 4096 + 300)
    key_width, value_width = (draw.size(draw.one_of(64, 64, 600), 1) for _ in range(2))
    draw.tolerance = 2e-4 if draw.precision == "full" else 0.03
    shared, group = draw.one_of(1, 2, 3), draw.one_of(1, 1, 2)
    shapes = (shared * group, queries, key_width), (shared, keys, key_width), (shared, keys, value_width)
    is_spoilt, draw.is_spoilt = draw.is_spoilt, False  # An infinite score makes a row NaN, in any of several ways.
    q, k = (draw.floats(*shape, whole=False) for shape in shapes[:2])
    draw.is_spoilt = is_spoilt
    v, draw.is_spoilt = draw.floats(*shapes[2], whole=False), False
    options = {"causal": True, "offset": draw.size(keys + 1)} if draw.chance() else {}
    options |= {"grouped": True, "dropout": draw.one_of(0.0, 0.0, 0.0, 0.3)}
    if draw.chance():
        mask = draw.indices(4, *[draw.one_of(1, size) for size in (shared * group, queries, keys)]) > 0
        options["mask"] = mask if draw.chance() else mask.astype(q.dtype).log()
    return lambda q, k, v: nn.attention(q, k, v, **options), [q, k, v]


def indexing(draw):
    length, count, width = draw.size(MOST_ELEMENTS // 64, 1), *draw.sizes(2, MOST_ELEMENTS // 4)
    length = max(1, min(length, MOST_ELEMENTS // max(width, 1)))
    index, each = draw.indices(length, count), draw.indices(max(width, 1), count, min(width, draw.size(40)))
    positions = draw.indices(length, count, draw.one_of(1, 3), least=-1)
    ops = [
        lambda table, x: layers.embedding(table, index),
        lambda table, x: x.gather(each),
        lambda table, x: x.segment_sum(index, length),
        lambda table, x: tt.Sparse(positions, length, tt.ones(positions.shape, table.dtype)).affine(table, None),
        lambda table, x: tt.Sparse(positions, length, x.sum(1, True).broadcast_to(positions.shape)).affine(table, None),
    ]
    return draw.one_of(*ops), [draw.floats(length, width), draw.floats(count, width)]


def ordering(draw):
    count, width = draw.sizes(2, MOST_ELEMENTS // 4, least=1)
    k, axis = min(draw.size(width, 1), width), draw.one_of(0, 1, 1)
    ops = lambda x: x.argsort(axis), lambda x: x.topk(k, 1)[1], lambda x: x.topk(k, 1)[0]
    return draw.one_of(*ops), [draw.floats(count, width)]


def recurrences(draw):
    draw.is_spoilt, draw.dtype, draw.precision, draw.tolerance = False, "float32", "full", 2e-4
    batch, steps, units = draw.size(100, 1), draw.size(8, 1), draw.size(MOST_ELEMENTS // 8192 + 20, 1)
    layer = draw.one_of(nn.LSTM, nn.GRU)(3, units)
    return lambda x: layer(x)[0], [draw.floats(batch, steps, 3, whole=False)]


# Each family, and the parts of the generator whose numbers its sizes are near.
FAMILIES = {
    formulas: ["fused", "ir/sweep", "kernels/ordering"],
    rows: ["fused", "ir/sweep"],
    along_axes: ["fused"],
    products: ["kernels/matmul", "kernels/packing"],
    stored_products: ["kernels/matmul", "kernels/packing"],
    convolutions: ["kernels/convolution", "kernels/blocks"],
    depthwise: ["kernels/convolution/planes"],
    pooling: ["kernels/convolution"],
    attention: ["kernels/attention"],
    indexing: ["kernels/indexing"],
    ordering: ["kernels/ordering"],
    recurrences: ["kernels/rnn"],
}


def with_gradients(function):
    def step(g, *inputs):
        leaves = [x.detach().trace() for x in inputs]
        y = function(*leaves)
        if y.dtype == tt.i64:
            return [y]
        grads = y.backward(g)
        return [y.detach(), *(grads[x] for x in leaves if x in grads)]

    return step


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_generated_kernels_agree_with_the_array_kernels(family, monkeypatch):
    monkeypatch.setattr(planning, "_LOWERING", 0)
    monkeypatch.setattr(planning, "_COMPILING", 0)
    numbers = numbers_in("ir/targets", "program/steps", *FAMILIES[family])
    for seed in range(FIRST_SEED, FIRST_SEED + EXAMPLES):
        draw = Draw(seed, numbers)
        with tt.use_kernels("numpy"):
            function, inputs = family(draw)
            step, g = with_gradients(function), draw.floats(*function(*inputs).shape)
            tt.seed(seed)
            wanted = step(g, *inputs)
        way = draw.one_of("compiled", "jit", "auto")
        with tt.use_kernels("auto" if way == "auto" else "compiled"), tt.matmul_precision(draw.precision):
            runs = []
            for _ in range(3 if way == "auto" else 1):  # By the third run, every call that can has changed its kernel.
                tt.seed(seed)
                runs.append(found := (tt.jit(step) if way == "jit" else step)(g, *inputs))
        for cold, hot in zip(runs[0], found, strict=True):
            np.testing.assert_array_equal(cold.numpy(), hot.numpy(), err_msg=f"KERNEL_SEED={seed}")
        for at, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            ours, theirs = (x.numpy().astype(float) for x in (ours, theirs))
            if family is attention and at:  # An infinity that is seen spoils a gradient, as itself or as NaN.
                ours, theirs = (np.where(np.isfinite(x), x, np.nan) for x in (ours, theirs))
            tolerance = draw.tolerance * max(1, np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            case = f"KERNEL_SEED={seed}: result {at} of {[x.shape for x in inputs]}"
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=case)
