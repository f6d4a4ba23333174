"""What a call's parameters are known by, in dispatch's cache and in a graph."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from typedtensor.runtime.devices import Device, Gpu, Placed
from typedtensor.shapes.axes import Axis, Tagged, name_of
from typedtensor.shapes.dtypes import f32
from typedtensor.shapes.varying import VARYING

_OWN_KEYS = frozenset({int, str, type(None), type(...), type(f32), type(Axis), Device, Gpu, Placed})
_TRUE, _FALSE = object(), object()


def params_key(params: Iterable[Any]) -> tuple[Hashable, ...]:
    """Equal for parameters that mean the same. Unlike `==`, it tells 1 from 1.0 and True, and a size by its name."""
    key: tuple[Any, ...] = ()
    for value in params:
        kind = type(value)
        if kind in _OWN_KEYS:
            key += (value,)
        elif kind is tuple:
            key += (params_key(value),)
        elif kind is bool:
            key += (_TRUE if value else _FALSE,)
        elif kind is float:
            key += ((float, value.hex()),)  # -0.0 is not 0.0, and NaN is itself.
        elif kind is slice:
            bounds = value.start, value.stop, value.step
            key += ((slice, bounds if _OWN_KEYS.issuperset(map(type, bounds)) else params_key(bounds)),)
        else:
            key += ((kind, _key_within(kind, value)),)
    return key


def _key_within(kind: type, value: Any) -> Hashable:
    """What tells a value from others of its class."""
    if kind in VARYING:
        return value.term, name_of(value)
    if issubclass(kind, Tagged):
        return int(value), name_of(value)
    if issubclass(kind, tuple | list):
        return params_key(value)
    if isinstance(value, complex | np.inexact):
        return repr(value)
    if kind.__hash__ is None or hasattr(kind, "_spec"):
        return object()  # An array or a tensor, which the rule will most likely refuse. It is never met again.
    hashable: Hashable = value
    return hashable
