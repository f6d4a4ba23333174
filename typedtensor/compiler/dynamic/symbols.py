"""Which dims of a call's tensors vary, by the function's annotations, and the symbols that stand for them."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import UnionType
from typing import Any, NewType, TypeVar, Union, get_args, get_origin

from typedtensor.checking.annotations import (
    annotations_of,
    enclosing_names,
    is_symbol,
    parts,
    plain,
    resolved,
    signature_of,
    tensor_class,
    variadic,
)
from typedtensor.compiler.capture.cache_keys import CacheKey
from typedtensor.core.state.tree import Stateful
from typedtensor.core.tensor import Tensor
from typedtensor.runtime.devices import META, Placed, placed
from typedtensor.shapes.axes import name_of, named_as
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.varying import Sizes

_AnyShape = TypeVar("_AnyShape", bound=tuple[Any, ...])


def _is_built_in(function: Callable[..., Any]) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("typedtensor.")


def _varies(annotation: Any) -> bool:
    """A `NewType` names one size of a model, and not one that changes."""
    return any(is_symbol(part) and not isinstance(part, NewType) for part in parts(annotation))


def _dims(shape: Any, rank: int) -> list[Any]:
    """For each axis of a tensor whose shape is annotated so, what stands for its size if that varies, or `None`."""
    shape = plain(shape)
    dims = list(get_args(shape))
    if get_origin(shape) is not tuple or Ellipsis in dims:
        return [(shape, at) if _varies(shape) else None for at in range(rank)]
    for position, spread in enumerate(map(variadic, dims)):
        if spread is not None:
            dims[position : position + 1] = [spread] * (rank - len(dims) + 1)
            return [(dim, at if dim is spread else 0) if _varies(dim) else None for at, dim in enumerate(dims)][:rank]
    return [(dim, 0) if _varies(dim) else None for dim in dims] if len(dims) == rank else [None] * rank


def _tensors(annotation: Any, value: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each tensor in `value` that `annotation` gives a shape, with its `_dims`."""
    annotation = plain(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        for option in arguments:
            yield from _tensors(option, value)
    elif type(value) is Tensor:
        if tensor_class(annotation) is Tensor and arguments:
            yield value, _dims(arguments[0], value.ndim)
    elif dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        for owner in type(value).__mro__:
            names = vars(sys.modules[owner.__module__]) if owner.__module__ in sys.modules else {}
            for name, field in annotations_of(owner).items():
                yield from _tensors(resolved(_tensors, field, names), getattr(value, name, None))
    elif arguments and isinstance(value, Mapping | tuple | list):
        members = list(value.values() if isinstance(value, Mapping) else value)
        is_fixed = origin is tuple and Ellipsis not in arguments
        each = arguments if is_fixed else [arguments[-1 if isinstance(value, Mapping) else 0]] * len(members)
        for wanted, member in zip(each, members, strict=False):
            yield from _tensors(wanted, member)


class Annotations:
    """The annotations of a function, a method, a partial or an object's `__call__`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        owner: Any = getattr(function, "__self__", None)
        if isinstance(owner, Stateful) and function.__name__ == "evaluate" and _is_built_in(function):
            function = owner  # type: ignore[assignment]
        self._signature = signature_of(function)
        while isinstance(function, functools.partial):
            function = function.func
        self._source = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
        self._names = enclosing_names(self._source) | {x.__name__: x for x in getattr(function, "__type_params__", ())}

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        parameters = self._signature.parameters
        if _is_built_in(self._source):  # Its shapes are in overloads. Its own checks pin the dims that cannot vary.
            return dict.fromkeys(parameters, Tensor[_AnyShape, Any])  # type: ignore[valid-type]
        return {name: resolved(self._source, each.annotation, self._names) for name, each in parameters.items()}

    def varying(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, list[Any]]:
        """By each tensor's id, its `_dims`."""
        found: dict[int, list[Any]] = {}
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            kind = self._signature.parameters[name].kind
            values = value if kind is kind.VAR_POSITIONAL else value.values() if kind is kind.VAR_KEYWORD else [value]
            found |= {id(tensor): dims for each in values for tensor, dims in _tensors(self._hints[name], each)}
        return found


@dataclasses.dataclass(frozen=True)
class _Symbol:
    position: int


@dataclasses.dataclass(frozen=True)
class _Outside:
    """The stride of an axis that lies just outside another."""

    axis: int


class VaryingDims:
    """A call's varying sizes and strides as symbols. Sizes of 0 and 1 are left as they are: ops treat them apart."""

    def __init__(self, dims: Mapping[int, list[Any]], tensors: Sequence[Any]) -> None:
        self.values: list[int] = []
        self._tensors, self._symbols = tensors, dict[object, _Symbol]()
        self._patterns = {id(x): self._pattern(x, dims[id(x)]) for x in tensors if any(dims.get(id(x), ()))}

    def _symbol(self, key: object, value: int) -> _Symbol:
        if (key, value) not in self._symbols:
            self._symbols[key, value] = _Symbol(len(self.values))
            self.values.append(value)
        return self._symbols[key, value]

    def _pattern(self, tensor: Any, dims: list[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        shape = tensor._spec.bare.shape
        sizes = tuple(
            self._symbol(dim, size) if dim and size > 1 else size for dim, size in zip(dims, shape, strict=True)
        )
        given = () if tensor._spec.device is META else tensor._data.strides
        # Only how the axes nest matters to a trace, for that decides which reshapes are views.
        outside = {
            stride * size: _Outside(at)
            for at, (size, stride) in enumerate(zip(shape, given, strict=False))
            if size > 1 and stride
        }
        strides = [
            0
            if size <= 1 or not tensor.size
            else stride
            if abs(stride) <= tensor.dtype.itemsize
            else outside.get(stride) or self._symbol(object(), stride)
            for size, stride in zip(shape, given, strict=False)
        ]
        return sizes, tuple(strides)

    def generalised(self, key: CacheKey) -> CacheKey:
        """A call's key with the patterns of its varying tensors in place of their sizes and strides."""
        tensors = iter(self._tensors)

        def general(leaf: Any) -> Any:
            if type(leaf) is not tuple or not isinstance(spec := leaf[0], Placed):
                return leaf
            pattern = self._patterns.get(id(next(tensors)))
            return leaf if pattern is None else (pattern, *map(name_of, spec.shape), spec.dtype, spec.device, *leaf[2:])

        return tuple(map(general, key))

    def layouts(self, sizes: Sizes) -> dict[int, tuple[Placed, Dims]]:
        """By each varying tensor's id, its spec and strides in the symbols of `sizes`."""
        return {
            id(x): _layout(x._spec, *self._patterns[id(x)], sizes) for x in self._tensors if id(x) in self._patterns
        }


def _layout(spec: Placed, dims: tuple[Any, ...], strides: tuple[Any, ...], sizes: Sizes) -> tuple[Placed, Dims]:
    def value(part: Any) -> Any:
        if isinstance(part, _Outside):
            return value(strides[part.axis]) * value(dims[part.axis])
        return sizes.symbols[part.position] if isinstance(part, _Symbol) else part

    shape = tuple(named_as(value(dim), name_of(size)) for dim, size in zip(dims, spec.shape, strict=True))
    return placed(shape, spec.dtype, spec.device), tuple(map(value, strides))
