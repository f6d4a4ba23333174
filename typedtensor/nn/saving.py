"""Which of a module's tensors are in its state, and how each takes its value back."""

from collections.abc import Set

from typedtensor.core.autograd.tape import Leaf
from typedtensor.core.ops.makers import zeros_like
from typedtensor.core.state.parameters import role_of
from typedtensor.core.state.state_dicts import (
    State,
    Unmatched,
    is_marked_plain,
    mark_plain,
    overwrite,
    require_state,
    snapshot,
)
from typedtensor.core.tensor import AnyTensor
from typedtensor.nn.members import Member, replace_tensors
from typedtensor.runtime.interrupts import uninterrupted


def saved_members(members: list[Member]) -> list[Member]:
    return [member for member in members if member.role not in ("module", "transient")]


def saved_state(members: list[Member]) -> dict[str, AnyTensor]:
    saved = saved_members(members)
    state = snapshot({member.name: member.value for member in saved})
    for member in saved:
        if member.role == "plain":
            mark_plain(state[member.name])
    return state


def _is_replaced(tensor: AnyTensor) -> bool:
    """A plain tensor may be the caller's own, or a view of it, so it is not written. One that is traced is trained."""
    return role_of(tensor) is None and not isinstance(tensor._node, Leaf)


def _unmade(members: list[Member], state: State) -> dict[str, tuple[object, str]]:
    """The module and the attribute for each plain tensor that the saved model made in a call, and this one has not."""
    modules = {member.name: member.value for member in members if member.role == "module"}
    places = {name: name.rpartition(".")[::2] for name, value in state.items() if is_marked_plain(value)}
    return {
        name: (modules[owner], attribute)
        for name, (owner, attribute) in places.items()
        if owner in modules and attribute.isidentifier() and getattr(modules[owner], attribute, None) is None
    }


def load_state(members: list[Member], state: State, strict: bool, stored: Set[AnyTensor], assign: bool) -> Unmatched:
    require_state("load_state_dict", state)
    state, saved = dict(state), saved_members(members)
    given = {id(each.value): each.value for each in saved if each.name in state}
    new = {key: zeros_like(value) for key, value in given.items() if _is_replaced(value)}
    targets = {name: new.get(id(value), value) for name, value, role in saved if role != "plain" or id(value) in given}
    unmade = _unmade(members, state)
    targets |= {name: zeros_like(state[name]).to(saved[0].value.device if saved else "cpu") for name in unmade}
    with uninterrupted():
        unmatched = overwrite("load_state_dict", targets, state, strict, stored, assign)
        replace_tensors(members, new)
        for name, (module, attribute) in unmade.items():
            setattr(module, attribute, targets[name])
    return unmatched
