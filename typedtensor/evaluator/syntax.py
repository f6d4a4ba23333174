"""What can be read off a tree without running it."""

import ast
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
CONSTRUCTORS = ("__init__", "__post_init__")
_MUTATORS = {
    "append",
    "appendleft",
    "extend",
    "insert",
    "pop",
    "popleft",
    "remove",
    "clear",
    "update",
    "setdefault",
    "add",
    "reverse",
    "sort",
}


class Changes(NamedTuple):
    """What a body may change."""

    assigned: Counter[str]  # Its own variables, with the number of places that bind each. A loop counts twice.
    outer: set[str]  # The names that it declares `global` or `nonlocal`.
    objects: set[str]  # The variables through which it changes an object.
    attributes: set[tuple[str, str]]  # Those that it sets or changes, each after the name that it is reached by, or "".
    converts: bool  # Whether it calls `astype` for its effect.
    yields: bool
    inner: list[Any]  # The functions and classes that it defines.


def changed_by(node: Any) -> Changes:
    """Of a module, a class or a function, less those inside it."""
    if not hasattr(node, "changes"):
        node.changes = _survey(node.body if isinstance(node.body, list) else [node.body])
    found: Changes = node.changes
    return found


class ModuleChanges(NamedTuple):
    outside: set[str]  # The attributes that are set from outside their objects.
    inside: set[str]  # Those that a method other than a constructor sets on its own.
    converts: bool


def changes_in_module(tree: Any) -> ModuleChanges:
    if not hasattr(tree, "all_changes"):
        nodes = [tree, *definitions_in(tree)]
        found = tree.all_changes = ModuleChanges(set(), set(), any(changed_by(each).converts for each in nodes))
        for node in nodes:
            for owner, name in changed_by(node).attributes:
                if owner != "self" or getattr(node, "name", "") not in CONSTRUCTORS:
                    (found.inside if owner == "self" else found.outside).add(name)
    known: ModuleChanges = tree.all_changes
    return known


def definitions_in(node: Any) -> Iterator[Any]:
    for inner in changed_by(node).inner:
        yield inner
        yield from definitions_in(inner)


def _survey(body: list[Any]) -> Changes:
    found = Changes(Counter(), set(), set(), set(), False, False, [])
    converts = yields = False
    pending = [(node, 1) for node in body]
    while pending:
        node, times = pending.pop()
        kind = type(node)
        if kind is ast.Name:
            if type(node.ctx) is not ast.Load:
                found.assigned[node.id] += times
            continue
        if kind is ast.Constant:
            continue
        if kind in FUNCTIONS or kind is ast.ClassDef:
            found.inner.append(node)
            continue
        if kind is ast.Attribute or kind is ast.Subscript:
            if type(node.ctx) is not ast.Load:
                _note(found, node)
            elif kind is ast.Attribute and node.attr in _MUTATORS:
                _note(found, node.value)
        elif kind is ast.Global or kind is ast.Nonlocal:
            found.outer.update(node.names)
        elif kind is ast.Yield or kind is ast.YieldFrom:
            yields = True
        elif kind is ast.Expr:
            converts = converts or getattr(getattr(node.value, "func", None), "attr", None) == "astype"
        elif kind is ast.For or kind is ast.While:
            times = 2
        for name in _children_of(node._fields):
            child = node.__dict__[name]
            if type(child) is list:
                pending += [(each, times) for each in child if each is not None and type(each) is not str]
            elif isinstance(child, ast.AST):
                pending += [(child, times)]
    return found._replace(converts=converts, yields=yields)


@cache
def _children_of(fields: tuple[str, ...]) -> list[str]:
    return [name for name in fields if name not in ("ctx", "op", "ops", "attr", "arg", "type_comment")]


def _note(found: Changes, target: Any) -> None:
    while isinstance(target, ast.Subscript):
        target = target.value
    if isinstance(target, ast.Attribute):
        found.attributes.add((getattr(target.value, "id", ""), target.attr))
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    if isinstance(target, ast.Name):
        found.objects.add(target.id)


def is_stub(node: Any) -> bool:
    """Whether a function's body only marks a place: `...`, or `raise NotImplementedError`."""
    if isinstance(node, ast.Lambda):
        return False
    last = node.body[-1]
    if len(node.body) > 1 + isinstance(node.body[0], ast.Expr):
        return False
    if isinstance(last, ast.Raise):
        return last.exc is not None and "NotImplemented" in ast.unparse(last.exc)
    return isinstance(last, ast.Expr) and isinstance(last.value, ast.Constant)


def parameters_of(node: Any) -> list[ast.arg]:
    """Those that have a name of their own, the positional ones first."""
    return [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
