"""An LSTM and a GRU over a batch of sequences, with the gradients of the input and of every weight."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import typedtensor as tt
from benchmarks.harness import HAS_JAX, OURS, Case
from benchmarks.ops import normal, with_jax
from typedtensor import nn

if HAS_JAX:
    import jax


def _jax_lstm_step(state: Any, given: Any, recalled: Any) -> Any:
    entering, forgetting, candidate, leaving = jax.numpy.split(given + recalled, 4, -1)
    cell = jax.nn.sigmoid(forgetting) * state[1] + jax.nn.sigmoid(entering) * jax.numpy.tanh(candidate)
    return jax.nn.sigmoid(leaving) * jax.numpy.tanh(cell), cell


def _jax_gru_step(state: Any, given: Any, recalled: Any) -> Any:
    given, recalled = (jax.numpy.split(each, 3, -1) for each in (given, recalled))
    reset, update = (jax.nn.sigmoid(given[at] + recalled[at]) for at in range(2))
    return ((1 - update) * jax.numpy.tanh(given[2] + reset * recalled[2]) + update * state[0],)


def _jax_layer(kind: str, x: Any, input_weight: Any, hidden_weight: Any, input_bias: Any, hidden_bias: Any) -> Any:
    """The inputs of all steps are multiplied at once, before the scan."""
    advance, parts = (_jax_lstm_step, 2) if kind == "LSTM" else (_jax_gru_step, 1)

    def step(state: Any, given: Any) -> Any:
        state = advance(state, given, state[0] @ hidden_weight.T + hidden_bias)
        return state, state[0]

    start = (jax.numpy.zeros((len(x), hidden_weight.shape[1])),) * parts
    return jax.lax.scan(step, start, x.swapaxes(0, 1) @ input_weight.T + input_bias)[1].swapaxes(0, 1)


def recurrent(kind: str, shape: tuple[int, int, int], units: int, compiled: bool, device: str) -> Case:
    """PyTorch runs the whole layer in oneDNN or cuDNN where it can, and `torch.compile` leaves it there."""
    tt.seed(0)
    layer = getattr(nn, kind)(shape[2], units).to(device)
    peer = getattr(torch.nn, kind)(shape[2], units, batch_first=True, device=device)
    names = list(peer.state_dict())
    peer.load_state_dict({name: torch.tensor(value.to("cpu").numpy()) for name, value in layer.state_dict().items()})
    arrays = normal(*shape), normal(*shape[:2], units)

    def ours(x: Any, seed: Any) -> list[Any]:
        x = x.trace()
        output = layer(x)[0]
        grads = output.backward(seed)
        return [output.detach(), grads[x], *(grads[getattr(layer, name)] for name in names)]

    def theirs(x: Any, seed: Any) -> list[Any]:
        output = peer(x.requires_grad_())[0]
        return [output, *torch.autograd.grad(output, [x, *peer.parameters()], seed)]

    contenders = {
        OURS: partial(tt.jit(ours) if compiled else ours, *(tt.tensor(x, device=device) for x in arrays)),
        "PyTorch": partial(theirs, *(torch.tensor(x, device=device) for x in arrays)),
    }
    if device == "cpu" and HAS_JAX:
        weights = [getattr(layer, name).numpy() for name in names]
        contenders["jax.jit"] = with_jax(partial(_jax_layer, kind), [arrays[0], *weights], arrays[1])
    operations = 6 * shape[0] * shape[1] * (layer.weight_ih_l0.size + layer.weight_hh_l0.size)
    name = f"{kind} {shape} → {units}, with gradients, {'compiled' if compiled else 'eager'}"
    return Case(name, contenders, operations=operations)


CASES: dict[str, Callable[[str], Case]] = {
    "lstm_eager": partial(recurrent, "LSTM", (32, 100, 128), 256, False),
    "lstm": partial(recurrent, "LSTM", (32, 100, 128), 256, True),
    "gru": partial(recurrent, "GRU", (8, 300, 80), 200, True),
}
