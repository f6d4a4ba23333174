"""What `tt.jit` promises: the function's own results and effects, and retracing exactly when needed."""

import copy
import dataclasses
import logging
import threading
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.compiler.jit import MOST_TRACES


def close(a, b, tolerance=1e-5):
    np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=tolerance, atol=tolerance)


class Classifier(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.25)]
        self.head = nn.Linear(8, 3)

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def training(model, make_optimiser=lambda parameters: optim.SGD(parameters, lr=0.1, momentum=0.9)):
    opt = make_optimiser(model.parameters())

    def step(x, y):
        loss = nn.cross_entropy(model(x), y)
        opt.step(loss.backward())
        return loss

    return step, opt


def batch(device="cpu", rows=5):
    return tt.randn((rows, 6), device=device), tt.arange(rows, device=device) % 3


def test_training_follows_eager_with_dropout_buffers_and_a_changing_rate(device):
    models = [Classifier().to(device)]
    models.append(copy.deepcopy(models[0]))
    (eager, eager_opt), (step, opt) = map(training, models)
    compiled = tt.jit(step)
    x, y = batch(device)
    for at in range(4):
        eager_opt.lr = opt.lr = 0.1 / (at + 1)
        tt.seed(at)
        expected = eager(x, y)
        tt.seed(at)
        close(compiled(x, y), expected)
    for name, value in models[0].state_dict().items():
        close(models[1].state_dict()[name], value)
    assert compiled.traces == 1


def test_a_bad_index_raises_before_anything_changes(device):
    model = Classifier().to(device)
    step = tt.jit(training(model)[0])
    x, y = batch(device)
    step(x, y)
    before = model.state_dict()
    with pytest.raises(IndexError, match=r"Index out of bounds: index=\[3\]"):
        step(x, y + 1)
    for name, value in model.state_dict().items():
        close(value, before[name], 0)
    step(x, y)


def test_an_unused_bad_index_still_raises(device):
    function = tt.jit(lambda x, index: (x.gather(index), x)[1])
    with pytest.raises(IndexError, match=r"index=\[7\]"):
        function(tt.zeros((5,), device=device), tt.tensor([7], device=device))


def test_what_keys_the_cache(kernels):
    function = tt.jit(lambda x, scale=1: x * scale)
    x = tt.ones((2, 2))
    calls = [
        lambda: function(x),
        lambda: function(tt.ones((3, 2))),
        lambda: function(x.astype(tt.f64)),
        lambda: function(x.to("meta")),
        lambda: function(x, 2),
        lambda: function(x, scale=2.0),
        tt.no_grad()(lambda: function(x)),
    ]
    for _ in range(2):
        for call in calls:
            call()
        assert function.traces == len(calls)


def test_modes_frozen_flags_and_rebinding_retrace():
    model = Classifier()
    function = tt.jit(model.evaluate)
    x, _ = batch()
    with tt.use_kernels("numpy"):
        for _ in range(2):
            model.train()
            function(x)
            model.eval()
            close(function(x), model(x))
        assert function.traces == 2
        model.set_weights(model.get_weights().scale(2))
        close(function(x), model(x))
        assert function.traces == 2
        model.head = nn.Linear(8, 4)
        close(function(x), model(x))
        model.layers[2] = nn.Tanh()
        close(function(x), model(x))
        assert function.traces == 4

        step, before = tt.jit(training(model)[0]), model.head.weight.detach().clone()
        model.head.freeze()
        step(*batch())
        close(model.head.weight, before, 0)
        model.head.unfreeze()
        step(*batch())
        assert model.head.weight.tolist() != before.tolist()


def test_the_cache_is_bounded():
    function = tt.jit(lambda x: x + 1)
    for size in [*range(MOST_TRACES + 1), MOST_TRACES, 0]:
        function(tt.zeros((size,), device="meta"))
    assert function.traces == MOST_TRACES + 2


def test_results_are_never_overwritten(device):
    state = tt.zeros((3,), device=device)

    @tt.jit
    def function(x):
        state.write(state + x)
        doubled = x * 2
        return state.clone(), x.clone(), doubled, x * 2, (x * 2)[1:], tt.ones((3,), device=device)

    x = tt.ones((3,), device=device)
    first = function(x)
    first[2].clear()
    first[5].clear()
    x.write([5, 5, 5])
    assert function(x)[5].tolist() == [1, 1, 1]
    assert [result.tolist() for result in first] == [[1] * 3, [1] * 3, [0] * 3, [2] * 3, [2] * 2, [0] * 3]


def swap(a, b):
    kept = a.clone()
    a.write(b)
    b.write(kept)


def through_views(a, b):
    row = a[1]
    a.transpose(0, 1)[1:].write(b[:2])
    a.flatten().copy_slice_to(slice(0, 4), a.flatten(), slice(2, 6))
    return row + b.sum(0)


def transposing(a, b):
    a.write(a.transpose(0, 1) + b)
    b.write(b * a)
    return b + 0


def fresh_accumulator(a, b):
    total = tt.tensor([1.0, 2.0, 3.0], device=a.device)
    total.write(total + a[0])
    return total


@pytest.mark.parametrize("function", [swap, through_views, transposing, fresh_accumulator])
def test_writes_replay_whatever_the_arguments_share(device, function):
    compiled = tt.jit(function)
    for pick in [lambda t: (t[:3], t[3:]), lambda t: (t[:3],) * 2, lambda t: (t[:3], t[1:4]), lambda t: (t[3:], t[:3])]:
        memory = tt.randn((6, 3), device=device)
        other = memory.clone()
        expected, result = function(*pick(memory)), compiled(*pick(other))
        close(other, memory)
        if expected is not None:
            close(result, expected)


def test_an_argument_that_is_also_captured(device):
    captured = tt.ones((2,), device=device)

    @tt.jit
    def function(x):
        captured.write(captured + 1)
        return x * 1

    for argument, expected in [(captured, 2), (tt.zeros((2,), device=device), 0), (captured, 4)]:
        assert function(argument).tolist() == [expected] * 2


def test_a_compiled_write_is_seen_by_a_pending_backward(kernels):
    w = tt.ones((2,))
    bump = tt.jit(lambda: w.write(w + 1))
    bump()
    loss = w.trace().square().sum()
    bump()
    with pytest.raises(RuntimeError, match="written in place"):
        loss.backward()
    with pytest.raises(ValueError, match="broadcast view"):
        tt.jit(lambda x: x.clear())(w.broadcast_to((3, 2)))


@pytest.mark.parametrize("read", [bool, float, tt.Tensor.item, tt.Tensor.tolist, np.asarray])
def test_reading_a_value_while_tracing_is_an_error(read):
    with pytest.raises(RuntimeError, match=r"no values while tt\.jit is tracing"):
        tt.jit(lambda x: read(x.sum()))(tt.ones((2,)))
    assert (tt.ones((2,)) + 1).tolist() == [2, 2]


def test_a_tensor_that_escapes_a_trace_says_so(kernels, caplog):
    tt.jit(lambda x: logging.getLogger("step").error("%s", x + 1))(tt.ones((2,)))
    (kept,) = caplog.records[0].args
    for use in (lambda: kept * 2, kept.tolist, kept.sum):
        with pytest.raises(RuntimeError, match="made while tracing"):
            use()


def test_gradients_through_a_compiled_function(device):
    layer, drop = nn.Linear(3, 3, device=device), nn.Dropout(0.5)
    source = tt.randn((4, 3), device=device)

    def function(x):
        return drop(layer(x).tanh()) * x.detach(), x.argmax(1)

    def gradients(f):
        tt.seed(1)
        first = f(source.trace() * 2)[0].square().sum().backward(create_graph=True)
        second = first[source].square().sum().backward()
        tt.seed(1)
        plain = f(source.trace() * 2)[0].sum().backward()
        return [first[source], second[source], second[layer.weight], plain[source], plain[layer.bias]]

    compiled = tt.jit(function)
    for _ in range(2):
        for result, expected in zip(gradients(compiled), gradients(function), strict=True):
            close(result, expected, 1e-4)


def test_gradients_are_returned_under_each_call_s_tensors(device):
    w = nn.parameter(tt.full((2,), 3.0, device=device))
    function = tt.jit(lambda x: (x.trace() * w).sum().backward())
    for value in (1.0, 2.0):
        x = tt.full((2,), value, device=device)
        grads = function(x)
        assert (grads[x].tolist(), grads[w].tolist()) == ([3, 3], [value] * 2)


def test_a_backward_that_leaves_the_function_reaches_the_caller_s_tape(kernels):
    function = tt.jit(lambda y: y.sum().backward())
    for scale in (2, 3):
        x = tt.ones((2,)).trace()
        assert function(x * scale)[x].tolist() == [scale] * 2


def test_structures_methods_and_nesting(kernels):
    Pair = namedtuple("Pair", "sparse weight")

    @dataclasses.dataclass(frozen=True)
    class Result:
        value: object
        note: str

    class Holder:
        @tt.jit
        def run(self, pair, *, extra):
            return Result({"y": [tt.jit(tt.Tensor.relu)(pair.sparse @ pair.weight) + extra["shift"]]}, "done")

    holder, weight = Holder(), tt.tensor([[1.0], [-2.0], [4.0]])
    for position, expected in [(0, 2), (1, 1), (2, 5)]:
        result = holder.run(Pair(tt.Sparse(tt.tensor([[position, -1]]), 3), weight), extra={"shift": tt.ones(())})
        assert (result.value["y"][0].item(), result.note) == (expected, "done")
    with pytest.raises(TypeError, match="must be hashable"):
        tt.jit(lambda x: x)(np.zeros(2))


def test_threads_share_a_compiled_function():
    w = tt.randn((256, 256))
    function = tt.jit(lambda x: (x @ w).tanh() @ w)
    inputs = [tt.randn((256, 256)) for _ in range(4)]
    expected, results = [function(x) for x in inputs], {}

    def work(at):
        results[at] = [function(inputs[at]) for _ in range(10)]

    threads = [threading.Thread(target=work, args=(at,)) for at in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for at, value in enumerate(expected):
        for result in results[at]:
            close(result, value, 0)


def test_steady_steps_allocate_only_their_results_and_do_not_grow():
    step, (x, y) = tt.jit(training(Classifier())[0]), batch(rows=4096)
    step(x, y)
    small = batch()
    step(*small)
    tracemalloc.start()
    try:
        step(x, y)
        assert tracemalloc.get_traced_memory()[1] < 4096 * 8  # A quarter of one activation.
        for _ in range(10_000):
            step(*small)
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("moment", ["tracing", "compiling", "running"])
def test_an_interrupt_leaves_everything_usable(monkeypatch, moment):
    from typedtensor.codegen.cpu import compiling, executable
    from typedtensor.compiler.capture.tracer import Tracer

    def interrupt(*_):
        raise KeyboardInterrupt

    w = tt.ones((512, 512))
    function = tt.jit(lambda x: x @ w + 1)
    place = {
        "tracing": (Tracer, "run"),
        "compiling": (compiling, "entry_points"),
    }
    place["running"] = executable.Executable, "_run"
    if moment == "running":
        function(w * 1)
    with monkeypatch.context() as patch:
        patch.setattr(*place[moment], interrupt)
        with pytest.raises(KeyboardInterrupt):
            function(tt.ones((512, 512)))
    close(function(w * 1), tt.full((512, 512), 513.0))


def test_the_plan_as_text_and_dot():
    layer = nn.Linear(8, 8)

    def forward(x):
        return layer.evaluate(x).relu().softmax(-1).transpose(0, 1) @ x

    forward.__name__ = 'odd "name"\\'
    with tt.profile() as report:
        tt.jit(forward)(tt.ones((4, 8)))
    first, second = report.kernels()
    assert (first.ops, second.ops, second.reads) == (("gemm", "add", "relu", "softmax"), ("gemm",), (0,))
    assert first.seconds > 0
    assert "gemm + add + relu + softmax" in str(report)
    assert "k0_0 -> k0_1;" in report.dot()
    assert r'label="odd \"name\"\\: 2 kernels' in report.dot()
