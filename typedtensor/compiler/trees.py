"""Taking the tensors out of arguments and results, and putting others in their places."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from typedtensor.core import tape
from typedtensor.core.backward import Gradients
from typedtensor.core.sparse import Sparse
from typedtensor.core.tensor import Tensor

# A hashable description of all but the tensors' data.
Outline: TypeAlias = tuple[Any, ...]


def flatten(value: Any, tensors: list[Any]) -> Outline:
    """The outline of `value`. Its tensors are added to `tensors`."""
    kind = type(value)
    if kind is Tensor:
        tensors.append(value)
        return Tensor, value._spec, getattr(value._data, "strides", None), type(value._node)
    if isinstance(value, tuple | list):
        return kind, *[flatten(item, tensors) for item in value]
    if kind is Sparse:
        return Sparse, value.shape, flatten((value.indices, value.values), tensors)
    if kind is Gradients:
        return Gradients, tuple(value._by_identity), flatten(list(value._by_identity.values()), tensors)
    if isinstance(value, Mapping):
        return Mapping, kind, tuple(value), flatten(list(value.values()), tensors)
    if dataclasses.is_dataclass(kind) and not callable(value):
        names = tuple(field.name for field in dataclasses.fields(kind))
        return dataclasses, kind, names, flatten([getattr(value, name) for name in names], tensors)
    # The type tells 1 from 1.0 and True, and the text tells 0.0 from -0.0 and lets NaN equal itself.
    return (float, repr(value)) if kind is float else (None, kind, value)


def rebuild(outline: Outline, tensors: Iterator[Any], identity: Callable[[tape.Leaf], object]) -> Any:
    """A value like the one that gave `outline`, holding `tensors`. `identity` refiles gradients."""
    kind = outline[0]
    if kind is Tensor:
        return next(tensors)
    if kind is None:
        return outline[2]
    if kind is float:
        return float(outline[1])
    if kind not in (Sparse, Gradients, Mapping, dataclasses):
        items = [rebuild(item, tensors, identity) for item in outline[1:]]
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    items = rebuild(outline[-1], tensors, identity)
    if kind is Sparse:
        return Sparse._unchecked(items[0], outline[1][1], items[1])
    if kind is Gradients:
        return Gradients(dict(zip(map(identity, outline[1]), items, strict=True)))
    named = dict(zip(outline[2], items, strict=True))
    if kind is Mapping:
        return named if issubclass(outline[1], dict) else outline[1](named)
    instance = object.__new__(outline[1])
    for name, item in named.items():
        object.__setattr__(instance, name, item)
    return instance
