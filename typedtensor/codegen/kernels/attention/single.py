"""Attention's forward pass for one query at a time, as in decoding, on the CPU or a GPU. Lanes run along the width."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.shuffles import lane_sums
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.attention.heads import (
    Form,
    Head,
    Problem,
    has_dense_rows,
    inverse_of,
    larger,
    lay_out,
    masked,
    shift_for,
    weight_of,
    with_dense_rows,
)
from typedtensor.codegen.kernels.blocks import scratch
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, as_expr, build, row_max, row_sum, variable
from typedtensor.runtime.pool import CACHE_LINE
from typedtensor.shapes.dtypes import i32

SEGMENT = 256  # Keys.
WIDEST = 512  # A query and its result are held in registers, as far as they fit.
# A GPU cuts each query's keys into at most so many parts, until it has this many items.
MOST_SPLITS, ITEMS_TO_FILL_A_GPU = 128, 8192


@contextmanager
def _piece(loops: Loops, at: int, width: int) -> Iterator[Expr]:
    """The columns of a row's `at`th vector."""
    first = at * loops.target.lanes
    with loops.vector(first, width if first + loops.target.lanes > width else None) as column:
        yield column


def _only_in_lane(loops: Loops, target: Expr, lane: Expr, value: Expr) -> None:
    with loops.vector(0, None) as each:
        loops.assign(target, (each.astype(i32) == lane.astype(i32)).where(value, target))


def _scores(head: Head, q: list[Expr], width: int, first: Expr, last: Expr) -> Expr:
    """The query's score for each key from `first` to `last`, in a lane each, and -inf in the other lanes."""
    loops, k, lanes = head.loops, head.matrix("k"), head.loops.target.lanes

    def terms_of(key: Expr) -> Expr:
        terms = loops.accumulator("add", head.real)
        for at, part in enumerate(q):
            with _piece(loops, at, width) as column:
                element = loops.load(k.array, k.at(key) + column).astype(head.real)
                loops.assign(terms, build("multiply_add", part, element, terms))
        return terms

    scores = loops.declare(as_expr(-math.inf, head.real))
    if not loops.target.is_cpu:
        with loops.range(first, last) as key:
            _only_in_lane(loops, scores, key - first, loops.across("add", terms_of(key)))
        return scores
    spilt = scratch(loops, "weights", head.real, lanes)
    with loops.range(0, lanes) as at:
        v, line = head.matrix("v"), CACHE_LINE // k.array.dtype.itemsize
        for ahead, matrix in ((lanes, k), (0, v)):
            loops.prefetch(matrix.array, matrix.at(first + at + ahead), index(width), min(-(-width // line), 8))
        loops.store_run(spilt.array, spilt.at(at), terms_of((first + at).minimum(last - 1)))
    sums = loops.value(lane_sums([loops.load_run(spilt.array, spilt.at(at)) for at in range(lanes)]))
    with loops.vector(first, last):
        loops.assign(scores, sums)
    return scores


def _add_values(head: Head, sums: list[Expr], width: int, weights: Expr, first: Expr, last: Expr) -> None:
    """Add the values from `first` to `last`, each times its lane of `weights`."""
    loops, v = head.loops, head.matrix("v")
    can_hide = head.form.mask_dtype is not None or head.form.dropout is not None
    # A processor reads one lane quickest through memory. A GPU's items have none of their own.
    spilt = scratch(loops, "weights", head.real, 0) if loops.target.is_cpu else None
    if spilt is not None:
        loops.store_run(spilt.array, spilt.start, weights)
    with loops.range(first, last) as key:
        if spilt is not None:
            weight = loops.load(spilt.array, spilt.at(0, key - first))
        else:
            alone = loops.accumulator("add", head.real)
            _only_in_lane(loops, alone, key - first, weights)
            weight = loops.across("add", alone)
        for at, total in enumerate(sums):
            with _piece(loops, at, width) as column:
                element = loops.load(v.array, v.at(key) + column).astype(head.real)
                element = (weight == 0).where(0, element) if can_hide else element
                loops.assign(total, build("multiply_add", weight, element, total))


@contextmanager
def _segments(loops: Loops, form: Form) -> Iterator[tuple[Expr, Expr]]:
    """Spans of the keys. A CPU's chunk takes all its queries through one, so that grouped heads find it cached."""
    if not form.target.is_cpu:
        yield index(0), loops.size("keys")
        return
    most = Head(loops, form, index(0), 0).keys_seen_by(loops.size("queries") - 1).maximum(1)
    with loops.range(0, most, SEGMENT) as start:
        yield start, loops.value((start + SEGMENT).minimum(most))


@contextmanager
def _carried(loops: Loops, item: Expr, resumes: Expr, largest: Expr, vectors: list[Expr]) -> Iterator[None]:
    """Keep an item's running values in memory from one segment to the next."""
    if not loops.target.is_cpu:
        yield
        return
    state, lanes = loops.array("state", largest.dtype), loops.target.lanes
    places = [loops.value((item * (len(vectors) + 1) + at) * lanes) for at in range(len(vectors) + 1)]
    with loops.when(resumes):
        for vector, place in zip(vectors, places, strict=False):
            loops.assign(vector, loops.load_run(state, place))
        loops.assign(largest, loops.load(state, places[-1]))
    yield
    for vector, place in zip(vectors, places, strict=False):
        loops.store_run(state, place, vector)
    loops.store(state, places[-1], largest)


@cache
def _describe(form: Form, key_width: int, value_width: int, is_split: bool) -> Kernel:
    """An item is one query against every `splits`th vector of the keys. Each split has results of its own."""
    loops = Loops("attention_of_one", form.target)
    size, lanes, real = loops.size, form.target.lanes, form.dtype.working
    with _segments(loops, form) as (start, stop), loops.items() as item:
        row, split = divided(item, size("splits"))
        number, query = divided(row, size("queries"))
        head = Head(loops, form, *divided(number, size("group")))
        source, keys_seen = head.matrix("q"), head.keys_seen_by(query)
        q, sums = ([loops.accumulator("add", real) for _ in range(0, x, lanes)] for x in (key_width, value_width))
        for at, part in enumerate(q):
            with _piece(loops, at, key_width) as column:
                loops.assign(part, loops.load(source.array, source.at(query) + column).astype(real) * head.scale)
        largest, totals = loops.declare(as_expr(-math.inf, real), varying=False), loops.accumulator("add", real)

        keys = loops.range(start + split * lanes, stop.minimum(keys_seen), size("splits") * lanes)
        with _carried(loops, item, start > 0, largest, [totals, *sums]), keys as first:
            last = loops.value((first + lanes).minimum(keys_seen))
            scores = _scores(head, q, key_width, first, last)
            if form.mask_dtype is not None:
                mask = head.mask()
                with loops.vector(0, last - first) as lane:
                    entry = loops.load(mask.array, mask.at(query, first) + lane)
                    loops.assign(scores, masked(scores, entry, form.mask_dtype))
            new_largest = larger(loops.across("maximum", scores), largest)
            shift = loops.value(shift_for(new_largest))
            shrink, weights = loops.value(weight_of(largest - shift)), loops.declare(weight_of(scores - shift))
            loops.assign(largest, new_largest)
            loops.assign(totals, totals * shrink + weights)
            for total in sums:
                loops.assign(total, total * shrink)
            if form.dropout is not None:
                with loops.vector(first, None) as key:
                    loops.assign(weights, head.dropped(weights, query, key))
            _add_values(head, sums, value_width, weights, first, last)

        total = loops.across("add", totals)
        output = head.matrix("output", real if is_split else form.dtype)
        statistics = head.matrix("statistics", real, any_strides=True)
        for at, part in enumerate(sums):
            with _piece(loops, at, value_width) as column:
                loops.store(output.array, output.at(query) + split * value_width + column, part * inverse_of(total))
        for at, value in enumerate((largest, total)):
            loops.store(statistics.array, statistics.at(at, query) + split, value)
    return loops.finish()


def _merge(builder: Builder, parts: View, statistics: View, output: View) -> None:
    """The output for all keys, from the splits' own (..., Q, splits, V) and their statistics (..., 2, Q, splits)."""
    largest, total, part = (variable(at, parts.dtype) for at in range(3))
    share = total * weight_of(largest - shift_for(row_max(largest)))
    mixed = (row_sum(share * part) * inverse_of(row_sum(share))).astype(output.dtype)
    stack, parts = [slice(None)] * (len(output.shape) - 2), parts.transposed()
    inputs = [statistics.sliced([*stack, at, slice(None), None, slice(None)]) for at in range(2)]
    builder.fuse(parts.shape, [*inputs, parts], [(mixed, output.reshape((*output.shape, 1)), None)])


def suits(target: Target, problem: Problem) -> bool:
    """Whether to take one query at a time, as when a block of them would be mostly padding."""
    queries, (keys, key_width), value_width = problem.q.shape[-2], problem.k.shape[-2:], problem.v.shape[-1]
    are_few = queries == 1 or (queries <= 8 and keys >= 16 * queries)
    if max(key_width, value_width) > WIDEST:
        return False
    return are_few and (not target.is_cpu or (has_dense_rows(problem.k) and has_dense_rows(problem.v)))


def forward(builder: Builder, problem: Problem, output: View, statistics: View) -> None:
    """The rows of `output` must be dense. A GPU's backward pass needs no statistics, and may be given none."""
    problem = problem._replace(k=with_dense_rows(builder, problem.k), v=with_dense_rows(builder, problem.v))
    target, real, width = builder.target, statistics.dtype, output.shape[-1]
    rows, vectors = math.prod(output.shape[:-1]), -(-problem.k.shape[-2] // target.lanes)
    splits = 1 if target.is_cpu else max(1, min(ITEMS_TO_FILL_A_GPU // rows, vectors, MOST_SPLITS))
    parts = builder.temporary((*output.shape[:-1], splits, width), real)
    partial = builder.temporary((*statistics.shape, splits), real)
    results = {"output": output, "statistics": statistics}
    if splits > 1:
        results["output"] = parts.laid(output.shape, (*parts.strides[:-2], parts.strides[-1]))
        results["statistics"] = partial.laid(statistics.shape, partial.strides[:-1])
    form, arguments = lay_out(builder, problem, results)
    # Runs of neighbouring heads, which share their keys.
    chunks = chunks_for(problem.multiplications // 4, rows, thread_count())
    square = target.lanes**2
    arguments |= {"splits": splits, "weights": builder.temporary((chunks, square), real), "weights_size": square}
    arguments["state"] = builder.temporary((rows, -(-width // target.lanes) + 2, target.lanes), real)
    builder.launch(_describe(form, problem.k.shape[-1], width, splits > 1), rows * splits, chunks, **arguments)
    if splits > 1:
        _merge(builder, parts, partial, output)
