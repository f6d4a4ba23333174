"""No gradient is dropped unasked: not by a write, a copy, another library or a paused generator."""

import asyncio
import gc
import operator
import tracemalloc
import weakref

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.testing import assert_close, check_gradients

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def _array_kernels(request):
    """A trace is then replayed, and not compiled, which would take seconds."""
    with tt.use_kernels("auto" if {"size", "any_device"} & set(request.fixturenames) else "numpy"):
        yield


class Rows(tt.Axis): ...


WRITES = {
    "all": lambda x, v: x.write(v[None].broadcast_to((4, 3))),
    "a row": lambda x, v: x[1].write(v),
    "a view of a view": lambda x, v: x[1:][0, ::-1].write(v),
    "a transpose": lambda x, v: x.transpose(0, 1)[1, :3].write(v),
    "a reshape": lambda x, v: x.flatten()[2:5].write(v),
    "a name": lambda x, v: x.as_shape((Rows(4), 3))[2].write(v),
    "a list": lambda x, v: x[0].write([v[2], 1.0, v[0]]),
    "a constant": lambda x, v: (x[0].write(v), x[:, 1].clear()),
    "a range": lambda x, v: x.write_at(0, 2, v[None]),
    "a range at a tensor": lambda x, v: x[:, :2].write_at(1, tt.tensor(1, device=x.device), x[:, :1] * v[0]),
    "itself": lambda x, v: (x[0].write(v), x.copy_slice_to(slice(0, 3), x, slice(1, 4))),
    "a recurrence": lambda x, v: [x[at].write((x[at - 1] * v).sin()) for at in (1, 2, 3, 1)],
    "a slope": lambda x, v: tt.add_unary_grad(v, x[0], v, lambda u: u * u),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_gradients_of_any_order_flow_through_a_write(any_device, write):
    def written(x, v):
        y = x.exp()  # Its gradient reads the values that the write replaces.
        before = y.square()
        write(y, v)
        return before + y.sin()

    inputs = tt.randn((4, 3), tt.f64, any_device), tt.randn((3,), tt.f64, any_device)
    check_gradients(written, *inputs, order=2, samples=4)

    def gradients(function, x, v):
        grads = function(x.trace(), v.trace()).sum().backward()
        return grads[x], grads[v]

    inside, outside = tt.jit(lambda *xs: gradients(written, *xs)), lambda *xs: gradients(tt.jit(written), *xs)
    for compiled in (inside, outside):
        for found, expected in zip(compiled(*inputs), gradients(written, *inputs), strict=True):
            assert_close(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_gradients_flow_through_a_write_in_generated_kernels(write):
    with tt.use_kernels("auto"):
        test_gradients_of_any_order_flow_through_a_write("cpu", write)


class Cached:
    """Attention over a cache, which should train as attention over the whole sequence does."""

    def __init__(self):
        self.qkv, self.seen = nn.Linear(4, 12), tt.tensor(0)
        self.keys, self.values = tt.zeros((8, 4)), tt.zeros((8, 4))

    def __call__(self, x):
        q, k, v = self.qkv(x).split(3, 1)
        self.keys.write_at(0, self.seen, k)
        self.values.write_at(0, self.seen, v)
        mixed = nn.attention(q, self.keys, self.values, causal=True, offset=self.seen)
        self.seen.write(self.seen + x.shape[0])
        return mixed

    def gradient(self, result):
        return result.square().sum().backward()[self.qkv.weight]

    def expected(self, x):
        return self.gradient(nn.attention(*self.qkv(x).split(3, 1), causal=True))


@pytest.mark.parametrize("compiled", ["nothing", "forward", "both"])
def test_training_through_a_cache_in_parts_and_step_after_step(compiled):
    model = Cached()

    def forward(x):
        model.seen.clear()
        return tt.concat([model(x[:3]), model(x[3:])])

    forward = tt.jit(forward) if compiled == "forward" else forward
    step = (tt.jit if compiled == "both" else lambda f: f)(lambda x: model.gradient(forward(x)))
    for length in (5, 5, 5, 4):
        x = tt.randn((length, 4))
        assert_close(step(x), model.expected(x), atol=1e-5)


@both_ways
def test_a_gradient_into_an_earlier_step_raises_until_the_cache_is_cleared(wrap):
    model, x = Cached(), tt.randn((2, 4))
    step = wrap(lambda x: model.gradient(model(x)))
    step(x)
    with pytest.raises(RuntimeError, match="detach"):
        step(x)
    for each in (model.keys, model.values, model.seen):
        each.clear()
    assert_close(step(x), model.expected(x), atol=1e-5)


def test_a_compiled_cache_that_records_keeps_no_history_and_says_so():
    model = Cached()
    step, x = tt.jit(lambda x: model(x)), tt.randn((4, 4))
    results = [step(x[at : at + 1]) for at in range(4)]
    assert_close(tt.concat(results), nn.attention(*model.qkv(x).split(3, 1), causal=True), atol=1e-5)
    assert_close(model.gradient(results[0]), model.expected(x[:1]), atol=1e-5)
    with pytest.raises(RuntimeError, match=r"compiled function.*detach"):
        model.gradient(results[1])


@both_ways
def test_a_write_to_an_argument_gives_it_a_history(wrap):
    x, v = tt.tensor([1.0, 2.0]).trace(), tt.tensor([5.0]).trace()
    put = wrap(lambda y, v: y[:1].write(v * 2))
    for y, slopes in ((x * 3, [0, 3]), (x * 4, [0, 4])):
        put(y, v)
        grads = y.sum().backward()
        assert (grads[x].tolist(), grads[v].tolist()) == (slopes, [2])
    wrap(lambda y: y.clear())(y := x * 3)
    assert x not in (y + v).sum().backward()


@both_ways
def test_a_view_that_a_recorded_write_touched_is_stale_and_the_others_are_not(wrap):
    def read(column, v):
        x = tt.ones((2, 2)) * v
        view = x[:, column]
        x[:, 0].write(v * 3)
        return view.sum() + 0 * v.sum()

    v = tt.ones((2,)).trace()
    assert wrap(read)(1, v).backward()[v].tolist() == [0, 2]
    assert wrap(read)(0, v).item() == 6
    for gradient in (lambda: wrap(read)(0, v).backward(), lambda: wrap(lambda v: read(0, v).backward()[v])(v)):
        with pytest.raises(RuntimeError, match=r"take the view again.*detach"):
            gradient()


def test_views_that_are_held_can_each_be_written():
    x, v = tt.zeros((100, 1)), tt.ones((1,)).trace()
    for row in list(x):
        row.write(v)
    assert x.sum().backward()[v].item() == 100


@both_ways
def test_a_parameter_just_takes_the_values(wrap):
    p, v = nn.parameter(tt.zeros((2, 2))), tt.ones((2,)).trace()
    wrap(lambda v: (p.write(p + v), p[0].write(p[0] * v * 3), p.detach()[1].write(v * 2)))(v)
    grads = p.square().sum().backward()
    assert (grads[p].tolist(), len(grads)) == ([[6, 6], [4, 4]], 1)


def test_writes_that_would_lose_a_gradient_are_refused():
    x, v = tt.ones((2,)).trace(), tt.ones(()).trace()
    with pytest.raises(RuntimeError, match=r"traced tensor.*detach"):
        x[0].write(v * 2)
    y = x * 2
    with tt.no_grad():
        y[0].write(v)
    with pytest.raises(RuntimeError, match=r"under no_grad.*detach"):
        y.sum().backward()
    assert (x.tolist(), y.tolist()) == ([1, 1], [1, 2])


def test_the_old_values_go_with_the_graph():
    x, v = tt.zeros((3,)), tt.ones(()).trace()
    x[0].write(v)
    journal = weakref.ref(x._node.backup)
    x.sum().backward()
    assert journal() is None


@both_ways
@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul"])
@pytest.mark.parametrize("make", [nn.parameter, nn.buffer])
def test_augmented_assignment_changes_a_parameter_or_a_buffer_in_place(wrap, name, make):
    values, other = np.float32([[5, 6], [7, 8]]), np.float32([[2, 1], [3, 2]])
    owned, change = make(tt.tensor(values)), getattr(operator, name)
    step = wrap(lambda other: change(owned, other) is owned)
    for _ in range(2):
        assert step(tt.tensor(other))
        assert_close(owned, change(values, other))
    with pytest.raises(tt.ShapeError):
        change(owned, tt.ones((3, 2, 2)))


@both_ways
def test_gradients_pass_through_tensor(wrap):
    def joined(w):
        return tt.tensor([[w[0] * w[1], 2], w], tt.f64).sum() + tt.tensor(w).astype(tt.f64).sum()

    w = tt.tensor([3.0, 4.0]).trace()
    assert (wrap(joined)(w).item(), wrap(joined)(w).backward()[w].tolist()) == (28, [6, 5])
    assert tt.tensor([tt.tensor(1), 0.5]).tolist() == [1, 0.5]
    with pytest.raises(tt.ShapeError, match="ragged"):
        tt.tensor([w, w[0]])


@both_ways
@pytest.mark.parametrize(
    "call",
    [
        *(np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std, np.linalg.norm, np.cumsum, np.ravel),
        lambda x: np.var(x, 1, ddof=1, keepdims=True),
        lambda x: np.clip(x, 0, 1),
        lambda x: np.stack([x, x * 2], axis=1),
        lambda x: np.reshape(np.concatenate((x, x)), (3, 4)),
    ],
)
def test_gradients_pass_through_numpy_s_common_functions(wrap, call):
    x = tt.randn((2, 3), tt.f64)
    assert_close(wrap(lambda x: call(x))(x.trace()), call(x.numpy()))
    assert x in call(x.trace()).sum().backward()


def test_numpy_s_other_functions_refuse_to_drop_a_gradient():
    x = tt.tensor([1.0, 3.0]).trace()
    for call in (np.median, np.diff, lambda x: np.dot(np.ones(2), x), lambda x: np.sum(x, dtype=float)):
        with pytest.raises(TypeError, match=r"np\.\w+: .*detach"):
            call(x)
        with tt.no_grad():
            assert call(x) == call(x.detach())
    assert np.argmax(x) == 1 and np.allclose(x, [1, 3]) and not np.zeros_like(x).any()


def records():
    x = tt.ones(()).trace()
    return x in (x * 2).backward()


def test_no_grad_holds_only_while_a_generator_runs():
    @tt.no_grad()
    def answers():
        try:
            sent = yield records()
            yield sent, records()
        except KeyError:
            yield "caught", records()
        finally:
            closing.append(records())
        return "done"

    closing, steps = [], answers()
    assert (next(steps), records(), steps.send(7), records()) == (False, True, (7, False), True)
    assert steps.throw(KeyError()) == ("caught", False)
    with pytest.raises(StopIteration, match="done"):
        next(steps)
    next(steps := answers())
    steps.close()
    assert closing == [False, False] and records()


def test_no_grad_belongs_to_one_task():
    @tt.no_grad()
    async def decorated():
        await asyncio.sleep(0)
        return records()

    @tt.no_grad()
    async def stream():
        for _ in range(2):
            await asyncio.sleep(0)
            yield records()

    async def block():
        with tt.no_grad():
            await asyncio.sleep(0)
            return records()

    async def consumer():
        async for _ in (abandoned := stream()):
            await abandoned.aclose()
        return [(inside, records()) async for inside in stream()]

    async def other():
        return records()

    async def together():
        return await asyncio.gather(decorated(), block(), other(), consumer())

    assert asyncio.run(together()) == [False, False, True, [(False, True)] * 2]


@both_ways
@pytest.mark.parametrize("share", [tt.from_numpy, tt.from_dlpack, lambda a: tt.from_numpy(a[::-1])[None][0]])
def test_the_tape_keeps_its_own_copy_of_an_array(wrap, share):
    w, array, losses = nn.parameter(tt.ones((2,))), np.empty(2, "f4"), []
    loss = wrap(lambda x: (w * x).sum())
    for value in (1, 10):
        array[:] = value
        losses.append(loss(share(array)))
    array[:] = 0
    assert (losses[0] + losses[1]).backward()[w].tolist() == [11, 11]


@both_ways
@pytest.mark.parametrize("size", [2, 1 << 17])
def test_the_tape_is_safe_from_memory_that_is_exported_before_or_after(wrap, size):
    w, x = nn.parameter(tt.ones((size,))), tt.ones((2, size)) * 3
    loss = wrap(lambda x: (w * x[1]).sum())
    first = loss(x)
    shared = np.from_dlpack(x)
    shared[:] = 10
    second = loss(x)
    shared[:] = 100
    assert set((first + second).backward()[w].tolist()) == {13}


def test_an_export_copies_nothing_when_no_graph_is_waiting():
    x = tt.ones((1 << 20,))
    x.trace().square().sum().backward()
    gc.collect()
    tracemalloc.start()
    shared = [np.from_dlpack(x), np.asarray(x)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    x.clear()
    assert peak < x.size and not np.any(shared)


@both_ways
@pytest.mark.parametrize("size", [4, 600])
def test_a_write_through_a_reshape_lands_or_raises_whatever_the_size(wrap, size):
    def cleared(x, turn):
        y = x.transpose(0, 1) * 2
        (y.transpose(0, 1) if turn else y).flatten()[:].clear()
        return y.sum()

    def seen(x):
        y = x.transpose(0, 1) * 2
        flat = y.flatten()
        y.clear()
        return flat.sum()

    x = tt.ones((size, size + 1))
    assert wrap(cleared)(x, False).item() == wrap(seen)(x).item() == 0
    with pytest.raises(ValueError, match=r"reshape that had to copy.*clone"):
        wrap(cleared)(x, True)
    with pytest.raises(ValueError, match="reshape that had to copy"):
        wrap(lambda x: x.clear())(x.transpose(0, 1).flatten())


def test_another_library_s_tensor_is_called_by_its_full_name():
    foreign, x = type("Tensor", (), {"__module__": "torch"})(), tt.ones((2,))
    for call in (x.gather, x.write_at, x.__add__, x.__matmul__, x.clamp, nn.Linear(2, 2), lambda y: tt.stack([x, y])):
        with pytest.raises(tt.DTypeError, match=r"got torch\.Tensor"):
            call(0, 0, foreign) if call == x.write_at else call(foreign)


def test_a_compiled_function_sees_that_a_captured_tensor_has_begun_to_record():
    x, v = tt.zeros((2,)), tt.ones(()).trace()
    total = tt.jit(lambda: (x * 3).sum())
    total()
    x[0] = v
    assert total().backward()[v].item() == 3


@pytest.mark.parametrize("function", [np.mean, np.sum, np.median, np.std, np.cumsum, np.linalg.norm])
def test_numpy_refuses_a_list_of_tensors_that_record(function):
    weight = tt.nn.parameter(tt.tensor([1.0, 3.0]))
    with pytest.raises(TypeError, match=f"np.{function.__name__}: .* detach"):
        function([weight[0], weight[1]])
    np.testing.assert_equal(function([weight[0].detach(), weight[1].detach()]), function([1.0, 3.0]).astype("f4"))
    np.testing.assert_allclose([weight[0], weight[1]], [1, 3])
    assert np.argmax([weight[0], weight[1]]) == 1
