"""Entering and leaving a function's body, and assigning to an annotated variable. Each is called by a probe."""

from mypy import nodes
from mypy.types import AnyType, Type, get_proper_type, is_named_instance

from typedtensor.mypy_plugin import attributes, choices, expectations, instances, layer_calls, notes, summaries
from typedtensor.mypy_plugin.bodies import EVERYWHERE, Finding
from typedtensor.mypy_plugin.choices import Way
from typedtensor.mypy_plugin.dim_trees import has_dims
from typedtensor.mypy_plugin.labels import ANY, label_of, labelled
from typedtensor.mypy_plugin.reporting import code_of
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.statements import end_of, span_of
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.polynomials import Polynomial

_RETURNS, _FIRST_RETURN = "returns", "first return"


def start(site: Site, function: nodes.FuncDef) -> None:
    module, checker = site.project.module(site.checker), site.checker
    if function is checker.outermost_function:
        module.unsummarised.pop(function, None)
        if earlier := module.bodies.pop(function, None):  # What an earlier check inferred may have known less.
            for variable in earlier.assignments.variables():
                if variable.is_inferred and not variable.is_argument and "." not in variable.fullname:
                    variable.type = None
    known = []
    for argument in function.arguments:
        variable, use = argument.variable, nodes.NameExpr(argument.variable.name)
        use.node, use.line, use.column = variable, function.line, 0
        if variable.type is None:
            continue
        is_noted = function in module.summarised or (site.body.is_constructor and function is site.body.function)
        if is_noted and isinstance(argument.initializer, nodes.IntExpr):
            default = site.writer.type_of(argument.initializer.value)
            notes.write(checker, function, instances.DEFAULT.format(variable.name), default)
        if not (variable.is_self and site.body.is_constructor and function.name == "__init__"):
            known += instances.facts_of(site, variable.type, use)
        if not variable.is_self:
            typ = attributes.with_named_dims(variable.type, site.arguments.names.of(use))
            if has_dims(typ):
                checker.narrow(variable, typ, typ)
    whole = EVERYWHERE if function is site.body.function else span_of(function.body)
    site.body.findings[function] = Finding(whole, asserted=known)


def before_return(site: Site, statement: nodes.ReturnStmt) -> None:
    function, declared, value = site.checker.function, site.checker.return_type, statement.expr
    if function is site.body.function:
        site.body.scratch.setdefault(_FIRST_RETURN, end_of(statement))
    if function is None or declared is None or function.is_generator or function.is_coroutine:
        return
    actual: Type = ANY
    if value is not None:
        actual = _expect(site, "return", declared, value)
        if is_named_instance(declared, "builtins.int") and type(size := site.arguments.value(value)) in (
            int,
            Polynomial,
        ):
            actual = labelled(size)
    if function is site.body.function:
        site.body.scratch.setdefault(_RETURNS, {})[statement] = Way(actual, site.knowledge.asserted)


def before_annotated(site: Site, statement: nodes.AssignmentStmt) -> None:
    if statement.type and (has_dims(statement.type) or layer_calls.call_of(statement.type)):
        _expect(site, "assignment", statement.type, statement.rvalue)


def _expect(site: Site, op: str, declared: Type, value: nodes.Expression) -> Type:
    """Hold a value to its annotation before mypy does, and give its type."""
    checker = site.checker
    actual = choices.repaired(site, value, checker.infer(value, declared))
    try:
        relaxed = (
            ANY
            if layer_calls.fits(site, op, declared, actual)
            else expectations.held_to(site, op, "the value", declared, actual)
        )
        if relaxed is not declared:
            checker.accept_as(value, declared, relaxed)
    except (ShapeError, DTypeError) as error:
        site.report(str(error), code_of(error))
    return actual


def finish(site: Site, function: nodes.FuncDef) -> None:
    """At the last way out of a function: note what its body has shown."""
    body = site.body
    if function is not body.function:
        return
    lasting = [finding for finding in body.findings.values() if finding.span.end == EVERYWHERE.end]
    asserted = [equation for finding in lasting for equation in finding.asserted]
    if body.is_constructor and body.owner and asserted:
        notes.write(site.checker, body.owner, instances.FACTS, notes.from_equations(asserted))
        notes.write(site.checker, body.owner, instances.SIZED, ANY)
    if function not in site.project.module(site.checker).summarised:
        return
    # What comes after a return that may be taken is not required of every call.
    certain = [
        each
        for each in lasting
        if EVERYWHERE.start < each.span.start <= body.scratch.get(_FIRST_RETURN, EVERYWHERE.end)
    ]
    ways: list[Way] = list(body.scratch.get(_RETURNS, {}).values())
    is_lost = not ways or any(
        isinstance(typ := get_proper_type(way.type), AnyType) and not label_of(typ) for way in ways
    )
    result = ANY if is_lost else choices.joined(site, ways, None, None)
    required = [equation for each in certain for equation in each.required]
    summaries.write(
        site, function, summaries.Summary(result, required, [eq for each in certain for eq in each.asserted])
    )
