"""LSTM and GRU against a plain loop over tensors."""

from typing import TypeVar

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn

Shape = TypeVar("Shape", bound=tuple)
LAYERS = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


def by_a_loop(layer, x, state):
    outputs, finals = [], []
    for direction, suffix in enumerate(["l0", "l0_reverse"][: state[0].shape[0]]):
        w_ih, w_hh, b_ih, b_hh = (getattr(layer, f"{a}_{b}_{suffix}") for a in ("weight", "bias") for b in ("ih", "hh"))
        carry, steps = [part[direction] for part in state], {}
        for time in range(x.shape[1])[:: -1 if direction else 1]:
            ours, theirs = x[:, time] @ w_ih.transpose(0, 1) + b_ih, carry[0] @ w_hh.transpose(0, 1) + b_hh
            if len(carry) == 2:
                i, f, g, o = (ours + theirs).split(4, 1)
                cell = f.sigmoid() * carry[1] + i.sigmoid() * g.tanh()
                carry = [o.sigmoid() * cell.tanh(), cell]
            else:
                (r, z, _), n, m = (ours + theirs).sigmoid().split(3, 1), ours.split(3, 1)[2], theirs.split(3, 1)[2]
                carry = [(1 - z) * (n + r * m).tanh() + z * carry[0]]
            steps[time] = carry[0]
        outputs.append(tt.stack([steps[time] for time in sorted(steps)], 1))
        finals.append(carry)
    return [tt.concat(outputs, 2), *map(tt.stack, zip(*finals, strict=True))]


def by_the_layer(layer, x, state):
    output, final = layer(x, tuple(state) if len(state) == 2 else state[0])
    return [output, *(final if len(state) == 2 else [final])]


def problem(kind, batch, steps, units, dtype=tt.f32, device="cpu"):
    layer = kind(3, units, bidirectional=True, dtype=dtype, device=device)
    shapes = [(batch, steps, 3), *[(2, batch, units)] * (2 if kind is nn.LSTM else 1)]
    return layer, [tt.randn(shape, dtype, device=device).trace() for shape in shapes]


def with_gradients(run, layer, inputs, twice=False):
    results, leaves = run(layer, inputs[0], inputs[1:]), [*inputs, *layer.parameters()]
    grads = sum(each.sin().sum() for each in results).backward(create_graph=twice)
    if twice:
        grads = sum(grads[leaf].square().sum() for leaf in leaves).backward()
    return [*results, *(grads[leaf] for leaf in leaves)]


def agree(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        wanted = np.array(theirs.tolist())
        np.testing.assert_allclose(ours.tolist(), wanted, atol=tolerance * np.abs(wanted).max())


SIZES = [(19, 7, 37), *(pytest.param(each, marks=pytest.mark.slow) for each in [(1, 5, 1), (2, 3, 5), (70, 4, 64)])]


@LAYERS
@pytest.mark.parametrize("sizes", SIZES)
def test_values_and_gradients_are_the_loops(kind, sizes, device):
    layer, inputs = problem(kind, *sizes, device=device)
    found = with_gradients(by_the_layer, layer, inputs)
    with tt.use_kernels("numpy"):
        agree(found, with_gradients(by_a_loop, layer, inputs), 1e-4)


@LAYERS
def test_second_derivatives_are_the_loops(kind):
    layer, inputs = problem(kind, 2, 3, 2, tt.f64)
    agree(*(with_gradients(run, layer, inputs, twice=True) for run in (by_the_layer, by_a_loop)), 1e-10)


@LAYERS
def test_an_empty_batch_and_meta(kind):
    assert kind(3, 4)(tt.zeros((0, 5, 3)))[0].shape == (0, 5, 4)
    layer = kind(3, 4, device="meta")
    output = layer(tt.zeros((2, 10**6, 3), device="meta"))[0]
    assert output.sum().backward()[layer.weight_hh_l0].shape == layer.weight_hh_l0.shape


def test_a_narrow_cell_state_does_not_stall():
    layer = nn.LSTM(1, 1, dtype=tt.bf16)
    state = {name: tt.zeros_like(value) for name, value in layer.state_dict().items()}
    layer.load_state_dict(state | {"bias_ih_l0": tt.full((4,), 30.0, tt.bf16)})
    with tt.use_kernels("numpy"):  # Each step adds 1, which bf16 would drop from 256 on.
        assert layer(tt.zeros((1, 320, 1), tt.bf16))[1][1].item() == 320


@pytest.mark.slow
@LAYERS
def test_one_trace_serves_every_length(kind):
    layer = kind(3, 5, dtype=tt.f64)

    def gradient(x):
        return layer(x)[0].square().sum().backward()[layer.weight_hh_l0]

    @tt.jit(dynamic=True)
    def compiled(x: tt.Tensor[Shape, tt.f64]):
        return gradient(x)

    counts = []
    for steps in (6, 7, 9, 2, 40):
        x = tt.randn((4, steps, 3), tt.f64)
        agree([compiled(x)], [gradient(x)], 1e-10)
        counts.append(compiled.traces)
    assert counts[1] == counts[-1]
