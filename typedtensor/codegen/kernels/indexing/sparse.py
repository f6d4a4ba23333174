"""Products with a sparse matrix. A strip of the dense row stays in registers while the slots go by."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.fused.folds import fold_copies
from typedtensor.codegen.ir.loops import Kernel, Loops, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.indexing.gathering import outside
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, variable
from typedtensor.expr.rewrite import substitute, widened
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, i64


class _Layout(NamedTuple):
    """All of a sparse product that is compiled in."""

    target: Target
    index_dtype: ElementType
    dtype: ElementType
    has_values: bool
    vectors: int  # In a strip.
    ragged: bool  # Whether the last strip is short.


def _prepare(builder: Builder, positions: View, values: View | None, dense: View) -> tuple[_Layout, dict[str, Any]]:
    lanes, width = builder.target.lanes, dense.shape[1]
    room = builder.target.registers // 2 // builder.target.registers_for(max(dense.dtype.itemsize, 4))
    vectors = min(-(-width // lanes), 32 // max(dense.dtype.itemsize, 4), room)
    ragged = width % (vectors * lanes) > 0
    layout = _Layout(builder.target, positions.dtype, dense.dtype, values is not None, vectors, ragged)
    arguments = {"positions": builder.dense(positions), "slots": positions.shape[1], "width": width}
    return layout, arguments | {"values": values and builder.dense(values), "dense": builder.dense(dense)}


def _each_vector(loops: Loops, layout: _Layout, strip: Expr, body: Callable[[int, Expr], None]) -> None:
    for at in range(layout.vectors):
        with loops.vector(strip + at * layout.target.lanes, loops.size("width") if layout.ragged else None) as lane:
            body(at, lane)


@contextmanager
def _entries(
    loops: Loops, layout: _Layout, row: Expr, low: Expr | int, high: Expr
) -> Iterator[tuple[Expr, Callable[[Expr], Expr]]]:
    """For each of a row's positions in `low..high`: where its table row starts, and how to weigh a term."""
    first = row * loops.size("slots")
    with loops.range(first, first + loops.size("slots")) as slot:
        position = loops.load(loops.array("positions", layout.index_dtype), slot).astype(i64)
        loops.fail_if(outside(position, -1, loops.size("length")))
        with loops.when(~outside(position, low, high)):
            value = widened(loops.load(loops.array("values", layout.dtype), slot)) if layout.has_values else None
            yield loops.value(position * loops.size("width")), lambda term: term if value is None else term * value


def _strip_totals(loops: Loops, layout: _Layout) -> list[Expr]:
    return [loops.accumulator("add", widened(variable(0, layout.dtype)).dtype) for _ in range(layout.vectors)]


@lru_cache(maxsize=256)
def _describe_affine(layout: _Layout, has_bias: bool, activated: Expr) -> Kernel:
    loops = Loops("sparse_affine", layout.target)
    table, output, width = loops.array("dense", layout.dtype), loops.array("output", layout.dtype), loops.size("width")
    with loops.items() as row, loops.range(0, width, layout.vectors * layout.target.lanes) as strip:
        totals = _strip_totals(loops, layout)
        with _entries(loops, layout, row, 0, loops.size("length")) as (start, weigh):

            def add(at: int, lane: Expr) -> None:
                loops.accumulate(totals[at], "add", weigh(widened(loops.load(table, start + lane))))

            _each_vector(loops, layout, strip, add)

        def finish(at: int, lane: Expr) -> None:
            total = totals[at]
            if has_bias:
                total += widened(loops.load(loops.array("bias", layout.dtype), lane))
            (result,) = substitute([activated], {variable(0, layout.dtype): total.astype(layout.dtype)})
            loops.store(output, row * width + lane, result)

        _each_vector(loops, layout, strip, finish)
    return loops.finish()


def sparse_affine(
    builder: Builder, positions: View, w: View, values: View | None, bias: View | None, activated: Expr, output: View
) -> None:
    layout, arguments = _prepare(builder, positions, values, w)
    rows, kernel = positions.shape[0], _describe_affine(layout, bias is not None, activated)
    arguments |= {"bias": bias and builder.dense(bias), "output": output, "length": w.shape[0]}
    builder.launch(kernel, rows, chunks_for(_work_of(positions.shape, w.shape), rows), **arguments)


@lru_cache(maxsize=256)
def _describe_transpose(layout: _Layout, sum_dtype: ElementType) -> Kernel:
    """An item adds a share of the batch into a block of rows of that share's copy of the table."""
    loops = Loops("sparse_transpose", layout.target)
    size, width = loops.size, loops.size("width")
    g, output = loops.array("dense", layout.dtype), loops.array("output", sum_dtype)
    with loops.items() as item:
        share = unsigned_divide(item, size("blocks"))
        low = loops.value((item - share * size("blocks")) * size("block"))
        high = loops.value(size("length").minimum(low + size("block")))
        origin = loops.value(share * size("spacing"))
        if layout.target.is_cpu:
            with loops.lanes(low * width, high * width) as lane:
                loops.store(output, origin + lane, 0)
        first = share * size("share")
        with (
            loops.range(first, size("rows").minimum(first + size("share"))) as row,
            loops.range(0, width, layout.vectors * layout.target.lanes) as strip,
        ):
            terms = _strip_totals(loops, layout)

            def read(at: int, lane: Expr) -> None:
                loops.accumulate(terms[at], "add", widened(loops.load(g, row * width + lane)))

            _each_vector(loops, layout, strip, read)
            with _entries(loops, layout, row, low, high) as (start, weigh):

                def add(at: int, lane: Expr) -> None:
                    loops.add_to(output, origin + start + lane, weigh(terms[at]))

                _each_vector(loops, layout, strip, add)
    return loops.finish()


def _work_of(positions: Dims, table: Dims) -> int:
    return prod(positions) * table[1] // 4


def shares_of(positions: Dims, table: Dims) -> int:
    """How many copies of its table `sparse_transpose` adds into on the CPU. With one, it adds row after row."""
    work = _work_of(positions, table)
    return chunks_for(work, min(positions[0], work // (4 * prod(table))), most=8)


def sparse_transpose(builder: Builder, positions: View, g: View, values: View | None, output: View) -> None:
    layout, arguments = _prepare(builder, positions, values, g)
    rows, length = positions.shape[0], output.shape[0]
    if not builder.target.is_cpu:
        builder.fill(output, 0)
        shares, blocks, copies = rows, 1, output
    else:
        # A small table is copied for each share of the batch. A large one is cut into blocks, which all scan it.
        shares = shares_of(positions.shape, output.shape)
        blocks = 1 if shares > 1 else chunks_for(_work_of(positions.shape, output.shape) + output.size, length, most=8)
        copies = builder.temporary((shares, *output.shape), output.dtype) if shares > 1 else output
    arguments |= {"output": copies, "spacing": 0 if copies is output else output.size, "length": length, "rows": rows}
    arguments |= {"share": -(-rows // shares), "blocks": blocks, "block": -(-length // blocks)}
    builder.launch(_describe_transpose(layout, output.dtype), shares * blocks, shares * blocks, **arguments)
    if copies is not output:
        fold_copies(builder, copies, output)


@lru_cache(maxsize=256)
def _describe_dots(target: Target, index_dtype: ElementType, dtype: ElementType) -> Kernel:
    """An item is a slot."""
    loops = Loops("sparse_dots", target)
    size, width = loops.size, loops.size("width")
    with loops.items() as slot:
        position = loops.load(loops.array("positions", index_dtype), slot).astype(i64)
        loops.fail_if(outside(position, -1, size("length")))
        starts = {
            "table": loops.value(position * width),
            "dense": loops.value(unsigned_divide(slot, size("slots")) * width),
        }
        total = loops.accumulator("add", dtype.working)
        with loops.when(~outside(position, 0, size("length"))), loops.lanes(0, width) as lane:
            left, right = (widened(loops.load(loops.array(name, dtype), at + lane)) for name, at in starts.items())
            loops.accumulate(total, "add", left * right)
        loops.store(loops.array("output", dtype), slot, loops.across("add", total))
    return loops.finish()


def sparse_dots(builder: Builder, positions: View, table: View, dense: View, output: View) -> None:
    views = {"positions": builder.dense(positions), "table": builder.dense(table), "dense": builder.dense(dense)}
    sizes = {"slots": positions.shape[1], "length": table.shape[0], "width": table.shape[1]}
    chunks = chunks_for(4 * _work_of(positions.shape, table.shape), output.size)
    kernel = _describe_dots(builder.target, positions.dtype, table.dtype)
    builder.launch(kernel, output.size, chunks, output=output, **views, **sizes)
