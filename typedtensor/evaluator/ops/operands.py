"""Turning a call's values into a rule's arguments."""

import inspect
from enum import Enum, auto
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.choices import present
from typedtensor.evaluator.values.objects import (
    ITEMS,
    Array,
    Choice,
    Class,
    Condition,
    Counter,
    List,
    Many,
    Opaque,
    Range,
    Tensor,
    Value,
    alternatives,
)
from typedtensor.evaluator.values.symbols import OpenShape
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dims import ANYTHING, UNKNOWN, Repeated, Symbolic
from typedtensor.shapes.dtypes import Floating
from typedtensor.shapes.errors import Undecided
from typedtensor.shapes.polynomials import Polynomial
from typedtensor.shapes.registry import Rule


class Role(Enum):
    """What a parameter takes, which is what an unknown argument is taken for."""

    TENSOR = auto()
    TENSORS = auto()
    OPERAND = auto()  # A tensor or a number.
    SIZE = auto()
    SHAPE = auto()
    KEY = auto()
    LAYER = auto()
    DATA = auto()  # Numbers in nested lists.
    OTHER = auto()


_ROLES = {"shape": Role.SHAPE, "key": Role.KEY, "layer": Role.LAYER, "data": Role.DATA} | dict.fromkeys(
    ("kernel", "stride", "padding", "output_padding", "dilation", "factor", "offset"), Role.SIZE
)


class Parameters(NamedTuple):
    positional: list[str]
    roles: dict[str, Role]
    required: frozenset[str]
    rest: str | None  # The name of `*args`.
    takes_any_keyword: bool
    gives_tensor: bool


@cache
def parameters_of(rule: Rule) -> Parameters:
    signature = inspect.signature(rule)
    every = list(signature.parameters.values())
    named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return Parameters(
        [each.name for each in named if each.kind is not each.KEYWORD_ONLY],
        {each.name: _role(each) for each in every},
        frozenset(each.name for each in named if each.default is each.empty),
        next((each.name for each in every if each.kind is each.VAR_POSITIONAL), None),
        any(each.kind is each.VAR_KEYWORD for each in every),
        inspect.formatannotation(signature.return_annotation).strip("'").rpartition(".")[2] == "Spec",
    )


def _role(parameter: inspect.Parameter) -> Role:
    text = inspect.formatannotation(parameter.annotation).strip("'")
    if "Spec" in text or "Operand" in text:
        if "float" in text or "Operand" in text:
            return Role.OPERAND
        return Role.SIZE if "int" in text else Role.TENSORS if "[" in text else Role.TENSOR
    if parameter.name in _ROLES:
        return _ROLES[parameter.name]
    return Role.SIZE if text in ("int", "int | None") and parameter.name != "axis" else Role.OTHER


class Fork(Exception):
    """An argument depends on a test, so the rule must be run for each way of it."""

    def __init__(self, condition: Condition) -> None:
        self.condition = condition


class ndarray:
    """What a rule gets for an array, so that its message names one."""


class Reader:
    """Reads one call's arguments, and notes what it met."""

    def __init__(self, ev: Machine) -> None:
        self.ev = ev
        self.operands: list[Value] = []  # Those that may have a lineage.
        self.tensors: list[Tensor] = []
        self.numbers: list[int] = []
        self.flags: list[Condition] = []
        self.unknowns: list[Opaque] = []
        self.has_open_shape = False
        self.is_vague = False  # Whether some argument may not be of the kind that the rule is written for.

    def read(self, value: Value, role: Role, is_optional: bool = False) -> Any:
        if type(value) is Tensor:
            return self._tensor(value)
        found = self._read(value, role, is_optional)
        if type(found) is not Tensor and (
            role is Role.TENSOR or (isinstance(found, Symbolic | str | None) and type(found) is not Polynomial)
        ):
            self.is_vague = True
        return found

    def _read(self, value: Value, role: Role, is_optional: bool) -> Any:
        kind = type(value)
        if kind is int:
            self.numbers.append(value)
            return value
        if role is Role.LAYER and kind is not Choice:
            self.numbers += [each for each in value if type(each) is int]
            return value
        if kind is Choice:
            return self._choice(value, role, is_optional)
        if value is None and not is_optional and role in (Role.TENSOR, Role.OPERAND, Role.SIZE, Role.SHAPE):
            raise Undecided  # Most likely it is set somewhere that was not seen.
        if kind is tuple or kind is Many:
            return self._sequence(value, role, tuple)
        if kind is List:
            return self._list(self.ev.read(value, ITEMS), role)
        if kind is slice:
            return slice(*(self.read(each, Role.SIZE, True) for each in (value.start, value.stop, value.step)))
        if kind is Opaque:
            return self._opaque(value, role)
        if kind is OpenShape:
            shape = self.ev.knowledge.shape(value)
            self.has_open_shape |= type(shape) is OpenShape
            return shape
        if kind is Array and role in (Role.OPERAND, Role.TENSOR):
            return (1.0 if is_kind(value.dtype, Floating) else UNKNOWN) if value.is_scalar else ndarray()
        if kind is Class and value.axis:
            return value.axis
        if kind is Range and isinstance(value.step, int) and value.step > 0:
            return Repeated(0, (value.stop - value.start + value.step - 1) // value.step)
        is_plain = (
            value is None or value is Ellipsis or isinstance(value, int | float | complex | str | type | Symbolic)
        )
        return value if is_plain else 0 if kind is Counter else ANYTHING

    def _tensor(self, tensor: Tensor) -> Tensor:
        self.operands.append(tensor)
        known = self.ev.knowledge
        shape: Any = tensor.shape
        if type(shape) is not tuple:
            shape = known.shape(shape)
            self.has_open_shape |= type(shape) is not tuple
        if type(shape) is tuple:
            self.numbers += [dim for dim in shape if type(dim) is int]
            # Only a literal 1 stretches.
            if known.truths and any(type(dim) is Polynomial and known.is_one(dim) for dim in shape):
                shape = tuple(1 if type(dim) is Polynomial and known.is_one(dim) else dim for dim in shape)
        self.tensors.append(tensor if shape is tensor.shape else tensor.like(shape, tensor.dtype))
        return self.tensors[-1]

    def _choice(self, value: Choice, role: Role, is_optional: bool) -> Any:
        found = self.ev.settled(value)
        found = found if is_optional or role is Role.KEY else present(found)
        if type(found) is not Choice:
            return self.read(found, role, is_optional)
        if role is Role.OTHER and all(type(each) is bool for each in alternatives(found)):
            self.flags.append(found.condition)
            return ANYTHING
        raise Fork(found.condition)

    def _list(self, items: Value, role: Role) -> Any:
        if type(items) is Choice:
            if items.condition.is_free:
                raise Fork(items.condition)
            items = self.ev.joined(items)
        return self._sequence(items, role, list) if type(items) in (tuple, Many) else ANYTHING

    def _sequence(self, items: Value, role: Role, make: type) -> Any:
        inner = {Role.SHAPE: Role.SIZE, Role.TENSORS: Role.TENSOR}.get(role, role)
        if type(items) is tuple:
            return make([self.read(each, inner, role in (Role.KEY, Role.DATA, Role.OTHER)) for each in items])
        if role is Role.SHAPE:
            before, after = (self._sequence(each, role, tuple) for each in (items.before, items.after))
            self.has_open_shape = True
            return OpenShape(before, self.ev.unknown().as_tensor().shape.lead, after)  # type: ignore[attr-defined]
        member = self.ev.summary().all((items.item, *items.before, *items.after))
        return Repeated(self.read(member, inner), items.length)

    def _opaque(self, value: Opaque, role: Role) -> Any:
        self.operands.append(value)
        if role is Role.SIZE or (role is Role.KEY and int in value.parts):
            return value.as_size()
        if role is Role.DATA and value.item_kind:
            return Repeated(value.item_kind(1), value.length())
        if value.kind is float and role in (Role.OPERAND, Role.DATA, Role.OTHER):
            return 1.0
        if value.kind is Real or (role is Role.OPERAND and value.is_number and not value.is_tensor):
            return UNKNOWN
        self.unknowns.append(value)
        if role is Role.SHAPE:
            return self.read(self.ev.unknown().as_tensor().shape, role)
        if role is Role.TENSORS:
            return Repeated(self._tensor(self.ev.unknown().as_tensor()))
        if value.is_failed or (role not in (Role.TENSOR, Role.OPERAND) and not value.is_tensor) or value.kind:
            return ANYTHING
        value.is_tensor |= role is Role.TENSOR and not value.birth.is_many
        return self._tensor(value.as_tensor())
