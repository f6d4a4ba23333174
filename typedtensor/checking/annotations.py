"""Reading annotations at run time: strings, aliases, and which names stand for dims."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import Annotated, Any, Literal, NewType, TypeVar, TypeVarTuple, get_args, get_origin

from typedtensor.core.ops.sparse import Sparse
from typedtensor.core.tensor import Tensor
from typedtensor.shapes.axes import Axis, BatchAxis, is_name
from typedtensor.shapes.registry import TYPE_FUNCTIONS, Rule

# From Python 3.14 annotations are evaluated when they are read. A name that only a type checker imports must then
# become a forward reference, as it is in a string, and not a `NameError`.
if sys.version_info >= (3, 14):
    from annotationlib import Format

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

    def annotations_of(owner: Any) -> dict[str, Any]:
        return inspect.get_annotations(owner, format=Format.FORWARDREF)

else:
    signature_of, annotations_of = inspect.signature, inspect.get_annotations


def is_symbol(annotation: Any) -> bool:
    """Whether `annotation` is a name that stands for one dim, shape or dtype throughout a call."""
    is_axis = is_name(annotation) and annotation not in (Axis, BatchAxis)
    return is_axis or isinstance(annotation, TypeVar | TypeVarTuple | NewType)


def enclosing_names(function: Callable[..., Any]) -> dict[str, Any]:
    """The locals of the classes and functions in which `function` is being defined."""
    scopes = function.__qualname__.split(".")[:-1]
    names: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe()
    while frame is not None and scopes:
        if frame.f_code.co_name in scopes and frame.f_globals.get("__name__") == function.__module__:
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    return names


def resolved(function: Any, annotation: Any, names: dict[str, Any]) -> Any:
    """`annotation` with its strings evaluated. One that cannot be, and names no tensor, counts as `Any`."""
    holder = SimpleNamespace(__annotations__={"": annotation})
    try:
        return typing.get_type_hints(holder, function.__globals__, names)[""]
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        if "Tensor" in str(annotation) or "Sparse" in str(annotation):
            raise TypeError(
                f"checked: cannot evaluate {annotation!r} in {function.__qualname__} ({error}); "
                "every name in a tensor annotation must exist at run time"
            ) from error
        return Any


def type_function(annotation: Any) -> Rule | None:
    """What evaluates `annotation`, if it is `Add[A, B]` or another type function."""
    origin = get_origin(annotation)
    if not hasattr(origin, "__value__"):
        return None
    ours = origin.__module__.partition(".")[0] == "typedtensor"
    return TYPE_FUNCTIONS.get(f"{origin.__module__}.{origin.__name__}") or (
        TYPE_FUNCTIONS.get(origin.__name__) if ours else None
    )


def plain(annotation: Any) -> Any:
    """`annotation` without an outer `Annotated` or `type` alias."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return plain(get_args(annotation)[0])
    if origin is None and hasattr(annotation, "__value__"):
        return plain(annotation.__value__)
    if not hasattr(origin, "__value__") or type_function(annotation):
        return annotation
    given = dict(zip(origin.__type_params__, get_args(annotation), strict=False))
    value = origin.__value__
    if isinstance(value, TypeVar):
        return plain(given.get(value, Any))
    free = getattr(value, "__parameters__", ())
    return plain(value[tuple(given.get(name, Any) for name in free)] if free else value)


def tensor_class(annotation: Any) -> type | None:
    origin: type = get_origin(annotation) or annotation
    return origin if origin is Tensor or origin is Sparse else None


def variadic(annotation: Any) -> Any:
    """What `*Dims` or `*tuple[int, ...]` spreads, or `None` for a single dim."""
    if getattr(annotation, "__unpacked__", False):
        return tuple[get_args(annotation)]  # type: ignore[misc]
    return get_args(annotation)[0] if getattr(get_origin(annotation), "__name__", "") == "Unpack" else None


def parts(annotation: Any, enclosing: tuple[Any, ...] = ()) -> Iterator[Any]:
    """`annotation` and everything inside it. A recursive alias is entered once."""
    if annotation not in enclosing:
        yield (expanded := plain(annotation))
        for argument in get_args(expanded):
            yield from parts(argument, (*enclosing, annotation))


def symbols_in_tensors(annotation: Any) -> set[Any]:
    tensors = filter(tensor_class, parts(annotation))
    return {part for tensor in tensors for part in parts(tensor) if is_symbol(part)}


def spelling(annotation: Any) -> str:
    """A dim, shape or dtype as messages print it."""
    annotation = plain(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " | ".join(map(str, arguments))
    if origin is None:
        return "..." if annotation is Ellipsis else str(getattr(annotation, "__name__", annotation))
    inside = list(map(spelling, arguments))
    if origin is tuple:
        return f"({', '.join(inside)})"
    name = getattr(origin, "__name__", "")
    if name == "Unpack":
        return f"*{inside[0]}"
    return " | ".join(inside) if name.startswith("Union") else f"{name}[{', '.join(inside)}]"
