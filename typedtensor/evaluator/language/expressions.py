"""Expressions."""

import ast
from collections.abc import Callable
from typing import Any

from typedtensor.evaluator import limits
from typedtensor.evaluator.annotations.forms import annotations_of, arguments_of
from typedtensor.evaluator.language import attributes, calls, definitions, modules, operators, sequences, statements
from typedtensor.evaluator.language.attributes import attribute
from typedtensor.evaluator.language.loops import NORMAL
from typedtensor.evaluator.language.numbers import formatted, negation
from typedtensor.evaluator.language.operators import truth
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.choices import present
from typedtensor.evaluator.values.objects import (
    ITEMS,
    MISSING,
    OTHERS,
    YIELDED,
    Choice,
    Dict,
    Import,
    List,
    Many,
    Opaque,
    Scope,
    Super,
    Tensor,
    Value,
    equal,
    holds_tensor,
    is_known,
)
from typedtensor.porting.names import advice
from typedtensor.shapes.dims import UNKNOWN, VARYING
from typedtensor.shapes.polynomials import Polynomial

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}


def evaluate(ev: Machine, node: ast.expr) -> Value:
    value = _HANDLERS[type(node)](ev, node) if type(node) in _HANDLERS else ev.unknown()
    if type(value) in (Tensor, Choice, tuple):
        record(ev, node, value)
    return value


def record(ev: Machine, node: ast.AST, value: Value) -> None:
    if ev.silence or ev.scope.source is not ev.source or not (type(value) is Tensor or holds_tensor(value)):
        return
    if ev.stack:
        if node not in ev.called or (not is_known(ev.called[node]) and is_known(value)):
            ev.called[node] = value
    elif (old := ev.own.setdefault(node, value)) is not value and not equal(old, value):
        ev.own[node] = ev.summary()(old, value)


def variable(ev: Machine, name: str) -> Value:
    scope: Any = ev.scope
    scope = scope.outer.get(name, scope) if scope.outer else scope
    while scope.parent is not None and name not in scope.cells:
        scope = scope.parent
    value = ev.read(scope, name)
    kind = type(value)
    if value is MISSING:
        value = modules.read_global(ev, scope, name)
        return modules.external(ev, f"builtins.{name}") if value is MISSING else value
    if kind is Import or kind is Choice:
        value = modules.resolved(ev, value)
        return ev.unknown() if value is MISSING else value
    is_weight = kind is Tensor and scope.parent is None and scope is not ev.scope
    if (kind is int or kind is tuple or is_weight) and name not in scope.finals and not scope.source.is_library:
        ev.note_chosen(value)
    return value


def _attribute(ev: Machine, node: ast.Attribute) -> Value:
    value = evaluate(ev, node.value)
    ev.node = node
    return attribute(ev, value, node.attr)


def _subscript(ev: Machine, node: ast.Subscript) -> Value:
    value, key = evaluate(ev, node.value), evaluate(ev, node.slice)
    ev.node = node
    return operators.subscript(ev, value, key)


def _slice(ev: Machine, node: ast.Slice) -> Value:
    return slice(*(each and evaluate(ev, each) for each in (node.lower, node.upper, node.step)))


def _binary(ev: Machine, node: ast.BinOp) -> Value:
    left, right = evaluate(ev, node.left), evaluate(ev, node.right)
    ev.node = node
    return operators.binary(ev, OPERATORS[type(node.op)], left, right)


def _unary(ev: Machine, node: ast.UnaryOp) -> Value:
    if type(node.op) is ast.Not:
        return negation(test(ev, node.operand))
    value = evaluate(ev, node.operand)
    ev.node = node
    return operators.unary(ev, OPERATORS[type(node.op)], value)


def test(ev: Machine, node: ast.expr) -> Value:
    """An expression's truth."""
    if type(node) is ast.BoolOp:
        return _boolean(ev, node, as_test=True)
    value = evaluate(ev, node)
    ev.node = node
    return truth(ev, value)


def _boolean(ev: Machine, node: ast.BoolOp, at: int = 0, as_test: bool = False) -> Value:
    value = (test if as_test else evaluate)(ev, node.values[at])
    if at + 1 == len(node.values):
        return value
    ev.node = node.values[at]
    goes_on = truth(ev, value) if type(node.op) is ast.And else negation(truth(ev, value))
    stopped = type(node.op) is ast.Or if as_test else value
    return ev.branch(goes_on, lambda: _boolean(ev, node, at + 1, as_test), lambda: ev.resolved(stopped))


def _compare(ev: Machine, node: ast.Compare, at: int = 0, left: Value = MISSING) -> Value:
    left = evaluate(ev, node.left) if left is MISSING else left
    right, kind = evaluate(ev, node.comparators[at]), type(node.ops[at])
    ev.node = node
    if kind in OPERATORS:
        result = operators.binary(ev, OPERATORS[kind], left, right)
    else:
        result = (
            operators.identity(ev, left, right) if kind in (ast.Is, ast.IsNot) else operators.contains(ev, right, left)
        )
        result = negation(result) if kind in (ast.IsNot, ast.NotIn) else result
    if at + 1 == len(node.ops):
        return result
    return ev.branch(truth(ev, result), lambda: _compare(ev, node, at + 1, right), lambda: False)


def _conditional(ev: Machine, node: ast.IfExp) -> Value:
    return ev.branch(test(ev, node.test), lambda: evaluate(ev, node.body), lambda: evaluate(ev, node.orelse))


def display(ev: Machine, nodes: list[ast.expr]) -> Value:
    """A tuple, unless a star makes it a `Many`, an open shape or a `Choice`."""
    if ast.Starred not in map(type, nodes):
        return tuple([evaluate(ev, each) for each in nodes])
    items: Value = ()
    for each in nodes:
        more = (
            sequences.spread(ev, evaluate(ev, each.value)) if isinstance(each, ast.Starred) else (evaluate(ev, each),)
        )
        items = sequences.concatenated(ev, items, more)
    return items


def _entries(ev: Machine, value: Value) -> dict[Any, Value]:
    """What `**value` stands for."""
    value = attributes.contents_of(ev, present(ev.resolved(value)))
    if type(value) is Choice and all(type(each) in (Dict, Choice) for each in (value.yes, value.no)):
        yes, no, way = _entries(ev, value.yes), _entries(ev, value.no), Choice(value.condition, True, False)
        return {key: ev.choose(way, yes.get(key, MISSING), no.get(key, MISSING)) for key in yes | no}
    if type(value) is Dict:
        return sequences.entries(ev, value)
    return {OTHERS: value if type(value) is Opaque else ev.unknown()}


def _dict(ev: Machine, node: ast.Dict) -> Value:
    pairs = [
        (key and evaluate(ev, key), evaluate(ev, value)) for key, value in zip(node.keys, node.values, strict=True)
    ]
    made = Dict(ev.birth(), {})
    for written, (key, value) in zip(node.keys, pairs, strict=True):
        if written is not None:
            sequences.put(ev, made, key, value)
        else:
            sequences.merge(ev, made, _entries(ev, value))
    return made


def _call(ev: Machine, node: ast.Call) -> Value:
    if type(node.func) is ast.Name and node.func.id == "super" and not node.args:
        scope: Any = ev.scope
        while scope and not (scope.function and scope.function.owner):
            scope = scope.parent
        return Super(scope.function.owner, scope.receiver) if scope else ev.unknown()
    callee, arguments = evaluate(ev, node.func), display(ev, node.args)
    keywords: calls.Keywords = {}
    for each in node.keywords:
        value = evaluate(ev, each.value)
        keywords.update({each.arg: value} if each.arg else _entries(ev, value))
    ev.node = node
    if getattr(node.func, "attr", None) == "size" and (type(callee) in (int, Polynomial) or callee is UNKNOWN):
        ev.report("operator", f"size is the number of elements, and no method; use {advice('x.size')}")
    if type(arguments) is tuple:
        return calls.call(ev, callee, arguments, keywords)
    return ev.each(arguments, lambda each: calls.call(ev, callee, sequences.items_of(ev, each), keywords))


def append(ev: Machine, holder: List, items: Value) -> None:
    items = sequences.concatenated(ev, sequences.items_of(ev, holder), items)
    if holder.kind == "window":  # It keeps only the latest few.
        items = Many(sequences.any_of(ev, ev.joined(items)), VARYING)
    ev.update(holder, ITEMS, items)


def _comprehension(ev: Machine, node: Any) -> Value:
    kinds = {ast.ListComp: "list", ast.SetComp: "set", ast.GeneratorExp: "iterator"}
    made: Any = List(ev.birth(), (), kinds[type(node)]) if type(node) in kinds else Dict(ev.birth(), {})

    def level(at: int, passed: int = -1) -> Value:
        if at == len(node.generators):
            if type(made) is Dict:
                operators.set_subscript(ev, made, evaluate(ev, node.key), evaluate(ev, node.value))
            else:
                append(ev, made, (evaluate(ev, node.elt),))
            return NORMAL
        clause = node.generators[at]
        if passed < 0:
            return statements.loop_over(ev, clause, lambda: level(at, 0))
        if passed == len(clause.ifs):
            return level(at + 1)
        return ev.branch(test(ev, clause.ifs[passed]), lambda: level(at, passed + 1), lambda: NORMAL)

    scope = Scope(ev.birth(), ev.scope.source, ev.scope, ev.scope.name)
    scope.function, scope.receiver, scope.variables = ev.scope.function, ev.scope.receiver, ev.scope.variables
    scope.is_comprehension = True
    with ev.inside(scope):
        level(0)
    return set_of(ev, sequences.items_of(ev, made)) if type(node) is ast.SetComp else made


def set_of(ev: Machine, items: Value) -> Value:
    is_plain = type(items) is tuple and all(map(sequences.is_key, items))
    return sequences.new_list(ev, tuple(dict.fromkeys(items)), "set") if is_plain else ev.unknown()


def _text(ev: Machine, node: ast.JoinedStr) -> Value:
    parts = []
    for each in node.values:
        value = evaluate(ev, each.value if isinstance(each, ast.FormattedValue) else each)
        if isinstance(each, ast.FormattedValue):
            style = evaluate(ev, each.format_spec) if each.format_spec else ""
            is_plain = each.conversion < 0 and type(style) is str
            value = formatted(ev, str.format, f"{{:{style}}}", value) if is_plain else None
        parts.append(value if type(value) is str else None)
    ev.node = node
    return "".join(parts) if None not in parts and sum(map(len, parts)) < limits.TEXT else ev.unknown(str)  # type: ignore[arg-type]


def _named(ev: Machine, node: ast.NamedExpr) -> Value:
    value, scope = evaluate(ev, node.value), ev.scope
    while scope.is_comprehension and scope.parent:
        scope = scope.parent
    with ev.inside(scope):
        statements.assign(ev, node.target, value)
    return value


def _yield(ev: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = node.value and evaluate(ev, node.value)
    function = ev.scope.function
    if (
        function
        and isinstance(node, ast.Yield)
        and node.value
        and (forms := arguments_of(annotations_of(ev, function).get("return")))
    ):
        ev.node = node.value
        value = statements.held_to(ev, forms[0], value, "what it yields", "misc", node.value)
    if type(items := ev.scope.cells.get(YIELDED)) is List:
        append(ev, items, sequences.items_of(ev, value) if isinstance(node, ast.YieldFrom) else (value,))
    return ev.unknown()


_HANDLERS: dict[type, Callable[[Machine, Any], Value]] = {
    ast.Constant: lambda ev, node: node.value,
    ast.Name: lambda ev, node: variable(ev, node.id),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Tuple: lambda ev, node: display(ev, node.elts),
    ast.List: lambda ev, node: sequences.new_list(ev, display(ev, node.elts)),
    ast.Set: lambda ev, node: set_of(ev, display(ev, node.elts)),
    ast.Dict: _dict,
    ast.Call: _call,
    ast.ListComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.DictComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.JoinedStr: _text,
    ast.NamedExpr: _named,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Await: lambda ev, node: evaluate(ev, node.value),
    ast.Starred: lambda ev, node: evaluate(ev, node.value),
    ast.Lambda: lambda ev, node: definitions.new_function(ev, node, "<lambda>"),
}
