"""Parameters and buffers, and how they are found among a module's attributes."""

from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING, Any

from typedtensor.core.state.parameters import new_buffer, new_parameter
from typedtensor.core.state.tree import ATOMS, Stateful, copied, inside, is_owned, is_table, leading_to, tree_node_of
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E, S

if TYPE_CHECKING:
    from typedtensor.nn.module import Module

_UNNAMED = "{}"  # In a name, in place of the members of a set.


def parameter(t: Tensor[S, E]) -> Tensor[S, E]:
    """A trainable copy of `t`. It always records, and a module that holds it saves it.

    >>> w = tt.nn.parameter(tt.tensor([1.0, 2.0]))
    >>> w.square().sum().backward()[w].tolist()
    [2.0, 4.0]
    """
    return new_parameter(t)


def buffer(t: Tensor[S, E]) -> Tensor[S, E]:
    """A copy of `t` that a module saves and loads but does not train, such as a running mean.

    >>> class Scaled(nn.Module):
    ...     def __init__(self) -> None:
    ...         self.scale = nn.buffer(tt.ones((3,)))
    >>> list(Scaled().state_dict()), Scaled().parameters()
    (['scale'], [])
    """
    return new_buffer(t)


def _dotted(prefix: str, name: object) -> str:
    return f"{prefix}.{name}" if prefix and name != "" else f"{prefix}{name}"


def _is_module(value: object) -> bool:
    return issubclass(type(value), Stateful) and hasattr(type(value), "_members")


def _is_member(value: object) -> bool:
    return _is_module(value) or is_owned(value)


def _is_plain(value: object) -> bool:
    """Whether to look inside it. An optimiser's tensors are not its holder's."""
    return not issubclass(type(value), Stateful)


def _parts(value: Any) -> Iterator[tuple[object, object, bool]]:
    """What a module or a holder holds: each part's name, the part, and whether a list, tuple or dict would show it."""
    holder = tree_node_of(type(value))
    if _is_module(value):
        yield from ((name, part, True) for name, part in value._members())
    elif holder is not None and _is_plain(value) and not is_table(value):
        items, attributes = holder.contents(value)
        if holder.base is set:
            items = dict.fromkeys([_UNNAMED], tuple(items))
        yield from ((key, part, issubclass(holder.base, list | tuple | dict)) for key, part in items.items())
        yield from (("" if name == "__wrapped__" else name, part, False) for name, part in attributes.items())


def _direct_members(root: "Module") -> tuple[list[tuple[str, object]], list[tuple[str, object]]]:
    """The members that attributes, lists, tuples and dicts lead to, once for each path; and the holders left aside."""
    members, aside = [], []

    def visit(name: str, value: object, above: tuple[int, ...]) -> None:
        if _is_member(value):
            members.append((name, value))
        elif _is_trainer(value, above):
            return
        for key, part, is_direct in _parts(value):
            if type(part) not in ATOMS and id(part) not in above:
                if is_direct:
                    visit(_dotted(name, key), part, (*above, id(part)))
                else:
                    aside.append((_dotted(name, key), part))

    visit("", root, (id(root),))
    return members, aside


def _is_trainer(value: object, modules: Container[int]) -> bool:
    """Whether an object holds an optimiser and one of these modules. Its other layers (a teacher) are its own."""
    holder = tree_node_of(type(value))
    if holder is None or not _is_plain(value):
        return False
    parts = holder.attributes(value).values()
    has_optimiser = any(not _is_plain(part) and not _is_module(part) for part in parts)
    return has_optimiser and any(id(part) in modules for part in parts)


def members_of(root: "Module") -> list[tuple[str, object]]:
    """A module and the modules, parameters and buffers below it, with their dotted names.

    A tied member has each of its names, as in PyTorch. But an object that is no list, tuple or dict may be a helper
    that only refers to the model, so through one a member is listed once, and only if nothing else leads to it.
    """
    members, pending = _direct_members(root)
    seen = {id(value): value for _, value in members}
    pending.reverse()
    in_sets = []
    while pending:
        name, value = pending.pop()
        if name.endswith(_UNNAMED):
            in_sets.append((name, value))
        elif id(value) not in seen and type(value) not in ATOMS:
            seen[id(value)] = value
            members += [(name, value)] if _is_member(value) else []
            pending += [(_dotted(name, key), part) for key, part, _ in _parts(value)][::-1]
    for name, value in in_sets:
        if any(is_owned(each) and id(each) not in seen for each, _ in inside(value)):
            raise TypeError(
                f"{type(root).__name__}: {name.removesuffix(f'.{_UNNAMED}')} is a set, whose layers and parameters "
                "have no order and so no names; keep them in a list"
            )
    return members


def replace_constants(module: "Module", change: Callable[[Tensor[Any, Any]], Tensor[Any, Any]]) -> None:
    """Replace a module's plain tensors by changed copies. A constant is the caller's own, so it is left as it is."""

    def is_own(value: object) -> bool:
        return value is module or _is_plain(value)

    def is_constant(value: object) -> bool:
        return isinstance(value, Tensor) and not is_owned(value)

    def moved(value: Any) -> Any:
        """Tuples are made anew; what can change is changed where it is, below."""
        if is_constant(value):
            return change(value)
        return (
            copied(value, moved, lambda each: each is value)
            if isinstance(value, tuple) and id(value) in holding
            else value
        )

    holding = leading_to(module, is_constant, is_own)
    for value in {id(each): each for each, _ in inside(module, is_own) if id(each) in holding}.values():
        holder = tree_node_of(type(value))
        if holder is not None and holder.is_mutable:
            items, attributes = holder.contents(value).mapped(moved)
            holder.set_items(value, items)
            for name, attribute in attributes.items():
                holder.set_attribute(value, name, attribute)
