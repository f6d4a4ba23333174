"""Small parts for the methods that are composed of other ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from typedtensor.core.autograd.backward import constant
from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply
from typedtensor.core.type_variables import E, S
from typedtensor.expr.nodes import fit_number
from typedtensor.primitives.sources import ARANGE, Counting
from typedtensor.runtime.devices import placed
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import i64

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


# `apply`, for parameters that may give an axis by its name. Dispatch hands the primitive its position.
apply_along: Callable[..., Tensor[Any, Any]] = apply


_Method = TypeVar("_Method", bound=Callable[..., Any])


def spelt_as(advice: str) -> Callable[[_Method], _Method]:
    """For a method whose namesakes elsewhere take other arguments. A call that does not fit it gets `advice`."""

    def decorate(method: _Method) -> _Method:
        @wraps(method)
        def advised(*arguments: Any, **named: Any) -> Any:
            try:
                return method(*arguments, **named)
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:  # The arguments did fit.
                    raise
                raise TypeError(f"{method.__name__}: {advice}") from None

        return advised  # type: ignore[return-value]

    return decorate


def as_tensor(tensor: TensorBase[S, E]) -> Tensor[S, E]:
    """`self`, typed with the methods of every family."""
    return tensor  # type: ignore[return-value]


def positions(count: int, model: TensorBase[Any, Any]) -> Tensor[Any, i64]:
    """0, 1, ..., count - 1, on the model's device."""
    counting: Counting = count, i64, model._spec.device
    return apply(ARANGE, params=counting)


def spread(op: str, value: float, shape: Dims, model: TensorBase[Any, E]) -> Tensor[Any, E]:
    """`value` everywhere, in the model's dtype and on its device. It takes the memory of one element."""
    spec = model._spec
    number = fit_number(op, value.item() if isinstance(value, np.generic) else value, spec.dtype)
    one: Tensor[Any, E] = constant(placed((), spec.dtype, spec.device), number)
    return one.broadcast_to(shape)
