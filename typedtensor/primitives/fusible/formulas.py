"""The primitive that is just a scalar formula. Its kernel and all its derivatives follow from that."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import zip_longest
from math import prod
from typing import TYPE_CHECKING

from typedtensor.expr.complex_numbers import is_complex
from typedtensor.expr.differentiate import gradient
from typedtensor.expr.evaluate import Folding, array_function, evaluator
from typedtensor.expr.exact import exactly, kept_shape
from typedtensor.expr.integers import may_divide_by_zero
from typedtensor.expr.nodes import ELEMENT, ROW, UNIFORM, Expr, ExprLike, as_expr, variable
from typedtensor.expr.rewrite import substitute, variables, walk, widened
from typedtensor.primitives.base import (
    OUTPUT,
    ArrayFunction,
    Batch,
    Call,
    NoParams,
    Primitive,
    Pullback,
    RecordedCall,
    TensorLike,
    once_per_call,
)
from typedtensor.primitives.fusible.fused import Fused, Result, can_generate, with_numbers, work_of
from typedtensor.primitives.reductions import BROADCAST, unbroadcast
from typedtensor.runtime.devices import BY_VALUE, Array, Placed
from typedtensor.shapes.dims import Dims, better_known, show
from typedtensor.shapes.dtypes import ElementType, Floating, bool_, f32, i64
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import Rule
from typedtensor.shapes.spec import Operand, Spec
from typedtensor.shapes.varying import alike, bare, shape_key

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View


def domain_of(operands: Sequence[Operand]) -> Dims:
    """The shape that a formula ranges over: all its operands', broadcast."""
    shapes = {shape_key(each.shape): each.shape for each in reversed(operands) if isinstance(each, Spec)}
    if len(shapes) == 1:
        return shapes.popitem()[1]
    axes = zip_longest(*(operand.shape[::-1] for operand in operands if isinstance(operand, Spec)), fillvalue=1)
    stretched = [[size for size in sizes if size != 1] or [1] for sizes in axes][::-1]
    if any(bare(size) != bare(first) for first, *others in stretched for size in others):
        raise ShapeError(f"shapes {' and '.join(map(show, reversed(shapes.values())))} do not broadcast")
    return tuple([sizes[0] for sizes in stretched])


def input_variables(inputs: Sequence[Placed]) -> list[Expr]:
    return [
        variable(position, spec.dtype, UNIFORM if spec.device is BY_VALUE else ELEMENT)
        for position, spec in enumerate(inputs)
    ]


def can_fail(call: Call) -> bool:
    """Whether a call's generated kernels may flag an index or a divisor."""
    primitive = call.primitive
    if primitive.checks_indices and isinstance(primitive, Formula):
        return any(map(may_divide_by_zero, walk([primitive.expression(call)[1]])))
    return primitive.checks_indices


@lru_cache(maxsize=4096)
def _built(function: Callable[..., ExprLike], dtype: ElementType, *inputs: Expr) -> Expr:
    if complexes := list(filter(is_complex, inputs)):  # A Python number comes as a real one.
        inputs = tuple(x.astype(complexes[0].dtype) if x.level == UNIFORM else x for x in inputs)
    result = function(*map(widened, inputs))
    return result.astype(dtype) if isinstance(result, Expr) else as_expr(result, dtype)


@lru_cache(maxsize=4096)
def _slope(
    root: Expr, inputs: tuple[Expr, ...], position: int, backward: Callable[..., Expr] | None
) -> tuple[Expr, Expr, list[Expr]] | None:
    target, level = inputs[position], ROW if root.level == ROW else ELEMENT
    g, output = variable("g", root.dtype, level), variable(OUTPUT, root.dtype, level)
    if backward is not None and not is_complex(root):
        slope: Expr | None = backward(*map(widened, (g, output, *inputs)))
    else:
        wide_root = root.operands[0] if root.op == "cast" and root.dtype.is_narrow else root
        wide_target = widened(target) if any(node is widened(target) for node in walk([root])) else target
        slope = gradient(wide_root, wide_target, widened(g))
        if slope is not None and root.operands:
            (slope,) = substitute([slope], {root: output})
    if slope is None:
        return None
    return slope.astype(target.dtype.working), g, [node for node in variables([slope]) if node is not g]


def numbered(inputs: Sequence[Expr], roots: Sequence[Expr]) -> tuple[tuple[Expr, ...], list[Expr]]:
    """Variables that are named by their positions in place of `inputs`, and the formulas in terms of them."""
    new = tuple([variable(position, node.dtype, node.level) for position, node in enumerate(inputs)])
    return new, substitute(roots, dict(zip(inputs, new, strict=True)))


class Formula(Primitive[NoParams]):
    """An op given by `function`, from one `Expr` for each operand to the result's.

    The gradient is derived, unless `backward(g, output, *inputs)` gives it for the first operand.
    `is_gradient` promises that it is linear in its first operand, so the compiler may skip where that is zero.
    """

    is_replayable = True

    def __init__(
        self,
        name: str,
        rule: Rule,
        function: Callable[..., ExprLike],
        backward: Callable[..., Expr] | None = None,
        *,
        is_gradient: bool = False,
    ) -> None:
        super().__init__(name, rule)
        self.function = function
        self.backward = backward
        self.is_gradient = is_gradient

    def number_dtype(self, position: int, operands: Sequence[Operand], output: Spec) -> ElementType:
        dtype = output.dtype
        if dtype is bool_:  # A comparison's number is like the tensor that it is compared with.
            dtype = [operand.dtype for operand in operands if isinstance(operand, Spec)][-1]
        return dtype.working.real

    @once_per_call
    def expression(self, call: Call) -> tuple[list[Expr], Expr]:
        """A variable for each input, and the result in terms of them."""
        inputs = input_variables(call.inputs)
        return inputs, _built(self.function, call.output.dtype, *inputs)

    def kernel(self, call: Call) -> ArrayFunction:
        inputs, root = self.expression(call)
        xp, shape, domain = call.xp, call.output.shape, domain_of(call.inputs)
        if list(map(id, root.operands)) == list(map(id, inputs)) and root.op != "detach":
            return with_numbers(call, array_function(xp, root, Folding.last(domain)))
        if len(inputs) == 1 and list(map(id, root.operands)) == [id(inputs[0])] * 2:
            function = array_function(xp, root, Folding.last(domain))
            return with_numbers(call, lambda x: function(x, x))
        evaluate = evaluator(xp, [root], len(inputs), Folding.last(domain))
        computes = any(node.operands and node.op != "detach" for node in walk([root]))

        def run(*arrays: Array) -> Array:
            (result,) = evaluate(*arrays)
            if computes and result.shape == shape:
                return result
            copy = xp.empty(shape, result.dtype)
            copy[...] = result
            return copy

        return with_numbers(call, run)

    def generates(self, call: Call) -> bool:
        return can_generate([self.expression(call)[1]])

    def recheck(self, call: Call, arrays: Sequence[Array]) -> None:
        self.kernel(call)(*arrays)

    def row_axes(self, call: Call) -> Dims:
        """The axes that its row reductions run along, if it or its operands have any notion of a row."""
        has_rows = any(node.level == ROW for node in walk([self.expression(call)[1]]))
        return (len(domain_of(call.inputs)) - 1,) if has_rows else ()

    def fused(self, call: Call) -> Fused:
        shapes, result = [spec.shape for spec in call.inputs], Result(self.expression(call)[1], (), call.output)
        return Fused(self.name, domain_of(call.inputs), self.row_axes(call), shapes, [result])

    def size(self, call: Call) -> int:
        return prod(domain_of(call.inputs))

    def work(self, call: Call) -> int:
        return work_of([self.expression(call)[1]], domain_of(call.inputs), [spec.shape for spec in call.inputs])

    def twin(self, call: Call) -> Call | None:
        root = self.expression(call)[1]
        return call if exactly(root) is root and not self.row_axes(call) else self.fused(call).twin(call)

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        builder.fuse(domain_of(call.inputs), inputs, [(self.expression(call)[1], output, None)])

    def slope(self, call: Call, position: int) -> tuple[Expr, Expr, list[Expr]] | None:
        """One input's gradient before it is rounded, the variable `g` in it, and its other variables."""
        inputs, root = self.expression(call)
        return _slope(root, tuple(inputs), position, self.backward)

    @once_per_call
    def derivative(self, call: Call, position: int) -> tuple[Formula | None, list[int]] | None:
        """The formula of one input's gradient, and which values it takes after `g`. No formula means `g` itself."""
        if (found := self.slope(call, position)) is None:
            return None
        slope, g, used = found
        if slope is widened(g) and g.dtype is call.inputs[position].dtype:
            return None, []
        slope = slope.astype(call.inputs[position].dtype)
        return fixed_formula(f"{self.name}'", slope, [g, *used], is_gradient=True), [node.value for node in used]

    def needs(self, call: Call, position: int) -> Collection[int]:
        found = self.derivative(call, position)
        return found[1] if found else ()

    def gradient(self, step: RecordedCall, position: int, g: TensorLike) -> TensorLike | None:
        found = self.derivative(step.call, position)
        if found is None:
            return None
        formula, used = found
        if formula is not None:
            g = step.apply(formula, g, *[step.values[at] for at in used])
        target, domain = self.expression(step.call)[0][position], domain_of(step.call.inputs)
        if target.level == ELEMENT and not alike(g.shape, domain):  # It is the same all along a row.
            g = step.apply(BROADCAST, g, params=(domain,))
        return unbroadcast(step.apply, g, step.call.inputs[position].shape)

    def gradients(self, call: Call, positions: Sequence[int]) -> Pullback | None:
        """Those that need arithmetic on every element share one sweep, which also sums for a stretched input."""
        domain, axes, (inputs, root) = domain_of(call.inputs), self.row_axes(call), self.expression(call)
        kept = kept_shape(domain, axes)
        results: dict[int, Result] = {}
        for position in positions:
            spec, found = call.inputs[position], self.slope(call, position)
            if found is None or found[0].level != inputs[position].level:
                continue
            slope, padded = found[0], (1,) * (len(domain) - len(spec.shape)) + spec.shape
            summed = tuple(
                at for at, size in enumerate(domain if slope.level == ELEMENT else kept) if size != padded[at]
            )
            if (summed or slope is not widened(found[1])) and (slope.level == ELEMENT or not summed):
                results[position] = Result(slope if summed else slope.astype(spec.dtype), summed, spec)
        if not results or (len(results) == 1 and not axes and not any(x.summed for x in results.values())):
            return None
        g = variable("g", root.dtype, ROW if root.level == ROW else ELEMENT)
        used = [node for node in variables([result.root for result in results.values()]) if node is not g]
        specs = [call.output, *((*call.inputs, call.output)[node.value] for node in used)]
        shapes = [
            kept if x.level == ROW and x.value in ("g", OUTPUT) else spec.shape
            for x, spec in zip([g, *used], specs, strict=True)
        ]
        roots = numbered([g, *used], [result.root for result in results.values()])[1]
        fused = Fused(
            f"{self.name}'",
            domain,
            axes,
            shapes,
            [x._replace(root=y) for x, y in zip(results.values(), roots, strict=True)],
        )
        return Pullback(fused.call(specs), [node.value for node in used], list(results))

    def batched(self, batch: Batch) -> TensorLike:
        call = batch.call
        operands = [batch.aligned(at, len(domain_of(call.inputs))) for at in range(len(call.inputs))]
        tensors = [x for x, spec in zip(operands, call.inputs, strict=True) if spec.device is not BY_VALUE]
        if isinstance(self, Fixed) or len({shape_key(x.shape) for x in tensors}) == 1:
            return batch.apply(self, *operands)
        return batch.apply(_stretching(self, call.output.dtype, self.expression(call)[1].level), *operands)


def broadcast_result(operands: Sequence[Operand], dtype: ElementType, level: int) -> Spec:
    domain = list(map(bare, domain_of(operands)))
    for spec in operands:
        for axis, dim in enumerate(spec.shape, -len(spec.shape)) if isinstance(spec, Spec) else ():
            if dim == domain[axis]:
                domain[axis] = better_known(domain[axis], dim)
    return Spec((*domain[:-1], 1) if level == ROW else tuple(domain), dtype)


@lru_cache(maxsize=1024)
def _stretching(formula: Formula, dtype: ElementType, level: int) -> Formula:
    """The same op under NumPy's broadcasting, for a call on which its own rule has had its say."""
    stretching = copy.copy(formula)
    Primitive.__init__(stretching, formula.name, lambda *operands: broadcast_result(operands, dtype, level))
    return stretching


class Fixed(Formula):
    """A formula that is already an expression of typed variables."""

    def __init__(self, name: str, root: Expr, inputs: tuple[Expr, ...], slope: Expr | None, is_gradient: bool) -> None:
        backward = None if slope is None else lambda g, *_: g * widened(slope)
        super().__init__(name, self._rule, lambda *_: root, backward, is_gradient=is_gradient)
        self.root = root
        self.inputs = inputs
        self.checks_indices = any(map(may_divide_by_zero, walk([root])))

    def _rule(self, *operands: Operand) -> Spec:
        return broadcast_result(operands, self.root.dtype, self.root.level)

    def number_dtype(self, position: int, operands: Sequence[Operand], output: Spec) -> ElementType:
        return self.inputs[position].dtype

    def expression(self, call: Call) -> tuple[list[Expr], Expr]:
        return list(self.inputs), self.root


_fixed = lru_cache(maxsize=4096)(Fixed)


def fixed_formula(
    name: str, root: Expr, inputs: Sequence[Expr], slope: Expr | None = None, *, is_gradient: bool = False
) -> Formula:
    """The primitive that computes `root` from operands for `inputs`. `slope` is its derivative in the first."""
    own, (root, *slopes) = numbered(inputs, [root] if slope is None else [root, slope])
    return _fixed(name, root, own, slopes[0] if slopes else None, is_gradient)


def typed_formula(name: str, function: Callable[..., Expr], *operands: object) -> Formula:
    """`function` as a primitive for operands like these: specs, or Python numbers that keep their own kind."""
    return _typed(name, function, *[x if isinstance(x, Spec) else isinstance(x, int) for x in operands])


@lru_cache(maxsize=4096)
def _typed(name: str, function: Callable[..., Expr], *operands: Spec | bool) -> Formula:
    """A number is given as whether it is whole."""
    floats = [spec.dtype for spec in operands if isinstance(spec, Spec) and issubclass(spec.dtype, Floating)]
    dtype = floats[0] if floats else f32
    kinds = tuple(
        (spec.dtype, ELEMENT if getattr(spec, "device", None) is not BY_VALUE else UNIFORM)
        if isinstance(spec, Spec)
        else (i64 if spec else dtype.working, UNIFORM)
        for spec in operands
    )
    return _of_kinds(name, function, kinds, dtype)


@lru_cache(maxsize=1024)
def _of_kinds(
    name: str, function: Callable[..., Expr], kinds: tuple[tuple[ElementType, int], ...], dtype: ElementType
) -> Formula:
    inputs = [variable(position, *kind) for position, kind in enumerate(kinds)]
    root = function(*map(widened, inputs))
    return fixed_formula(name, root.astype(dtype) if dtype.is_narrow else root, inputs)
