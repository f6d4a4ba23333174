"""Running sums and products, as cases of one recurrence whose gradient is the same recurrence run backwards."""

from collections.abc import Collection, Sequence
from functools import cache
from math import prod
from typing import Any, TypeAlias

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, as_expr
from typedtensor.primitives.base import A_CALL, OUTPUT, ArrayFunction, Call, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.fusible.elementwise import MULTIPLY
from typedtensor.primitives.sources import FULL
from typedtensor.primitives.views import CONCAT, NARROW
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import ElementType, Floating

Direction: TypeAlias = tuple[int, bool]  # The axis, and whether to run from its end.

_NARROWEST_STRIP, _WIDEST_STRIP = 64, 2048  # Columns that go down an axis together. Their last row stays in cache.
_LONGEST_IN_TURN = 1 << 11  # Steps that Python may take while a recurrence warms up.


class Scan(Primitive[Direction]):
    """`out[i] = factors[i] * out[i - 1] + terms[i]` along an axis. `roles` says which of the two are operands.

    Nothing divides, so the gradient of a product is right at zeros, to every order. With both operands, NumPy goes
    step by step if it `is_exact`, and otherwise by doubling, which is quicker along a long axis.
    """

    stacks, axis_params, is_replayable = True, (0,), True

    def __init__(self, name: str, *roles: str, is_exact: bool = True) -> None:
        super().__init__(name, lambda first, *_: first)
        self.roles, self.is_exact = roles, is_exact
        self.start = 0 if "terms" in roles else 1  # What comes before the first position.

    def kernel(self, call: Call[Direction]) -> ArrayFunction:
        xp, (axis, reverse) = call.xp, call.params
        wide = NUMPY_DTYPES[call.output.dtype.accumulator(call.output.shape[axis])]
        key = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))

        def scan(*arrays: Array) -> Array:
            if len(arrays) == 2:
                solve, dtype = (_in_turn, wide) if self.is_exact else (_by_doubling, "float64")
                factors, terms = (array[key].swapaxes(0, axis).astype(dtype) for array in arrays)
                result = solve(factors, terms).swapaxes(0, axis)
            else:
                result = getattr(xp, self.name)(arrays[0][key], axis, wide)
            return result[key].astype(arrays[0].dtype, order="C", copy=False)

        return scan

    def generates(self, call: Call[Direction]) -> bool:
        # One thread a row would idle a GPU.
        return not call.output.device.is_cuda and prod(call.output.shape) > 0

    def work(self, call: Call[Direction]) -> int:
        each = 16 if len(self.roles) == 1 else 128  # NumPy takes one at a time.
        return each * prod(call.output.shape) + 3 * A_CALL

    def twin(self, call: Call[Direction]) -> Call | None:
        if self.is_exact:
            return call
        is_short = call.output.shape[call.params[0]] <= _LONGEST_IN_TURN
        return Call(_EXACT_RECURRENCE, call.inputs, call.params, call.output) if is_short else None

    def lower(self, call: Call[Direction], builder: Builder, inputs: Sequence[View], output: View) -> None:
        (axis, reverse), target = call.params, builder.target
        outer, length, inner = shape = prod(output.shape[:axis]), output.shape[axis], prod(output.shape[axis + 1 :])
        arguments: dict[str, Any] = {"length": length, "inner": inner}
        for role, view in zip((*self.roles, "output"), (*inputs, output), strict=True):
            view = builder.reshaped(builder.in_memory(view), shape)
            view = view if inner == 1 or view.strides[2] == 1 else builder.dense(view)
            view = view.sliced((slice(None), slice(None, None, -1 if reverse else 1), slice(None)))
            arguments |= {role: view, f"{role}_outer": view.strides[0], f"{role}_step": view.strides[1]}
        wanted = max(-(-inner // _WIDEST_STRIP), min(-(-thread_count() // outer), inner // _NARROWEST_STRIP))
        strip = -(-inner // (wanted * target.lanes)) * target.lanes
        strips = -(-inner // strip)
        chunks = chunks_for(2 * output.size, outer * strips)
        streams = inner % target.lanes == 0 and output.size * output.dtype.itemsize >= target.last_cache
        wide = output.dtype.accumulator(length)
        kernel = _describe(self, target, output.dtype, wide, inner > 1, streams)
        arguments |= {"strip": strip, "strips": strips, "carried": builder.temporary((chunks, strip), wide)}
        builder.launch(kernel, outer * strips, chunks, **arguments)

    def needs(self, call: Call[Direction], position: int) -> Collection[int]:
        return (0, OUTPUT) if "factors" in self.roles else ()

    def shared_gradient(self, step: RecordedCall[Direction], g: TensorLike) -> TensorLike:
        """The gradient of the terms."""
        axis, reverse = step.call.params
        if "factors" not in self.roles:
            return step.apply(self, g, params=(axis, not reverse))
        following = _delayed(step, step.values[0], not reverse, 1)
        return step.apply(RECURRENCE, following, g, params=(axis, not reverse))

    def gradient(self, step: RecordedCall[Direction], position: int, g: TensorLike) -> TensorLike:
        if self.roles[position] == "terms":
            return g
        return step.apply(MULTIPLY, g, _delayed(step, step.values[OUTPUT], step.call.params[1], self.start))


def _delayed(step: RecordedCall[Direction], x: TensorLike, reverse: bool, first: float) -> TensorLike:
    """`x` one position later in a scan's direction, with `first` coming in."""
    axis, spec = step.call.params[0], step.call.output
    if not spec.shape[axis]:
        return x
    edge = step.apply(FULL, params=(checks.replaced(spec.shape, axis, 1), first, spec.dtype, spec.device))
    rest = step.apply(NARROW, x, params=(axis, int(reverse), spec.shape[axis] - 1))
    return step.apply(CONCAT, *((rest, edge) if reverse else (edge, rest)), params=(axis,))


def _in_turn(factors: Array, terms: Array) -> Array:
    """The recurrence down axis 0, in place, with the generated kernel's roundings."""
    last = -0.0
    for at in range(len(terms)):
        terms[at] = last = last * factors[at] + terms[at]
    return terms


def _by_doubling(factors: Array, terms: Array) -> Array:
    """The recurrence down axis 0, in place. After each pass, a position has heard from twice as many before it."""
    reach = 1
    while reach < len(terms):
        terms[reach:] += factors[reach:] * terms[:-reach]
        factors[reach:] = factors[reach:] * factors[:-reach]
        reach *= 2
    return terms


@cache
def _describe(
    scan: Scan, target: Target, dtype: ElementType, wide: ElementType, in_strips: bool, streams: bool
) -> Kernel:
    """An item is one row, or a strip of columns. Either way the order is a plain loop's, and so is the rounding."""
    loops = Loops(scan.name, target)
    size, output = loops.size, loops.array("output", dtype)

    def offset(role: str, outer: Expr, position: Expr) -> Expr:
        return outer * size(f"{role}_outer") + position * size(f"{role}_step")

    def advanced(value: Expr, offsets: Sequence[Expr]) -> Expr:
        for role, at in zip(scan.roles, offsets, strict=True):
            operand = loops.load(loops.array(role, dtype), at).astype(wide)
            value = value * operand if role == "factors" else value + operand
        return value

    start = -0.0 if issubclass(wide, Floating) and not scan.start else scan.start  # It leaves either zero as it is.
    with loops.items() as item:
        if not in_strips:
            last = loops.declare(as_expr(start, wide), varying=False)
            with loops.range(0, size("length")) as position:
                value = advanced(last, [offset(role, item, position) for role in scan.roles])
                loops.store(output, offset("output", item, position), value)
                loops.assign(last, value)
        else:
            outer = unsigned_divide(item, size("strips"))
            first = loops.value((item - outer * size("strips")) * size("strip"))
            width = loops.value(size("strip").minimum(size("inner") - first))
            carried, own = loops.array("carried", wide), loops.value(loops.chunk * size("strip"))
            with loops.lanes(0, width) as lane:
                loops.store(carried, own + lane, start)
            with loops.range(0, size("length")) as position:
                *rows, row = (loops.value(offset(role, outer, position) + first) for role in (*scan.roles, "output"))
                for role, line in zip(scan.roles, rows, strict=True):
                    loops.prefetch(loops.array(role, dtype), line + 2 * size(f"{role}_step"), width)
                with loops.lanes(0, width) as lane:
                    value = advanced(loops.load(carried, own + lane), [line + lane for line in rows])
                    loops.store(carried, own + lane, value)
                    loops.store(output, row + lane, value, streams)
    return loops.finish()


CUMSUM = Scan("cumsum", "terms")
CUMPROD = Scan("cumprod", "factors")
RECURRENCE = Scan("recurrence", "factors", "terms", is_exact=False)
_EXACT_RECURRENCE = Scan("recurrence", "factors", "terms", is_exact=True)
