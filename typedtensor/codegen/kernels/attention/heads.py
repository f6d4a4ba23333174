"""What attention's kernels share: how they find a head's matrices, and the steps of a running softmax.

A query's *statistics* are its largest score, and the sum of its weights relative to that score. They are kept apart
because their log-sum-exp would lose the sum beside a mask of -1e9.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Loops, divided, index
from typedtensor.codegen.ir.memory import View, merge_axes
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.tiles import Grid
from typedtensor.expr.nodes import Expr, ExprLike
from typedtensor.shapes.dtypes import ElementType, bool_, f64, i64

# Of a block, and so the most that a kernel reads of a mask at once. Its scores stay in the second cache, and tiles of
# 6 or 8 rows divide it.
KEYS = 288

# What is known of the offset before it is read: that it is 0, nothing at all, or (None) that it hides no key.
Diagonal: TypeAlias = Literal["main", "offset"] | None


class Dropout(NamedTuple):
    """`formula` takes a weight, the two numbers, the key, and the position of the weight's row and in that row."""

    formula: Callable[..., Expr]
    probability: float
    boost: float


class Problem(NamedTuple):
    """Query i sees keys 0 to `offset` + i. Each head of k and v serves a run of the heads of q."""

    q: View
    k: View
    v: View
    offset: View
    diagonal: Diagonal
    random_key: View
    mask: View | None
    scale: float
    dropout: Dropout | None

    @property
    def group(self) -> int:
        return math.prod(self.q.shape[:-2]) // math.prod(self.k.shape[:-2])

    @property
    def multiplications(self) -> int:
        return math.prod(self.q.shape[:-1]) * self.k.shape[-2] * (self.k.shape[-1] + self.v.shape[-1])


class Form(NamedTuple):
    """As much of a problem as is compiled in. No length is."""

    target: Target
    dtype: ElementType
    stack_rank: int
    offset_dtype: ElementType | None  # None for a number.
    mask_dtype: ElementType | None
    mask_has_rows: bool
    dropout: Callable[..., Expr] | None


def has_dense_rows(x: View) -> bool:
    return x.strides[-1] == 1 or x.shape[-1] == 1


def with_dense_rows(builder: Builder, x: View) -> View:
    return x if has_dense_rows(x) else builder.dense(x)


def _readable_mask(builder: Builder, mask: View, queries: View, keys: int) -> View:
    """The mask at full shape, such that the vectors that follow any of its elements hold the next keys' entries."""
    mask = mask.broadcast((*queries.shape[:-1], keys))
    distinct = mask.laid(
        [size if step else 1 for size, step in zip(mask.shape, mask.strides, strict=True)], mask.strides
    )
    if mask.strides[-1] or keys == 1:
        return with_dense_rows(builder, distinct).broadcast(mask.shape)
    repeated = builder.dense(distinct.broadcast((*distinct.shape[:-1], KEYS)))
    return repeated.laid(mask.shape, (*repeated.strides[:-1], 0))


def lay_out(builder: Builder, problem: Problem, others: Mapping[str, View]) -> tuple[Form, dict[str, Any]]:
    """A kernel's form, and the arguments by which `Head` finds the problem's operands and the `others`."""
    q, k, v, mask, dropout = problem.q, problem.k, problem.v, problem.mask, problem.dropout
    stack, real = k.shape[:-2], q.dtype.working
    views = {"q": with_dense_rows(builder, q), "k": k, "v": v, **others}
    if mask is not None:
        views["mask"] = mask = _readable_mask(builder, mask, q, k.shape[-2])
    for name, view in views.items():
        views[name] = view.reshape((*stack, math.prod(view.shape[:-2]) // math.prod(stack), *view.shape[-2:]))
    axes = merge_axes(stack, [view.strides[:-3] for view in views.values()])
    axes = [(1, (0,) * len(views))] * (2 - len(axes)) + axes  # So that one kernel serves a batch of one, or of many.

    arguments: dict[str, Any] = {f"stack_{axis}": size for axis, (size, _) in enumerate(axes)}
    for at, (name, view) in enumerate(views.items()):
        arguments |= {f"{name}_{axis}": steps[at] for axis, (_, steps) in enumerate(axes)}
        arguments |= dict(zip((f"{name}_member", f"{name}_down", f"{name}_along"), view.strides[-3:], strict=True))
    arguments |= views | {"queries": q.shape[-2], "keys": k.shape[-2], "group": problem.group}
    arguments |= {"key_width": k.shape[-1], "value_width": v.shape[-1], "scale": builder.number(problem.scale, real)}
    is_number = problem.offset.buffer.by_value
    arguments["offset"] = problem.offset
    if dropout is not None:
        arguments["random_key"] = builder.in_memory(problem.random_key)  # Under a transform it is a tensor.
        arguments["probability"] = builder.number(dropout.probability, real)
        arguments["boost"] = builder.number(dropout.boost, real)
    form = Form(
        builder.target,
        q.dtype,
        len(axes),
        None if is_number else problem.offset.dtype,
        None if mask is None else mask.dtype,
        mask is not None and mask.strides[-2] != 0,
        None if dropout is None else dropout.formula,
    )
    return form, arguments


class Head:
    """One head of queries within a kernel: the `member`th of those that head number `shared` of k and v serves."""

    def __init__(self, loops: Loops, form: Form, shared: Expr, member: ExprLike) -> None:
        self.loops, self.form, self.real = loops, form, form.dtype.working
        self._number = shared * loops.size("group") + member
        self._steps = {"member": index(member)}
        for axis in reversed(range(1, form.stack_rank)):
            shared, self._steps[str(axis)] = divided(shared, loops.size(f"stack_{axis}"))
        self._steps["0"] = shared
        self.scale = loops.number("scale", self.real)
        if form.offset_dtype is None:
            offset = loops.number("offset", i64)
        else:
            offset = loops.load(loops.array("offset", form.offset_dtype), 0).astype(i64)
        self.offset = loops.value(offset.maximum(0).minimum(loops.size("keys")))
        if form.dropout is not None:
            self._key = loops.value(loops.load(loops.array("random_key", i64), 0))

    def matrix(self, name: str, dtype: ElementType | None = None, any_strides: bool = False) -> Grid:
        size = self.loops.size
        start = self.loops.value(index(sum(at * size(f"{name}_{axis}") for axis, at in self._steps.items())))
        along = size(f"{name}_along") if any_strides else index(1)
        return Grid(self.loops.array(name, dtype or self.form.dtype), start, size(f"{name}_down"), along)

    def mask(self) -> Grid:
        return self.matrix("mask", self.form.mask_dtype, any_strides=True)

    def keys_seen_by(self, query: Expr) -> Expr:
        return self.loops.value((self.offset + query + 1).minimum(self.loops.size("keys")))

    def dropped(self, weight: Expr, query: Expr, key: Expr) -> Expr:
        if self.form.dropout is None:
            return weight
        size, number = self.loops.size, self.loops.number
        numbers = number("probability", self.real), number("boost", self.real), self._key
        return self.form.dropout(weight, *numbers, (self._number * size("queries") + query) * size("keys"), key)


def masked(score: Expr, entry: Expr, mask_dtype: ElementType) -> Expr:
    if mask_dtype is bool_:
        return entry.where(score, -math.inf)
    entry = entry.astype(score.dtype)
    return (entry == -math.inf).where(entry, score + entry)


def weighted(weight: Expr, value: Expr) -> Expr:
    """Their product. A weight of 0 hides even a value that is not finite."""
    return (weight == 0).where(0, weight * value)


def larger(a: Expr, b: Expr) -> Expr:
    """One instruction, as it need not pass on a NaN: that reaches the result through its own weight."""
    return (a > b).where(a, b)


def shift_for(largest: Expr) -> Expr:
    return (largest.abs() < math.inf).where(largest, 0)


def weight_of(shifted: Expr) -> Expr:
    """exp, but 0 where that would be close to subnormal. Many processors take a hundred times as long over those."""
    least = -690 if shifted.dtype is f64 else -70
    return (shifted < least).where(0, (shifted < least).where(least, shifted)._call("exp_in_range"))


def inverse_of(total: Expr) -> Expr:
    """A query that may look nowhere has weights of 0, and not 0 / 0."""
    return 1 / (total == 0).where(1, total)
