"""Attention on the CPU, for a block of queries against a block of keys at a time, forward and backward.

Lanes are queries, so a block of scores has a row for each key. Then the softmax never folds across lanes, and each
product takes k or v an element at a time, straight from where it lies. Only the queries' side is ever transposed.

A hidden key has a weight of 0, but 0 times NaN is NaN. So an item whose result is not finite is done again, carefully.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.kernels.attention.heads import (
    KEYS,
    Form,
    Head,
    Problem,
    inverse_of,
    larger,
    lay_out,
    masked,
    shift_for,
    weight_of,
    weighted,
    with_dense_rows,
)
from typedtensor.codegen.kernels.blocks import Product, Watch, multiply, room_for_pairs, scratch, transpose
from typedtensor.codegen.kernels.tiles import PAIRS, PLAIN, Arithmetic, Grid, Tile, arithmetic_for, choose_tile
from typedtensor.codegen.program.steps import MOST_CHUNKS, chunks_for
from typedtensor.expr.nodes import Expr, ExprLike, variable
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import bool_, i64

# Queries in a block. Many make the quicker product, and few waste less on padding and across a causal diagonal.
MANY_QUERIES, FEW_QUERIES, FEWEST_QUERIES = 64, 32, 16
LONG = 512  # More queries than this take large blocks.
CHUNKS_PER_THREAD = 8
MOST_SPLITS = 4  # Of a head's keys in the backward pass. Each has its own copy of the queries' gradient.
# Past a score of this size the backward pass takes the softmax afresh. The forward pass's results have rounding errors
# of their own, which a large score magnifies, and which are all that is left of a saturated softmax's gradient.
SATURATING, SATURATING_IF_NARROW = 32, 8
_CAREFUL_ROWS = 4
_FEWEST_PAIRED = 32  # Keys, and elements of one, that pay for rounded copies.


class _Attempt:
    """One of at most two goes at an item."""

    def __init__(self, loops: Loops, is_careful: Expr, failed: Expr) -> None:
        self._loops, self._is_careful, self._failed = loops, is_careful, failed

    def check(self, result: Grid, rows: ExprLike, columns: ExprLike) -> None:
        loops = self._loops
        watch = Watch(loops, result.array.dtype)
        with loops.range(0, rows) as row, loops.lanes(0, columns) as column:
            watch.see(loops.load(result.array, result.at(row) + column))
        loops.assign(self._failed, self._failed | watch.saw_non_finite().astype(i64))

    def mix(self, tile: Tile, product: Product, c: Grid, keep: Callable[[Expr, Expr], Expr], weights: str) -> None:
        """A product whose `weights` are its `a` or its `b`. With those in `b`, its result is scratch."""

        def careful_step(a: Expr, b: Expr, total: Expr) -> Expr:
            return total + (weighted(a, b) if weights == "a" else weighted(b, a))

        loops = self._loops
        with loops.when(self._is_careful == 0):
            multiply(loops, tile, product, c, keep, is_padded=weights == "b")
        with loops.when(self._is_careful):
            small = Tile(_CAREFUL_ROWS, loops.target.lanes)
            multiply(
                loops,
                small,
                product._replace(arithmetic=Arithmetic(1, careful_step)),
                c,
                keep,
                is_padded=weights == "b",
            )


@contextmanager
def _attempts(loops: Loops) -> Iterator[_Attempt]:
    failed = loops.declare(index(0), varying=False)
    with loops.range(0, 2) as number, loops.when(number <= failed):
        yield _Attempt(loops, number, failed)


class _Block:
    """A block of one head's queries within a kernel, scaled and transposed."""

    def __init__(self, head: Head, first: Expr, room: int, arithmetic: Arithmetic) -> None:
        self.head, self.loops, self.first, self.room = head, head.loops, first, room
        loops, self.product = head.loops, partial(Product, arithmetic=arithmetic)
        self.count = loops.value((loops.size("queries") - first).minimum(room))
        self.keys_seen = head.keys_seen_by(first + self.count - 1)
        self.tile = choose_tile(loops.target, head.real, room)
        self.k, self.v = (head.matrix(name, any_strides=arithmetic is PLAIN) for name in "kv")
        self.scores = self.scratch("scores")
        self._q = self.columns_of("q", loops.size("key_width"), head.scale)

    @contextmanager
    def queries(self) -> Iterator[Expr]:
        """Each whole vector of the block's columns."""
        with self.loops.range(0, self.room, self.loops.target.lanes) as left, self.loops.vector(left, None) as query:
            yield query

    def scratch(self, name: str) -> Grid:
        """A matrix with a column for each query."""
        return scratch(self.loops, name, self.head.real, self.room)

    def columns_of(self, name: str, width: Expr, factor: ExprLike = 1) -> Grid:
        """A transposed copy of this block's rows of an operand."""
        loops, copy = self.loops, self.scratch(f"{name}_columns")

        def put(row: Expr, column: Expr, vector: Expr) -> None:
            loops.store_run(copy.array, copy.at(row, column), vector * factor)

        source = self.head.matrix(name).starting_at(self.first)
        transpose(loops, source, (self.count, width), self.room, self.head.real, put)
        return copy

    def write_rows(self, columns: Grid, width: Expr, output: Grid, factor: ExprLike = 1) -> None:
        """The reverse of `columns_of`."""

        def put(row: Expr, column: Expr, vector: Expr) -> None:
            value = (vector * factor).astype(output.array.dtype)
            self.loops.store_run(output.array, output.at(self.first + row, column), value, width - column)

        transpose(self.loops, columns, (width, self.count), width, self.head.real, put)

    def clear(self, columns: Grid, height: ExprLike, value: float = 0) -> None:
        with self.loops.lanes(0, height * self.room) as lane:
            self.loops.store(columns.array, columns.start + lane, value)

    def score(self, first_key: Expr) -> Expr:
        """Fill `scores` for a block of keys, with -inf where a query may not look. Gives the number of keys."""
        loops, head, scores = self.loops, self.head, self.scores
        keys = loops.value((self.keys_seen - first_key).minimum(KEYS))
        product = self.product(self.k.starting_at(first_key), self._q, keys, loops.size("key_width"), self.room)
        multiply(loops, self.tile, product, scores, None, is_padded=True)
        if head.form.mask_dtype is not None:
            self._mask(first_key, keys)
        diagonal = head.offset + self.first - first_key  # The last key that the block's first query sees.
        with loops.range((diagonal + 1).maximum(0), keys) as key, loops.lanes(0, key - diagonal) as query:
            loops.store(scores.array, scores.at(key) + query, -math.inf)
        return keys

    def _mask(self, first_key: Expr, keys: Expr) -> None:
        loops, head, scores = self.loops, self.head, self.scores
        mask = head.mask().starting_at(self.first, first_key)
        if head.form.mask_has_rows:
            entries = self.scratch("mask_columns")

            def put(key: Expr, query: Expr, vector: Expr) -> None:
                loops.store_run(entries.array, entries.at(key, query), vector)

            transpose(loops, mask, (self.count, keys), self.room, head.real, put)
        with loops.range(0, keys) as key, self.queries() as query:
            if head.form.mask_has_rows:
                entry = loops.load(entries.array, entries.at(key) + query)
            else:
                entry = loops.load(mask.array, mask.start + key)
            cell = scores.at(key) + query
            loops.store(scores.array, cell, masked(loops.load(scores.array, cell), entry, mask.array.dtype))


def _largest(block: _Block, query: Expr, keys: Expr, before: Expr) -> tuple[Expr, Expr, Expr]:
    """The largest score so far, what to take from each score, and what the earlier weights shrink by."""
    loops, scores = block.loops, block.scores
    largest = loops.declare(before := loops.value(before))
    with loops.range(0, keys) as key:
        loops.assign(largest, larger(loops.load(scores.array, scores.at(key) + query), largest))
    shift = loops.value(shift_for(largest))
    return largest, shift, loops.value(weight_of(before - shift))


def _weigh(block: _Block, first_key: Expr, keys: Expr, running: Grid) -> None:
    """Turn a block of scores into weights. `running` has the statistics so far, and what the old sums shrink by."""
    loops, scores = block.loops, block.scores
    with block.queries() as query:
        largest_before, total_before = (loops.load(running.array, running.at(row) + query) for row in range(2))
        largest, shift, shrink = _largest(block, query, keys, largest_before)
        total = loops.declare(total_before * shrink)
        with loops.range(0, keys) as key:
            cell = scores.at(key) + query
            weight = loops.value(weight_of(loops.load(scores.array, cell) - shift))
            loops.accumulate(total, "add", weight)
            loops.store(scores.array, cell, block.head.dropped(weight, block.first + query, first_key + key))
        for row, value in enumerate((largest, total, shrink)):
            loops.store(running.array, running.at(row) + query, value)


@cache
def _describe_forward(form: Form, room: int, arithmetic: Arithmetic) -> Kernel:
    """An item is a block of one head's queries. A head's last comes first, since it may see the most keys."""
    loops = Loops("attention", form.target)
    size, width = loops.size, loops.size("value_width")
    with loops.items() as item, _attempts(loops) as attempt:
        number, from_the_end = divided(item, size("blocks"))
        head = Head(loops, form, *divided(number, size("group")))
        block = _Block(head, loops.value((size("blocks") - 1 - from_the_end) * room), room, arithmetic)
        sums, running = block.scratch("sums"), block.scratch("running")
        block.clear(sums, width)
        block.clear(running, 1, -math.inf)
        block.clear(running.starting_at(1), 1)

        def shrunk(old: Expr, column: Expr) -> Expr:
            return old * loops.load_run(running.array, running.at(2, column))

        with loops.range(0, block.keys_seen, KEYS) as first_key:
            keys = block.score(first_key)
            _weigh(block, first_key, keys, running)
            values = block.v.starting_at(first_key).transposed()
            attempt.mix(block.tile, block.product(values, block.scores, width, keys, room), sums, shrunk, "b")
        attempt.check(sums, 1, width * room)

        statistics = head.matrix("statistics", head.real).starting_at(0, block.first)
        with loops.lanes(0, block.count) as query:
            largest, total = (loops.load(running.array, running.at(row) + query) for row in range(2))
            loops.store(statistics.array, statistics.at(0) + query, largest)
            loops.store(statistics.array, statistics.at(1) + query, total)
            inverse = loops.value(inverse_of(total))
            with loops.range(0, width) as row:
                loops.store(sums.array, sums.at(row) + query, loops.load(sums.array, sums.at(row) + query) * inverse)
        block.write_rows(sums, width, head.matrix("output"))
    return loops.finish()


def _rows_of(block: _Block, name: str, width: Expr, factor: ExprLike = 1) -> Grid:
    """A copy of the block's rows of an operand, each filled up with zeros to whole tiles."""
    loops, real = block.loops, block.head.real
    source, copy = block.head.matrix(name), scratch(loops, f"{name}_rows", real, loops.size(f"{name}_line"))
    with loops.range(0, block.count) as row, loops.range(0, copy.down, loops.target.lanes) as column:
        vector = loops.load_run(source.array, source.at(block.first + row, column), width - column)
        loops.store_run(copy.array, copy.at(row, column), vector.astype(real) * factor)
    return copy


def _recall(block: _Block, g_rows: Grid, running: Grid) -> Expr:
    """Fill `running` with the forward pass's statistics, and each query's weighted mean of its weights' gradients.

    That is its output times the output's gradient. Gives whether any query's softmax may be saturated.
    """
    loops, head = block.loops, block.head
    statistics = head.matrix("statistics", head.real).starting_at(0, block.first)
    output, size = head.matrix("output").starting_at(block.first), loops.accumulator("add", head.real)
    block.clear(running, 3)
    with loops.lanes(0, block.count) as query:
        largest, total = (loops.load(statistics.array, statistics.at(row) + query) for row in range(2))
        loops.store(running.array, running.at(0) + query, largest)
        loops.store(running.array, running.at(1) + query, total)
        loops.assign(size, larger(shift_for(largest).abs(), size))
    with loops.range(0, block.count) as query:
        total = loops.accumulator("add", head.real)
        with loops.lanes(0, loops.size("value_width")) as column:
            result, g = (loops.load(x.array, x.at(query) + column).astype(head.real) for x in (output, g_rows))
            loops.accumulate(total, "add", result * g)
        loops.store(running.array, running.at(2, query), loops.across("add", total))
    return loops.across("maximum", size) > (SATURATING_IF_NARROW if head.form.dtype.is_narrow else SATURATING)


def _measure(block: _Block, first_key: Expr, keys: Expr, slopes: Grid, running: Grid) -> None:
    """Take what `_recall` gives from this pass's own scores and slopes, so far as a block of keys."""
    loops, scores = block.loops, block.scores
    with block.queries() as query:
        before = [
            (first_key > 0).astype(bool_).where(loops.load(running.array, running.at(row) + query), initial)
            for row, initial in enumerate((-math.inf, 0, 0))
        ]
        largest, shift, shrink = _largest(block, query, keys, before[0])
        total, terms = loops.declare(before[1] * shrink), loops.declare(weighted(before[1] * shrink, before[2]))
        with loops.range(0, keys) as key:
            score, slope = (loops.load(x.array, x.at(key) + query) for x in (scores, slopes))
            weight = loops.value(weight_of(score - shift))
            loops.accumulate(total, "add", weight)
            slope = block.head.dropped(slope, block.first + query, first_key + key)
            loops.accumulate(terms, "add", weighted(weight, slope))
        for row, value in enumerate((largest, total, terms * inverse_of(total))):
            loops.store(running.array, running.at(row) + query, value)


def _differentiate(block: _Block, first_key: Expr, keys: Expr, slopes: Grid, running: Grid) -> None:
    """Turn a block's scores into its weights, and `slopes` from the weights' gradients into the scores'."""
    loops, head, scores = block.loops, block.head, block.scores
    with block.queries() as query:
        largest, total, mean = (loops.load(running.array, running.at(row) + query) for row in range(3))
        shift, inverse = loops.value(shift_for(largest)), loops.value(inverse_of(total))
        with loops.range(0, keys) as key:
            score, slope = (loops.load(x.array, x.at(key) + query) for x in (scores, slopes))
            weight = weighted(weight_of(score - shift), inverse)
            place = block.first + query, first_key + key
            loops.store(scores.array, scores.at(key) + query, head.dropped(weight, *place))
            loops.store(slopes.array, slopes.at(key) + query, weighted(weight, head.dropped(slope, *place) - mean))


class _Tiles(NamedTuple):
    """For the products whose columns are a key's, and a value's."""

    key: Tile
    value: Tile


@cache
def _describe_backward(
    form: Form, room: int, arithmetic: Arithmetic, tiles: _Tiles, q_gradient_is_wide: bool
) -> Kernel:
    """An item is every `splits`th block of one head's keys, whose gradients it alone writes, against all queries."""
    loops = Loops("attention_backward", form.target)
    size, real = loops.size, form.dtype.working
    key_width, value_width = size("key_width"), size("value_width")

    def kept(old: Expr, column: Expr) -> Expr:
        return old

    with loops.items() as item, _attempts(loops) as attempt:
        shared, split = divided(item, size("splits"))
        own_keys = loops.value(split * KEYS), loops.value(size("splits") * KEYS)
        k_gradient, v_gradient = (Head(loops, form, shared, 0).matrix(f"{name}_gradient", real) for name in "kv")
        with (
            loops.range(own_keys[0], size("keys"), own_keys[1]) as first_key,
            loops.range(first_key, (first_key + KEYS).minimum(size("keys"))) as key,
        ):
            for gradient, width in ((k_gradient, key_width), (v_gradient, value_width)):
                with loops.lanes(0, width) as column:
                    loops.store(gradient.array, gradient.at(key) + column, 0)

        with loops.range(0, size("group")) as member, loops.range(0, size("queries"), room) as first:
            head = Head(loops, form, shared, member)
            block = _Block(head, first, room, arithmetic)
            g_columns = block.columns_of("g", value_width)
            q_rows, g_rows = _rows_of(block, "q", key_width, head.scale), _rows_of(block, "g", value_width)
            running, slopes, sums = map(block.scratch, ("running", "slopes", "sums"))
            block.clear(sums, key_width)
            first_pass = loops.value(1 - _recall(block, g_rows, running).astype(i64))
            with (
                loops.range(first_pass, 2) as is_last,
                loops.range(is_last * own_keys[0], block.keys_seen, is_last.where(own_keys[1], KEYS)) as first_key,
            ):
                k, v, to_k, to_v = (x.starting_at(first_key) for x in (block.k, block.v, k_gradient, v_gradient))
                keys = block.score(first_key)
                multiply(loops, block.tile, block.product(v, g_columns, keys, value_width, room), slopes, None, True)
                with loops.when(is_last == 0):
                    _measure(block, first_key, keys, slopes, running)
                with loops.when(is_last):
                    _differentiate(block, first_key, keys, slopes, running)
                    attempt.mix(
                        block.tile, block.product(k.transposed(), slopes, key_width, keys, room), sums, kept, "b"
                    )
                    attempt.mix(tiles.key, block.product(slopes, q_rows, keys, block.count, key_width), to_k, kept, "a")
                    to_values = block.product(block.scores, g_rows, keys, block.count, value_width)
                    attempt.mix(tiles.value, to_values, to_v, kept, "a")
            attempt.check(sums, key_width, block.count)
            to_q = head.matrix("q_gradient", real if q_gradient_is_wide else form.dtype)
            block.write_rows(sums, key_width, to_q._replace(start=to_q.start + split * size("split_step")), head.scale)
        with loops.range(own_keys[0], size("keys"), own_keys[1]) as first_key:
            for gradient, width in ((k_gradient, key_width), (v_gradient, value_width)):
                attempt.check(gradient.starting_at(first_key), (size("keys") - first_key).minimum(KEYS), width)
    return loops.finish()


def _room_for(problem: Problem) -> int:
    queries = problem.q.shape[-2]
    return MANY_QUERIES if queries > LONG else FEW_QUERIES if queries > FEWEST_QUERIES else FEWEST_QUERIES


def _with_arithmetic(builder: Builder, problem: Problem) -> tuple[Problem, Arithmetic]:
    """The weights are `f32`, so they are rounded only if the user lets us. Pairs are copied from dense rows."""
    pays = min(problem.k.shape[-2:]) >= _FEWEST_PAIRED and problem.q.shape[-2] > FEWEST_QUERIES
    if not pays or arithmetic_for(builder.target, problem.q.dtype.working) is PLAIN:
        return problem, PLAIN
    return problem._replace(k=with_dense_rows(builder, problem.k), v=with_dense_rows(builder, problem.v)), PAIRS


def _launch(
    builder: Builder, problem: Problem, kernel: Kernel, items: int, arguments: dict[str, Any], extra: dict[str, Dims]
) -> None:
    """Give each chunk a block's scratch, and the `extra` matrices."""
    room, most = _room_for(problem), min(CHUNKS_PER_THREAD * thread_count(), MOST_CHUNKS)
    chunks = chunks_for(problem.multiplications // 16, items, most if thread_count() > 1 else 1)
    shapes = {"scores": (KEYS, room), "mask_columns": (KEYS, room), "q_columns": (problem.q.shape[-1], room)}
    for name, shape in (shapes | {"running": (3, room)} | extra).items():
        arguments[name] = builder.temporary((chunks, *shape), problem.q.dtype.working)
        arguments[f"{name}_size"] = math.prod(shape)
    if any(parameter.name == "pairs" for parameter in kernel.parameters):
        width = max(problem.k.shape[-1], problem.v.shape[-1]) + MANY_QUERIES  # With a tile's padding.
        arguments |= room_for_pairs(builder, chunks, (KEYS, width, room), (width, KEYS, room), (KEYS, room, width))
    builder.launch(kernel, items, chunks, **arguments)


def forward(builder: Builder, problem: Problem, output: View, statistics: View) -> None:
    """`output` may have any strides that leave its rows dense."""
    problem, arithmetic = _with_arithmetic(builder, problem)
    form, arguments = lay_out(builder, problem, {"output": output, "statistics": statistics})
    room = _room_for(problem)
    arguments["blocks"] = blocks = -(-problem.q.shape[-2] // room)
    items = math.prod(problem.q.shape[:-2]) * blocks
    kernel = _describe_forward(form, room, arithmetic)
    _launch(builder, problem, kernel, items, arguments, {"sums": (output.shape[-1], room)})


def _splits_for(heads: int, keys: int) -> int:
    """Into how many parts to cut each head's keys, so that the threads finish together. Each part repeats some work."""
    options = range(1, max(1, min(keys // KEYS, MOST_SPLITS)) + 1)
    return min(options, key=lambda splits: math.ceil(heads * splits / thread_count()) * (1 / splits + 0.04))


def backward(builder: Builder, problem: Problem, results: tuple[View, View], g: View, gradients: list[View]) -> None:
    """The gradients of q, k and v, from the forward pass's `results` and its output's gradient."""
    (output, statistics), (to_q, to_k, to_v) = results, gradients
    real, room, heads = g.dtype.working, _room_for(problem), math.prod(to_k.shape[:-2])
    (problem, arithmetic), splits = _with_arithmetic(builder, problem), _splits_for(heads, to_k.shape[-2])
    copies = builder.temporary((splits, *to_q.shape), real)
    widths = to_k.shape[-1], to_v.shape[-1]
    tiles = _Tiles(*(choose_tile(builder.target, real, width, widths=(4, 3, 2, 1)) for width in widths))
    lines = [width + -width % tile.columns for width, tile in zip(widths, tiles, strict=True)]
    shapes: dict[str, Dims] = {"q_rows": (room, lines[0]), "g_rows": (room, lines[1]), "g_columns": (widths[1], room)}
    shapes |= {"slopes": (KEYS, room), "sums": (widths[0], room)}
    with builder.accumulating(to_k) as k_sums, builder.accumulating(to_v) as v_sums:
        views = {"output": output, "statistics": statistics, "g": g}
        views = {name: with_dense_rows(builder, view) for name, view in views.items()}
        views["q_gradient"] = to_q if splits == 1 else copies.laid(to_q.shape, copies.strides[1:])
        form, arguments = lay_out(builder, problem, views | {"k_gradient": k_sums, "v_gradient": v_sums})
        arguments |= {"splits": splits, "split_step": to_q.size, "q_line": lines[0], "g_line": lines[1]}
        kernel = _describe_backward(form, room, arithmetic, tiles, g.dtype.is_narrow and splits > 1)
        _launch(builder, problem, kernel, heads * splits, arguments, shapes)
    if splits > 1:
        parts = [copies.laid(to_q.shape, copies.strides[1:], at * to_q.size) for at in range(splits)]
        total = sum((variable(at, real) for at in range(1, splits)), variable(0, real))
        builder.fuse(to_q.shape, parts, [(total.astype(to_q.dtype), to_q, None)])
