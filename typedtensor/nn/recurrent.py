"""Recurrent layers over (batch, time, features), and their single steps."""

from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from typedtensor.core.composites import composite
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops import layers
from typedtensor.core.ops.functions import concat, stack
from typedtensor.core.ops.makers import zeros
from typedtensor.core.ops.rnn import recur
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import DTypeLike
from typedtensor.nn.arguments import probability
from typedtensor.nn.layer import FLOAT32, NO_WEIGHT, A, B, E, In, Layer, Out, Width, fan_in_uniform
from typedtensor.primitives.layers.cells import CELLS
from typedtensor.shapes.aliases import Dim, Rank1, Rank2, Rank3
from typedtensor.shapes.dims import Dims

Layers = TypeVar("Layers", bound=Dim, default=Any)
Directions = TypeVar("Directions", bound=Dim, default=Any)

# The hidden state first, then anything else that a cell carries from step to step.
Carry = tuple[AnyTensor, ...]


class _Recurrent(Layer, Generic[In, Width, Layers, Directions, E]):
    _cell: ClassVar[str]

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
        rows = CELLS[self._cell].gates * hidden_size
        for layer in range(num_layers):
            columns = self._directions * hidden_size if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, columns), "weight_hh": (rows, hidden_size)}
            if bias:
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            for direction in range(self._directions):
                for kind, shape in shapes.items():
                    setattr(self, _name(kind, layer, direction), fan_in_uniform(shape, hidden_size, dtype, device))

    def _sweep(self, x: AnyTensor, carry: Carry | None, layer: int, direction: int) -> tuple[AnyTensor, AnyTensor]:
        def own(kind: str) -> Any:
            return getattr(self, _name(kind, layer, direction), None)

        # The input's share of every step is one product.
        from_input = layers.linear(x, own("weight_ih"), None)
        weights = map(own, ("weight_hh", "bias_ih", "bias_hh"))
        return recur(self._cell, bool(direction), from_input, *weights, *carry or ())

    def _run(self, x: AnyTensor, state: Carry | None) -> tuple[AnyTensor, Carry]:
        finals: list[AnyTensor] = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = layers.dropout(x, self.dropout)
            outputs = []
            for direction in range(self._directions):
                carry = None if state is None else tuple(part[len(finals)] for part in state)
                output, final = self._sweep(x, carry, layer, direction)
                outputs.append(output)
                finals.append(final)
            x = concat(outputs, 2) if len(outputs) > 1 else outputs[0]
        return x, tuple(stack([final[at] for final in finals]) for at in range(CELLS[self._cell].carried))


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

    _cell = "LSTM"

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

    _cell = "GRU"

    def __call__(
        self, x: Tensor[Rank3[B, A, In], E], state: Tensor[Rank3[Any, B, Width], E] | None = None
    ) -> tuple[Tensor[Rank3[B, A, Any], E], Tensor[Rank3[Any, B, Width], E]]:
        steps, final = self._check(x, state)
        output, (hidden,) = self._run(x, None if state is None else (state,))
        return output._named(steps.shape), hidden._named(final.shape)


@composite
def _advanced(name: str, shape: Dims, x: AnyTensor, *weights_and_carry: Any) -> Carry:
    """It takes the weight and the bias of the input, those of the hidden state, and then any state."""
    cell, carry = CELLS[name], weights_and_carry[4:]
    carry = carry or (zeros(shape, x.dtype, x.device),) * cell.carried
    from_input = widen(layers.linear(x, *weights_and_carry[:2])).split(cell.gates, -1)
    from_hidden = widen(layers.linear(carry[0], *weights_and_carry[2:4])).split(cell.gates, -1)
    # The cell's formulas use only what tensors have too.
    carried: Any = cell.advance(*cell.terms(from_input, from_hidden), *map(widen, carry))
    return tuple(part.astype(x.dtype)._named(shape) for part in carried)


class _Cell(Layer, Generic[In, Out, E]):
    _cell: ClassVar[str]

    weight_ih: Tensor[Rank2[Any, In], E]
    weight_hh: Tensor[Rank2[Any, Out], E]
    bias_ih: Tensor[Rank1[Any], E]
    bias_hh: Tensor[Rank1[Any], E]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(input_size, hidden_size, bias, dtype=dtype)
        self.input_size, self.hidden_size = sizes.In, sizes.Out

        def drawn(*columns: int) -> Any:
            return fan_in_uniform((CELLS[self._cell].gates * hidden_size, *columns), hidden_size, dtype, device)

        self.weight_ih, self.weight_hh = drawn(input_size), drawn(hidden_size)
        self.bias_ih, self.bias_hh = (drawn(), drawn()) if bias else (NO_WEIGHT, NO_WEIGHT)

    def _step(self, x: AnyTensor, carry: Carry | None, shape: Dims) -> Carry:
        return _advanced(self._cell, shape, x, self.weight_ih, self.bias_ih, self.weight_hh, self.bias_hh, *carry or ())


class LSTMCell(_Cell[In, Out, E]):
    """One step of an `LSTM`: from (..., In) and a state to the next `(hidden, cell)`, each (..., hidden_size).

    >>> hidden, cell = nn.LSTMCell(3, 4)(tt.zeros((5, 3)))
    >>> hidden.shape
    (5, 4)
    """

    _cell = "LSTM"

    def __call__(
        self, x: Tensor[Any, E], state: tuple[Tensor[Any, E], Tensor[Any, E]] | None = None
    ) -> tuple[Tensor[Any, E], Tensor[Any, E]]:
        hidden, cell = self._step(x, state, self._check(x, state)[0].shape)
        return hidden, cell


class GRUCell(_Cell[In, Out, E]):
    """One step of a `GRU`: from (..., In) and a state to the next state, (..., hidden_size).

    >>> nn.GRUCell(3, 4)(tt.zeros((5, 3)), tt.ones((5, 4))).shape
    (5, 4)
    """

    _cell = "GRU"

    def __call__(self, x: Tensor[Any, E], state: Tensor[Any, E] | None = None) -> Tensor[Any, E]:
        return self._step(x, None if state is None else (state,), self._check(x, state).shape)[0]
