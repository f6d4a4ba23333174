"""Types as values. An annotation is an expression, and this is what its subscripts and strings mean."""

import ast
from collections.abc import Iterator
from typing import Any

from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.syntax import parameters_of
from typedtensor.evaluator.values.objects import ITEMS, Applied, External, Function, List, Scope, TypeVariable, Value
from typedtensor.shapes import dtypes
from typedtensor.shapes.dims import Symbolic

ANY = External("typing.Any")
INT = External("builtins.int")
LITERAL = External("typing.Literal")
TUPLE = External("builtins.tuple")
UNION = External("typing.Union")
TENSOR = External("typedtensor.Tensor")
SPARSE = External("typedtensor.Sparse")
_TRANSPARENT = {f"typing.{name}" for name in ("Final", "ClassVar", "Annotated", "Unpack", "Required", "NotRequired")}
_SYNONYMS = {
    External(f"typing.{name}"): External(f"builtins.{name.lower()}") for name in ("Tuple", "List", "Dict", "Type")
}


def apply_type(origin: Value, index: Value) -> Value:
    """`origin[index]`."""
    given = index if type(index) is tuple else (index,)
    arguments = tuple(each.cells[ITEMS] if type(each) is List else each for each in given)
    if type(origin) is Applied:
        return substituted(origin, dict(zip(variables_in(origin), arguments, strict=False)))
    if type(origin) is External:
        if origin.path in _TRANSPARENT and arguments:
            return arguments[0]
        if origin.path == "typing.Optional":
            return Applied(UNION, (*arguments, None))
        origin = _SYNONYMS.get(origin, origin)
    return Applied(origin, arguments)


def parts_of(form: Value) -> Iterator[Value]:
    yield form
    for part in (form.origin, *form.arguments) if type(form) is Applied else form if type(form) is tuple else ():
        yield from parts_of(part)


def variables_in(form: Value) -> list[TypeVariable]:
    found = (part for part in parts_of(form) if type(part) is TypeVariable and part.kind != "NewType")
    return list(dict.fromkeys(found))


def substituted(form: Value, values: dict[TypeVariable, Value]) -> Value:
    if type(form) is Applied:
        return Applied(form.origin, substituted(form.arguments, values))
    if type(form) is tuple:
        return tuple(substituted(each, values) for each in form)
    return values.get(form, form) if type(form) is TypeVariable else form


def path_of(form: Value) -> str:
    origin = form.origin if type(form) is Applied else form
    return origin.path if type(origin) is External else ""


def arguments_of(form: Value) -> tuple[Value, ...]:
    return form.arguments if type(form) is Applied else ()


def members_of(form: Value) -> list[Value]:
    """Of a union."""
    if path_of(form) != UNION.path:
        return [form]
    return [member for each in arguments_of(form) for member in members_of(each)]


def read_type(ev: Machine, node: ast.expr, scope: Scope) -> Value:
    with ev.silenced(), ev.inside(scope):
        return _with_references(ev, ev.evaluate(node), 0)


def _with_references(ev: Machine, form: Value, depth: int) -> Value:
    """A type with each string in it read as a type."""
    if type(form) is str:
        try:
            return (
                _with_references(ev, ev.evaluate(ast.parse(form.strip(), mode="eval").body), depth + 1)
                if depth < 3
                else ANY
            )
        except (SyntaxError, ValueError):
            return ANY
    if type(form) is tuple:
        return tuple(_with_references(ev, each, depth) for each in form)
    if type(form) is Applied and path_of(form) != LITERAL.path and not path_of(form).startswith("jaxtyping."):
        return Applied(form.origin, _with_references(ev, form.arguments, depth))
    return form


def annotations_of(ev: Machine, function: Function) -> dict[str, Value]:
    """By the names of the parameters, and "return"."""
    if function.annotations is None:
        node = function.node
        written = {each.arg: each.annotation for each in parameters_of(node)} | {
            "return": getattr(node, "returns", None)
        }
        scope = function.owner.scope if function.owner and not getattr(node, "type_params", ()) else function.scope
        function.annotations = {name: read_type(ev, each, scope) for name, each in written.items() if each is not None}
    return function.annotations


class _AnyOfKind(type(dtypes.DType)):  # type: ignore[misc]
    """Some one dtype of a kind, as in `Float[Tensor, ...]`. It may be any that it meets."""

    def __eq__(cls, other: object) -> bool:
        return isinstance(other, Symbolic) or (isinstance(other, type) and issubclass(other, cls.__bases__))

    def __hash__(cls) -> int:
        return id(cls)


_KINDS: dict[str, Any] = {
    name: _AnyOfKind(name, (base,), {"itemsize": 0})
    for name, base in (("Float", dtypes.Floating), ("Int", dtypes.Integer), ("Integer", dtypes.Integer))
}


def jaxtyping_form(form: Applied) -> Value:
    """`Float[Tensor, "batch 2*width"]` as the `Tensor[...]` that it means, with a string for each variable."""
    if len(form.arguments) != 2 or path_of(form.arguments[0]) != TENSOR.path or type(form.arguments[1]) is not str:
        return ANY
    name = path_of(form).rpartition(".")[2]
    dtype = _KINDS.get(name) or next((each for each in dtypes.DTYPES if each.numpy_name == name.lower()), ANY)
    return Applied(TENSOR, (Applied(TUPLE, tuple(map(_jaxtyping_dim, form.arguments[1].split()))), dtype))


_FUNCTIONS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.FloorDiv: "FloorDiv", ast.Div: "Div"}


def _jaxtyping_dim(text: str) -> Value:
    text = text.rpartition("=")[2]
    marks = text[: len(text) - len(text.lstrip("*#_?"))]
    if text == "..." or "*" in marks:
        return text if marks == "*" and text[1:].isidentifier() else "*"
    try:
        return ANY if marks else _jaxtyping_size(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError):
        return text if text.isidentifier() else ANY


def _jaxtyping_size(node: ast.expr) -> Value:
    if isinstance(node, ast.BinOp) and type(node.op) in _FUNCTIONS:
        function = External(f"typedtensor.{_FUNCTIONS[type(node.op)]}")
        return Applied(function, (_jaxtyping_size(node.left), _jaxtyping_size(node.right)))
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return Applied(LITERAL, (node.value,))
    return node.id if isinstance(node, ast.Name) else ANY


def is_variadic(dim: Value) -> bool:
    return dim.startswith("*") if type(dim) is str else type(dim) is TypeVariable and dim.kind == "TypeVarTuple"
