"""Following variables through assignments, branches and loops. Each function here is called by a probe.

mypy reads a variable as the type that it was declared with, narrowed by what it was last given. It cannot tell one
label from another, so it would bring back the dims that a variable used to have, or keep those of just one branch.
"""

from collections.abc import Sequence
from typing import Any

from mypy import nodes
from mypy.types import AnyType, Instance, Type, UnionType, get_proper_type

from typedtensor.mypy_plugin import attributes, choices, conditions, instances, notes
from typedtensor.mypy_plugin.bodies import EVERYWHERE, Finding
from typedtensor.mypy_plugin.choices import Way
from typedtensor.mypy_plugin.dim_trees import filled, fingerprint, has_dims, has_labels, opened, resized
from typedtensor.mypy_plugin.inferred import forgetting, origin_of
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.statements import (
    Assignments,
    Span,
    end_of,
    leaves_block,
    span_of,
    targets_in,
    variable_of,
)
from typedtensor.mypy_plugin.summaries import as_labels
from typedtensor.mypy_plugin.type_trees import is_vague, members_of

State = dict[nodes.Var, Way]


def settle(site: Site, variable: nodes.Var, typ: Type) -> None:
    """Make a variable read as exactly `typ`."""
    declared = site.checker.declared(variable)
    if declared is None or not has_dims(typ):
        return
    is_hidden = has_labels(typ, declared) or (is_vague(typ) and site.checker.options.allow_redefinition)
    if is_hidden and (variable.is_inferred or variable.is_argument):
        declared = opened(declared)
    site.checker.narrow(variable, declared, typ)


def after_assignment(site: Site, statement: nodes.Statement) -> None:
    for found in Assignments([statement]).to.values():
        for assignment in found:
            variable, source = variable_of(assignment.target), assignment.value if assignment.part is None else None
            if isinstance(assignment.target, nodes.MemberExpr):
                attributes.assigned(site, assignment)
            elif variable and has_dims(site.checker.declared(variable) or ANY):
                _rebind(
                    site, variable, assignment.target, source, getattr(statement, "unanalyzed_type", None) is not None
                )
            is_new = isinstance(getattr(getattr(source, "callee", None), "node", None), nodes.TypeInfo)
            if source and is_new and (known := instances.facts_of(site, site.type_of(source), assignment.target)):
                site.body.findings[assignment.target] = Finding(site.body.after(statement), asserted=known)


def _rebind(
    site: Site, variable: nodes.Var, target: nodes.Expression, source: nodes.Expression | None, is_annotated: bool
) -> None:
    is_rebound = site.arguments.names.is_rebound(target) or any(
        loop.holds_line(target.line) for loop in site.body.loops
    )
    typ = site.checker.narrowed(variable)
    if is_annotated and source and variable.type and not is_rebound:
        site.checker.redeclare(variable, filled(variable.type, as_labels(site, site.type_of(source))))
    elif is_annotated and variable.type:
        site.checker.redeclare(variable, attributes.with_named_dims(variable.type, None))
    elif source and not isinstance(source, nodes.RefExpr | nodes.CallExpr) and (given := site.checker.recorded(source)):
        repaired = choices.repaired(site, source, given, variable.name)
        if repaired is not given and not is_rebound and variable.is_inferred:
            site.checker.redeclare(variable, repaired)
        elif is_rebound:
            settle(site, variable, repaired if repaired is not given else typ or given)
    elif is_rebound and (typ := typ or (source and site.checker.recorded(source)) or variable.type):
        settle(site, variable, typ)


def after_assert(site: Site, statement: nodes.AssertStmt) -> None:
    site.body.findings[statement] = conditions.finding(site, statement.expr, True, site.body.after(statement))


def after_base_constructor(site: Site, call: nodes.CallExpr) -> None:
    """After `super().__init__(...)`."""
    owner = site.body.owner
    base = next((info for info in owner.mro[1:] if "__init__" in info.names), None) if owner else None
    if owner and base and site.project.has_notes_on(site.checker, base):
        made = instances.made_with(site, Instance(base, [ANY] * len(base.type_vars)), call)
        notes.write(site.checker, owner, instances.BASE, as_labels(site, made))


class Fork:
    """The ways through one compound statement, for the variables that it assigns."""

    def __init__(self, site: Site, statement: nodes.Statement) -> None:
        self.variables = targets_in([statement])
        self.entry = self.state(site)
        self.ends: list[State] = []  # Of branches, or of turns.
        self.breaks: list[State] = []
        self.assumed = self.entry  # What the body of a loop was last checked with.
        self.names: dict[object, Any] = {}

    def state(self, site: Site) -> State:
        found = {variable: site.checker.narrowed(variable) for variable in self.variables}
        return {variable: Way(typ, site.knowledge.implied) for variable, typ in found.items() if typ}

    def merged(self, site: Site, states: Sequence[State], line: int | None, is_loop: bool) -> dict[nodes.Var, Type]:
        """Each variable's type where the ways meet. Dims that differ get new names if there is a `line` for them."""
        types = {}
        for variable in self.variables:
            ways = [state[variable] for state in states if variable in state]
            if not any(has_dims(way.type) for way in ways):
                continue
            is_lost = is_loop and any(isinstance(get_proper_type(way.type), AnyType) for way in ways)
            namer = (
                None if line is None else choices.new_dims(site, variable.name, line, self.names.setdefault(line, {}))
            )
            typ = choices.joined(site, ways, site.checker.narrowed(variable) or site.checker.declared(variable), namer)
            if is_lost:  # Nothing says that the shape it came in with survives a turn.
                typ = opened(UnionType.make_union([each for each in members_of(typ) if not isinstance(each, AnyType)]))
            types[variable] = typ
        return types


def _settle_all(site: Site, types: dict[nodes.Var, Type]) -> None:
    for variable, typ in types.items():
        settle(site, variable, typ)


def before_fork(site: Site, statement: nodes.Statement) -> None:
    site.body.scratch[statement] = Fork(site, statement)


def in_branch(site: Site, statement: nodes.IfStmt) -> None:
    """At the start of an `if`'s body, when mypy has been through its condition."""
    body, condition = site.body, statement.expr[0]
    rest = body.after(statement)
    for truth, block in ((True, statement.body[0]), (False, statement.else_body)):
        other = statement.else_body if truth else statement.body[0]
        span = span_of(block) if block else Span(rest.start, rest.start)
        if other and leaves_block(other.body):
            body.findings[statement, truth, "after"] = conditions.finding(site, condition, truth, rest)
        if block:
            body.findings[statement, truth] = conditions.finding(site, condition, truth, span)


def end_of_branch(site: Site, statement: nodes.Statement) -> None:
    if fork := site.body.scratch.get(statement):
        fork.ends.append(fork.state(site))


def after_branches(site: Site, statement: nodes.Statement) -> None:
    fork: Fork | None = site.body.scratch.get(statement)
    if fork is None:
        return
    states = fork.ends
    line: int | None = statement.line
    if isinstance(statement, nodes.IfStmt):
        if not statement.else_body:
            skipped = conditions.finding(site, statement.expr[0], False, EVERYWHERE)
            facts = site.body.knowledge([*site.findings, skipped]).implied
            states = [*states, {variable: Way(way.type, facts) for variable, way in fork.entry.items()}]
        if choices.asks_for_a_layer(site, statement.expr[0]):
            line = None
    elif isinstance(statement, nodes.MatchStmt) and getattr(statement.patterns[-1], "pattern", True):
        states = [*states, fork.entry]
    _settle_all(site, fork.merged(site, states, line, is_loop=False))


def _carried_round(site: Site, fork: Fork, loop: nodes.Statement) -> dict[nodes.Var, Type]:
    """The types at the start of any turn. The sizes that one turn names are other sizes in the next."""
    span = span_of(loop)
    own = [origin_of(size) for size in fork.names.get(loop.line, {}).values()]

    def stale(way: Way) -> Way:
        return way._replace(
            type=resized(
                way.type,
                lambda size: forgetting(size, lambda origin: span.holds_line(origin.line) and origin not in own),
            )
        )

    ends = [{variable: stale(way) for variable, way in state.items() if variable in fork.entry} for state in fork.ends]
    return fork.merged(site, [fork.entry, *ends], loop.line, is_loop=True)


def start_of_turn(site: Site, loop: nodes.Statement) -> None:
    site.body.turn += 1
    fork: Fork | None = site.body.scratch.get(loop)
    if fork is None:
        return
    index = Assignments([loop]).variables()
    _settle_all(site, {variable: typ for variable in index if (typ := site.checker.narrowed(variable))})
    if fork.ends:
        _settle_all(
            site, {variable: typ for variable, typ in _carried_round(site, fork, loop).items() if variable not in index}
        )
        fork.assumed = fork.state(site)


def end_of_turn(site: Site, loop: nodes.Statement) -> None:
    fork: Fork | None = site.body.scratch.get(loop)
    if fork is None:
        return
    fork.ends.append(state := fork.state(site))
    index = Assignments([loop]).variables()
    for variable, way in fork.assumed.items():
        now = state[variable].type if variable in state and variable not in index else way.type
        if has_labels(way.type, now) and fingerprint(way.type) != fingerprint(now):
            site.checker.repeat_loop()


def before_break(site: Site, loop: nodes.Statement) -> None:
    if fork := site.body.scratch.get(loop):
        fork.breaks.append(fork.state(site))


def after_loop(site: Site, loop: nodes.ForStmt | nodes.WhileStmt) -> None:
    fork: Fork | None = site.body.scratch.get(loop)
    if fork is None:
        return
    is_endless = isinstance(loop, nodes.WhileStmt) and getattr(loop.expr, "fullname", "") == "builtins.True"
    states = fork.breaks if is_endless or loop.else_body else [fork.entry, *fork.ends, *fork.breaks]
    _settle_all(site, fork.merged(site, states, end_of(loop)[0] + 1, is_loop=True))
