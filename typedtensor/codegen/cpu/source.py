"""Loop descriptions as Numba source. Only our own names, and numbers, are ever printed."""

import math
from collections.abc import Iterator

from typedtensor.codegen.loops import Kernel, Statement, varies
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dtypes import Floating, i64

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "less": "<", "less_equal": "<="}


def _name(value: Expr) -> str:
    if value.op == "variable":
        return str(value.value)
    if not issubclass(value.dtype, Floating):
        text = str(int(value.value)) if value.value > -(2**63) else f"({-(2**63) + 1} - 1)"
    else:
        text = repr(value.value) if math.isfinite(value.value) else str(value.value).replace("nan", "(inf - inf)")
    return text if value.dtype is i64 else f"to_{value.dtype}({text})"


def _lines(statement: Statement, count: str | None) -> Iterator[str]:
    """`count` is how many lanes of the enclosing vector are live."""
    kind, target, operands, detail, body = statement
    names = list(map(_name, operands))
    result, listed = target is not None and _name(target), ", ".join(names)
    counted = listed if detail == "one" or count is None else f"{listed}, {count}"
    match kind:
        case "compute" if detail in _INFIX and operands[0].dtype is i64 and not varies(target):
            yield f"{result} = {names[0]} {_INFIX[detail]} {names[1]}"
        case "compute":
            yield f"{result} = to_{target.dtype}({listed})" if detail == "cast" else f"{result} = op_{detail}({listed})"
        case "load":
            yield f"{result} = {'load' if detail == 'one' else 'loads'}_{target.dtype}({counted})"
        case "store" | "stream":
            yield f"{kind}({counted})"
        case "declare":
            yield f"{result} = spread({listed})"
        case "assign":
            yield f"{result} = {listed if count is None else f'first_lanes({count}, {listed}, {result})'}"
        case "across":
            yield f"{result} = across_{detail}({listed})"
        case "prefetch":
            yield f"prefetch({names[0]} + {names[1]})"
        case "fail":
            yield f"fail_if(flag, {counted})"
        case "gemm":
            yield f"gemm_{detail}({listed})"
        case "vector":
            count = f"{result}_count" if names[1:] else "LANES"
            if names[1:]:
                yield f"{count} = {names[1]} - {names[0]}"
            if any(operand is target for inner in body for operand in inner.operands):
                yield f"{result} = lanes_from({names[0]})"
            for inner in body:
                yield from _lines(inner, count)
        case _:
            span = "first_item, last_item" if kind == "items" else listed.removesuffix(", 1")
            yield f"if {listed}:" if kind == "if" else f"for {result} in range({span}):"
            for inner in body:
                yield from (f"    {line}" for line in _lines(inner, count))


def numba_source(kernel: Kernel) -> str:
    """`arguments` holds each size, and each array's slot in `bases` and byte offset. A number lies in its slot."""
    lines, cell = [], 0
    for name, kind, dtype in kernel.parameters:
        first = f"load_i64(arguments, {cell})"
        if kind == "array":
            cell += 1
            lines.append(f"{name} = load_i64(bases, {first}) + load_i64(arguments, {cell})")
        else:
            lines.append(f"{name} = {first if kind == 'size' else f'load_{dtype}(bases + 8 * {first}, 0)'}")
        cell += 1
    lines += [line for statement in kernel.body for line in _lines(statement, None)]
    header = f"LANES = {kernel.lanes}\ndef kernel(arguments, bases, flag, first_item, last_item, chunk):"
    return "\n    ".join([header, *lines]) + "\n"


# Every thread runs this over the same program, whose steps are rows of five: kernel, its arguments' offset, items,
# chunks, and how many steps share those chunks. `state` has three counters a step: chunks claimed,
# chunks done, and the flag of a bad index. A step's flag is read only once it is done, so all threads stop together.
# The atomic increment also makes a chunk's streamed stores visible.
RUNNER = """\
LANES = 0
def kernel(program, step, last_step, bases, state, failed):
    while step < last_step:
        chunks = load_i64(program, 5 * step + 3)
        span = load_i64(program, 5 * step + 4)
        chunk = increment(state, 3 * step)
        while chunk < chunks:
            for member in range(step, step + span):
                arguments = program + 8 * load_i64(program, 5 * member + 1)
                items = load_i64(program, 5 * member + 2)
                first, last = items * chunk // chunks, items * (chunk + 1) // chunks
                call_kernel(load_i64(program, 5 * member), arguments, bases, state + 24 * step + 16, first, last, chunk)
            increment(state, 3 * step + 1)
            chunk = increment(state, 3 * step)
        spins = 0
        while observe(state, 3 * step + 1) < chunks:
            spins += 1
            if spins > 4096:
                give_way()
        if observe(state, 3 * step + 2):
            store(failed, 0, 1)
            break
        step += span
"""
