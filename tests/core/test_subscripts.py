"""Every kind of key, read and written, against NumPy."""

import re
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor.core import dispatch
from typedtensor.testing import assert_close, check_gradients


def _part(random, shape, picked):
    """A part of a key for the first axes of `shape`, and how many it takes. `picked` is the indices' shape."""
    kind, size = random.choice(["int", "slice", "slice", "list", "index", "index", "mask", "list mask"]), shape[0]
    if "mask" in kind:
        rank = random.integers(kind == "list mask", min(len(shape), 2) + 1)
        mask = np.asarray(random.random(shape[:rank]) < 0.6)
        return mask.tolist() if kind == "list mask" and mask.size else mask, rank
    if kind == "slice" or not size:
        bounds = [random.choice([None, None, *range(-5, 5)]) for _ in range(2)]
        return slice(*bounds, random.choice([None, None, 2, -1])), 1
    if kind == "int":
        return int(random.integers(-size, size)), 1
    own = [dim if random.random() < 0.7 else 1 for dim in picked[random.integers(len(picked) + 1) :]]
    index = np.asarray(random.integers(0, size, own))
    return (index - size * (random.random() < 0.5)).tolist() if kind == "list" and index.size else index, 1


@st.composite
def cases(draw):
    """Values, a key for NumPy, and a source of more numbers. The arrays in the key are to be tensors."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape, picked = (tuple(random.choice([0, 1, 2, 2, 3, 3, 3, 4], random.integers(most))) for most in (5, 3))
    key, axis, has_ellipsis = [], 0, False
    while random.random() < 0.85 and len(key) < 5:
        if random.random() < 0.12:
            key.append(None)
        elif random.random() < 0.12 and not has_ellipsis:
            key.append(...)
            axis, has_ellipsis = axis + random.integers(len(shape) - axis + 1), True
        elif axis < len(shape):
            part, count = _part(random, shape[axis:], picked)
            key.append(part)
            axis += count
    key += [slice(None)] * (len(shape) - axis) * has_ellipsis
    return np.asarray(random.normal(size=shape)), tuple(key), random


def ours(key, device):
    return tuple(tt.tensor(part, device=device) if isinstance(part, np.ndarray) else part for part in key)


def places(values, key):
    """Which element each of `values[key]` is, or `None` if NumPy refuses the key."""
    try:
        return np.asarray(np.arange(values.size).reshape(values.shape)[key])
    except IndexError:
        return None


def wraps(key):
    """A mask of tensors has to be counted, which no trace can do."""
    has_mask = any(isinstance(part, np.ndarray) and part.dtype == bool for part in key)
    return [lambda f: f] + [tt.jit] * (not has_mask)


def laid_out(values, random, device):
    """A tensor of the values: now and then a view, in memory that is transposed or has gaps."""
    if random.random() < 0.6 or not values.ndim:
        return tt.tensor(values, device=device)
    stored = tt.tensor(np.stack([values.T, values.T], -1), device=device)
    return stored[..., 0].permute(*reversed(range(values.ndim)))


def check_reading(device, case):
    values, key, random = case
    x, read = laid_out(values, random, device), places(values, key)
    if read is None:
        with pytest.raises(IndexError, match="getitem: "):
            x[ours(key, device)]
        return
    seed = np.asarray(random.normal(size=read.shape))
    slopes = np.bincount(read.ravel(), seed.ravel(), values.size).reshape(values.shape)
    for wrap in wraps(key):
        result = wrap(lambda x, key: x[key])(x.trace(), ours(key, device))
        assert_close(result, values[key])
        assert_close(result.backward(tt.tensor(seed, device=device))[x], slopes)
    if len(wraps(key)) > 1:
        assert x.to("meta")[ours(key, "meta")].shape == read.shape


def assigned(x, key, value):
    y = x.clone() if x.ndim < 2 else x.mT.clone().mT
    y[key] = value
    return y


WAYS = {"assign": assigned, "set": lambda x, key, v: x.at[key].set(v), "add": lambda x, key, v: x.at[key].add(v)}


def check_writing(way, device, case):
    values, key, random = case
    x, written = laid_out(values, random, device), places(values, key)
    if written is None:
        with pytest.raises(IndexError):
            WAYS[way](x, ours(key, device), 1)
        return
    shape = [dim if random.random() < 0.7 else 1 for dim in written.shape[random.integers(written.ndim + 1) :]]
    value, seed = np.asarray(random.normal(size=shape)), np.asarray(random.normal(size=values.shape))
    sources = np.broadcast_to(np.arange(value.size).reshape(shape), written.shape)
    expected, x_slopes, v_slopes = values.copy(), seed.copy(), np.zeros(value.shape)
    pairs = list(zip(written.flat, sources.flat, strict=True))
    for place, source in pairs if way == "add" else dict(pairs).items():
        if way != "add":
            expected.flat[place] = x_slopes.flat[place] = 0
        expected.flat[place] += value.flat[source]
        v_slopes.flat[source] += seed.flat[place]
    for wrap in wraps(key):
        v = tt.tensor(value, device=device)
        result = wrap(WAYS[way])(x.trace(), ours(key, device), v.trace())
        assert_close(result, expected)
        grads = result.backward(tt.tensor(seed, device=device))
        assert_close(grads[v], v_slopes)
        assert_close(grads[x], x_slopes)
    assert_close(x, values)
    if way == "assign":
        x[ours(key, device)] = value if value.ndim else value.item()
        assert_close(x, expected)


@pytest.mark.parametrize("way", ["read", *WAYS])
@pytest.mark.parametrize(
    ("device", "count"),
    [
        ("numpy", 120),
        pytest.param("compiled", 8, marks=pytest.mark.slow),
        pytest.param("cuda", 5, marks=pytest.mark.gpu),
    ],
    indirect=["device"],
)
def test_any_key_agrees_with_numpy(device, count, way):
    check = check_reading if way == "read" else partial(check_writing, way)
    settings(max_examples=count)(given(cases())(lambda case: check(device, case)))()


@pytest.mark.parametrize("key", [lambda i: i, lambda i: (i, 1), lambda i: (i, i), lambda i: i[:, None] > i[None, :3]])
def test_a_loop_of_assignments_has_gradients_of_any_order(any_device, key):
    def filled(x, v):
        y, index = x.exp(), tt.tensor([2, 0, 2, 1], device=any_device)
        for _ in range(2):
            y[key(index)] = y.square().mean() * v
            y[1:] *= y[:-1].sin()
        return y

    check_gradients(filled, tt.randn((4, 3), tt.f64, any_device), tt.randn((), tt.f64, any_device), order=3, samples=3)


def test_a_large_assignment_is_undone_for_the_ops_before_it():
    x, v, rows = tt.randn((700, 512)), tt.randn((600, 512)), tt.randint(700, (600,))
    y, expected = x.trace().exp(), np.exp(x.numpy())
    y[rows] = v.trace()
    grads, slopes = y.sum().backward(), expected.copy()
    expected[rows.numpy()], slopes[rows.numpy()] = v.numpy(), 0
    assert_close(y, expected)
    assert_close(grads[x], slopes)
    assert grads[v].sum().item() == 512 * len(set(rows.tolist()))


def test_a_mask_and_one_number_can_be_traced(any_device):
    def clipped(x, floor):
        y = x.at[x > 2].set(2).at[x[:, 0] < 0, 1:].add(10)
        y[y < 0] = floor
        return y

    x, floor = tt.tensor([[-1.0, 1.0], [3.0, -2.0]], device=any_device), tt.tensor(0.5, device=any_device)
    assert tt.jit(clipped)(x, floor).tolist() == [[0.5, 11], [2, 0.5]]
    assert clipped(x.to("meta"), floor.to("meta")).shape == (2, 2)
    with pytest.raises(RuntimeError, match="getitem: the size of its result depends on values"):
        tt.jit(lambda x: x[x > 0])(x)


def test_the_index_and_the_value_may_lie_in_the_tensor(any_device):
    x = tt.tensor([2, 0, 1], device=any_device)
    x[x] = x[::-1]
    assert x.tolist() == [0, 2, 1]
    x[[1, 2, 0]] = x
    assert x.tolist() == [1, 0, 2]


def test_an_index_may_change_before_the_backward_pass():
    x, v, index = tt.zeros((3,)), tt.ones((1,)).trace(), tt.tensor([2])
    x[index] = v
    index[0] = 0
    assert (x * tt.tensor([1.0, 2.0, 3.0])).sum().backward()[v].item() == 3


def test_an_integer_of_rank_0_serves_where_python_wants_an_int(any_device):
    data, starts = np.arange(20.0), np.array([3, 11])
    x, ours = tt.tensor(data, device=any_device), tt.tensor(starts, device=any_device)
    assert [x[i + 1 : i + 5].tolist() for i in ours] == [data[i + 1 : i + 5].tolist() for i in starts]
    x[ours[0] : ours[1] : ours[0]] = data[3:11:3] = 0
    assert x.tolist() == data.tolist()
    assert ("abcde"[ours[0]], list(range(ours[0]))) == ("d", [0, 1, 2])
    for bound in (ours, x[0]):
        with pytest.raises(
            tt.DTypeError, match="getitem: a slice bound must be an int, or an integer tensor of rank 0"
        ):
            x[bound:]
        with pytest.raises(TypeError):
            range(bound)
    with pytest.raises(RuntimeError, match="getitem: tensors have no values"):
        tt.jit(lambda x, i: x[i:])(x, ours[0])


def test_names_follow_the_axes():
    class Rows(tt.Axis): ...

    class Picks(tt.Axis): ...

    x, index = tt.zeros((Rows(2), 3)), tt.zeros((Picks(4),), tt.i64)
    x[:, index] = tt.ones((Rows(2), Picks(4)))
    assert [repr(y.shape) for y in (x[:, index], x[index, index], x.at[0, index].add(1), x.T)] == [
        "(Rows=2, Picks=4)",
        "(Picks=4,)",
        "(Rows=2, 3)",
        "(3, Rows=2)",
    ]
    with pytest.raises(tt.ShapeError, match="two names never match"):
        x[:, 0] = tt.ones((Picks(2),))


BAD = [
    (lambda: tt.tensor([0, -1]), 1, IndexError, "Index out of bounds"),
    (lambda: (tt.tensor([0, 1]), tt.tensor([0, 3])), 1, IndexError, "Index out of bounds"),
    (lambda: tt.tensor(2), 1, IndexError, "Index out of bounds|run past the end"),
    (lambda: [0, -3], 1, IndexError, "index -3 for axis 0 of (2, 3)"),
    (lambda: ([0], [2**70]), 1, tt.DTypeError, "64 bits"),
    (lambda: ([0, 1], [0, 1, 2]), 1, tt.ShapeError, "shapes (2) and (3) do not broadcast"),
    (lambda: tt.tensor([True] * 3), 1, tt.ShapeError, "must have shape (2), got (3)"),
    (lambda: (0, [0], 0), 1, tt.ShapeError, "3 indices are too many"),
    (lambda: (..., [0], ...), 1, tt.ShapeError, "only one ..."),
    (lambda: [[0], [0, 1]], 1, tt.ShapeError, "ragged"),
    (lambda: tt.ones((1,)), 1, tt.DTypeError, "an integer dtype"),
    (lambda: [0.5], 1, tt.DTypeError, "an integer dtype"),
    (lambda: ([0], "a"), 1, tt.ShapeError, "an index must be an int"),
    (lambda: True, 1, tt.ShapeError, "an index must be an int"),
    (lambda: 0, tt.ones((2,), tt.i8), tt.ShapeError, "(2) does not broadcast to (3)"),
    (lambda: [True, False], tt.ones((2, 3), tt.i8), tt.ShapeError, "(2, 3) does not broadcast to (1, 3)"),
    (lambda: [0], tt.ones((3,)), tt.DTypeError, "never promote"),
    (lambda: 0, 0.5, tt.DTypeError, "a float does not fit"),
    (lambda: 0, [0.5, 1, 2], tt.DTypeError, "floats do not fit"),
    (lambda: [0], 200, OverflowError, "200"),
    (lambda: 0, None, tt.DTypeError, "needs a Tensor or a number"),
]


@pytest.mark.parametrize(("key", "value", "error", "words"), BAD)
@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])
def test_a_bad_key_or_value_is_refused_and_changes_nothing(wrap, key, value, error, words):
    x, pattern = tt.zeros((2, 3), tt.i8), r"^\w+: .*(" + re.escape(words).replace(r"\|", "|") + ")"
    calls = [lambda x, key: x.__setitem__(key, value), lambda x, key: x.at[key].add(value)]
    for call in calls + [lambda x, key: x[key]] * (type(value) is int and value == 1):
        with tt.use_kernels("numpy"), pytest.raises(error, match=pattern):
            wrap(call)(x, key())
    assert not x.any()


def test_masked_scatter_needs_enough_values():
    x, mask = tt.zeros((3,)), tt.tensor([True, False, True])
    with pytest.raises(tt.ShapeError, match="2 true elements, and the source only 1"):
        x.masked_scatter(mask, tt.ones((1,)))
    with tt.use_kernels("numpy"), pytest.raises(IndexError, match="masked_scatter: "):
        tt.jit(tt.Tensor.masked_scatter)(x, mask, tt.ones((1,)))
    assert x.masked_scatter(mask & False, tt.ones((0,))).tolist() == [0, 0, 0]


@pytest.mark.parametrize(("key", "order"), [(int, 1), (int, 2), (lambda at: [at], 1), (tt.tensor, 1)])
def test_rows_assigned_one_at_a_time_cost_in_proportion_to_their_number(monkeypatch, key, order):
    def elements_made(rows):
        made = []

        def run(kernel, *arrays):
            result = kernel(*arrays)
            made.append(1 if result is None or result.base is not None else result.size)
            return result

        v = tt.ones((16,)).trace()
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "_quiet", lambda: type("Counting", (), {"run": staticmethod(run)}))
            x = tt.zeros((rows, 16))
            for at in range(rows):
                x[key(at)] = x[at - 1] * v + 1
            slopes = x.sum().backward(create_graph=order > 1)[v]
            assert slopes[0].item() == sum(range(rows)) * (rows + 1) // 3
            assert order == 1 or v in slopes.sum().backward()
        return sum(made)

    assert elements_made(200) < 4.2 * elements_made(50)


def test_compiled_rows_are_assigned_in_place_forward_and_backward():
    def filled(v):
        x = tt.zeros((12, 8))
        for at in range(12):
            x[at] = x[at - 1] * v + 1
        return x.sum().backward()[v]

    v = tt.ones((8,)).trace()
    with tt.profile() as report:
        assert tt.jit(filled)(v).tolist() == filled(v).tolist()
    assert sum("f32(12, 8)" in line and "write" not in line for line in str(report).splitlines()) <= 3


@pytest.mark.parametrize(
    "arguments", [(2, 9), (9, 2), (2, 9, 3), (9, 2, -3), (-3, 3, 6), (2.0,), (0, 1, 0.25), (1.5, -1, -0.7), (1.0, 0)]
)
def test_arange_is_numpy_s(any_device, arguments):
    expected = np.arange(*arguments)
    assert_close(tt.arange(*arguments, device=any_device), expected)
    assert tt.arange(*arguments).dtype == (tt.i64 if expected.dtype.kind == "i" else tt.f32)
    assert tt.arange(*arguments, tt.f64, "meta").shape == tt.arange(*arguments, dtype=tt.f64).shape == expected.shape


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tt.arange(0, 4, 0), ValueError, "step"),
        (lambda: tt.arange(0, float("inf")), ValueError, "finite"),
        (lambda: tt.arange(0, 1, 0.5, tt.i64), tt.DTypeError, "floating"),
        (lambda: tt.arange(100, 200, tt.i8), OverflowError, "199"),
        (lambda: tt.arange(tt.tensor(1), 4), tt.DTypeError, r"tt.arange\(n\) \+ start"),
        (lambda: tt.ones((4,)).split((1, 3)), tt.ShapeError, "sizes="),
        (lambda: tt.ones((4,)).split(sizes=(1, 2)), tt.ShapeError, "add up to 3"),
        (lambda: tt.ones((4,)).split(sizes=(5, -1)), tt.ShapeError, "at least 0"),
        (lambda: tt.ones((4,)).T, tt.ShapeError, "x.mT"),
    ],
)
def test_numpy_s_spellings_refuse_what_does_not_fit(call, error, words):
    with pytest.raises(error, match=words):
        call()
