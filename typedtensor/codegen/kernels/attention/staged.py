"""Attention on a GPU, as the library's products with a fused softmax between them, a block of queries at a time.

A group's heads are interleaved, as (..., Q, group, width), so that a block of queries is a run of one matrix's rows.
The backward pass takes each row's softmax afresh, so neither pass touches the statistics.

The products' factors may be narrow floats, which tensor cores take. Scores, softmax and sums are always wide.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, divided
from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.attention.heads import Problem, inverse_of, masked, shift_for, weighted
from typedtensor.codegen.kernels.blocks import Watch
from typedtensor.codegen.kernels.matmul.products import matrix_product
from typedtensor.codegen.kernels.tiles import Grid
from typedtensor.expr.nodes import ELEMENT, UNIFORM, Expr, row_max, row_sum, variable
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, f16, f32, i64

# A block has twice as many scores as q has elements, or this many if that is more.
SMALLEST_BLOCK = 1 << 20


class _Inputs(list[View]):
    """The inputs of a fused kernel, collected as its formulas read them."""

    def read(self, view: View) -> Expr:
        if view not in self:
            self.append(view)
        return variable(self.index(view), view.dtype, UNIFORM if view.buffer.by_value else ELEMENT)


class _Block(NamedTuple):
    queries: slice
    keys: slice  # Those that it may see.


def _part(x: View, *last: slice) -> View:
    return x.sliced([*[slice(None)] * (len(x.shape) - len(last)), *last])


class _Stages:
    def __init__(self, builder: Builder, problem: Problem, factors: ElementType) -> None:
        self.builder, self.problem, self.factors = builder, problem, factors
        self.stack, self.real = problem.k.shape[:-2], problem.q.dtype.working
        self.queries, self.keys = problem.q.shape[-2], problem.k.shape[-2]
        numbers = np.arange(max(math.prod(problem.q.shape[:-1]), self.keys), dtype=np.int64)
        self._numbers = Buffer(value=builder.device.upload(numbers))
        self.q, self.k, self.v = self.by_query(problem.q), self._by_key(problem.k), self._by_key(problem.v)

    def _counting(self, *shape: int) -> View:
        return View.of(self._numbers, i64, shape)

    def _interleaved(self, x: View) -> View:
        """(..., heads, Q, n) as (..., Q, group, n)."""
        rank = len(self.stack)
        grouped = x.reshape((*self.stack, self.problem.group, *x.shape[-2:]))
        return grouped.permuted((*range(rank), rank + 1, rank, rank + 2))

    def _is_ready(self, x: View) -> bool:
        return x.is_dense and x.dtype is self.factors

    def by_query(self, x: View) -> View:
        """An operand that has a row for each query, interleaved and dense, as a factor."""
        if self._is_ready(x := self._interleaved(x)):
            return x
        copy = self.builder.temporary(x.shape, self.factors)
        self.builder.copy(x, copy)
        return copy

    def _by_key(self, x: View) -> View:
        """k or v, dense, as a factor. A cache's spare rows become zeros, so that `_mix` has nothing to mend."""
        if self._is_ready(x) and self.problem.diagonal != "offset":
            return x
        inputs, copy = _Inputs(), self.builder.temporary(x.shape, self.factors)
        value = inputs.read(x).astype(self.real)
        if self.problem.diagonal == "offset":
            key, queries = (
                inputs.read(self._counting(self.keys, 1)),
                inputs.read(self.builder.number(self.queries, i64)),
            )
            value = (key - queries < inputs.read(self.problem.offset).astype(i64)).where(value, 0)
        self.builder.fuse(x.shape, inputs, [(value, copy, None)])
        return copy

    @contextmanager
    def staging(self, output: View, by_query: bool) -> Iterator[View]:
        """Where to put the values of `output`, laid out as `by_query` or k is. A key's are sums over the blocks."""
        output, dtype = (self._interleaved(output), self.factors) if by_query else (output, self.real)
        stage = output if output.is_dense and output.dtype is dtype else self.builder.temporary(output.shape, dtype)
        yield stage
        if stage is not output:
            self.builder.copy(stage, output)

    def blocks(self) -> Iterator[_Block]:
        """From the last, which sees the most keys."""
        room, last = max(SMALLEST_BLOCK, 2 * self.q.size) // math.prod(self.problem.q.shape[:-2]), self.queries
        while last:
            keys = min(last, self.keys) if self.problem.diagonal == "main" else self.keys
            first = max(last - max(1, room // keys), 0)
            yield _Block(slice(first, last), slice(keys))
            last = first

    def rows(self, x: View, block: _Block) -> View:
        """A block's part of what `by_query` gave, as matrices."""
        return self.flat(_part(x, block.queries, slice(None), slice(None)))

    def flat(self, x: View) -> View:
        return x.reshape((*self.stack, x.shape[-3] * x.shape[-2], x.shape[-1]))

    def seen(self, x: View, block: _Block) -> View:
        return _part(x, block.keys, slice(None))

    def domain(self, block: _Block) -> Dims:
        return (*self.stack, block.queries.stop - block.queries.start, self.problem.group, block.keys.stop)

    def products(self, by_query: View, by_key: View, block: _Block) -> View:
        """The product of each of the block's rows of one operand with each row that it sees of the other."""
        result = self.builder.temporary(self.domain(block), self.real)
        matrix_product(
            self.builder, self.rows(by_query, block), self.seen(by_key, block).transposed(), self.flat(result)
        )
        return result

    def _of_block(self, inputs: _Inputs, x: View, block: _Block) -> Expr:
        """An element of what broadcasts to (..., heads, Q, K)."""
        whole = self._interleaved(x.broadcast((*self.problem.q.shape[:-1], self.keys)))
        return inputs.read(_part(whole, block.queries, slice(None), block.keys))

    def number(self, inputs: _Inputs, value: float) -> Expr:
        return inputs.read(self.builder.number(value, self.real))

    def weight(self, inputs: _Inputs, block: _Block) -> Expr:
        """Launch the block's scores, and give the formula of their softmax."""
        problem = self.problem
        score = inputs.read(self.products(self.q, self.k, block)) * self.number(inputs, problem.scale)
        if problem.mask is not None:
            score = masked(score, self._of_block(inputs, problem.mask, block), problem.mask.dtype)
        if problem.diagonal is not None:
            query, key = (self._of_block(inputs, self._counting(*x), block) for x in ((self.queries, 1), (self.keys,)))
            score = (key - query <= inputs.read(problem.offset).astype(i64)).where(score, -math.inf)
        weight = (score - shift_for(row_max(score))).exp()
        return weighted(weight, inverse_of(row_sum(weight)))

    def dropped(self, inputs: _Inputs, block: _Block, *values: Expr) -> list[Expr]:
        if (dropout := self.problem.dropout) is None:
            return list(values)
        row, key = (
            self._of_block(inputs, self._counting(*x), block) for x in ((*self.problem.q.shape[:-1], 1), (self.keys,))
        )
        numbers = self.number(inputs, dropout.probability), self.number(inputs, dropout.boost)
        place = inputs.read(self.problem.random_key), row * inputs.read(self.builder.number(self.keys, i64)), key
        return [dropout.formula(value, *numbers, *place) for value in values]

    def fuse(self, inputs: _Inputs, block: _Block, *formulas: Expr) -> list[View]:
        results = [self.builder.temporary(self.domain(block), self.factors) for _ in formulas]
        self.builder.fuse(
            self.domain(block), inputs, [(x, view, None) for x, view in zip(formulas, results, strict=True)]
        )
        return list(map(self.flat, results))


@cache
def _describe_mending(target: Target, factors: ElementType, result: ElementType) -> Kernel:
    """An item is a row of a product, which is taken again term by term if it is not finite."""
    loops = Loops("mend_product", target)
    size, real = loops.size, result.working
    with loops.items() as item:
        member, row = divided(item, size("rows"))
        a, b, c = (
            Grid(loops.array(x, dtype), member * size(f"{x}_member"), size(f"{x}_down"), size(f"{x}_along"))
            for x, dtype in zip("abc", (factors, factors, result), strict=True)
        )
        watch = Watch(loops, real)
        with loops.lanes(0, size("columns")) as column:
            watch.see(loops.load(c.array, c.at(row) + column).astype(real))
        with loops.when(watch.saw_non_finite()), loops.lanes(0, size("columns")) as column:
            total = loops.accumulator("add", real)
            with loops.range(0, size("depth")) as term:
                weight, value = loops.load(a.array, a.at(row, term)), loops.load(b.array, b.at(term) + column)
                loops.accumulate(total, "add", weighted(weight.astype(real), value.astype(real)))
            loops.store(c.array, c.at(row) + column, total)
    return loops.finish()


def _mix(builder: Builder, weights: View, rows: View, output: View) -> None:
    """output = weights @ rows, to which a weight of 0 adds nothing. To the library, 0 times NaN is NaN."""
    matrix_product(builder, weights, rows, output)
    arguments: dict[str, Any] = {"rows": output.shape[-2], "depth": rows.shape[-2], "columns": rows.shape[-1]}
    for name, view in zip("abc", (weights, rows, output), strict=True):
        arguments[name] = stack = view.reshape((math.prod(view.shape[:-2]), *view.shape[-2:]))
        arguments |= dict(zip((f"{name}_member", f"{name}_down", f"{name}_along"), stack.strides, strict=True))
    kernel = _describe_mending(builder.target, rows.dtype, output.dtype)
    builder.launch(kernel, math.prod(output.shape[:-1]), 1, **arguments)


def forward(builder: Builder, problem: Problem, output: View) -> None:
    stages = _Stages(builder, problem, problem.q.dtype)
    with stages.staging(output, by_query=True) as result:
        for block in stages.blocks():
            inputs = _Inputs()
            (weights,) = stages.fuse(inputs, block, *stages.dropped(inputs, block, stages.weight(inputs, block)))
            _mix(builder, weights, stages.seen(stages.v, block), stages.rows(result, block))


def _add_product(builder: Builder, a: View, b: View, total: View) -> None:
    term = builder.temporary(total.shape, total.dtype)
    _mix(builder, a, b, term)
    builder.fuse(total.shape, [total, term], [(variable(0, total.dtype) + variable(1, total.dtype), total, None)])


def backward(builder: Builder, problem: Problem, g: View, gradients: list[View]) -> None:
    # The scores' slopes are a small gradient times a small weight, which is soon below the range of `f16`.
    stages = _Stages(builder, problem, f32 if problem.q.dtype is f16 else problem.q.dtype)
    g = stages.by_query(g)
    with (
        stages.staging(gradients[0], by_query=True) as to_q,
        stages.staging(gradients[1], by_query=False) as to_k,
        stages.staging(gradients[2], by_query=False) as to_v,
    ):
        for turn, block in enumerate(stages.blocks()):
            inputs = _Inputs()
            weight = stages.weight(inputs, block)
            kept, slope = stages.dropped(inputs, block, weight, inputs.read(stages.products(g, stages.v, block)))
            slope = weighted(weight, slope - row_sum(weighted(weight, slope))) * stages.number(inputs, problem.scale)
            weights, slopes = stages.fuse(inputs, block, kept, slope)
            _mix(builder, slopes, stages.seen(stages.k, block), stages.rows(to_q, block))
            for total, a, b in ((to_k, slopes, stages.q), (to_v, weights, g)):
                if not turn:
                    builder.fill(_part(total, slice(block.keys.stop, None), slice(None)), 0)
                write = _add_product if turn else _mix
                write(builder, a.transposed(), stages.rows(b, block), stages.seen(total, block))
