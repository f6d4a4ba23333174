"""Methods whose result has a size that only the values decide. They read those values, so nothing can trace them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import STATE, is_tracing, run_rule
from typedtensor.core.methods.composing import as_tensor
from typedtensor.core.type_variables import E, S
from typedtensor.runtime.devices import Array, DeviceError, placed
from typedtensor.shapes.dtypes import bool_, i64

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


def values_of_mask(op: str, mask: Tensor[Any, Any]) -> Array:
    if STATE.interpreter is not None and not STATE.interpreter.has_values:
        raise RuntimeError(
            f"{op}: the size of its result depends on values, which tt.jit and a check of shapes do not have; "
            "keep the size and use masked_fill, tt.where or topk, or call it outside"
        )
    return mask.astype(bool_)._array(op)


def where_true(op: str, x: Tensor[Any, Any]) -> Tensor[Any, i64]:
    device, truths = x._spec.device, values_of_mask(op, x)
    with device.current():
        found = device.xp.argwhere(truths) if x.ndim else device.xp.empty((int(truths), 0), "int64")
        found = found if found.flags.c_contiguous else found.copy()
    return wrap(found, placed(found.shape, i64, device))


class SelectionMethods(TensorBase[S, E]):
    __slots__ = ()

    def nonzero(self) -> Tensor[tuple[Any, Any], i64]:
        """(n, rank): the coordinates of the n elements that are not 0, in order. It cannot run under `tt.jit`.

        >>> tt.tensor([[0, 7], [5, 0]]).nonzero().tolist()
        [[0, 1], [1, 0]]
        """
        run_rule("Tensor.nonzero", self)
        return where_true("nonzero", as_tensor(self))

    def compress(self, mask: Tensor[Any, bool_]) -> Tensor[Any, E]:
        """The rows at which a mask of rank 1 is true. It cannot run under `tt.jit`.

        >>> x = tt.tensor([4, -1, 2])
        >>> x.compress(x > 0).tolist()
        [4, 2]
        """
        run_rule("Tensor.compress", self, mask)
        if mask.device != self.device and not is_tracing():
            raise DeviceError(f'compress: tensors are on "{self.device}" and "{mask.device}"; move one with .to')
        return as_tensor(self).gather(where_true("compress", mask)[:, 0])
