"""The evaluator's value for a call, as a type. This serves where mypy's types do not tell a rule enough."""

from collections.abc import Iterator
from typing import Any

from mypy.types import Instance, TupleType, Type, TypeVarType, UnpackType, get_proper_type

from typedtensor.evaluator.values.symbols import OpenShape
from typedtensor.mypy_plugin.calls.sites import Call
from typedtensor.mypy_plugin.types.reading import GenericShape
from typedtensor.mypy_plugin.types.trees import is_tensor, parts
from typedtensor.shapes.axes import SymbolicName, name_of
from typedtensor.shapes.dims import UNKNOWN
from typedtensor.shapes.dtypes import DTYPES
from typedtensor.shapes.facts import rebuilt
from typedtensor.shapes.polynomials import Atom, Polynomial, Size
from typedtensor.shapes.spec import Spec


def evaluated_value(call: Call) -> Spec | tuple[Spec, ...] | None:
    value = call.verdicts.value_of(call.context)
    if isinstance(value, Spec):
        return _Translation(call).spec(value)
    is_tensors = type(value) is tuple and all(isinstance(each, Spec) for each in value)
    return tuple(map(_Translation(call).spec, value)) if is_tensors else None


def evaluated_type(call: Call) -> Type | None:
    return None if (value := evaluated_value(call)) is None else call.writer.type_of(value)


class _Translation:
    """From the evaluator's symbols to the declared dims that are in sight. Any other dim is `Any`."""

    def __init__(self, call: Call) -> None:
        expressions = [*call.operands[-1:], *(each for each in call.as_written()[0] if not call.is_spread(each))]
        types = list(map(call.type_of, expressions))
        function, reader = call.checker.function, call.reader
        self._dims: dict[str, Size] = {}
        self._leads: dict[str, UnpackType] = {}
        self._dtypes: dict[str, Any] = {str(dtype): dtype for dtype in DTYPES}
        for part in parts(*types, *([function.type] if function and function.type else [])):
            if isinstance(part, UnpackType):
                self._leads[f"*{getattr(part.type, 'name', '')}"] = part
            elif isinstance(part, Instance | TypeVarType) and not getattr(part, "args", ()):
                if isinstance(value := reader.type_argument(part), Polynomial):
                    self._dims[str(value)] = value
                elif isinstance(value, type):
                    self._dtypes[str(value)] = value
        # The evaluator has 32 or `Rows=32` where mypy has `Any` or `Rows`.
        self._numbers: dict[str, Size] = {}
        self._new_names = {str(each): each.dim for each in map(reader.value, types) if isinstance(each, SymbolicName)}
        for expression, typ in zip(expressions, types, strict=True):
            for own, dim in _paired_dims(call, call.verdicts.value_of(expression), typ):
                self._numbers.setdefault(repr(own), dim)
                self._new_names.pop(str(name_of(own)), None)

    def spec(self, tensor: Spec) -> Spec:
        return Spec(self._shape(tensor.shape), self._dtypes.get(str(tensor.dtype), UNKNOWN))

    def _shape(self, shape: Any) -> Any:
        if isinstance(shape, OpenShape) and (lead := self._leads.get(str(shape.lead))):
            return GenericShape(lead, self._shape(shape.first), self._shape(shape.last))
        return tuple(map(self._dim, shape)) if isinstance(shape, tuple) else UNKNOWN

    def _dim(self, dim: Size) -> Size:
        if str(name_of(dim)) in self._new_names:
            return self._new_names[str(name_of(dim))]
        if isinstance(dim, int):
            return self._numbers.get(repr(dim), int(dim))
        return rebuilt(dim, self._atom) if isinstance(dim, Polynomial) else UNKNOWN

    def _atom(self, atom: Atom) -> Size:
        return UNKNOWN if atom.source.vagueness else self._dims.get(atom.label, UNKNOWN)


def _paired_dims(call: Call, value: Any, typ: Type) -> Iterator[tuple[Size, Size]]:
    """Each dim of a tensor, as the evaluator has it and as its type does."""
    tensor = get_proper_type(typ)
    if (
        isinstance(value, Spec)
        and isinstance(value.shape, tuple)
        and isinstance(tensor, Instance)
        and is_tensor(tensor)
    ):
        shape = get_proper_type(tensor.args[0])
        dims = map(call.reader.dim, shape.items) if isinstance(shape, TupleType) else [UNKNOWN] * len(value.shape)
        yield from zip(value.shape, dims, strict=False)
