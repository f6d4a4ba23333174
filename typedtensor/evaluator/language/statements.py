"""Statements."""

import ast
from collections.abc import Callable
from typing import Any

from typedtensor.evaluator.annotations.forms import annotations_of, read_type
from typedtensor.evaluator.annotations.matching import Matcher
from typedtensor.evaluator.language import (
    attributes,
    definitions,
    expressions,
    loops,
    numbers,
    operators,
    patterns,
    sequences,
)
from typedtensor.evaluator.language.loops import BREAK, CONTINUE, NORMAL, RETURN, proceed
from typedtensor.evaluator.language.natives import OURS
from typedtensor.evaluator.state.effects import forget, unknown_items
from typedtensor.evaluator.state.machine import Machine, Raised
from typedtensor.evaluator.values.choices import mapped
from typedtensor.evaluator.values.objects import (
    FAILED,
    ITEMS,
    MISSING,
    RESULT,
    YIELDED,
    Dict,
    External,
    Import,
    Instance,
    List,
    Opaque,
    Value,
    holds_tensor,
    spelled,
)
from typedtensor.evaluator.values.symbols import lone_symbol
from typedtensor.shapes.polynomials import Polynomial
from typedtensor.shapes.registry import TYPE_FUNCTIONS

# Code that catches one of these by name means the error to happen.
_EXPECTED = {"ShapeError", "DTypeError", "RangeError", "ValueError", "TypeError", "IndexError", "AssertionError"}


def execute(ev: Machine, block: list[ast.stmt], start: int = 0) -> Value:
    """Run a block, and give how it ends."""
    for at in range(start, len(block)):
        statement = ev.node = block[at]
        ev.steps += 1
        handler = _HANDLERS.get(type(statement).__name__)
        ending = (handler and handler(ev, statement)) or NORMAL
        if ending is not NORMAL:
            return proceed(ev, ending, lambda: execute(ev, block, at + 1))  # noqa: B023
    return NORMAL


def finish_call(ev: Machine, ending: Value) -> Value:
    """What a function gives, whose body has ended so."""
    return ev.choose(mapped(ev.resolved(ending), lambda each: each is RETURN), ev.read(ev.scope, RESULT), None)


def set_variable(ev: Machine, name: str, value: Value) -> None:
    if type(value) is Opaque and not isinstance(value.label, str):
        value.label = name
    elif type(value) is Polynomial and (symbol := lone_symbol(value)) and symbol.is_nameless and value.lone_atom:
        value.lone_atom.label, symbol.is_nameless = name, False
    ev.write(ev.scope.outer.get(name, ev.scope), name, value)


def assign(ev: Machine, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        set_variable(ev, target.id, value)
    elif isinstance(target, ast.Attribute):
        owner = ev.evaluate(target.value)
        ev.node = target
        attributes.set_attribute(ev, owner, target.attr, value)
    elif isinstance(target, ast.Subscript):
        owner, key = ev.evaluate(target.value), ev.evaluate(target.slice)
        ev.node = target
        operators.set_subscript(ev, owner, key, value)
        return
    elif isinstance(target, ast.Tuple | ast.List):
        star = next((at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred)), None)
        ev.node = target
        parts = sequences.unpacked(ev, value, len(target.elts), star)
        for at, each in enumerate(target.elts):
            part = mapped(parts, lambda found: found[at] if type(found) is tuple else ev.unknown())  # noqa: B023
            assign(ev, each.value if isinstance(each, ast.Starred) else each, part)
        return
    expressions.record(ev, target, value)


def _assign(ev: Machine, node: ast.Assign) -> None:
    value = ev.evaluate(node.value)
    for target in node.targets:
        if (
            ev.scope.parent is None
            and isinstance(target, ast.Name)
            and f"{ev.scope.source.name}.{target.id}" in TYPE_FUNCTIONS
        ):
            value = External(f"{ev.scope.source.name}.{target.id}")
        elif isinstance(target, ast.Tuple):
            _require_count(ev, node, target, value)
        elif isinstance(target, ast.Attribute) and type(value) is Instance and not (ev.stack or ev.silence):
            old = ev.evaluate(target.value)
            ev.node = node.value
            OURS["require_stand_in"](ev, old.cells.get(target.attr) if type(old) is Instance else None, value)
            ev.fitting.setdefault(node.value, attributes.lookup(value.cls, "__call__") is not MISSING)
        assign(ev, target, value)


def _mentions(node: ast.AST, *names: str) -> bool:
    return any(isinstance(each, ast.Attribute) and each.attr in names for each in ast.walk(node))


def _require_count(ev: Machine, node: ast.Assign, target: ast.Tuple, value: Value) -> None:
    """A shape, or a tuple of tensors, must have an item for each name."""

    def check(items: Value) -> None:
        if type(items) is not tuple or len(items) == len(target.elts) or ast.Starred in map(type, target.elts):
            return
        if _mentions(node.value, "shape") or (ev.is_certain and (id(items) in ev.shapes or holds_tensor(items))):
            ev.node, written = node.value, ast.unparse(node.value)
            ev.report("shape", f"{written} is {spelled(items)}, which does not unpack into {len(target.elts)} names")

    if type(value) is tuple or _mentions(node.value, "shape"):
        ev.each(value, check)


def _annotated(ev: Machine, node: ast.AnnAssign) -> None:
    scope, target = ev.scope, node.target
    owner = scope.function and scope.function.owner
    if owner and isinstance(target, ast.Attribute) and ev.evaluate(target.value) is scope.receiver:
        owner.annotations.setdefault(target.attr, node.annotation)
    if node.value is None:
        return
    value = ev.evaluate(node.value)
    if isinstance(target, ast.Name) and "Final" in ast.unparse(node.annotation):
        scope.finals.add(target.id)
    if not scope.source.is_library:
        form = read_type(ev, node.annotation, scope)
        ev.node = node.value
        value = held_to(ev, form, value, ast.unparse(target), "assignment", node.value)
    assign(ev, target, value)


def held_to(ev: Machine, form: Value, value: Value, role: str, code: str, node: ast.AST) -> Value:
    matcher = Matcher(ev, dict(ev.scope.variables), ev.scope.name, code)
    value = matcher.fit(role, form, value, "result" if code == "return-value" else role, node)
    matcher.finish()
    return FAILED if matcher.has_failed else value


def _augmented(ev: Machine, node: ast.AugAssign) -> None:
    old, value, name = ev.evaluate(node.target), ev.evaluate(node.value), expressions.OPERATORS[type(node.op)]
    ev.node = node

    def changed(each: Value) -> Value:
        if type(each) is List and name == "add":
            expressions.append(ev, each, sequences.items_of(ev, value))
            return each
        if type(each) is List and name == "mul" and type(made := operators.binary(ev, name, each, value)) is List:
            ev.write(each, ITEMS, sequences.items_of(ev, made))
            return each
        contents = attributes.contents_of(ev, each)
        if (
            type(contents) in (List, Dict)
            and contents is not each
            and attributes.lookup(each.cls, f"__i{name}__") is MISSING
        ):
            if changed(contents) is not contents:
                forget(ev, each)
            return each
        if type(each) is Instance and (method := attributes.special(ev, each, f"__i{name}__")) is not MISSING:
            return ev.call(method, (value,))
        if type(each) is Dict:
            ev.call(External("dict.update"), (each, value))
            return each
        return operators.binary(ev, name, each, value)

    assign(ev, node.target, ev.each(old, changed))


def _return(ev: Machine, node: ast.Return) -> Value:
    value, function = node.value and ev.evaluate(node.value), ev.scope.function
    if (
        node.value
        and function
        and YIELDED not in ev.scope.cells
        and "return" in (forms := annotations_of(ev, function))
    ):
        ev.node = node.value
        value = held_to(ev, forms["return"], value, "the result", "return-value", node.value)
    ev.write(ev.scope, RESULT, value)
    return RETURN


def _raise(ev: Machine, node: ast.AST | None = None) -> Value:
    raise Raised


def _require(ev: Machine, holds: Value, test: ast.expr, complaint: str, may_be_of_sizes: bool = True) -> None:
    """Report a program's own check of a shape or of two sizes, if it is sure to fail."""
    if ev.resolved(holds) is not False or ev.guesses or ev.handlers:
        return
    parts = [each for each in ast.walk(test) if isinstance(each, ast.Attribute) and each.attr in ("shape", "ndim")]
    values = {ast.unparse(each): ev.evaluate(each) for each in parts} or (may_be_of_sizes and _sizes_in(ev, test))
    if values:
        ev.node, facts = test, ", ".join(f"{text} is {spelled(value)}" for text, value in values.items())
        ev.report("shape", f"{complaint.format(ast.unparse(test))}: {facts}")


def _sizes_in(ev: Machine, test: ast.expr) -> dict[str, Value]:
    """The numbers that a test holds equal or unequal, in a call that was given tensors and depends on no flag."""
    is_of_tensors = ev.stack and ev.stack[-1].passes_tensors and not ev.forked
    if not (is_of_tensors and all(each.equation for each in ev.knowledge.truths)):
        return {}
    if not (isinstance(test, ast.Compare) and [*map(type, test.ops)] in ([ast.Eq], [ast.NotEq])):
        return {}
    sides = [each for each in (test.left, *test.comparators) if not isinstance(each, ast.Constant)]
    found = ev.trial(lambda: {ast.unparse(each): ev.evaluate(each) for each in sides})
    return found.value if found and all(type(each) is int for each in found.value.values()) else {}


def _assert(ev: Machine, node: ast.Assert) -> Value:
    holds = expressions.test(ev, node.test)
    _require(ev, holds, node.test, "assert {} fails")
    return ev.branch(holds, lambda: NORMAL, lambda: _raise(ev))


def _if(ev: Machine, node: ast.If) -> Value:
    holds = expressions.test(ev, node.test)
    if isinstance(node.body[0], ast.Raise):
        error = getattr(getattr(node.body[0].exc, "func", None), "id", "")
        _require(ev, numbers.negation(holds), node.test, "this raises, since {}", error in ("ValueError", "ShapeError"))
    return ev.branch(holds, lambda: execute(ev, node.body), lambda: execute(ev, node.orelse))


def loop_over(
    ev: Machine, node: Any, body: Callable[[], Value], otherwise: Callable[[], Value] = lambda: NORMAL
) -> Value:
    iterable = ev.evaluate(node.iter)
    ev.node = node.iter
    items = sequences.items_of(ev, iterable)
    if isinstance(node.iter, ast.Name | ast.Attribute):
        sequences.consume(ev, iterable)

    def turn(item: Value) -> Value:
        assign(ev, node.target, item)
        return body()

    label = (
        next((each.id for each in ast.walk(node.target) if isinstance(each, ast.Name)), "i")
        if type(items) is not tuple
        else "i"
    )
    return loops.run_loop(ev, lambda: loops.over(ev, items, turn, label), otherwise)


def _for(ev: Machine, node: ast.For) -> Value:
    return loop_over(ev, node, lambda: execute(ev, node.body), lambda: execute(ev, node.orelse))


def _while(ev: Machine, node: ast.While) -> Value:
    def turns() -> Value:
        return loops.while_true(ev, lambda: expressions.test(ev, node.test), lambda: execute(ev, node.body))

    return loops.run_loop(ev, turns, lambda: execute(ev, node.orelse))


def _expects_errors(*nodes: ast.AST | None) -> bool:
    names = (
        getattr(each, "id", None) or getattr(each, "attr", "") for node in nodes if node for each in ast.walk(node)
    )
    return any(name in _EXPECTED or "raises" in name.lower() for name in names)


def _attempt(ev: Machine, body: Callable[[], Value], recover: Callable[[], Value]) -> Value:
    """`body` may stop anywhere, and then `recover` runs. That may never happen, so nothing in it is reported."""
    outcome = ev.trial(body)
    if outcome is None:
        return recover()

    def finished() -> Value:
        ev.commit(outcome.changes)
        ev.knowledge = outcome.knowledge
        return outcome.value

    def stopped() -> Value:
        ev.commit(ev.merged(outcome.changes))
        with ev.silenced():
            return recover()

    return ev.branch(ev.flag(), finished, stopped)


def _try(ev: Machine, node: ast.Try) -> Value:
    def body() -> Value:
        # A handler that drops whatever comes means to go on without it. One that takes it by name most likely shows it.
        unnamed = [each.type for each in node.handlers if not (each.name or isinstance(each.body[-1], ast.Raise))]
        drops_all = any(each is None or getattr(each, "id", "") == "Exception" for each in unnamed)
        ev.handlers += len(unnamed)
        try:
            with ev.silenced(drops_all or _expects_errors(*(each.type for each in node.handlers))):
                ending = execute(ev, node.body)
        finally:
            ev.handlers -= len(unnamed)
        return proceed(ev, ending, lambda: execute(ev, node.orelse))

    def handled(at: int = 0) -> Value:
        def handler() -> Value:
            set_variable(ev, node.handlers[at].name or "", ev.unknown())
            return execute(ev, node.handlers[at].body)

        return ev.branch(at + 1 == len(node.handlers) or ev.flag(), handler, lambda: handled(at + 1))

    ending = _attempt(ev, body, handled) if node.handlers else body()
    return proceed(ev, execute(ev, node.finalbody), lambda: ending)


def _with(ev: Machine, node: ast.With) -> Value:
    managers = []
    for item in node.items:
        managers.append(manager := ev.evaluate(item.context_expr))
        entered = attributes.call_special(ev, manager, "__enter__") if type(manager) is Instance else ev.unknown()
        if type(manager) is List:  # A progress bar, or a file of rows.
            entered = manager
        elif type(manager) is Opaque:
            entered.is_harmless = manager.is_harmless
        if item.optional_vars:
            assign(ev, item.optional_vars, entered)
    if _expects_errors(*(item.context_expr for item in node.items)):
        with ev.silenced():
            return _attempt(ev, lambda: execute(ev, node.body), lambda: NORMAL)
    ending = execute(ev, node.body)
    for manager in reversed(managers):
        if type(manager) is Instance:
            attributes.call_special(ev, manager, "__exit__", None, None, None)
    return ending


def _import(ev: Machine, node: ast.Import) -> None:
    for each in node.names:
        name = each.name if each.asname else each.name.partition(".")[0]
        set_variable(ev, each.asname or name, Import(name, None))


def _import_from(ev: Machine, node: ast.ImportFrom) -> None:
    module = ev.scope.source.absolute(node.module, node.level)
    for each in node.names:
        if each.name == "*":
            ev.scope.module.stars.append(module)
        else:
            set_variable(ev, each.asname or each.name, Import(module, each.name))


def _outer(ev: Machine, node: ast.Global | ast.Nonlocal) -> None:
    for name in node.names:
        scope = ev.scope.parent
        while scope and scope.parent and (isinstance(node, ast.Global) or name not in scope.cells):
            scope = scope.parent
        ev.scope.outer[name] = scope or ev.scope


def _delete(ev: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            owner, key = ev.evaluate(target.value), ev.evaluate(target.slice)
            if type(owner) is Dict or (type(owner) is List and type(key) is int):
                ev.call(attributes.attribute(ev, owner, "pop"), (key,))
            elif type(owner) is List:
                ev.write(owner, ITEMS, unknown_items(ev))
            else:
                forget(ev, owner)
        elif isinstance(target, ast.Attribute) and type(owner := ev.evaluate(target.value)) is Instance:
            attributes.delete_attribute(ev, owner, target.attr)


def _expression(ev: Machine, node: ast.Expr) -> None:
    if node is not ev.skipped:
        ev.evaluate(node.value)


_HANDLERS: dict[str, Callable[[Machine, Any], Value]] = {
    "Expr": _expression,
    "Assign": _assign,
    "AnnAssign": _annotated,
    "AugAssign": _augmented,
    "Return": _return,
    "Raise": _raise,
    "Assert": _assert,
    "If": _if,
    "For": _for,
    "AsyncFor": _for,
    "While": _while,
    "Break": lambda ev, node: BREAK,
    "Continue": lambda ev, node: CONTINUE,
    "Try": _try,
    "TryStar": _try,
    "With": _with,
    "AsyncWith": _with,
    "Match": lambda ev, node: patterns.match(ev, node),
    "FunctionDef": lambda ev, node: definitions.define_function(ev, node),
    "AsyncFunctionDef": lambda ev, node: definitions.define_function(ev, node),
    "ClassDef": lambda ev, node: definitions.define_class(ev, node),
    "TypeAlias": lambda ev, node: definitions.define_alias(ev, node),
    "Import": _import,
    "ImportFrom": _import_from,
    "Global": _outer,
    "Nonlocal": _outer,
    "Delete": _delete,
}
