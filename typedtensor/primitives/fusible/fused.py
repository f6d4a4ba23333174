"""Several formulas as one call, for eager ops: all of an op's gradients, or an op's twin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from typedtensor.expr.evaluate import Folding, evaluator
from typedtensor.expr.exact import Order, exactly, kept_shape, order_of
from typedtensor.expr.nodes import ROW, ROW_OPS, Expr, fit_number, integer_range, row_sum, variable
from typedtensor.expr.rewrite import shared_parts, substitute, variables, walk
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.primitives.base import A_CALL, ArrayFunction, Bundle, Call, NoParams, Primitive
from typedtensor.runtime.devices import BY_VALUE, Array, placed
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, Floating, f64
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

MOST_PASSES = 32


def can_generate(roots: Sequence[Expr]) -> bool:
    # NumPy raises on a negative integer power, which a generated kernel cannot do.
    return not any(node.op == "power" and not issubclass(node.dtype, Floating) for node in walk(roots))


def _cost(node: Expr) -> int:
    if node.op == "cast" and (node.dtype.is_narrow or node.operands[0].dtype.is_narrow):
        return 8  # NumPy converts these one at a time.
    if node.op not in FUNCTIONS:
        return 3 * bool(node.operands)
    function = FUNCTIONS[node.op]
    if function.usually and node.dtype is f64:
        return MOST_PASSES  # NumPy calls the C library for each element.
    return max(function.cost, 4 if function.float32 else 1)


def work_of(roots: Sequence[Expr], domain: Dims, shapes: Sequence[Dims]) -> int:
    """Roughly how many additions' time NumPy takes for some formulas, of inputs with these shapes."""
    nodes = walk(roots)
    passes = max(1, sum(map(_cost, nodes)))
    calls = sum(3 if node.op in ROW_OPS else bool(node.operands) for node in nodes)
    if any(shape not in ((), domain) for shape in shapes) or any(node.op in ROW_OPS for node in nodes):
        passes *= 1 + MOST_PASSES // max([1, *domain[-1:]])  # NumPy starts its loop again at each row.
    return prod(domain) * min(passes, MOST_PASSES) + A_CALL * min(calls, 8)


def _fitting(dtype: ElementType) -> tuple[bool, int, int]:
    """The numbers that need no check: whether all floats, and the least and the greatest int."""
    return (True, -(1 << 53), 1 << 53) if issubclass(dtype, Floating) else (False, *integer_range(dtype))


def with_numbers(call: Call, kernel: ArrayFunction) -> ArrayFunction:
    """`kernel`, with each Python number among its arguments first turned into a NumPy scalar."""
    numbers = [
        (at, spec.dtype, NUMPY_DTYPES[spec.dtype].type, *_fitting(spec.dtype))
        for at, spec in enumerate(call.inputs)
        if spec.device is BY_VALUE
    ]
    if not numbers:
        return kernel

    def run(*arguments: Any) -> Array:
        arrays = list(arguments)
        for position, dtype, scalar, is_floating, low, high in numbers:
            number = arrays[position]
            if (is_floating and type(number) is float) or (type(number) is int and low <= number <= high):
                arrays[position] = scalar(number)
            elif isinstance(number, int | float):  # A program hands over its numbers as arrays.
                arrays[position] = scalar(fit_number(call.primitive.name, number, dtype))
        return kernel(*arrays)

    return run


class Result(NamedTuple):
    """A formula, summed over some axes of the domain. If it is one for each row, it is not stretched along them."""

    root: Expr
    summed: Dims
    spec: Spec


class _Stage(NamedTuple):
    """Formulas along one set of axes. Each gives the value at a position that follows the inputs'."""

    axes: Dims
    roots: dict[int, Expr]
    order: Order


class Fused(Primitive[NoParams]):
    """Row reductions run along `axes` of `domain`, to which the inputs broadcast once they have `shapes`.

    If it `is_exact`, its two kernels give the same bits. It is only ever run eagerly, and on the CPU.
    """

    def __init__(
        self,
        name: str,
        domain: Dims,
        axes: Dims,
        shapes: Sequence[Dims],
        results: Sequence[Result],
        is_exact: bool = False,
    ) -> None:
        self.name, self.domain, self.axes, self.is_exact = name, domain, axes, is_exact
        self.shapes, self.results, self.roots = list(shapes), results, [result.root for result in results]

    def call(self, inputs: Sequence[Any]) -> Call:
        device = next(spec.device for spec in inputs if spec.device is not BY_VALUE)
        outputs = tuple([placed(result.spec.shape, result.spec.dtype, device) for result in self.results])
        return Call(self, tuple(inputs), (), Bundle.of(outputs) if outputs[1:] else outputs[0])

    def _shape_of(self, result: Result) -> Dims:
        return kept_shape(self.domain, self.axes if result.root.level == ROW else result.summed)

    @cached_property
    def _plan(self) -> tuple[list[_Stage], list[Dims]]:
        """The stages, and every value's shape. The first stage saves what the sums over other axes need of its rows."""
        shapes = self.shapes + list(map(self._shape_of, self.results))
        first = self.axes or next((result.summed for result in self.results if result.summed), ())
        by_axes: dict[Dims, dict[int, Expr]] = {first: {}}
        saved: dict[Expr, Expr] = {}
        for at, (root, summed, spec) in enumerate(self.results, len(self.shapes)):
            if summed and summed != first:
                for part in [part for part in shared_parts(root) if part not in saved]:
                    by_axes[first][len(shapes)], saved[part] = part, variable(len(shapes), part.dtype)
                    shapes.append(kept_shape(self.domain, first))
                (root,) = substitute([root], saved)
            by_axes.setdefault(summed or first, {})[at] = (row_sum(root) if summed else root).astype(spec.dtype)
        return [
            _Stage(axes, roots, order_of(self.domain, axes, [shapes[x.value] for x in variables(roots.values())]))
            for axes, roots in by_axes.items()
            if roots
        ], shapes

    def kernel(self, call: Call) -> ArrayFunction:
        (stages, shapes), xp, count = self._plan, call.xp, len(self.shapes)
        reshaped = [at for at, spec in enumerate(call.inputs) if spec.shape != shapes[at]]
        steps = [
            (
                roots,
                evaluator(
                    xp, [*roots.values()], len(shapes), Folding(self.domain, axes, order if self.is_exact else None)
                ),
            )
            for axes, roots, order in stages
        ]
        finish = [_finishing(xp, shapes[at], result) for at, result in enumerate(self.results, count)]

        def run(*arrays: Array) -> Array:
            values: list[Any] = [*arrays, *[None] * (len(shapes) - count)]
            for at in reshaped:
                values[at] = values[at].reshape(shapes[at])
            for places, evaluate in steps:
                for at, value in zip(places, evaluate(*values), strict=True):
                    values[at] = value
            results = tuple([each(values[at], values[:at]) for at, each in enumerate(finish, count)])
            return results if results[1:] else results[0]

        return with_numbers(call, run)

    def generates(self, call: Call) -> bool:
        return can_generate(self.roots)

    def work(self, call: Call) -> int:
        roots = [row_sum(root) if summed else root for root, summed, _ in self.results]
        return work_of(roots, self.domain, self.shapes)

    def size(self, call: Call) -> int:
        return prod(self.domain)

    def twin(self, call: Call) -> Call | None:
        results = [result._replace(root=root) for result in self.results if (root := exactly(result.root)) is not None]
        if len(results) < len(self.results):
            return None
        return Fused(self.name, self.domain, self.axes, self.shapes, results, is_exact=True).call(call.inputs)

    def lower_all(self, call: Call, builder: Builder, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        stages, shapes = self._plan
        views = [builder.reshaped(view, shape) for view, shape in zip((*inputs, *outputs), shapes, strict=False)]
        last = (len(self.domain) - 1,)
        if not any(stage.axes for stage in stages) or (self.axes in ((), last) and not self.is_exact):
            places = zip(self.results, views[len(inputs) :], strict=True)
            fused = [(result.root, view, "add" if result.summed else None) for result, view in places]
            builder.fuse(self.domain, views[: len(inputs)], fused)
            return
        views += [builder.temporary(shapes[at], stages[0].roots[at].dtype) for at in range(len(views), len(shapes))]
        for axes, roots, order in stages:
            stored = [(root, views[at]) for at, root in roots.items()]
            builder.fuse_along(self.domain, axes, views, stored, order, self.is_exact)


def _finishing(xp: Any, shape: Dims, result: Result) -> Callable[[Array, list[Array]], Array]:
    """A function that makes a formula's value a dense array of the result's shape, which none of some others is."""

    def finish(value: Array, others: list[Array]) -> Array:
        if value.shape != shape or value.base is not None or id(value) in map(id, others):
            value = xp.broadcast_to(value, shape).copy()
        return xp.asarray(value, order="C").reshape(result.spec.shape)

    return finish
