"""Several formulas at once, written over their first operands: an optimiser's step, for one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from typedtensor.expr.evaluate import evaluator
from typedtensor.expr.exact import exactly
from typedtensor.expr.nodes import Expr
from typedtensor.primitives.base import ArrayFunction, Call, NoParams, Primitive
from typedtensor.primitives.fusible.fused import can_generate, with_numbers, work_of
from typedtensor.runtime.devices import Array
from typedtensor.shapes.dtypes import ElementType, bool_
from typedtensor.shapes.rules.elementwise import stretch
from typedtensor.shapes.spec import Operand, Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View


class Update(Primitive[NoParams]):
    """Writes `roots[i]` over operand i. Every root sees the old values. The result is empty."""

    def __init__(self, name: str, roots: tuple[Expr, ...], inputs: tuple[Expr, ...]) -> None:
        super().__init__(name, self._rule)
        self.roots = roots
        self.inputs = inputs

    def _rule(self, first: Spec, *others: Operand) -> Spec:
        for position, other in enumerate(others, 1):
            if isinstance(other, Spec):
                stretch(self.name, other.shape, first.shape)
                if position < len(self.roots):
                    stretch(self.name, first.shape, other.shape)
        return Spec((0,), bool_)

    def number_dtype(self, position: int, operands: Sequence[Operand], output: Spec) -> ElementType:
        return self.inputs[position].dtype

    def kernel(self, call: Call) -> ArrayFunction:
        evaluate = evaluator(call.xp, self.roots, len(call.inputs))

        def update(*arrays: Array) -> None:
            # A root that is just a variable is the very array that an earlier root may overwrite.
            results = [
                new if root.operands else new.copy() for root, new in zip(self.roots, evaluate(*arrays), strict=True)
            ]
            for target, result in zip(arrays, results, strict=False):
                target[...] = result

        return with_numbers(call, update)

    def generates(self, call: Call) -> bool:
        return can_generate(self.roots)

    def work(self, call: Call) -> int:
        return work_of(self.roots, call.inputs[0].shape, [spec.shape for spec in call.inputs])

    def twin(self, call: Call) -> Call | None:
        roots = tuple([spelt for root in self.roots if (spelt := exactly(root)) is not None])
        if len(roots) < len(self.roots):
            return None
        return Call(update_primitive(self.name, roots, self.inputs), call.inputs, (), call.output)

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        builder.fuse(inputs[0].shape, inputs, [(root, inputs[at], None) for at, root in enumerate(self.roots)])


update_primitive = lru_cache(maxsize=1024)(Update)
