"""Whose sizes an inferred dim speaks of.

The dims of a class's attributes are named after the parameters of its constructor, and those of a function's result
after the function's. Seen from outside, they are put in terms of the arguments. An instance's type carries the
arguments that it was made with.
"""

import ast
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mypy import nodes
from mypy.argmap import map_actuals_to_formals
from mypy.expandtype import expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.types import CallableType, FunctionLike, Instance, TupleType, Type, get_proper_type

from typedtensor.mypy_plugin import notes
from typedtensor.mypy_plugin.dim_trees import carried, carrying, has_dims, resized
from typedtensor.mypy_plugin.from_types import identity_of
from typedtensor.mypy_plugin.inferred import LENGTH, Kind, Origin, extended, origin_of
from typedtensor.mypy_plugin.labels import labelled, meaning
from typedtensor.mypy_plugin.statements import is_self
from typedtensor.mypy_plugin.type_trees import is_tensor, present
from typedtensor.shapes.dims import VARYING, Unknown
from typedtensor.shapes.facts import Equation
from typedtensor.shapes.polynomials import PLAIN_INT, Atom, Polynomial, Size, rebuilt

if TYPE_CHECKING:
    from typedtensor.mypy_plugin.site import Site

# What an instance's type may carry besides its constructor's arguments.
NAME = "its name"
# The topics of a class's notes.
BASE, FACTS, SIZED = "base", "facts", "sized"
DEFAULT = "default of {}"  # That of a function's note on a parameter.


def arguments_of(
    site: "Site", function: nodes.FuncDef, call: nodes.CallExpr, skip: int = 0
) -> dict[str, nodes.Expression]:
    """The expression given for each parameter after the first `skip`, or the number that it has by default."""
    signature = function.type
    if not isinstance(signature, CallableType):
        return {}
    kinds, names = signature.arg_kinds[skip:], signature.arg_names[skip:]
    actuals = map_actuals_to_formals(
        call.arg_kinds, call.arg_names, kinds, names, lambda at: site.type_of(call.args[at])
    )
    found: dict[str, nodes.Expression] = {}
    for name, kind, given in zip(names, kinds, actuals, strict=True):
        if name and len(given) == 1 and not kind.is_star() and not call.arg_kinds[given[0]].is_star():
            found[name] = call.args[given[0]]
        elif name and not given and (default := notes.read(site.checker, function, DEFAULT.format(name))):
            found[name] = nodes.TempNode(default, context=call)
    return found


def described(site: "Site", argument: nodes.Expression) -> Type | None:
    """An argument as a type that keeps what is known of the sizes in it, if there may be any."""
    if isinstance(argument, nodes.LambdaExpr):
        return None
    value, typ = site.arguments.value(argument, is_size=True), get_proper_type(site.type_of(argument))
    if isinstance(value, list):
        value = tuple(value)
    members = value if type(value) is tuple else (value,)
    if members and all(type(member) in (int, Polynomial) for member in members):
        return site.writer.type_of(value)
    if isinstance(typ, Instance) and not is_tensor(typ) and not isinstance(value, bool | float | str):
        holder = site.arguments.holder(argument)
        return carrying(typ, {NAME: labelled(holder)}) if origin_of(holder) else typ
    return typ if has_dims(typ) or isinstance(typ, FunctionLike) else None


def size_within(site: "Site", typ: Type, steps: Sequence[str], kind: Kind) -> Size:
    """The size that lies some steps on from a value that `described` gave the type of."""
    proper = get_proper_type(present(typ))
    if not steps:
        size = meaning(carried(proper)[NAME]) if NAME in carried(proper) else site.reader.dim(proper)
        return VARYING if isinstance(size, Unknown) or size is PLAIN_INT else size
    step, *rest = steps
    if isinstance(proper, Instance) and is_tensor(proper):
        index = _index(rest[0]) if step == ".shape" and len(rest) == 1 else 0 if step == LENGTH else None
        size = VARYING if index is None else site.arguments.item(site.reader.shape(proper.args[0]), index)
        return size if isinstance(size, int | Polynomial) else VARYING
    if isinstance(proper, TupleType):
        index = _index(step)
        if step == LENGTH:
            return proper.length()
        fields = proper.partial_fallback.type.metadata.get("namedtuple", {}).get("fields", [])
        index = fields.index(step[1:]) if step[1:] in fields else index
        is_inside = index is not None and -proper.length() <= index < proper.length()
        return size_within(site, proper.items[index], rest, kind) if index is not None and is_inside else VARYING
    held = carried(proper)
    if isinstance(proper, Instance) and step[1:] in proper.type.type_vars and not rest:
        return size_within(site, proper.args[proper.type.type_vars.index(step[1:])], (), kind)
    if step[1:] in held:
        return size_within(site, held[step[1:]], rest, kind)
    return extended(meaning(held.get(NAME, proper)), *steps, kind=kind)


def _index(step: str) -> int | None:
    index = ast.literal_eval(step[1:-1]) if step.startswith("[") else None
    return index if isinstance(index, int) else None


class Translation:
    """Puts the sizes of an object, and of a call of a function, in the terms of the code at `site`.

    Where it is not known what the object was made with, its sizes are named after it, and are of the given `kind`.
    """

    def __init__(
        self, site: "Site", receiver: Instance | None, expression: nodes.Expression | None, kind: Kind
    ) -> None:
        self._site, self._receiver, self._expression, self._kind = site, receiver, expression, kind
        self._is_self = is_self(expression)
        self._classes = {info.fullname: info for info in receiver.type.mro} if receiver else {}
        self._function = ""
        self._arguments: Mapping[str, nodes.Expression] = {}
        self._variables: dict[str, Type] = {}
        for info in self._classes.values() if receiver else ():
            if receiver and info.type_vars:
                given = map_instance_to_supertype(receiver, info).args
                self._variables |= dict(zip(map(identity_of, info.defn.type_vars), given, strict=False))

    def calling(self, function: str, arguments: Mapping[str, nodes.Expression], variables: Mapping[str, Type]) -> None:
        self._function, self._arguments = function, arguments
        self._variables |= variables

    def size(self, size: Size) -> Size:
        return rebuilt(size, self._atom)

    def type(self, typ: Type, owner: nodes.TypeInfo | None = None) -> Type:
        """`owner` is the class that the type was found in."""
        receiver = self._receiver and owner and owner.type_vars and map_instance_to_supertype(self._receiver, owner)
        # mypy has put the class's variables in, but not in what types carry.
        return resized(typ, self.size, (lambda held: expand_type_by_instance(held, receiver)) if receiver else None)

    def _atom(self, atom: Atom) -> Size | None:
        origin = atom.source
        if atom.identity in self._variables and not (isinstance(origin, Origin) and origin.path):
            return size_within(self._site, self._variables[atom.identity], (), self._kind)
        if not isinstance(origin, Origin):
            return None
        if not origin.path:  # A variable of the function that no argument tells.
            return VARYING if self._function and atom.identity.startswith(self._function) else None
        if origin.scope == self._function:
            argument = None if origin.line else self._arguments.get(origin.path[0])
            typ = argument and described(self._site, argument)
            return size_within(self._site, typ, origin.path[1:], origin.kind) if typ else VARYING
        return self._of_object(origin) if self._receiver and origin.scope in self._classes else None

    def _of_object(self, origin: Origin) -> Size | None:
        root, *steps = origin.path
        for info in self._classes.values() if root != "self" else ():
            base = notes.read(self._site.checker, info, BASE)
            if isinstance(base, Instance) and base.type.fullname == origin.scope and root in carried(base):
                return self.size(size_within(self._site, carried(base)[root], steps, origin.kind))
        if self._is_self:
            return None
        steps = steps if root == "self" else [f".{root}", *steps]
        constructor = self._receiver and self._receiver.type.get_containing_type_info("__init__")
        is_given = constructor and (root == "self" or constructor.fullname == origin.scope) and not origin.line
        held = carried(self._receiver) if self._receiver and is_given else {}
        if steps and steps[0][1:] in held:
            return size_within(self._site, held[steps[0][1:]], steps[1:], origin.kind)
        holder: Any = self._expression and self._site.arguments.holder(self._expression)
        # No assert could speak of an argument that the object has not kept.
        is_kept = self._receiver and steps and self._receiver.type.get(steps[0][1:])
        return extended(holder, *steps, kind=max(self._kind, origin.kind) if is_kept else Kind.OPEN)


def facts_of(site: "Site", typ: Type | None, expression: nodes.Expression) -> list[Equation]:
    """What the constructors of an object's class assert."""
    instance = get_proper_type(typ)
    if not isinstance(instance, Instance) or instance.type.module_name == "builtins" or is_tensor(instance):
        return []
    equations = [
        each for info in instance.type.mro for each in notes.to_equations(notes.read(site.checker, info, FACTS))
    ]
    if not equations:
        return []
    translation = Translation(site, instance, expression, Kind.NAMED)
    pairs = [(translation.size(left), translation.size(right)) for left, right in equations]
    return [pair for pair in pairs if not any(isinstance(size, Unknown) for size in pair)]


def made_with(site: "Site", made: Instance, call: nodes.CallExpr, keeps_numbers: bool = True) -> Instance:
    """An instance's type, carrying the arguments of its constructor."""
    constructor = made.type.get_method("__init__")
    given = arguments_of(site, constructor, call, skip=1) if isinstance(constructor, nodes.FuncDef) else {}
    kept = {
        name: each
        for name, each in given.items()
        if keeps_numbers or not isinstance(each, nodes.IntExpr | nodes.TempNode)
    }
    return carrying(made, {name: typ for name, each in kept.items() if (typ := described(site, each))})
