"""Matrix products."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.codegen.kernels.factors import QuantizedView, column_blocks
from typedtensor.codegen.kernels.matmul.products import matrix_product
from typedtensor.expr.nodes import variable
from typedtensor.expr.rewrite import widened
from typedtensor.primitives.base import Apply, ArrayFunction, Batch, Call, NoParams, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.fusible.elementwise import CONJUGATE, MULTIPLY, cast
from typedtensor.primitives.reductions import BROADCAST, SUM, moved, reshaped, unbroadcast
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import computed_wide
from typedtensor.runtime.quantized import Quantized
from typedtensor.shapes.dtypes import Complex, Integer, f32, f64
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

# Whether each factor is transposed, and then the second's layout if it is quantised.
Transposes: TypeAlias = tuple[bool, bool] | tuple[bool, bool, Quantized] | NoParams

_BLAS_LIMIT = 2**31  # It takes sizes as 32-bit integers.
_WIDE_AT_ONCE = 1 << 20  # Elements of a matrix that is stored narrow.


def has_generated_products(call: Call) -> bool:
    """Whether generated code can take this call's products. On a GPU it always can."""
    if call.output.device.is_cuda:
        return True
    sizes = [prod(spec.shape) for spec in (*call.inputs, call.output)]
    return call.output.dtype.working in (f32, f64) and 0 < min(sizes) <= max(sizes) < _BLAS_LIMIT


def widening_work(call: Call) -> int:
    """What an array kernel spends on converting narrow floats, which NumPy does one at a time."""
    return sum(4 * prod(spec.shape) for spec in (*call.inputs, call.output) if spec.dtype.is_narrow)


def _turned(apply: Apply, x: TensorLike) -> TensorLike:
    return moved(apply, x, len(x.shape) - 1, len(x.shape) - 2)


def _integer_product(a: Array, b: Array) -> Array:
    """CuPy multiplies stacks in floating point, which rounds large integers and does not wrap."""
    total = (a[..., :1, None] * b[..., None, :1, :]).sum(-2, a.dtype)
    for at in range(1, a.shape[-1]):
        total += a[..., at, None] * b[..., None, at, :]
    return total


class Product(Primitive[Transposes]):
    """Matrices or stacks of them, each operand transposed or not.

    Where the rule allows it, the second is a matrix that is only stored narrow, and is decoded a piece at a time.
    """

    is_replayable = True

    def layout(self, call: Call[Transposes]) -> Quantized | None:
        return next((x for x in call.params if isinstance(x, Quantized)), None)

    def is_stored(self, call: Call[Transposes]) -> bool:
        return call.inputs[0].dtype is not call.inputs[1].dtype

    def flags(self, call: Call[Transposes]) -> tuple[bool, bool]:
        transpose_a, transpose_b = call.params[:2] or (False, False)
        return bool(transpose_a), bool(transpose_b)

    def depth(self, call: Call[Transposes]) -> int:
        """The length of the axis that is summed over."""
        return call.inputs[0].shape[-2 if self.flags(call)[0] else -1]

    def _decoding_kernel(self, call: Call[Transposes]) -> ArrayFunction:
        xp, layout, is_transposed, shape = call.xp, self.layout(call), self.flags(call)[1], call.output.shape
        rows, columns = call.inputs[1].shape if layout is None else layout[1:]

        def product(x: Array, w: Array) -> Array:
            x, result = x.reshape(prod(shape[:-1]), x.shape[-1]), xp.zeros((prod(shape[:-1]), shape[-1]), x.dtype)
            for some in column_blocks(columns, rows, _WIDE_AT_ONCE):
                span = xp.arange(some.start, some.stop)
                wide = w[some].astype(x.dtype) if layout is None else layout.decoded(xp, w, span)
                if is_transposed:
                    result[:, some] = xp.matmul(x, wide.T)
                else:
                    result += xp.matmul(x[:, some], wide)
            return result.reshape(shape)

        return product

    def kernel(self, call: Call[Transposes]) -> ArrayFunction:
        if self.is_stored(call):
            return self._decoding_kernel(call)
        transpose_a, transpose_b = self.flags(call)
        a_shape, b_shape = (spec.shape for spec in call.inputs)
        matmul: ArrayFunction = call.xp.matmul
        if not call.output.device.has_host_memory and issubclass(call.output.dtype, Integer):
            matmul = _integer_product if len(b_shape) > 2 or transpose_a else matmul
        if self.depth(call) == 1:  # NumPy's own outer product is ten times slower.
            matmul = call.xp.multiply
        flat = len(a_shape) > len(b_shape) == 2
        matmul = computed_wide(matmul, call.output.dtype)
        if not (transpose_a or transpose_b or flat):
            return matmul
        rows, shape = (prod(call.output.shape[:-1]), self.depth(call)), call.output.shape

        def product(a: Array, b: Array) -> Array:
            a, b = a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
            return matmul(a.reshape(rows), b).reshape(shape) if flat else matmul(a, b)

        return product

    def generates(self, call: Call[Transposes]) -> bool:
        return has_generated_products(call)

    def work(self, call: Call[Transposes]) -> int:
        decoding = 8 if self.layout(call) else 1
        products = prod(call.output.shape) * self.depth(call) // 32 + decoding * prod(call.inputs[1].shape)
        return max(products, self.size(call)) + widening_work(call)

    def _is_outer(self, call: Call[Transposes]) -> bool:
        return self.depth(call) == 1 and not self.is_stored(call)

    def twin(self, call: Call[Transposes]) -> Call | None:
        return call if self._is_outer(call) else None

    def can_fill(self, call: Call[Transposes], output: View) -> bool:
        return (
            self.generates(call)
            and not output.dtype.is_narrow
            and len(output.shape) <= 4
            and output.strides[-1] == 1 < output.strides[-2] < _BLAS_LIMIT
        )

    def lower(self, call: Call[Transposes], builder: Builder, inputs: Sequence[View], output: View) -> None:
        a, b = (view.transposed() if flag else view for view, flag in zip(inputs, self.flags(call), strict=True))
        if (layout := self.layout(call)) is not None:
            matrix_product(builder, a, QuantizedView(builder.dense(inputs[1]), layout, self.flags(call)[1]), output)
        elif self._is_outer(call) and builder.target.is_cpu:
            left, right = (widened(variable(at, output.dtype)) for at in range(2))
            builder.fuse(output.shape, [a, b], [((left * right).astype(output.dtype), output, None)])
        else:
            matrix_product(builder, a, b, output)

    def needs(self, call: Call[Transposes], position: int) -> Collection[int]:
        return (1 - position,)

    def gradient(self, step: RecordedCall[Transposes], position: int, g: TensorLike) -> TensorLike:
        call, (a, b, _), apply = step
        if issubclass(call.output.dtype, Complex):
            a, b = (a, apply(CONJUGATE, b)) if position == 0 else (apply(CONJUGATE, a), b)
        transpose_a, transpose_b = self.flags(call)
        shape = call.inputs[position].shape
        if position == 0 and self.is_stored(call):
            params: Any = (False, not transpose_b, *call.params[2:])
            return apply(self, g, b, params=params)
        if position == 0:
            pair, flags = ((b, g), (transpose_b, True)) if transpose_a else ((g, b), (False, not transpose_b))
        else:
            if len(shape) == 2 < len(g.shape):
                # One tall product sums over the stack as it goes.
                a, transpose_a = _turned(apply, a) if transpose_a else a, False
                a, g = (reshaped(apply, x, (prod(x.shape[:-1]), x.shape[-1])) for x in (a, g))
            pair, flags = ((g, a), (True, transpose_a)) if transpose_b else ((a, g), (not transpose_a, False))
        slope = unbroadcast(apply, apply(GEMM, *pair, params=flags), shape)
        return apply(cast(call.inputs[1].dtype), slope) if self.is_stored(call) else slope

    def batched(self, batch: Batch) -> TensorLike | None:
        """Against a matrix that all examples share, they become the rows of one tall product."""
        if self.is_stored(batch.call):
            return None if batch.is_mapped(1) else batch.apply(self, *batch.operands, params=batch.call.params)
        apply, call, shape = batch.apply, batch.call, (batch.size, *batch.call.output.shape)
        (a, b), (transpose_a, transpose_b), (rows, columns) = batch.operands, self.flags(call), shape[-2:]
        rank, depth = len(shape), self.depth(call)

        turned = partial(_turned, apply)
        if len(b.shape) == 2:
            a, transpose_a = (turned(a), False) if transpose_a and 1 in (rows, depth) else (a, transpose_a)
            return apply(GEMM, a, b, params=(transpose_a, transpose_b))
        if len(a.shape) == 2:
            if transpose_b or columns == 1:
                return turned(apply(GEMM, b if transpose_b else turned(b), a, params=(False, not transpose_a)))
            return apply(GEMM, a, b, params=(transpose_a, False))
        a, b = (batch.aligned(at, rank - 1) for at in range(2))
        if depth == 1:  # Outer and inner products fuse with their neighbours as formulas.
            return apply(MULTIPLY, turned(a) if transpose_a else a, turned(b) if transpose_b else b)
        if rows == columns == 1 and call.output.dtype in (f32, f64):
            terms = apply(MULTIPLY, turned(a) if transpose_a else a, b if transpose_b else turned(b))
            return apply(SUM, terms, params=(-1, True))
        a, b = (apply(BROADCAST, x, params=((*shape[:-2], *x.shape[-2:]),)) for x in (a, b))
        return apply(GEMM, a, b, params=(transpose_a, transpose_b))


MATMUL = Product("matmul", RULES["Tensor.__matmul__"])
GEMM = Product("gemm", RULES["gemm"])


def _stored_rule(x: Spec, w: Spec, transpose_a: bool, transpose_b: bool, layout: Quantized | None = None) -> Spec:
    result: Spec = GEMM.rule(x, Spec(w.shape if layout is None else layout[1:], f32), transpose_a, transpose_b)
    return result


STORED_PRODUCT = Product("stored_product", _stored_rule)
