"""`lost-write`: a write into a copy that nothing reads afterwards."""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from typedtensor.evaluator.intent.lineage import Lineage
from typedtensor.evaluator.intent.steps import Step
from typedtensor.shapes.dtypes import DTYPES
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

_FACTS = ("shape", "dtype", "ndim", "size", "device")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class Copy:
    """Memory that an op has made."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.holders = [step]  # The ops that give it, or a view of it.
        self.users: set[ast.AST] = set()  # The ops that take it.
        self.unread: list[Step] = []  # The writes since it was last read.


class LostWrites:
    def __init__(self) -> None:
        self._written: dict[Copy, None] = {}

    def judge(self, step: Step, inputs: Sequence[Lineage]) -> Copy | None:
        """Gives the copy that the result lies in."""
        is_view = Trait.VIEWS in step.traits and not _picks(step)
        target = step.arguments.get("dest") if Trait.WRITES in step.traits else None
        for position, (operand, lineage) in enumerate(zip(step.operands, inputs, strict=True)):
            if (copy := lineage.memory) is None:
                continue
            copy.users.add(step.call.node)
            if Trait.WRITES in step.traits and (operand.value is target if target else position == 0):
                copy.unread.append(step)
                self._written[copy] = None
            elif is_view and position == 0:
                copy.holders.append(step)
                return copy  # type: ignore[no-any-return]
            else:
                copy.unread.clear()
        return Copy(step) if Trait.COPIES in step.traits or _picks(step) or _converts(step) else None

    def finish(self) -> None:
        for copy in self._written:
            for write in copy.unread:
                if _is_surely_lost(copy, write):
                    advice = (
                        "write the result of scatter or index_copy to the source, or to write to a view such as x[i]"
                        if _picks(copy.step)
                        else "write to its source, or to keep the copy"
                    )
                    write.report(
                        "lost-write",
                        f"{write.op}: {copy.step.op} gives a copy, and nothing reads that copy afterwards, "
                        f"so the write is lost; did you mean to {advice}?",
                    )


def _picks(step: Step) -> bool:
    """A subscript or a range gives a view, unless tensors say where."""
    if Trait.VIEWS not in step.traits:
        return Trait.PICKS in step.traits
    key = step.arguments.get("key", step.arguments.get("start"))
    return any(isinstance(part, Spec | list) for part in (key if type(key) is tuple else (key,)))


def _converts(step: Step) -> bool:
    if not (Trait.ELEMENTWISE in step.traits and "dtype" in step.arguments):
        return False
    dtypes = {id(step.operands[0].value.dtype), id(step.call.result.dtype)}
    return len(dtypes & set(map(id, DTYPES))) == 2


def _is_surely_lost(copy: Copy, write: Step) -> bool:
    """No op reads the copy later. The syntax shows whether anything else could: a list, a closure, a caller."""
    made, function = copy.step.call, write.call.function
    if made.function is function:
        # In another branch the variable may hold something else, and in another turn of a loop it may be read.
        around, origin = list(_ancestors(write.call.node, function)), list(_ancestors(made.node, function))
        is_one_run = [each for each in around if isinstance(each, _LOOPS)] == [
            e for e in origin if isinstance(e, _LOOPS)
        ]
        if not (is_one_run and all(each in around for each in origin if isinstance(each, ast.If | ast.Try))):
            return False
    return all(_is_confined(each.call.node, each.call.function, copy, write, set()) for each in copy.holders)


def _is_confined(value: ast.AST, function: Any, copy: Copy, write: Step, seen: set[ast.AST]) -> bool:
    """Whether an expression's value goes only to the copy's ops, here or one call away in the write's function."""
    writer = write.call.function

    def is_kept_in(name: str, scope: Any) -> bool:
        loads = [node for node in _parents(scope) if isinstance(node, ast.Name) and node.id == name]
        loads = [node for node in loads if isinstance(node.ctx, ast.Load)]
        is_shared = any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in _parents(scope))
        is_local = isinstance(scope, _FUNCTIONS) and not is_shared
        is_captured = any(isinstance(e, (*_FUNCTIONS, ast.Lambda)) for load in loads for e in _ancestors(load, scope))
        return is_local and not is_captured and all(_is_confined(load, scope, copy, write, seen) for load in loads)

    parents = _parents(function)
    if value in seen or (parent := parents.get(value)) in copy.users:
        return True
    seen.add(value)
    match parent:
        case ast.Expr():
            return True
        case ast.Attribute() | ast.keyword():
            return parents[parent] in copy.users or getattr(parent, "attr", None) in _FACTS
        case ast.Assign(targets):
            return all(isinstance(each, ast.Name) and is_kept_in(each.id, function) for each in targets)
        case ast.Return() if function is not writer:
            calls = [node for node in _parents(writer) if _calls(node, function) and _is_before(node, write)]
            return bool(calls) and all(_is_confined(call, writer, copy, write, seen) for call in calls)
        case ast.Call(callee, arguments) if function is not writer and _calls(parent, writer) and value in arguments:
            names = [each.arg for each in (*writer.args.posonlyargs, *writer.args.args)]
            position = arguments.index(value) + (isinstance(callee, ast.Attribute) and names[:1] == ["self"])
            return position < len(names) and is_kept_in(names[position], writer)
    return False


def _is_before(call: Any, write: Step) -> bool:
    return bool(call.lineno <= write.call.node.end_lineno)


def _calls(node: ast.AST, function: Any) -> bool:
    callee = node.func if isinstance(node, ast.Call) else None
    return isinstance(function, _FUNCTIONS) and function.name in (getattr(callee, "id", 0), getattr(callee, "attr", 0))


@lru_cache(maxsize=16)
def _parents(scope: ast.AST) -> dict[ast.AST, ast.AST]:
    return {child: node for node in ast.walk(scope) for child in ast.iter_child_nodes(node)}


def _ancestors(node: ast.AST, scope: ast.AST) -> Iterator[ast.AST]:
    while (node := _parents(scope).get(node, scope)) is not scope:
        yield node
