"""Products with a sparse matrix, which is given by (batch, slot) positions and, optionally, values."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from typedtensor.codegen.kernels.indexing import sparse as kernels
from typedtensor.expr.evaluate import evaluator
from typedtensor.expr.exact import exactly
from typedtensor.expr.nodes import Expr, as_expr, variable
from typedtensor.expr.rewrite import widened
from typedtensor.primitives.base import (
    A_CALL,
    OUTPUT,
    ArrayFunction,
    Call,
    NoParams,
    Primitive,
    RecordedCall,
    TensorLike,
)
from typedtensor.primitives.fusible.elementwise import ACTIVATIONS
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.primitives.reductions import unbroadcast
from typedtensor.runtime.array_kernels import indexing
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import computed_wide, working_dtype
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

PADDING = -1


class Affine(NamedTuple):
    """Which of the optional operands follow the positions and the dense matrix, and the activation."""

    values: bool = False
    bias: bool = False
    activation: str | None = None

    def unpack(self, operands: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
        """Positions, dense matrix, values and bias, with `None` for what is absent."""
        positions, dense, *rest = operands
        return positions, dense, rest[0] if self.values else None, rest[self.values] if self.bias else None

    def activated(self, dtype: ElementType) -> Expr:
        x = widened(variable(0, dtype))
        return as_expr(ACTIVATIONS[self.activation].function(x) if self.activation else x, x.dtype).astype(dtype)


class SparseAffine(Primitive[tuple[Affine]]):
    """`activation(sparse @ w + bias)`."""

    checks_indices = is_replayable = True

    def recheck(self, call: Call[tuple[Affine]], arrays: Sequence[Array]) -> None:
        indexing.check_range("Sparse", arrays[0], PADDING, call.inputs[1].shape[0])

    def kernel(self, call: Call[tuple[Affine]]) -> ArrayFunction:
        xp, affine, output = call.xp, call.params[0], call.output
        activate = evaluator(xp, [affine.activated(output.dtype)], 1)

        def product(*arrays: Array) -> Array:
            self.recheck(call, arrays)
            positions, w, values, bias = affine.unpack(arrays)
            total = xp.zeros(output.shape, working_dtype(w.dtype))
            for slot in range(positions.shape[1] if w.size else 0):
                rows = w[xp.maximum(positions[:, slot], 0)].astype(total.dtype, copy=False)
                terms = rows if values is None else rows * values[:, slot, None]
                total += xp.where(positions[:, slot, None] >= 0, terms, 0)
            return activate((total if bias is None else total + bias).astype(w.dtype, copy=False))[0]

        return product

    def generates(self, call: Call[tuple[Affine]]) -> bool:
        return all(prod(spec.shape) for spec in call.inputs)

    def work(self, call: Call[tuple[Affine]]) -> int:
        (rows, slots), width = call.inputs[0].shape, call.output.shape[1]
        return 8 * slots * (rows * width + A_CALL)  # The array kernel takes a slot at a time.

    def twin(self, call: Call[tuple[Affine]]) -> Call | None:
        activated = call.params[0].activated(call.output.dtype)
        return call if exactly(activated) is activated else None

    def lower(self, call: Call[tuple[Affine]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        affine = call.params[0]
        kernels.sparse_affine(builder, *affine.unpack(inputs), affine.activated(output.dtype), output)

    def needs(self, call: Call[tuple[Affine]], position: int) -> Collection[int]:
        affine = call.params[0]
        factors = (2,) * affine.values if position == 1 else (1,) if affine.values and position == 2 else ()
        return (0, *factors, *((OUTPUT,) if affine.activation else ()))

    def shared_gradient(self, step: RecordedCall[tuple[Affine]], g: TensorLike) -> TensorLike:
        activation = step.call.params[0].activation
        return step.apply(_SLOPES[activation], g, step.values[OUTPUT]) if activation else g

    def gradient(self, step: RecordedCall[tuple[Affine]], position: int, g: TensorLike) -> TensorLike:
        call, operands, apply = step
        affine = call.params[0]
        positions, w, values, _ = affine.unpack(operands)
        if position == 1:
            return apply(SPARSE_TRANSPOSE, positions, g, *[values] * affine.values, params=(call.inputs[1].shape[0],))
        if affine.values and position == 2:
            return apply(SPARSE_DOTS, positions, w, g)
        return unbroadcast(apply, g, call.inputs[position].shape)


class SparseTranspose(Primitive[tuple[int]]):
    """`sparse.T @ g`, for a sparse matrix whose width is the one parameter."""

    checks_indices = is_replayable = True

    def recheck(self, call: Call[tuple[int]], arrays: Sequence[Array]) -> None:
        indexing.check_range("Sparse", arrays[0], PADDING, call.output.shape[0])

    def kernel(self, call: Call[tuple[int]]) -> ArrayFunction:
        xp = call.xp

        def product(positions: Array, g: Array, values: Array | None = None) -> Array:
            self.recheck(call, (positions,))
            present = positions >= 0
            terms = g[xp.nonzero(present)[0]]
            if values is not None:
                terms = terms * values[present][:, None]
            return indexing.scatter_add(xp, call.output.shape, (positions[present],), terms)

        return computed_wide(product, call.output.dtype)

    def generates(self, call: Call[tuple[int]]) -> bool:
        return all(prod(spec.shape) for spec in (*call.inputs, call.output))

    def work(self, call: Call[tuple[int]]) -> int:
        return max(16 * prod(call.inputs[0].shape), call.output.shape[0]) * call.output.shape[1] + 8 * A_CALL

    def twin(self, call: Call[tuple[int]]) -> Call | None:
        return call if kernels.shares_of(call.inputs[0].shape, call.output.shape) == 1 else None

    def lower(self, call: Call[tuple[int]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        with builder.accumulating(output) as sums:
            kernels.sparse_transpose(builder, inputs[0], inputs[1], inputs[2] if inputs[2:] else None, sums)

    def needs(self, call: Call[tuple[int]], position: int) -> Collection[int]:
        return [at for at in range(len(call.inputs)) if at != position]

    def gradient(self, step: RecordedCall[tuple[int]], position: int, g: TensorLike) -> TensorLike:
        positions, dense, *values = step.values[:OUTPUT]
        if position == 2:
            return step.apply(SPARSE_DOTS, positions, g, dense)
        return step.apply(SPARSE_AFFINE, positions, g, *values, params=(Affine(values=bool(values)),))


class SparseDots(Primitive[NoParams]):
    """For each slot, the dot product of its position's row of a table with its own row of a dense matrix."""

    checks_indices = is_replayable = True

    def recheck(self, call: Call[NoParams], arrays: Sequence[Array]) -> None:
        indexing.check_range("Sparse", arrays[0], PADDING, call.inputs[1].shape[0])

    def kernel(self, call: Call[NoParams]) -> ArrayFunction:
        xp = call.xp

        def dots(positions: Array, table: Array, dense: Array) -> Array:
            self.recheck(call, (positions,))
            if not table.size:
                return xp.zeros(positions.shape, table.dtype)
            return xp.where(positions >= 0, (table.take(xp.maximum(positions, 0), 0) @ dense[:, :, None])[..., 0], 0)

        return computed_wide(dots, call.output.dtype)

    def generates(self, call: Call[NoParams]) -> bool:
        return all(prod(spec.shape) for spec in call.inputs)

    def work(self, call: Call[NoParams]) -> int:
        return 4 * prod(call.output.shape) * (8 + call.inputs[1].shape[1])

    def lower(self, call: Call[NoParams], builder: Builder, inputs: Sequence[View], output: View) -> None:
        kernels.sparse_dots(builder, inputs[0], inputs[1], inputs[2], output)

    def needs(self, call: Call[NoParams], position: int) -> Collection[int]:
        return 0, 3 - position

    def gradient(self, step: RecordedCall[NoParams], position: int, g: TensorLike) -> TensorLike:
        call, (positions, table, dense, _), apply = step
        if position == 1:
            return apply(SPARSE_TRANSPOSE, positions, dense, g, params=(call.inputs[1].shape[0],))
        return apply(SPARSE_AFFINE, positions, table, g, params=(Affine(values=True),))


_SLOPES = {
    name: Formula(f"{name}'", lambda g, y: y, activation.backward, is_gradient=True)
    for name, activation in ACTIVATIONS.items()
    if activation.backward is not None
}
SPARSE_AFFINE = SparseAffine("affine", lambda positions, w, *_: Spec((positions.shape[0], w.shape[1]), w.dtype))
SPARSE_TRANSPOSE = SparseTranspose("affine'", lambda positions, g, *rest: Spec((rest[-1], g.shape[1]), g.dtype))
SPARSE_DOTS = SparseDots("sparse_dots", lambda positions, table, dense: Spec(positions.shape, table.dtype))
