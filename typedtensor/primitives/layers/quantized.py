"""Reading a quantised matrix's values. Its products are in `products.py`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, TypeAlias

from typedtensor.codegen.kernels.factors import decode
from typedtensor.primitives.base import ArrayFunction, Batch, Call, Primitive, TensorLike
from typedtensor.runtime.array_kernels.indexing import check_index
from typedtensor.runtime.devices import Array
from typedtensor.runtime.quantized import Quantized
from typedtensor.shapes.dtypes import f32
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

Layout: TypeAlias = tuple[Quantized]


def _rule(data: Spec, *rest: Spec | Quantized) -> Spec:
    *index, layout = rest
    return Spec((*(index[0].shape if index else [layout.rows]), layout.columns), f32)  # type: ignore[union-attr]


class Decode(Primitive[Layout]):
    """The whole matrix as `f32`, or with a second operand the rows that this index names."""

    def recheck(self, call: Call[Layout], arrays: Sequence[Array]) -> None:
        check_index(self.name, arrays[1], call.params[0][1:], 0)

    def kernel(self, call: Call[Layout]) -> ArrayFunction:
        xp, (layout,) = call.xp, call.params

        def decoded(data: Array, index: Array = None) -> Array:
            if index is None:
                return layout.decoded(xp, data, xp.arange(layout.rows))
            self.recheck(call, (data, index))
            return layout.decoded(xp, data, index.astype("int64").ravel()).reshape(call.output.shape)

        return decoded

    def generates(self, call: Call[Layout]) -> bool:
        return all(call.output.shape)

    def work(self, call: Call[Layout]) -> int:
        return 4 * prod(call.output.shape)

    def lower(self, call: Call[Layout], builder: Builder, inputs: Sequence[View], output: View) -> None:
        (data, *index), (layout,) = inputs, call.params
        rows = output.reshape((output.size // layout.columns, layout.columns))
        decode(builder, data, layout, rows, (0, 0), *index)

    def batched(self, batch: Batch) -> TensorLike | None:
        return None if batch.is_mapped(0) else batch.apply(self, *batch.operands, params=batch.call.params)


DECODE = Decode("decode", _rule)
DECODE_ROWS = Decode("embedding", _rule)
DECODE_ROWS.checks_indices = True
