"""Strict mode's reports on an op that has passed: a shape that is lost, and positions in a narrow float."""

from typedtensor.evaluator.ops.operands import Reader
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import Tensor, Value, what_is_lost
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dtypes import bf16, f16


def note_loss(ev: Machine, name: str, reader: Reader, result: Value) -> None:
    """The report waits for the function's end, since `as_shape` or an annotation may yet give the shape back."""
    if type(result) is not Tensor or ev.stack:
        return
    if name in ("Tensor.as_shape", "Tensor.astype"):
        waiting = ev.losses.pop(reader.operands[0], None)
        if waiting and what_is_lost(result):
            ev.losses[result] = waiting
        return
    tensors = [each for each in reader.operands if type(each) is Tensor]
    made_up = [each.parts.get(Tensor) for each in reader.unknowns]
    given = [each for each in tensors if each not in made_up]
    if not (loss := what_is_lost(result)) or any(map(what_is_lost, given)) or (made_up and tensors and not given):
        return
    lose(
        ev, result, loss, "an operand is Any, so write float(...) around it or annotate it" if given and made_up else ""
    )


def lose(ev: Machine, result: Tensor, loss: str, advice: str = "") -> None:
    if not advice:
        is_dtype = loss == "the dtype"
        advice = (
            "pass a dtype, or call .astype(...)"
            if is_dtype
            else "say what it is with .as_shape(...), which checks it at run time"
        )
    report = ev.reporter()
    ev.losses[result] = ev.node, lambda: report("lost-shape", f"This loses {loss}; {advice}")


def require_precision(ev: Machine, name: str, positions: Value) -> None:
    """Report an `arange` in a narrow float, unless its count is known to be small enough."""
    if name != "arange" or not is_kind(positions.dtype, f16, bf16):
        return
    limit, count = 2**positions.dtype.significand_bits, positions.shape[0]
    if (most := ev.knowledge.most(count)) is None or most > limit:
        ev.report(
            "precision",
            f"arange: {positions.dtype} holds whole numbers exactly only up to {limit}, and the count is {count}; "
            "count in f32, and convert what is computed from it",
        )
