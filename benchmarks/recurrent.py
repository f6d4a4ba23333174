"""An LSTM and a GRU over a batch of sequences, with the gradients of the input and of every weight."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import typedtensor as tt
from benchmarks.harness import OURS, Case
from benchmarks.ops import normal
from typedtensor import nn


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
    operations = 6 * shape[0] * shape[1] * (layer.weight_ih_l0.size + layer.weight_hh_l0.size)
    name = f"{kind} {shape} → {units}, with gradients, {'compiled' if compiled else 'eager'}"
    return Case(name, contenders, operations=operations)


CASES: dict[str, Callable[[str], Case]] = {
    "lstm_eager": partial(recurrent, "LSTM", (32, 100, 128), 256, False),
    "lstm": partial(recurrent, "LSTM", (32, 100, 128), 256, True),
    "gru": partial(recurrent, "GRU", (8, 300, 80), 200, True),
}
