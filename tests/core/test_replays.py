"""A composite op or a backward pass that has been met before is replayed. Only the time may change."""

import contextlib
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from op_table import OPS, members

import typedtensor as tt
from typedtensor import nn
from typedtensor.core import composites, dispatch
from typedtensor.core.autograd import backward, replays
from typedtensor.core.composites import composite
from typedtensor.testing import check_gradients

TURNS = range(4)  # Enough for each thing to be met, to be worked out, and to be replayed.


@contextlib.contextmanager
def op_by_op():
    with pytest.MonkeyPatch.context() as patch, dispatch.listening(lambda *_: None):
        patch.setattr(backward, "replayed_pass", lambda *_: None)
        yield


def bits(function, arrays, weights=()):
    """Of each result, and of the gradients that the first sends back."""
    inputs = [tt.tensor(x).trace() if x.dtype.kind in "fV" else tt.tensor(x) for x in arrays]
    results = members(function(*inputs))
    if results[0].is_recording:
        seed = (tt.arange(results[0].size) % 7).astype(results[0].dtype).reshape(results[0].shape)
        gradients = results[0].backward(seed)
        results += [gradients[x] for x in (*inputs, *weights) if x in gradients]
    return [(repr(x.shape), x.dtype, x.is_recording, np.array(x.detach()).tobytes()) for x in results]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_op_gives_the_same_bits_on_new_data(op):
    dtype = next(each for each in (tt.f32, *op.dtypes) if each in op.dtypes)
    for turn in TURNS:
        arrays = op.arrays(dtype, seed=turn)
        found = bits(op.ours, arrays)
        with op_by_op():
            assert found == bits(op.ours, arrays)


LAYERS = {
    "BatchNorm2d": ((4,), (2, 4, 3, 3)),
    "GroupNorm": ((2, 4), (2, 4, 3)),
    "LayerNorm": ((5,), (2, 5)),
    "Conv1d": ((2, 3, 2), (2, 2, 5)),
    "Conv3d": ((2, 3, 2), (1, 2, 3, 3, 3)),
    "ConvTranspose1d": ((2, 3, 2), (2, 2, 5)),
    "AvgPool2d": ((2,), (1, 2, 4, 4)),
    "AdaptiveAvgPool2d": ((2,), (1, 2, 3, 5)),
    "LSTMCell": ((3, 4), (2, 3)),
    "GRU": ((3, 4), (2, 5, 3)),
}


@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_of_one_size_share_a_replay_and_not_their_weights(name, dtype):
    arguments, shape = LAYERS[name]
    for turn in TURNS:
        layer, x = getattr(nn, name)(*arguments).astype(dtype), np.random.default_rng(turn).normal(size=shape)
        for weight in layer.parameters():
            weight.write(tt.randn(weight.shape).astype(dtype))
        found = bits(layer, [x.astype(dtype)], layer.parameters())
        with op_by_op():
            assert found == bits(layer, [x.astype(dtype)], layer.parameters())


def test_a_training_step_comes_to_need_no_dispatch_but_its_own_ops(monkeypatch):
    model, x, labels = nn.Linear(3, 4), tt.randn((5, 3)), tt.tensor([0, 1, 2, 3, 0])
    for _ in TURNS:
        nn.cross_entropy(model(x), labels).backward()
    monkeypatch.setattr(backward, "propagate", None)
    monkeypatch.setattr("typedtensor.nn.losses.run_rule", None)
    gradients = nn.cross_entropy(model(x), labels).backward()
    slopes = (model(x).detach().softmax() - labels.one_hot(4)).numpy() / 5
    np.testing.assert_allclose(gradients[model.weight], slopes.T @ x.numpy(), atol=1e-6)


def test_a_tensor_given_twice_is_not_taken_for_two_that_are_always_one():
    x, y = tt.tensor([1.0, 2.0, 4.0, 8.0, 9.0]).trace(), tt.zeros((5,)).trace()
    for _ in TURNS:
        assert nn.l1_loss(x, x, reduction="sum").item() == 0
        assert nn.l1_loss(x, x.detach(), reduction="sum").item() == 0
        assert nn.l1_loss(x, y, reduction="sum").item() == 24
        assert (x * x).sum().backward()[x].tolist() == [2, 4, 8, 16, 18]
        assert (x * y).sum().backward()[x].tolist() == [0] * 5


def test_numbers_on_the_tape_are_each_passs_own():
    x = tt.ones((2,)).trace()
    assert [(x * float(turn)).sum().backward()[x].tolist() for turn in TURNS] == [[turn] * 2 for turn in TURNS]


def test_a_replayed_composite_records_only_when_it_should_and_has_second_derivatives():
    x, grid = tt.rand((1, 2, 3, 3), tt.f64), tt.rand((1, 2, 2, 2), tt.f64)
    for _ in TURNS:
        assert nn.grid_sample(x.trace(), grid).is_recording and not nn.grid_sample(x, grid).is_recording
        with tt.no_grad():
            assert not nn.grid_sample(x.trace(), grid).is_recording
    check_gradients(lambda x: (x := x.trace()).std(0).sum().backward(create_graph=True)[x], tt.rand((3, 2), tt.f64))


def test_errors_are_the_same_when_replayed():
    x = tt.ones((2, 3))
    for _ in TURNS:
        loss = nn.cross_entropy(x.trace(), tt.tensor([0, 2]))
        loss.backward(keep_graph=True), loss.backward()
        with pytest.raises(RuntimeError, match="freed this graph"):
            loss.backward()
        with pytest.raises(IndexError, match="cross_entropy"):
            nn.cross_entropy(x.trace(), tt.tensor([0, 3]))
        loss = x.trace().var()
        x.write(x + 1)
        with pytest.raises(RuntimeError, match="written in place"):
            loss.backward()
        with pytest.raises(ValueError, match="had to copy"):
            composite(_copying)(x).clear()


def _copying(x):
    return (x + 1).T.reshape(-1)


def test_memory_that_another_library_can_write_is_still_copied_for_the_tape():
    for _ in TURNS:
        x = tt.from_numpy(array := np.array([3.0, 4.0]))
        length = x.trace().norm()
        array[:] = 0
        assert length.backward()[x].tolist() == pytest.approx([0.6, 0.8])


def test_what_is_not_only_new_results_of_its_operands_is_never_replayed():
    table = [tt.ones((2,))]
    viewing, reaching = composite(lambda x: x.unsqueeze(0)[0]), composite(lambda x: x * table[0])
    reading = composite(lambda x, factor: x * factor.item())
    for turn in TURNS:
        x, table[0] = tt.ones((2,)), tt.full((2,), float(turn))
        assert reaching(x).tolist() == reading(x, tt.tensor(turn)).tolist() == [turn] * 2
        viewing(x).clear()
        assert x.tolist() == [0, 0]


def test_replays_keep_no_data_and_are_bounded(monkeypatch):
    monkeypatch.setattr(replays, "MOST_RECORDS", 40)
    monkeypatch.setattr(composites, "MOST_CALLS", 5)
    for size in [*range(2, 40), *[3] * len(TURNS)]:
        x = tt.ones((size,))
        x.trace().exp().mean().backward()
        memory = weakref.ref(x._data)
        del x
        assert memory() is None
    assert len(replays._TAPES.by_form) <= 15 and len(composites._known) <= 5


def test_eager_calls_do_not_disturb_a_trace_that_was_given_the_composite():
    step = tt.jit(lambda loss, x: loss(x, x * 2))
    for size in range(20, 24):
        assert step(nn.mse_loss, tt.ones((2,))).item() == 1
        nn.mse_loss(tt.ones((size,)), tt.ones((size,)))
    assert step.traces == 1


def test_a_result_that_is_a_view_of_a_part_is_one_when_replayed():
    for _ in TURNS:
        x = tt.arange(12, tt.f32).reshape((3, 4)).trace()
        ordered = x.sort(0)
        first = ordered.T.reshape((-1,))[:1]
        ordered[1] = 0.0
        assert first.sum().backward()[x].flatten().tolist() == [1] + [0] * 11


def test_long_and_large_composites_keep_nothing():
    x, rows = tt.randn((1 << 16,)), [tt.ones((2,)) for _ in range(300)]
    tt.diff(x, 200), tt.stack(rows)
    known = len(composites._known)
    tracemalloc.start()
    for _ in TURNS:
        tt.diff(x, 200), tt.stack(rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50 * 4 * x.size and len(composites._known) == known


def test_threads_that_meet_new_shapes_together():
    barrier, interval = Barrier(4, timeout=60), sys.getswitchinterval()

    def work(_):
        for size in range(3001, 3080):
            barrier.wait()
            for _ in TURNS:
                x, y = tt.ones((size,)).trace(), tt.full((size,), 2.0).trace()
                try:
                    assert nn.mse_loss(x * y, y * y).backward()[x][0].item() == pytest.approx(-8 / size)
                except BaseException:
                    barrier.abort()
                    raise

    sys.setswitchinterval(1e-6)
    try:
        with tt.use_kernels("numpy"), ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
