"""Assigning to a module's attributes, which never takes a parameter or a buffer out of the model unasked."""

import weakref
from types import MemberDescriptorType
from typing import Any

from typedtensor.core.autograd.tape import WRITES, Leaf, Record
from typedtensor.core.dispatch import is_tracing
from typedtensor.core.state.parameters import (
    Owned,
    is_frozen,
    is_parameter,
    new_parameter,
    owned_identity,
    role_of,
    set_frozen,
)
from typedtensor.core.state.state_dicts import overwrite
from typedtensor.core.state.tree import MISSING, Stateful, is_tensor, tree_node_of
from typedtensor.core.tensor import AnyTensor
from typedtensor.nn.members import Member, Owner, members_of, parts_of, seen_roles


def _sources(tensor: AnyTensor) -> list[Leaf]:
    """Where the tensor's gradient would go."""
    seen: set[Leaf | Record] = set()
    pending = [tensor._node]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += node.parents if isinstance(node, Record) else []
    return [node for node in seen if isinstance(node, Leaf)]


def _is_gone(source: Leaf) -> bool:
    return isinstance(source, Owned) and source.tensor() is None


def _is_unheld(source: Leaf) -> bool:
    return isinstance(source, Owned) and (source.is_new or (source.holder is not None and source.holder() is None))


def _is_lost(source: Leaf) -> bool:
    """Whether it is a parameter that nothing ever held, and so that nothing can train."""
    return isinstance(source, Owned) and source.is_new and _is_gone(source)


def assigned(module: Owner, name: str, value: Any) -> Any:
    """What to store for `module.name = value`."""
    is_slot = type(getattr(type(module), name, None)) is MemberDescriptorType
    old: Any = getattr(module, name, MISSING) if is_slot else vars(module).get(name, MISSING)
    if is_parameter(old):
        value = _in_place_of(f"{type(module).__name__}.{name}", old, value)
    elif old is MISSING and is_tensor(value) and isinstance(value._node, Record) and role_of(value) is None:
        sources = _sources(value)  # `nn.parameter(t) * 0.02` means a parameter that starts as `t * 0.02`.
        if sources and all(map(_is_lost, sources)):
            value = new_parameter(value)
    is_holder = tree_node_of(type(value)) is not None and not issubclass(type(value), Stateful)
    inside = [(f"{name}.{inner}".rstrip("."), part) for inner, part in parts_of(value)] if is_holder else []
    buffers = [(name, each) for each in (old, value) if not is_parameter(each)]
    roles = {place: role for place, part in (*buffers, *inside) if (role := role_of(part))}
    if not roles.items() <= dict(module._roles).items():
        vars(module)["_roles"] = tuple((dict(module._roles) | roles).items())
    for place, part in [(name, value), *inside]:
        _note_place(module, place, part)
    return value


def _note_place(module: Owner, place: str, part: Any) -> None:
    if is_tensor(part) and (identity := owned_identity(part)):
        identity.path, identity.holder, identity.is_new = place, weakref.ref(module), False
    elif issubclass(type(part), Owner):
        for name, value, role in reversed(members_of(part)):
            if role == "parameter" and (identity := owned_identity(value)):
                identity.path = f"{place}.{name}"


def forget(module: Owner, name: str) -> None:
    """Follow `del module.name`."""
    if module._roles:
        vars(module)["_roles"] = tuple(each for each in module._roles if each[0].partition(".")[0] != name)
    for place in [each for each in seen_roles(module) if each.partition(".")[0] == name]:
        del seen_roles(module)[place]


def _in_place_of(place: str, old: AnyTensor, value: Any) -> Any:
    """The parameter that has `value`. Where it can be, that is the old one, which optimisers know."""
    identity = owned_identity(old)
    assigned_at = identity.assigned_at if identity and value is old and not is_tracing() else None
    # After `p *= 0.5`, which writes and then assigns, the last write is a later one.
    if assigned_at is not None and WRITES.last_write(old._data) <= assigned_at:
        raise RuntimeError(
            f"{place}: an assignment changed this parameter in place, so assigning it back restores nothing; "
            "keep a detach().clone() of the old value"
        )
    if value is None or role_of(value) is not None:
        return value
    way_out = "to hold it as it is, `del` the attribute first"
    if not is_tensor(value):
        raise TypeError(f"{place}: it is a parameter, so it needs a Tensor, got {type(value).__name__}; {way_out}")
    if any(each is not old._identity and not _is_gone(each) for each in _sources(value)):
        raise RuntimeError(
            f"{place}: assigning to a parameter only sets its value, which would drop this tensor's gradient; "
            f"assign its detach(), or, {way_out}"
        )
    if (value.shape, value.dtype, value.device) != (old.shape, old.dtype, old.device):
        new = new_parameter(value)
        set_frozen(new, is_frozen(old))
        return new
    overwrite(place, {"value": old}, {"value": value})
    if identity and not is_tracing() and old.device != "meta":
        identity.assigned_at = WRITES.clock
    return old


def require_none_lost(root: Owner, members: list[Member]) -> None:
    """Raise if a tensor that was meant to train is no parameter."""
    for name, value, role in members:
        if role == "module" or role_of(value) is not None:
            continue
        if role == "parameter":
            raise RuntimeError(
                f"{type(root).__name__}: {name} was a parameter, and a plain tensor has taken its place; "
                "write into the parameter, or wrap the new value in nn.parameter"
            )
        sources = _sources(value) if isinstance(value._node, Record) else []
        held = {getattr(each.value, "_identity", None) for each in members if sources and each.role == "parameter"}
        if (sources and all(each not in held and _is_unheld(each) for each in sources)) or any(map(_is_lost, sources)):
            raise RuntimeError(
                f"{type(root).__name__}: {name} was computed from a parameter that the model does not hold, which "
                "would never train; write nn.parameter(t * 0.02) for nn.parameter(t) * 0.02, or detach() it"
            )
