"""What a module owns: every module and tensor that its attributes lead to, but for those of an optimiser."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, ClassVar, Literal, NamedTuple

from typedtensor.core.state.parameters import Role, is_quantized, new_buffer, new_parameter, role_of, set_frozen
from typedtensor.core.state.tree import (
    ATOMS,
    Stateful,
    dotted,
    flatten,
    is_standard,
    is_table,
    is_tensor,
    never,
    tree_node_of,
)
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.nn.arguments import flag
from typedtensor.shapes.errors import DTypeError

FUNCTIONS = (FunctionType, MethodType, partial)


def parameter(t: Tensor[S, E]) -> Tensor[S, E]:
    """A trainable copy of `t`. It always records, and a module that holds it saves it.

    >>> w = tt.nn.parameter(tt.tensor([1.0, 2.0]))
    >>> w.square().sum().backward()[w].tolist()
    [2.0, 4.0]
    """
    return new_parameter(t)


def buffer(t: Tensor[S, E], persistent: bool = True) -> Tensor[S, E]:
    """A copy of `t` that a module does not train, such as a running mean. Unless `persistent`, it is not saved.

    >>> class Scaled(nn.Module):
    ...     def __init__(self) -> None:
    ...         self.scale = nn.buffer(tt.ones((3,)))
    ...         self.cache = nn.buffer(tt.zeros((8, 3)), persistent=False)
    >>> list(Scaled().state_dict()), Scaled().parameters()
    (['scale'], [])
    """
    return new_buffer(t, flag("buffer", "persistent", persistent))


def freeze(weight: Tensor[S, E], frozen: bool = True) -> Tensor[S, E]:
    """Freeze one parameter, or thaw it, as `Module.freeze` does for all. It returns the parameter.

    >>> layer = nn.Linear(3, 2)
    >>> nn.freeze(layer.bias).is_recording, layer.weight.is_recording
    (False, True)
    """
    if role_of(weight) != "parameter":
        raise TypeError("freeze: needs a parameter; for another tensor, use detach() or trace()")
    if not flag("freeze", "frozen", frozen) and is_quantized(weight):
        raise DTypeError("freeze: a quantised matrix cannot train; widen it first with store_as(f32)")
    set_frozen(weight, bool(frozen))
    return weight


class Owner(Stateful):
    """What the search for members needs of a module."""

    # By its dotted name, the role of each place that held a buffer, or a parameter inside a container or a helper.
    # A plain tensor that is put in a buffer's place is then that buffer.
    _roles: tuple[tuple[str, Role], ...] = ()
    # Whether its function is a part of the model, so that the layers among the function's globals are too.
    _wraps_function: ClassVar[bool] = False

    def _members(self) -> Iterable[tuple[str, Any]]:
        """The values to search, with the name of each. The name "" adds nothing to its contents' names."""
        node = tree_node_of(type(self))
        return (vars(self) if node is None else node.attributes(self)).items()


# By a module's id, the roles that searches have found in its containers, which can be filled with no assignment. They
# are kept outside the module, so that a search changes nothing in it.
_SEEN_ROLES: dict[int, dict[str, Role]] = {}


def seen_roles(module: Owner) -> dict[str, Role]:
    return _SEEN_ROLES.get(id(module), {})


def _note_role(module: Owner, place: str, role: Role) -> None:
    if id(module) not in _SEEN_ROLES:
        weakref.finalize(module, _SEEN_ROLES.pop, id(module), None)
    _SEEN_ROLES.setdefault(id(module), {})[place] = role


class Member(NamedTuple):
    name: str
    value: Any
    role: Role | Literal["module", "plain"]


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _is_container(value: object) -> bool:
    """Whether its items are listed under each of their names, as a module's attributes are."""
    node = tree_node_of(type(value))
    return node is not None and issubclass(node.base, list | tuple | dict) and not issubclass(node.kind, Stateful)


def _name_of(path: tuple[Any, ...], position: int) -> str:
    """A key with no spelling that lasts, such as a tensor, gives way to a position."""
    by_address: object = object.__repr__
    return dotted(tuple(position if is_tensor(x) or type(x).__repr__ is by_address else x for x in path))


def parts_of(value: object) -> list[tuple[str, Any]]:
    """What a container or a helper holds, however deep in containers: tensors, modules, functions and other objects."""

    def is_part(each: object) -> bool:
        return type(each) not in ATOMS and each is not value and not _is_container(each)

    flat = flatten(value, is_part, enters=lambda each: not is_table(each), ties=never)
    if not flat.leaves:
        return []
    return [(_name_of(path, at), part) for at, (path, part) in enumerate(zip(flat.paths, flat.leaves, strict=True))]


def _attributes(module: Owner) -> Iterator[tuple[str, Any]]:
    for name, value in module._members():
        kind = type(value)
        if kind in ATOMS or name == "_roles" or (kind is tuple and ATOMS.issuperset(map(type, value))):
            continue
        if kind is not Tensor and _is_container(value):
            yield from ((_joined(name, inner), part) for inner, part in parts_of(value))
        else:
            yield name, value


def _global_names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _global_names(each))]


def _captured(function: Any, with_globals: bool) -> dict[str, object]:
    """What a function brings with it, by name."""
    if isinstance(function, MethodType):
        return {"": function.__self__}
    if isinstance(function, partial):
        return {"": function.func, "args": function.args, **function.keywords}
    code, cells = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            cells[name] = cell.cell_contents
    found = {"": vars(function).get("__wrapped__")}
    home = function.__globals__.get("__name__", "")
    if home.partition(".")[0] == "typedtensor":  # A transform of a layer leaves the layer's names as they are.
        return found if found[""] is not None else {"": next(filter(callable, cells.values()), None)}
    if is_standard(home):
        return found
    found |= cells
    found |= zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
    found |= function.__kwdefaults__ or {}
    return found | {name: function.__globals__.get(name) for name in _global_names(code) if with_globals}


class _Aside(NamedTuple):
    """Something that may only refer to a part of the model: a helper, a function, or what one of them holds."""

    name: str
    value: Any
    with_globals: bool = False
    is_captured: bool = False
    is_referred: bool = False  # Whether the way to it passes through a function or a trainer.


def _is_optimizer(value: object) -> bool:
    return issubclass(type(value), Stateful) and not issubclass(type(value), Owner)


class _Search:
    def __init__(self, root: Owner) -> None:
        self.root = root
        self.members: list[Member] = []
        self.aside: list[_Aside] = []
        self.roles: dict[str, Role] = {}
        self.referred: set[str] = set()
        self.visit("", root, (id(root),))
        if self.aside:
            self.visit_aside()

    def add(self, name: str, value: Any) -> None:
        if is_tensor(value):
            self.members.append(Member(name, value, role_of(value) or self.roles.get(name, "plain")))
        else:
            self.members.append(Member(name, value, "module"))
            for place, role in (*seen_roles(value).items(), *value._roles):
                self.roles[_joined(name, place)] = role

    def visit(self, name: str, module: Owner, above: tuple[int, ...]) -> None:
        self.add(name, module)
        for inner, part in _attributes(module):
            if is_tensor(part):
                self.add(_joined(name, inner), part)
                if "." in inner and (role := role_of(part)):
                    _note_role(module, inner, role)
            elif not issubclass(type(part), Owner):
                self.aside.append(_Aside(_joined(name, inner), part, module._wraps_function))
            elif id(part) not in above:
                self.visit(_joined(name, inner), part, (*above, id(part)))

    def visit_aside(self) -> None:
        seen = {id(member.value): member.value for member in self.members}
        direct = {id(member.value) for member in self.members if member.role == "module"}
        pending, sets = self.aside[::-1], []
        late: list[_Aside] = []  # What functions capture is named after all else.
        while pending or late:
            name, value, with_globals, is_captured, is_referred = pending.pop() if pending else late.pop(0)
            # The plain tensors that a function captures are its data, and not the model's.
            if id(value) in seen or (is_captured and is_tensor(value) and role_of(value) is None):
                continue
            seen[id(value)], kind = value, type(value)
            if is_tensor(value):
                self.add(name, value)
                self.referred |= {name} if is_referred else set()
            elif issubclass(kind, FUNCTIONS):
                parts = parts_of(_captured(value, with_globals))
                parts = [(inner, part) for inner, part in parts if id(part) not in seen and not self._holds_root(part)]
                late += [_Aside(_joined(name, at.lstrip(".")), part, with_globals, True, True) for at, part in parts]
            elif issubclass(kind, Owner):
                self.add(name, value)
                parts, wraps = list(_attributes(value)), value._wraps_function
                pending += [_Aside(_joined(name, at), part, wraps, False, is_referred) for at, part in parts[::-1]]
            elif issubclass(kind, set | frozenset):
                sets.append((name, value))
            elif not issubclass(kind, Stateful):
                parts = parts_of(value)
                is_referred |= any(_is_optimizer(x) for _, x in parts) and any(id(x) in direct for _, x in parts)
                pending += [_Aside(_joined(name, at), x, False, is_captured, is_referred) for at, x in parts[::-1]]
        for name, value in sets:
            held = () if is_table(value) else flatten(tuple(value)).leaves
            if any(role_of(each) and id(each) not in seen for each in held):
                raise TypeError(
                    f"{type(self.root).__name__}: {name} is a set, whose layers and parameters have no order and so no "
                    "names; keep them in a list"
                )

    def _holds_root(self, value: object) -> bool:
        """A function inside a part of a model often captures the whole, which does not make that the part's."""
        return bool(flatten(value, lambda each: each is self.root, enters=lambda each: not is_table(each)).leaves)


def members_of(root: Owner) -> list[Member]:
    """A module and the modules and tensors below it, with their dotted names.

    A tied member has each of its names, as in PyTorch. But a function, or an object that is no list, tuple or dict,
    may only refer to the model, so through one a member is listed once, and only if nothing else leads to it.
    """
    return _Search(root).members


def referred_names(root: Owner) -> set[str]:
    """Of the tensors that only a function leads to, or a trainer: an object with an optimiser and part of the model."""
    return _Search(root).referred


def change_tensors(
    members: Iterable[Member], in_place: Callable[[AnyTensor], None], copy: Callable[[Member], AnyTensor]
) -> None:
    """Change each parameter and buffer in place, and replace each other tensor, which is the caller's own."""
    members = list(members)
    tensors = {id(each.value): each for each in members if each.role != "module"}
    copies = {key: copy(each) for key, each in tensors.items() if role_of(each.value) is None}
    for key in (key for key in tensors if key not in copies):
        in_place(tensors[key].value)
    replace_tensors(members, copies)


def replace_tensors(members: Iterable[Member], replacements: dict[int, AnyTensor]) -> None:
    """Put a new tensor wherever the modules among `members` hold the one with that id."""
    visited: dict[int, object] = {}

    def replaced(value: Any) -> Any:
        node = tree_node_of(type(value))
        if node is None or _is_optimizer(value) or id(value) in visited or is_table(value):
            return replacements.get(id(value), value)
        if node.is_mutable:
            visited[id(value)] = value
        old = node.contents(value)
        new = old.mapped(replaced)
        has_new_items = any(old.items[key] is not item for key, item in new.items.items())
        if not node.is_mutable and has_new_items:
            return node.made(lambda: new, id)
        if has_new_items:
            node.set_items(value, new.items)
        for name, attribute in new.attributes.items():
            if attribute is not old.attributes[name]:
                node.set_attribute(value, name, attribute)
        return value

    for member in members if replacements else ():
        if member.role == "module":
            replaced(member.value)
