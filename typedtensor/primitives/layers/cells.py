"""The formulas of recurrent cells, and the steps forwards and backwards that follow from them."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import add
from typing import Any, NamedTuple

from typedtensor.codegen.kernels.rnn import Formulas
from typedtensor.expr.differentiate import gradient
from typedtensor.expr.nodes import Expr, as_expr, variable
from typedtensor.shapes.dtypes import ElementType


class Cell(NamedTuple):
    """The input and the hidden state each have a share in every gate. In the first `summed`, only the sum matters.

    `advance` takes the terms, which are those sums, the hidden state's other shares and the input's. Then it takes
    what is carried, the hidden state first, and gives that anew.
    """

    gates: int
    summed: int
    carried: int
    advance: Callable[..., tuple[Expr, ...]]

    @property
    def term_count(self) -> int:
        return 2 * self.gates - self.summed

    def terms(self, from_input: Sequence[Any], from_hidden: Sequence[Any]) -> list[Any]:
        sums = map(add, from_input[: self.summed], from_hidden)
        return [*sums, *from_hidden[self.summed :], *from_input[self.summed :]]


def _lstm(admit: Expr, keep: Expr, candidate: Expr, emit: Expr, hidden: Expr, cell: Expr) -> tuple[Expr, ...]:
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru(reset: Expr, keep: Expr, hidden_new: Expr, input_new: Expr, hidden: Expr) -> tuple[Expr, ...]:
    new = (input_new + reset.sigmoid() * hidden_new).tanh()
    return (new + keep.sigmoid() * (hidden - new),)


CELLS = {"LSTM": Cell(4, 4, 2, _lstm), "GRU": Cell(3, 2, 1, _gru)}


def _variables(dtype: ElementType, *counts: int) -> tuple[int, list[list[Expr]]]:
    positions = iter(range(sum(counts)))
    return sum(counts), [[variable(next(positions), dtype) for _ in range(count)] for count in counts]


@cache
def forwards(cell: Cell, dtype: ElementType, keeps: bool) -> Formulas:
    """It reads the input's shares and the terms' biases, and writes the hidden state.

    With `keeps` it also writes what the step backwards reads: the terms, and what was carried in.
    """
    count, (from_input, biases, carry, from_hidden) = _variables(
        dtype, cell.gates, cell.term_count, cell.carried, cell.gates
    )
    terms = list(map(add, cell.terms(from_input, from_hidden), biases))
    carried = cell.advance(*terms, *carry)
    return Formulas(count, [carried[0], *(terms + carry if keeps else ())], carried, carried[:1])


@cache
def backwards(cell: Cell, dtype: ElementType) -> Formulas:
    """It reads the output's gradient and what `forwards` kept, and writes the terms' gradients.

    What it carries for the hidden state lacks the part that goes through the weights, which is the next product.
    """
    count, ((g,), kept, carry, (through_weights,)) = _variables(
        dtype, 1, cell.term_count + cell.carried, cell.carried, 1
    )
    seeded = list(zip(cell.advance(*kept), [carry[0] + through_weights + g, *carry[1:]], strict=True))

    def arriving(target: Expr) -> Expr:
        found = [term for root, seed in seeded if (term := gradient(root, target, seed)) is not None]
        return reduce(add, found) if found else as_expr(0, dtype)

    slopes = list(map(arriving, kept))
    return Formulas(count, slopes[: cell.term_count], slopes[cell.term_count :], slopes[: cell.gates])
