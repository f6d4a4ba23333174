"""The product of a tensor with a matrix that is only stored narrow."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod
from typing import TYPE_CHECKING

from typedtensor.codegen.kernels.matmul.narrow import column_blocks, narrow_product
from typedtensor.primitives.base import ArrayFunction, Call, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.elementwise import cast
from typedtensor.primitives.products import GEMM, goes_to_blas
from typedtensor.primitives.reductions import reshaped
from typedtensor.runtime.devices import Array
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View


class StoredProduct(Primitive[tuple[bool]]):
    """`x @ w.astype(x.dtype)`, with `w` transposed if the parameter says so, and never wide as a whole."""

    def kernel(self, call: Call[tuple[bool]]) -> ArrayFunction:
        xp, (transposed,), (*leading, columns) = call.xp, call.params, call.output.shape

        def product(x: Array, w: Array) -> Array:
            w = w.T if transposed else w
            rows, result = x.reshape(prod(leading), len(w)), xp.empty((prod(leading), columns), x.dtype)
            for block in column_blocks(*w.shape):
                result[:, block] = xp.matmul(rows, w[:, block].astype(x.dtype))
            return result.reshape(call.output.shape)

        return product

    def generates(self, call: Call[tuple[bool]]) -> bool:
        return goes_to_blas(call)

    def lower(self, call: Call[tuple[bool]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        x, w = inputs
        narrow_product(builder, x, w.transposed() if call.params[0] else w, output)

    def needs(self, call: Call[tuple[bool]], position: int) -> Collection[int]:
        return (1 - position,)

    def gradient(self, step: RecordedCall[tuple[bool]], position: int, g: TensorLike) -> TensorLike:
        call, (x, w, _), apply = step
        (transposed,) = call.params
        if position == 0:
            return apply(self, g, w, params=(not transposed,))
        x, g = (reshaped(apply, each, (prod(each.shape[:-1]), each.shape[-1])) for each in (x, g))
        return apply(cast(call.inputs[1].dtype), apply(GEMM, *((g, x) if transposed else (x, g)), params=(True, False)))


STORED_PRODUCT = StoredProduct(
    "stored_product", lambda x, w, transposed: GEMM.rule(x, Spec(w.shape, w.dtype.working), False, transposed)
)
