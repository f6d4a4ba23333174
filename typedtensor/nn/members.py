"""Parameters and buffers, and how they are found among a module's attributes."""

from collections.abc import Iterator
from typing import Any

from typedtensor.core.parameters import is_buffer, is_parameter, new_buffer, new_parameter
from typedtensor.core.tensor import Tensor
from typedtensor.core.variables import E, S


def parameter(t: Tensor[S, E]) -> Tensor[S, E]:
    """A trainable copy of `t`. It always records, and a module that holds it saves it.

    >>> w = tt.nn.parameter(tt.tensor([1.0, 2.0]))
    >>> w.square().sum().backward()[w].tolist()
    [2.0, 4.0]
    """
    return new_parameter(t)


def buffer(t: Tensor[S, E]) -> Tensor[S, E]:
    """A copy of `t` that a module saves and loads but does not train, such as a running mean."""
    return new_buffer(t)


def is_state(value: object) -> bool:
    """Whether `value` belongs in a state dict."""
    return is_parameter(value) or is_buffer(value)


def dotted(prefix: str, name: object) -> str:
    return f"{prefix}.{name}" if prefix and name != "" else f"{prefix}{name}"


def leaves(name: str, value: object, enclosing: tuple[int, ...] = ()) -> Iterator[tuple[str, object]]:
    """Everything inside nested lists, tuples and dicts, named by its path."""
    if not isinstance(value, list | tuple | dict):
        yield name, value
    elif id(value) not in enclosing:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(dotted(name, key), item, (*enclosing, id(value)))


def with_constants_on(device: str, value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """`value` with its constant tensors replaced by copies on `device`. Lists and dicts change in place.

    Unlike a parameter, a constant is the caller's own tensor, so it must not itself be moved.
    """
    if isinstance(value, Tensor):
        return value if is_state(value) else value.to(device)
    if not isinstance(value, list | tuple | dict) or id(value) in enclosing:
        return value
    items = list(value.items() if isinstance(value, dict) else enumerate(value))
    moved = {key: with_constants_on(device, item, (*enclosing, id(value))) for key, item in items}
    if all(moved[key] is item for key, item in items):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(moved.values())
    for key, item in moved.items():
        value[key] = item
    return value
