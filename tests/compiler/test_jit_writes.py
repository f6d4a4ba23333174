"""A compiled write touches only what it writes, and a compiled function's results share one backward pass."""

import tracemalloc

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.testing import assert_close, check_gradients

WRITES = {
    "a row": lambda cache, row, at: cache[3, 0].write(row),
    "a row of a view": lambda cache, row, at: cache[3][0].write(row),
    "through a transpose": lambda cache, row, at: cache.transpose(0, 1)[0, 3].write(row),
    "through a reshape": lambda cache, row, at: cache.reshape((-1, 256))[6].write(row),
    "from itself": lambda cache, row, at: cache[3, 0].write(cache[2, 1] + row),
    "shifted": lambda cache, row, at: cache.copy_slice_to(slice(0, 3), cache, slice(1, 4)),
    "at a tensor": lambda cache, row, at: cache[:, 1].write_at(0, at, row[None]),
    "twice": lambda cache, row, at: [cache[at, 1].write(row * at) for at in (1, 2)],
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_write_and_a_read_beside_it_do_not_copy_the_rest(kernels, write, is_argument):
    gain = nn.parameter(tt.ones((256,)))

    def step(cache, row, at):
        old = cache[3].clone()
        write(cache, row, at)
        return (cache.narrow(0, at, 2) + cache[2:4] + old) * gain

    cache, row, at = tt.zeros((4096, 2, 256)), tt.randn((256,)), tt.tensor(2)
    cache[:8].write(tt.randn((8, 2, 256)))
    other = cache.clone()
    compiled = tt.jit(step) if is_argument else tt.jit(lambda _, *rest: step(cache, *rest))
    for call in range(2):
        expected = step(other, row, at)
        tracemalloc.start()
        with tt.profile() as report:
            result = compiled(cache if is_argument else None, row, at)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_close(result, expected)
        assert_close(result.sum().backward()[gain], expected.sum().backward()[gain])
        assert not call or peak < 1 << 20
        assert " 0.0 MiB" in str(report) or kernels == "numpy"
    assert np.array_equal(cache.numpy(), other.numpy())


def test_a_cache_that_a_gradient_reads_is_not_copied_for_it(kernels):
    cache, weight = tt.zeros((4096, 256)), nn.parameter(tt.ones((256, 1)))
    step = tt.jit(lambda at, row: cache.write_at(0, at, row) or (cache @ weight).sum())
    first = step(tt.tensor(0), tt.ones((1, 256)))
    tracemalloc.start()
    second = step(tt.tensor(1), tt.ones((1, 256)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert set(second.backward()[weight].flatten().tolist()) == {2}
    with pytest.raises(RuntimeError, match="written in place"):
        first.backward()


def test_a_bad_index_undoes_the_writes_before_it(device):
    cache = tt.arange(6, tt.f32, device)

    @tt.jit
    def step(first, second, index):
        cache[:2].clear()
        cache.write_at(0, first, cache[4:] * 10)
        cache.write_at(0, second, cache[1:3] + 1)
        return cache.select(index)

    for arguments in [(1, 2, 6), (1, 5, 0), (-1, 2, 0)]:
        with pytest.raises(IndexError):
            step(*(tt.tensor(each, device=device) for each in arguments))
        assert cache.tolist() == [0, 1, 2, 3, 4, 5]
    assert step(*(tt.tensor(each, device=device) for each in (1, 2, 3))).item() == 51
    assert cache.tolist() == [0, 40, 41, 51, 4, 5]


@pytest.mark.parametrize("start", [-3, -1, 4, 7, 2**40])
def test_a_bad_position_touches_no_memory(start):
    memory = np.zeros((15, 3), np.float32)
    cache, part = tt.from_numpy(memory[5:10]), tt.ones((2, 3))
    for step in (lambda at: cache.write_at(0, at, part), lambda at: cache.narrow(0, at, 2)):
        with pytest.raises(IndexError):
            tt.jit(step)(tt.tensor(start))
    assert not memory.any()


@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit])
def test_ranges_at_a_position(device, wrap):
    put, get = wrap(lambda x, at, part: x.write_at(-2, at, part)), wrap(lambda x, at: x.narrow(-2, at, 2))
    x, expected = tt.zeros((2, 5, 3), device=device), np.zeros((2, 5, 3), "f4")
    for start in (0, 3, 1):
        part = tt.randn((2, 2, 3), device=device)
        put(x, tt.tensor(start, tt.i32, device), part)
        expected[:, start : start + 2] = part.tolist()
        assert get(x, tt.tensor(start, device=device)).tolist() == part.tolist()
    for start in (-1, 4):
        for at in (start, tt.tensor(start, device=device)):
            with pytest.raises(IndexError, match="write_at: "):
                put(x, at, part)
            with pytest.raises(IndexError, match="narrow: "):
                get(x, at).tolist()
    assert x.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("start", "values", "error", "words"),
    [
        (tt.tensor(0.0), tt.ones((1, 3)), tt.DTypeError, "the start must have an integer dtype"),
        (tt.tensor([0]), tt.ones((1, 3)), tt.ShapeError, "the start must have rank 0"),
        (tt.tensor(0), tt.ones((5, 3)), tt.ShapeError, "run past the end"),
        (0, tt.ones((3,)), tt.ShapeError, "the values must have rank 2"),
        (0, tt.ones((1, 1)), tt.ShapeError, "write_at"),
        (0, tt.ones((1, 3), tt.f64), tt.DTypeError, "write_at"),
    ],
)
def test_write_at_refuses_what_does_not_fit(start, values, error, words):
    with pytest.raises(error, match=words):
        tt.zeros((4, 3)).write_at(0, start, values)


def test_a_range_at_a_tensor_has_gradients_of_any_order():
    def cubes(x):
        return x.narrow(1, tt.tensor(1), 2) ** 3

    x = tt.randn((2, 4), tt.f64)
    check_gradients(cubes, x)
    check_gradients(lambda x: cubes(x := x.trace()).sum().backward(create_graph=True)[x], x)


def strangers(array, *parts):
    """Tensors over parts of one array, with nothing in the objects to link them."""
    return [tt.from_dlpack(np.frombuffer(array.data, array.dtype)[part]) for part in parts]


@pytest.mark.parametrize("captured", ["neither", "target", "source"])
def test_overlap_is_judged_by_address(kernels, captured):
    array = np.arange(900, dtype="f4")
    middle, apart, touching = strangers(array, slice(1, 301), slice(600, 900), slice(0, 300))
    step = {
        "neither": tt.jit(lambda target, source: target.write(source + 0.5)),
        "target": lambda _, source, add=tt.jit(lambda source: middle.write(source + 0.5)): add(source),  # noqa: B008
        "source": lambda target, _, add=tt.jit(lambda target: target.write(touching + 0.5)): add(target),  # noqa: B008
    }[captured]
    for target, source in [(apart, touching) if captured == "source" else (middle, apart), (middle, touching)]:
        expected = source.numpy() + 0.5
        step(target, source)
        assert target.tolist() == expected.tolist()


def test_backward_is_safe_from_a_write_through_another_library_s_view():
    read, written = strangers(np.ones(4, "f4"), slice(0, 3), slice(2, 4))
    loss = read.trace().square().sum()
    written.clear()
    assert loss.backward()[read].tolist() == [2, 2, 2]


def test_many_results_take_one_backward_pass_with_one_trace():
    layer, dropout = nn.Linear(4, 4), nn.Dropout(0.5)

    def states(h):
        return [h := dropout(layer(h)).tanh() for _ in range(6)]

    compiled, x = tt.jit(states), tt.randn((3, 4))
    for seed in range(12):  # Each has other random keys. A trace for each would warn.
        tt.seed(seed)
        expected = tt.stack(states(x)).sum().backward()[layer.weight]
        tt.seed(seed)
        loss = tt.stack(compiled(x)).sum()
        with tt.profile() as report:
            assert_close(loss.backward()[layer.weight], expected)
    assert sum(kernel.ops.count("gemm") for kernel in report.kernels()) <= 3 * 6


def test_a_result_s_backward_reaches_only_what_that_result_came_from():
    a, b = tt.ones(()).trace(), tt.ones(()).trace()
    first, second = tt.jit(lambda x, y: (x * 2, y * 3))(a.exp(), b.exp())
    assert b not in first.backward()
    assert a not in second.backward()
