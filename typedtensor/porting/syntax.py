"""Questions about LibCST's trees, and the parentheses that a rewritten one needs."""

import ast
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias

import libcst as cst

Node: TypeAlias = Any
NOT_LITERAL: Any = object()
LOOPS = (cst.For, cst.While)
SCOPES = (cst.FunctionDef, cst.ClassDef, cst.Module)
COMPREHENSIONS = (cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp)
_PRINTER = cst.Module([])


def code(node: Node) -> str:
    return _PRINTER.code_for_node(node)


def literal(node: Node) -> Any:
    if isinstance(node, cst.Call | cst.Attribute | cst.Subscript):
        return NOT_LITERAL
    try:
        return ast.literal_eval(f"({code(node)})")
    except (ValueError, SyntaxError, TypeError):
        return NOT_LITERAL


@cache
def children(node: Node) -> Sequence[Node]:
    """LibCST finds them anew each time, which would be most of the port's time. Clear this after each file."""
    found: Sequence[Node] = node.children
    return found


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (each := pending.pop())
        pending += reversed(children(each))


def elements(node: Node) -> list[Node] | None:
    """The items of a tuple or a list that is written out."""
    if isinstance(node, cst.Tuple | cst.List) and all(isinstance(each, cst.Element) for each in node.elements):
        return [each.value for each in node.elements]
    return None


def index_of(node: Node) -> Node | None:
    """The `i` of `a[i]`."""
    match node:
        case cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Index(value=index))]):
            return index
    return None


def method_of(node: Node) -> str | None:
    return node.func.attr.value if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute) else None


def keyword(call: Node, name: str) -> Node | None:
    return next((each.value for each in call.args if each.keyword and each.keyword.value == name), None)


def imported(node: Node) -> dict[str, str]:
    """The path that an import binds each name to."""
    if isinstance(node.names, cst.ImportStar):
        return {}
    if isinstance(node, cst.Import):
        tops = ((each, each.evaluated_name.partition(".")[0]) for each in node.names)
        return {each.evaluated_alias or top: each.evaluated_name if each.asname else top for each, top in tops}
    origin = "." * len(node.relative) + (code(node.module) if node.module else "")
    return {each.evaluated_alias or each.evaluated_name: f"{origin}.{each.evaluated_name}" for each in node.names}


def can_repeat(node: Node) -> bool:
    """Whether to write it twice costs little and changes nothing."""
    calls = (each for each in walk(node) if isinstance(each, cst.Call | cst.NamedExpr | cst.Await | cst.Yield))
    return all(isinstance(each, cst.Call) and code(each.func) == "len" for each in calls)


def parenthesised(node: Node) -> Node:
    return node if node.lpar else node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


_LEVELS: list[tuple[type, ...]] = [
    (cst.Tuple, cst.NamedExpr, cst.Yield, cst.GeneratorExp),
    (cst.Lambda,),
    (cst.IfExp,),
    (cst.Or,),
    (cst.And,),
    (cst.Not,),
    (cst.Comparison,),
    (cst.BitOr,),
    (cst.BitXor,),
    (cst.BitAnd,),
    (cst.LeftShift, cst.RightShift),
    (cst.Add, cst.Subtract),
    (cst.Multiply, cst.MatrixMultiply, cst.Divide, cst.FloorDivide, cst.Modulo),
    (cst.Plus, cst.Minus, cst.BitInvert),
    (cst.Power,),
    (cst.Await,),
    (cst.Integer,),
]
_BINDING = {kind: level for level, kinds in enumerate(_LEVELS) for kind in kinds}
_ATOM = len(_LEVELS)


def _binding(node: Node) -> int:
    return _BINDING.get(type(getattr(node, "operator", node)), _ATOM)


class Parenthesiser(cst.CSTTransformer):
    """Adds the parentheses without which the code would be read as another tree."""

    def on_leave(self, original_node: Node, updated_node: Node) -> Node:
        node, own = updated_node, _binding(updated_node)
        match node:
            case cst.BinaryOperation(operator=cst.Power()):
                least = {"left": own + 1, "right": own - 1}
            case cst.BinaryOperation():
                least = {"left": own, "right": own + 1}
            case cst.BooleanOperation():
                least = {"left": own, "right": own}
            case cst.UnaryOperation():
                least = {"expression": own}
            case cst.Comparison():
                least = {"left": own + 1}
            case cst.ComparisonTarget():
                least = {"comparator": _BINDING[cst.BitOr]}
            case cst.IfExp():
                least = {"body": own + 1, "test": own + 1}
            case cst.StarredElement():
                least = {"value": _BINDING[cst.BitOr]}
            case cst.CompFor():
                least = {"iter": _BINDING[cst.Or]}
            case cst.Attribute() | cst.Subscript():
                least = {"value": _ATOM}
            case cst.Call():
                least = {"func": _ATOM}
                if len(node.args) > 1:  # A generator may go bare only when it is alone.
                    bare = [each for each in node.args if isinstance(each.value, cst.GeneratorExp)]
                    args = [a.with_changes(value=parenthesised(a.value)) if a in bare else a for a in node.args]
                    node = node.with_changes(args=args) if bare else node
            case _:
                return node
        loose = {
            name: parenthesised(part) for name, level in least.items() if _binding(part := getattr(node, name)) < level
        }
        return node.with_changes(**loose) if loose else node
