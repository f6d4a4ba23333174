"""Every op and every layer keeps the names of axes: eager and compiled, forwards and backwards."""

from typing import Any, TypeVar

import numpy as np
import pytest
from op_table import OPS, SIZES, members

import typedtensor as tt
from typedtensor import nn
from typedtensor.compiler import compiled
from typedtensor.shapes.axes import tags_in
from typedtensor.testing import assert_close

NAMES = {letter: type(letter.upper(), (tt.Axis,), {}) for letter in "abcd"}
A, B, C, D = NAMES.values()
# These set names themselves, or give a size that depends on values or on which of two is the less.
OWN_NAMES = ("as_shape", "rename", "align_to", "nonzero", "compress", "diagonal", "unique")


def names(tensor):
    return [type(dim) for dim in tensor.shape]


def named_inputs(op, arrays):
    """Each input with the name of its letter on each axis."""
    letters = [text.rstrip("+?.").partition("<")[0].partition("!")[0].rstrip(".") for text in op.inputs.split()]
    return [
        tt.tensor(array).as_shape(tuple(NAMES.get(at.lower(), int)(n) for at, n in zip(own, array.shape, strict=True)))
        for array, own in zip(arrays, letters, strict=True)
    ]


def letters_behind(op, dtype):
    """For each axis of each result, the letters that its size depends on, by NumPy's account."""

    def shapes(sizes):
        return [np.shape(result) for result in members(op.expected(op.arrays(dtype, sizes)))]

    usual, changed = shapes(SIZES), {letter: shapes(SIZES | {letter: SIZES[letter] + 4}) for letter in NAMES}
    return [
        [[letter for letter in NAMES if changed[letter][at][axis] != size] for axis, size in enumerate(shape)]
        for at, shape in enumerate(usual)
    ]


def picked(grads, tensors):
    return [grads[x] if x in grads else None for x in tensors]  # noqa: SIM401


def with_gradients(function):
    def run(*inputs):
        traced = [x.trace() if x.dtype.kind == "f" else x for x in inputs]
        results = members(function(*traced))
        floats = [result for result in results if result.dtype.kind == "f"]
        grads = sum(result.square().sum() for result in floats).backward() if floats else ()
        return [result.detach() for result in results], picked(grads, traced)

    return run


def assert_alike(found, expected, inputs):
    """The values of a run without names, and each gradient under the names of its input."""
    for results, references in zip(found, expected, strict=True):
        for result, reference in zip(results, references, strict=True):
            assert (result is None) == (reference is None)
            if result is not None:
                assert_close(result, reference, rtol=1e-5, atol=1e-6)
    assert all(g is None or names(g) == names(x) for g, x in zip(found[1], inputs, strict=True))


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_op_keeps_names(op):
    dtype = tt.f32 if tt.f32 in op.dtypes else op.dtypes[0]
    arrays, run = op.arrays(dtype), with_gradients(op.ours)
    inputs = named_inputs(op, arrays)
    with tt.use_kernels("numpy"):
        plain, eager = run(*map(tt.tensor, arrays)), run(*inputs)
        assert_alike(eager, plain, inputs)
        if not op.reads_values:
            jitted = tt.jit(run)(*inputs)
            assert_alike(jitted, plain, inputs)
            assert list(map(names, jitted[0])) == list(map(names, eager[0]))
    if op.op_name not in OWN_NAMES:
        assert all(kind is int for result in plain[0] for kind in names(result))
        for result, behind in zip(eager[0], letters_behind(op, dtype), strict=True):
            for kind, letters in zip(names(result), behind, strict=True):
                assert not letters or kind is (NAMES[letters[0]] if len(letters) == 1 else int)


Shape = TypeVar("Shape", bound=tuple)


def traces_with_varying_sizes(function, calls):
    """How often `function` is traced for some calls, each of which must give the eager values and names."""

    def counted(*inputs: tt.Tensor[Shape, Any]):
        return function(*inputs)

    jitted = tt.jit(counted, dynamic=True)
    for inputs in calls:
        tt.seed(0)
        eager = function(*inputs)
        tt.seed(0)
        found = jitted(*inputs)
        assert_alike(found, eager, inputs)
        assert list(map(names, found[0])) == list(map(names, eager[0]))
    return jitted.traces


@pytest.mark.parametrize("op", [op for op in OPS if not op.reads_values], ids=lambda op: op.name)
def test_every_op_keeps_the_names_of_sizes_that_vary(op):
    dtype = tt.f32 if tt.f32 in op.dtypes else op.dtypes[0]
    calls = [named_inputs(op, op.arrays(dtype, SIZES | {"a": rows})) for rows in (7, 11, 9)]
    with tt.use_kernels("numpy"):
        traces = traces_with_varying_sizes(with_gradients(op.ours), calls)
    assert traces == (len(calls) if op.name == "einsum-iji->j" else 1)  # A diagonal's stride is not followed.


SEQUENCE, IMAGE = (A(2), B(3), C(4)), (A(2), C(4), B(6), D(6))
ACTIVATIONS = "ReLU CReLU SCReLU SqrReLU LeakyReLU ELU GELU SiLU Sigmoid Tanh Softplus Identity"
ACTIVATIONS += " ReLU6 PReLU Mish Hardswish Hardsigmoid"
Out = type("Out", (tt.Axis,), {})
# Each layer with the shape of an input, and the names of its first result. `n` makes a size, with a name or without.
LAYERS = {
    **{name: (lambda n, name=name: getattr(nn, name)(), SEQUENCE, [A, B, C]) for name in ACTIVATIONS.split()},
    "Dropout": (lambda n: nn.Dropout(0.5), SEQUENCE, [A, B, C]),
    "Dropout2d": (lambda n: nn.Dropout2d(0.5), IMAGE, [A, C, B, D]),
    "Linear": (lambda n: nn.Linear(n(C, 4), n(Out, 5)), SEQUENCE, [A, B, Out]),
    "LayerNorm": (lambda n: nn.LayerNorm(n(C, 4)), SEQUENCE, [A, B, C]),
    "RMSNorm": (lambda n: nn.RMSNorm(n(C, 4)), SEQUENCE, [A, B, C]),
    "Softmax": (lambda n: nn.Softmax(1 if type(n(B, 1)) is int else B), SEQUENCE, [A, B, C]),
    "LogSoftmax": (lambda n: nn.LogSoftmax(1 if type(n(B, 1)) is int else B), SEQUENCE, [A, B, C]),
    "Flatten": (lambda n: nn.Flatten(1 if type(n(B, 1)) is int else B), SEQUENCE, [A, int]),
    "MultiHeadAttention": (lambda n: nn.MultiHeadAttention(n(C, 4), n(D, 2), 0.25), SEQUENCE, [A, B, C]),
    "LSTM": (lambda n: nn.LSTM(n(C, 4), n(Out, 5), 2, bidirectional=True), SEQUENCE, [A, B, Out]),
    "GRU": (lambda n: nn.GRU(n(C, 4), n(Out, 5)), SEQUENCE, [A, B, Out]),
    "Conv1d": (lambda n: nn.Conv1d(n(B, 3), n(Out, 5), 2, stride=2), SEQUENCE, [A, Out, C]),
    "BatchNorm1d": (lambda n: nn.BatchNorm1d(n(B, 3)), SEQUENCE, [A, B, C]),
    "Conv2d": (lambda n: nn.Conv2d(n(C, 4), n(Out, 6), 3, padding=1, groups=2), IMAGE, [A, Out, B, D]),
    "ConvTranspose2d": (lambda n: nn.ConvTranspose2d(n(C, 4), n(Out, 5), 2, 2), IMAGE, [A, Out, B, D]),
    "ConvTranspose1d": (lambda n: nn.ConvTranspose1d(n(B, 3), n(Out, 5), 2, 2), SEQUENCE, [A, Out, C]),
    "Conv3d": (lambda n: nn.Conv3d(n(C, 4), n(Out, 6), 2, padding=1), (*IMAGE, 3), [A, Out, B, D, int]),
    "AdaptiveAvgPool2d": (lambda n: nn.AdaptiveAvgPool2d((4, 3)), IMAGE, [A, C, B, D]),
    "LSTMCell": (lambda n: nn.LSTMCell(n(C, 4), n(Out, 5)), SEQUENCE, [A, B, Out]),
    "GRUCell": (lambda n: nn.GRUCell(n(C, 4), n(Out, 5)), SEQUENCE, [A, B, Out]),
    "BatchNorm2d": (lambda n: nn.BatchNorm2d(n(C, 4)), IMAGE, [A, C, B, D]),
    "GroupNorm": (lambda n: nn.GroupNorm(2, n(C, 4)), IMAGE, [A, C, B, D]),
    "MaxPool2d": (lambda n: nn.MaxPool2d(2), IMAGE, [A, C, B, D]),
    "AvgPool2d": (lambda n: nn.AvgPool2d(2), IMAGE, [A, C, B, D]),
    "AvgPool2d-overlapping": (lambda n: nn.AvgPool2d(3, 1), IMAGE, [A, C, B, D]),
    "Upsample": (lambda n: nn.Upsample(2), IMAGE, [A, C, B, D]),
    "Input": (lambda n: nn.Input((nn.BATCH, n(B, 3), n(C, 4))), SEQUENCE, [A, B, C]),
    "Embedding": (lambda n: Indexed(nn.Embedding(n(D, 2), n(Out, 5), 0)), SEQUENCE, [A, B, C, Out]),
    "SparseLinear": (lambda n: Indexed(nn.SparseLinear(n(D, 2), n(Out, 5)), n(D, 2)), SEQUENCE[:2], [A, Out]),
}


class Indexed(nn.Module):
    """A layer that takes positions, fed with the signs of its input."""

    def __init__(self, layer, size=None):
        self.layer, self.size = layer, size

    def __call__(self, x):
        index = (x > 0).astype(tt.i64)
        return self.layer(index if self.size is None else tt.Sparse(index, self.size))


def test_every_layer_has_a_row():
    layers = {name for name in nn.__all__ if isinstance(vars(nn)[name], type) and issubclass(vars(nn)[name], nn.Module)}
    holders = {"Module", "Net", "Constant", "Weight", "Parallel", "Each", "Sequential", "Residual"}
    assert layers - holders == {name.partition("-")[0] for name in LAYERS}


def test_one_trace_serves_a_renamed_axis_that_meets_the_size_of_another():
    def attend(x):
        heads = x.reshape((*x.shape[:2], C(2), D(4))).transpose(B, C)
        return heads @ heads.rename(B, Out).transpose(Out, D)

    inputs = [[tt.randn((A(3), B(length), Out(8)))] for length in (5, 2, 3, 4, 8)]
    with tt.use_kernels("numpy"):
        assert traces_with_varying_sizes(with_gradients(attend), inputs) == 1


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_keeps_the_names_of_sizes_that_vary(name):
    make, (_, *others), expected = LAYERS[name]
    layer = make(lambda kind, size: kind(size))
    inputs = [[tt.randn((A(rows), *others))] for rows in (7, 11, 9)]
    if expected[1:2] == [B] and name not in ("BatchNorm1d", "Input"):  # Its length may vary as well.
        inputs = [[tt.randn((A(rows), B(rows + 6), *others[1:]))] for rows in (7, 11, 9)]
    with tt.use_kernels("numpy"):
        assert traces_with_varying_sizes(with_gradients(lambda x: members(layer(x))[0]), inputs) == 1


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_keeps_names(name):
    make, shape, expected = LAYERS[name]
    x = tt.randn(shape)

    def run(size, x, compile=lambda step: step):
        tt.seed(1)
        layer = make(size)

        def step(x):
            x = x.trace()
            y = members(layer(x))[0]
            grads = y.square().sum().backward()
            return [y.detach()], picked(grads, (x, *layer.parameters()))

        return compile(step)(x), [x, *layer.parameters()]

    with tt.use_kernels("numpy"):
        plain, _ = run(lambda name, size: size, x.as_shape(tuple(map(int, shape))))
        for compile in (lambda step: step, tt.jit):
            found, inputs = run(lambda name, size: name(size), x, compile)
            assert_alike(found, plain, inputs)
            assert names(found[0][0]) == expected


@pytest.mark.parametrize("name", ["Linear", "LayerNorm", "MultiHeadAttention", "GRU", "Conv1d", "BatchNorm2d", "Input"])
def test_a_layer_refuses_another_name_of_its_size(name):
    make, shape, _ = LAYERS[name]
    Wrong = type("Wrong", (tt.Axis,), {})
    with pytest.raises(tt.ShapeError, match="Wrong="):
        make(lambda _, size: Wrong(size))(tt.randn(shape))


@pytest.mark.parametrize("loss", ["mse_loss", "l1_loss", "huber_loss", "bce_with_logits", "kl_div"])
def test_a_loss_keeps_names_and_refuses_a_transposed_target(loss):
    x, target = tt.rand((A(3), B(3))), tt.rand((A(3), B(3)))
    assert names(getattr(nn, loss)(x, target, reduction="none")) == [A, B]
    with pytest.raises(tt.ShapeError):
        getattr(nn, loss)(x, target.transpose(A, B))


def test_cross_entropy_keeps_the_names_of_its_labels():
    logits, labels = tt.randn((A(3), B(3), C(3))), tt.zeros((A(3), B(3)), tt.i64)
    assert names(nn.cross_entropy(logits, labels, reduction="none", ignore_index=1, label_smoothing=0.1)) == [A, B]
    with pytest.raises(tt.ShapeError):
        nn.cross_entropy(logits.transpose(B, C), labels)


def test_a_compiled_training_step_sees_sizes_only(monkeypatch):
    graphs, optimise = [], compiled.optimise
    monkeypatch.setattr(compiled, "optimise", lambda graph, *rest: graphs.append(graph) or optimise(graph, *rest))

    def trained(size, compile):
        tt.seed(0)
        layer, x = nn.Linear(size(B, 3), size(C, 4)), tt.randn((size(A, 5), size(B, 3)))
        optimizer = tt.optim.Adam(layer.parameters(), 0.1)

        @compile
        def step(x):
            y = layer(x) / x.shape[0]
            optimizer.step(y.square().sum().backward())
            return y.detach()

        return step(x), step(x), layer.weight

    with tt.use_kernels("compiled"):
        found = trained(lambda name, size: name(size), tt.jit)
    for result, expected in zip(found, trained(lambda name, size: size, lambda step: step), strict=True):
        assert_close(result, expected, rtol=1e-4, atol=1e-5)
    assert list(map(names, found)) == [[A, C], [A, C], [C, B]]
    assert graphs
    assert not [tag for graph in graphs for x in graph.nodes for tag in tags_in((x.shape, x.params, x.value))]
