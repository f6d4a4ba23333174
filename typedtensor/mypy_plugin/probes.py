"""Putting probes into a module: calls that mean nothing, but that mypy tells the plugin of when it reaches them.

mypy has hooks for calls, and none for statements.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mypy import nodes
from mypy.nodes import Statement
from mypy.plugin import FunctionContext
from mypy.types import CallableType, NoneType, Type, UninhabitedType

from typedtensor.mypy_plugin import (
    attributes,
    containers,
    flow,
    functions,
    layer_calls,
    notes,
    summaries,
    survey,
    wrappers,
)
from typedtensor.mypy_plugin.bodies import CONSTRUCTORS, PREPARED, ModuleState, Project
from typedtensor.mypy_plugin.from_types import forget_dims
from typedtensor.mypy_plugin.internals import Checker, is_trivial_body
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.names import uses_us
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.statements import (
    DEFINITIONS,
    JUMPS,
    LOOPS,
    blocks_of,
    end_of,
    is_probe,
    is_self,
    leaves_block,
    targets_in,
    walk,
)

PROBE = "<probe>"

Action = Callable[[Site], None]


def announce(tree: nodes.MypyFile) -> None:
    """Start a module with an operation, so that the plugin hears of the module before mypy has checked any of it."""
    if not _is_announced(tree):
        tree.defs = [nodes.ExpressionStmt(nodes.UnaryExpr("+", nodes.IntExpr(0))), *tree.defs]


def _is_announced(tree: nodes.MypyFile) -> bool:
    return bool(tree.defs) and isinstance(tree.defs[0], nodes.ExpressionStmt) and tree.defs[0].line < 0


def prepare(project: Project, checker: Checker) -> None:
    """Put probes into the module, if tensors can reach it."""
    tree = checker.tree
    if not (uses_us(tree) or any(_is_from_prepared_module(project, checker, symbol) for symbol in tree.names.values())):
        return
    forget_dims()
    module = project.modules[tree.fullname] = ModuleState(tree, tree.names)
    notes.write(checker, tree, PREPARED, ANY)
    layer_calls.simplify_signatures(project.names)
    containers.expose(tree.defs)
    for found in module.assignments.to.values():
        module.patched |= {
            each.target.name
            for each in found
            if isinstance(each.target, nodes.MemberExpr) and not is_self(each.target.expr)
        }
    # Unless mypy is only starting on the module, its outermost statements are left as they are.
    is_early = _is_announced(tree) and checker.function is None
    inserter = _Inserter(project, checker, module, is_early)
    if is_early:
        tree.defs[:] = inserter.block(tree.defs, ending=[inserter.survey(None)])
    else:
        for statement in walk(tree.defs, into_definitions=False):
            inserter.definition(statement, None)


def has_lost_its_probes(project: Project, tree: nodes.MypyFile) -> bool:
    """Whether the daemon has put a new version of the module in the old one's place."""
    module = project.modules.get(tree.fullname)
    return module is not None and module.names is not tree.names


def _is_from_prepared_module(project: Project, checker: Checker, symbol: nodes.SymbolTableNode) -> bool:
    return symbol.node is not None and project.has_notes_on(checker, symbol.node)


def run(project: Project, hook: FunctionContext) -> Type:
    checker = Checker(hook.api)
    if checker.is_unreachable:
        return UninhabitedType(ambiguous=True)  # mypy does not report a statement that gives this as unreachable.
    checker.forget_accepted()
    project.body(checker).passed.clear()
    if not checker.is_deferred and (found := project.module(checker).probes.get(hook.context)):
        for action, place, is_past in found:
            action(Site(project, checker, place, is_past))
    return hook.default_return_type


class _Inserter:
    def __init__(self, project: Project, checker: Checker, module: ModuleState, is_early: bool) -> None:
        self._checker, self._module, self._is_early = checker, module, is_early
        self._signature = CallableType([], [], [], NoneType(), project.names.instance("builtins.function"), name=PROBE)
        self._loops: list[Statement] = []
        self._last_return: Statement | None = None
        self._function: nodes.FuncDef | None = None
        classes = [each.info for each in walk(module.tree.defs) if isinstance(each, nodes.ClassDef) and each.info]
        self._overridden = {
            (base, name) for info in classes for base in info.mro[1:] for name in info.names if name in base.names
        }

    def _probe(self, steps: Sequence[tuple[Action, nodes.Context, bool]]) -> list[Statement]:
        if not steps:
            return []
        place = steps[0][1]
        call = nodes.CallExpr(nodes.TempNode(self._signature, context=place), [], [], [])
        statement = nodes.ExpressionStmt(call)
        call.set_line(place)
        statement.set_line(place)
        self._module.probes[call] = list(steps)
        return [statement]

    def survey(self, last: nodes.Context | None) -> tuple[Action, nodes.Context, bool]:
        return partial(survey.up_to, last=last), last or nodes.Context(1, 0), True

    def definition(self, statement: Statement, owner: nodes.TypeInfo | None) -> None:
        if isinstance(statement, nodes.ClassDef) and statement.info:
            attributes.note_changes(self._checker, statement)
            wrappers.note_chain(self._checker, statement)
            for member in walk(statement.defs.body, into_definitions=False):
                self.definition(member, statement.info)
        elif isinstance(statement, nodes.OverloadedFuncDef):
            for item in (*statement.items, *filter(None, [statement.impl])):
                self.definition(item, owner)
        elif isinstance(statement, nodes.FuncDef | nodes.Decorator):
            self._body(statement if isinstance(statement, nodes.FuncDef) else statement.func, owner)

    def _body(self, function: nodes.FuncDef, owner: nodes.TypeInfo | None) -> None:
        statements = function.body.body
        if not statements or is_trivial_body(function.body):
            return
        is_outermost = self._function is None
        if is_outermost and self._is_early:
            if summaries.is_worth_one(function) and (owner, function.name) not in self._overridden:
                self._module.summarised.add(function)
                if not self._checker.is_checked_early(function):
                    self._module.unsummarised[function] = owner
            if function in self._module.summarised or function.name in CONSTRUCTORS:
                self._checker.check_early(function)
        outer = self._function, self._loops, self._last_return
        returns = [each for each in walk(statements, into_definitions=False) if isinstance(each, nodes.ReturnStmt)]
        self._function, self._loops = function, []
        self._last_return = returns[-1] if returns and leaves_block(statements) else None
        end = _after(function.body)
        ending = [self.survey(end), (partial(functions.finish, function=function), end, True)]
        marks = [each for each in statements[:1] if is_probe(each) and not _is_ours(each)]
        start = self._probe([(partial(functions.start, function=function), function, False)])
        function.body.body = [*marks, *start, *self.block(statements[len(marks) :], ending=ending)]
        self._function, self._loops, self._last_return = outer

    def block(
        self, statements: Sequence[Statement], starting: Sequence[Any] = (), ending: Sequence[Any] = ()
    ) -> list[Statement]:
        """The statements with probes among them. Steps that fall at one place share a probe."""
        found: list[Statement] = []
        steps = list(starting)
        for statement in (each for each in statements if not _is_ours(each)):
            before, after = self._around(statement)
            found += [*self._probe([*steps, *before]), statement]
            steps = after
        return found if found and isinstance(found[-1], JUMPS) else [*found, *self._probe([*steps, *ending])]

    def _around(self, statement: Statement) -> tuple[list[Any], list[Any]]:
        """The steps before a statement and after it. Those within it are put in."""

        def step(
            action: Callable[..., None],
            subject: nodes.Context = statement,
            place: nodes.Context = statement,
            is_past: bool = True,
        ) -> Any:
            return (lambda site: action(site, subject)), place, is_past

        if isinstance(statement, DEFINITIONS):
            self.definition(statement, None)
        elif isinstance(statement, nodes.AssignmentStmt) and not statement.is_alias_def:
            has_value = not isinstance(statement.rvalue, nodes.TempNode)
            before = (
                [step(functions.before_annotated, is_past=False)] if statement.unanalyzed_type and has_value else []
            )
            return before, [step(flow.after_assignment)] if has_value else []
        elif isinstance(statement, nodes.OperatorAssignmentStmt):
            return [], [step(flow.after_assignment)]
        elif isinstance(statement, nodes.AssertStmt):
            return [], [step(flow.after_assert)]
        elif isinstance(statement, nodes.ExpressionStmt) and isinstance(call := statement.expr, nodes.CallExpr):
            if isinstance(call.callee, nodes.SuperExpr) and call.callee.name == "__init__":
                return [], [step(flow.after_base_constructor, call)]
        elif isinstance(statement, nodes.ReturnStmt) and self._function:
            before = [step(functions.before_return, is_past=False), self.survey(statement)]
            return [*before, step(functions.finish, self._function)] if statement is self._last_return else before, []
        elif isinstance(statement, nodes.RaiseStmt):
            return [self.survey(_before(statement))], []
        elif isinstance(statement, nodes.BreakStmt | nodes.ContinueStmt) and self._loops:
            action = flow.before_break if isinstance(statement, nodes.BreakStmt) else flow.end_of_turn
            return [step(action, self._loops[-1])], []
        elif isinstance(statement, nodes.WithStmt):
            statement.body.body = self.block(statement.body.body)
        elif blocks_of(statement):
            return self._compound(statement, step)
        return [], []

    def _compound(self, statement: Statement, step: Callable[..., Any]) -> tuple[list[Any], list[Any]]:
        is_loop, assigns = isinstance(statement, LOOPS), bool(targets_in([statement]))
        for at, block in enumerate(blocks_of(statement)):
            starting, end = [], _after(block)
            ending = (
                [step(flow.end_of_branch, place=end)]
                if assigns and block is not getattr(statement, "finally_body", None)
                else []
            )
            if is_loop and at == 0:
                self._loops.append(statement)
                starting, ending = [step(flow.start_of_turn)], [step(flow.end_of_turn, place=end), self.survey(end)]
            elif is_loop:
                ending = [step(flow.before_break, place=end)]
            elif isinstance(statement, nodes.IfStmt) and at == 0:
                starting = [step(flow.in_branch, place=statement.expr[0])]
            block.body = self.block(block.body, starting, ending) if block.body else []
            if is_loop and at == 0:
                self._loops.pop()
        after = step(flow.after_loop if is_loop else flow.after_branches, place=_before(statement))
        return ([step(flow.before_fork, place=_before(statement))], [after]) if assigns else ([], [])


def _is_ours(statement: Statement) -> bool:
    """A module that the daemon has checked before has its probes still."""
    callee = statement.expr.callee if is_probe(statement) else None  # type: ignore[attr-defined]
    return getattr(getattr(callee, "type", None), "name", None) == PROBE


def _at(line: int, column: int) -> nodes.Context:
    place = nodes.Context(line, column)
    place.end_line, place.end_column = line, column
    return place


def _before(statement: Statement) -> nodes.Context:
    return _at(statement.line, statement.column - 1 if isinstance(statement, nodes.RaiseStmt) else statement.column)


def _after(block: nodes.Block) -> nodes.Context:
    return _at(*max(map(end_of, block.body), default=(block.line, 0)))
