"""Recurrent layers over (batch, time, features)."""

from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from typedtensor.core import layer_ops
from typedtensor.core.functions import concat, stack
from typedtensor.core.makers import zeros
from typedtensor.core.state_dicts import AnyTensor
from typedtensor.core.tensor import Tensor
from typedtensor.core.variables import DTypeLike
from typedtensor.nn.arguments import probability
from typedtensor.nn.layer import FLOAT32, A, B, E, In, Layer, Width, fan_in_uniform
from typedtensor.shapes.aliases import Dim, Rank3

Layers = TypeVar("Layers", bound=Dim, default=Any)
Directions = TypeVar("Directions", bound=Dim, default=Any)

# The hidden state first, then anything else that a cell carries from step to step.
Carry = tuple[AnyTensor, ...]


class _Recurrent(Layer, Generic[In, Width, Layers, Directions, E]):
    _gates: ClassVar[int]
    _carried: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        *,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        self.dropout = probability(type(self).__name__, "dropout", dropout)
        sizes = self._configure(input_size, hidden_size, num_layers, bias, dropout, bidirectional, dtype=dtype)
        self.input_size, self.hidden_size = sizes.In, sizes.Width
        self.num_layers, self._directions = sizes.Layers, sizes.Directions
        rows = self._gates * hidden_size
        for layer in range(num_layers):
            columns = self._directions * hidden_size if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, columns), "weight_hh": (rows, hidden_size)}
            if bias:
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            for direction in range(self._directions):
                for kind, shape in shapes.items():
                    setattr(self, _name(kind, layer, direction), fan_in_uniform(shape, hidden_size, dtype, device))

    def _cell(self, from_input: AnyTensor, from_hidden: AnyTensor, carry: Carry) -> Carry:
        raise NotImplementedError

    def _project(self, x: AnyTensor, source: str, layer: int, direction: int) -> AnyTensor:
        weight, bias = (getattr(self, _name(f"{kind}_{source}", layer, direction), None) for kind in ("weight", "bias"))
        return layer_ops.linear(x, weight, bias)  # type: ignore[arg-type]

    def _sweep(self, x: AnyTensor, carry: Carry, layer: int, direction: int) -> tuple[AnyTensor, Carry]:
        # The input's share of every step is one product.
        steps = self._project(x, "ih", layer, direction).split(x.shape[1], 1)
        order = -1 if direction else 1
        outputs = []
        for step in steps[::order]:
            carry = self._cell(step.squeeze(1), self._project(carry[0], "hh", layer, direction), carry)
            outputs.append(carry[0])
        return stack(outputs[::order], 1), carry

    def _run(self, x: AnyTensor, state: Carry | None) -> tuple[AnyTensor, Carry]:
        blank: Carry = (zeros((x.shape[0], self.hidden_size), x.dtype, device=x.device),) * self._carried
        finals: list[Carry] = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = layer_ops.dropout(x, self.dropout)
            outputs = []
            for direction in range(self._directions):
                carry = blank if state is None else tuple(part[len(finals)] for part in state)
                output, final = self._sweep(x, carry, layer, direction)
                outputs.append(output)
                finals.append(final)
            x = concat(outputs, 2)
        return x, tuple(stack(parts) for parts in zip(*finals, strict=True))


def _name(kind: str, layer: int, direction: int) -> str:
    return f"{kind}_l{layer}{'_reverse' if direction else ''}"


class LSTM(_Recurrent[In, Width, Layers, Directions, E]):
    """Long short-term memory, as `torch.nn.LSTM` with `batch_first=True`.

    Takes (B, T, In) and returns `(output, (hidden, cell))`. The output is (B, T, directions · hidden_size),
    and each part of the state is (num_layers · directions, B, hidden_size).

    >>> output, (hidden, cell) = tt.nn.LSTM(3, 4, bidirectional=True)(tt.zeros((5, 7, 3)))
    >>> output.shape, hidden.shape
    ((5, 7, 8), (2, 5, 4))
    """

    _gates, _carried = 4, 2

    def _cell(self, from_input: AnyTensor, from_hidden: AnyTensor, carry: Carry) -> Carry:
        admit, keep, candidate, emit = (from_input + from_hidden).split(4, 1)
        cell = keep.sigmoid() * carry[1] + admit.sigmoid() * candidate.tanh()
        return emit.sigmoid() * cell.tanh(), cell

    def __call__(
        self,
        x: Tensor[Rank3[B, A, In], E],
        state: tuple[Tensor[Rank3[Any, B, Width], E], Tensor[Rank3[Any, B, Width], E]] | None = None,
    ) -> tuple[Tensor[Rank3[B, A, Any], E], tuple[Tensor[Rank3[Any, B, Width], E], Tensor[Rank3[Any, B, Width], E]]]:
        steps, (final, _) = self._check(x, state)
        output, (hidden, cell) = self._run(x, state)
        return output._named(steps.shape), (hidden._named(final.shape), cell._named(final.shape))


class GRU(_Recurrent[In, Width, Layers, Directions, E]):
    """Gated recurrent units, as `torch.nn.GRU` with `batch_first=True`.

    Takes (B, T, In) and returns `(output, hidden)`, shaped as for `LSTM`.

    >>> outputs, last = nn.GRU(3, 8)(tt.zeros((4, 20, 3)))
    >>> outputs.shape, last.shape
    ((4, 20, 8), (1, 4, 8))
    """

    _gates, _carried = 3, 1

    def _cell(self, from_input: AnyTensor, from_hidden: AnyTensor, carry: Carry) -> Carry:
        input_reset, input_keep, input_new = from_input.split(3, 1)
        hidden_reset, hidden_keep, hidden_new = from_hidden.split(3, 1)
        new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
        return (new + (input_keep + hidden_keep).sigmoid() * (carry[0] - new),)

    def __call__(
        self, x: Tensor[Rank3[B, A, In], E], state: Tensor[Rank3[Any, B, Width], E] | None = None
    ) -> tuple[Tensor[Rank3[B, A, Any], E], Tensor[Rank3[Any, B, Width], E]]:
        steps, final = self._check(x, state)
        output, (hidden,) = self._run(x, None if state is None else (state,))
        return output._named(steps.shape), hidden._named(final.shape)
