"""Small layers that `nn` lacks."""

from collections.abc import Sequence
from typing import Any

import typedtensor as tt
from typedtensor import nn
from typedtensor.core.tensor import AnyTensor
from typedtensor.torchlike.functions import pad


class Pad(nn.Module):
    """Pads the last `axes` axes."""

    def __init__(self, padding: int | Sequence[int], axes: int, mode: str = "constant", value: float = 0) -> None:
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * (2 * axes)
        self.mode, self.value = mode, value

    def __call__(self, x: AnyTensor) -> AnyTensor:
        return pad(x, self.padding, self.mode, self.value)


class RNN(nn.Module):
    """Elman's recurrent layer, in one direction."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
    ) -> None:
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, nn.Dropout(dropout)
        self.activation = {"tanh": nn.Tanh, "relu": nn.ReLU}[nonlinearity]()
        for layer in range(num_layers):
            columns = {"weight_ih": [hidden_size if layer else input_size], "weight_hh": [hidden_size]}
            for name, rest in (columns | {"bias_ih": [], "bias_hh": []} if bias else columns).items():
                drawn = (2 * tt.rand((hidden_size, *rest)) - 1) * hidden_size**-0.5
                setattr(self, f"{name}_l{layer}", nn.parameter(drawn))

    def _projected(self, x: AnyTensor, name: str) -> Any:
        return x @ getattr(self, f"weight_{name}").T + getattr(self, f"bias_{name}", 0)

    def __call__(self, input: AnyTensor, hx: AnyTensor | None = None) -> tuple[Any, Any]:
        swaps = self.batch_first and input.ndim == 3
        x, ends = input.transpose(0, 1) if swaps else input, []
        for layer in range(self.num_layers):
            fed = self._projected(self.dropout(x) if layer else x, f"ih_l{layer}")
            states = [tt.zeros_like(fed[0]) if hx is None else hx[layer]]
            for step in fed:
                states.append(self.activation(step + self._projected(states[-1], f"hh_l{layer}")))
            x = tt.stack(states[1:])
            ends.append(states[-1])
        return x.transpose(0, 1) if swaps else x, tt.stack(ends)
