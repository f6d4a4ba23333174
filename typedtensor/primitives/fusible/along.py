"""A formula whose row reductions run along any axes.

Eagerly on the CPU it is one call. Anywhere else it is the sums and element-wise formulas that it is made of, so no
graph holds one, and the compiler fuses its parts with their neighbours.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from typedtensor.expr.exact import kept_shape
from typedtensor.expr.nodes import ELEMENT, ROW, ROW_OPS, Expr, variable
from typedtensor.expr.rewrite import shared_parts, substitute, walk, widened
from typedtensor.primitives.base import Apply, ArrayFunction, Call, RecordedCall, TensorLike, once_per_call
from typedtensor.primitives.extremes import MAX, MIN
from typedtensor.primitives.fusible.formulas import Fixed, Formula, broadcast_result, domain_of, fixed_formula, numbered
from typedtensor.primitives.reductions import BROADCAST, SUM, reshaped
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.spec import Operand, Spec
from typedtensor.shapes.varying import alike

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

_REDUCTIONS = {"row_sum": SUM, "row_max": MAX, "row_min": MIN}


class Along(Fixed):
    """A result that a row shares has 1 for each of `axes`, or without `keepdims` lacks them."""

    is_eager_only = True

    def __init__(
        self,
        name: str,
        root: Expr,
        inputs: tuple[Expr, ...],
        axes: Dims,
        keepdims: bool,
        backward: Callable[..., Expr] | None,
    ) -> None:
        super().__init__(name, root, inputs, None, False)
        self.axes, self.keepdims, self.backward = axes, keepdims, backward

    def _rule(self, *operands: Operand) -> Spec:
        return Spec(self._result_shape(broadcast_result(operands, self.root.dtype, ELEMENT).shape), self.root.dtype)

    def _result_shape(self, domain: Dims) -> Dims:
        if self.root.level != ROW:
            return domain
        return (
            kept_shape(domain, self.axes)
            if self.keepdims
            else tuple(x for at, x in enumerate(domain) if at not in self.axes)
        )

    def row_axes(self, call: Call) -> Dims:
        return self.axes

    def kernel(self, call: Call) -> ArrayFunction:
        has_sums = any(node.op in ROW_OPS for node in walk([self.root]))
        return self.fused(call).kernel(call) if has_sums else super().kernel(call)

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        self.fused(call).lower_all(call, builder, inputs, [output])

    @once_per_call
    def derivative(self, call: Call, position: int) -> tuple[Formula | None, list[int]] | None:
        if (found := self.slope(call, position)) is None:
            return None
        slope, g, used = found
        inputs, (root,) = numbered([g, *used], [slope.astype(self.inputs[position].dtype)])
        return _along(f"{self.name}'", root, inputs, self.axes, True, None), [node.value for node in used]

    def gradient(self, step: RecordedCall, position: int, g: TensorLike) -> TensorLike | None:
        call, (*inputs, output), apply = step
        domain = domain_of(call.inputs)
        if self.root.level == ROW:
            kept = kept_shape(domain, self.axes)
            g, output = reshaped(apply, g, kept), None if output is None else reshaped(apply, output, kept)
        return super().gradient(RecordedCall(call, [*inputs, output], apply), position, g)

    def decomposed(self, apply: Apply, operands: Sequence[Any]) -> Any:
        specs = [getattr(x, "_spec", x) for x in operands]
        domain, values = domain_of(specs), dict(zip(self.inputs, operands, strict=True))

        def value_of(node: Expr) -> Any:
            if node not in values:
                values[node] = reduced(node) if node.op in ROW_OPS else computed(node)
            return values[node]

        def reduced(node: Expr) -> Any:
            terms = node.operands[0] if node.op == "row_sum" else node.operands[0].detach()
            value = value_of(terms)
            value = value if alike(value.shape, domain) else apply(BROADCAST, value, params=(domain,))
            is_empty = not all(domain[at] for at in self.axes)  # Then any shift will do.
            return apply(SUM if is_empty else _REDUCTIONS[node.op], value, params=(self.axes, True))

        def computed(root: Expr) -> Any:
            apart = {*values, *(widened(x) for x in self.inputs if x.level == ELEMENT)} - {root}
            apart |= set(shared_parts(root)) if root.level == ELEMENT else {x for x in walk([root]) if x.op in ROW_OPS}
            leaves = [x for x in walk([root], stop=apart.__contains__) if x in apart]
            leaves = leaves if any(x.level for x in leaves) else [*leaves, self.inputs[0]]
            inputs = [variable(at, x.dtype, x.level and ELEMENT) for at, x in enumerate(leaves)]
            (formula,) = substitute([root], dict(zip(leaves, inputs, strict=True)))
            return apply(fixed_formula(self.name, formula, inputs), *map(value_of, leaves))

        for node in [node for node in walk([self.root]) if node.op in ROW_OPS]:
            value_of(node)
        return reshaped(apply, value_of(self.root), self._rule(*specs).shape)


_along = lru_cache(maxsize=4096)(Along)


@lru_cache(maxsize=1024)
def along(
    name: str,
    function: Callable[..., Expr],
    kinds: tuple[tuple[ElementType, int], ...],
    axes: Dims,
    keepdims: bool,
    backward: Callable[..., Expr] | None,
) -> Along:
    """`function` as a primitive, for operands of these dtypes and levels. The result has the first one's dtype."""
    inputs = tuple([variable(position, *kind) for position, kind in enumerate(kinds)])
    return _along(name, function(*map(widened, inputs)).astype(kinds[0][0]), inputs, axes, keepdims, backward)
