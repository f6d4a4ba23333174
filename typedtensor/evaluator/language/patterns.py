"""The `match` statement."""

import ast

from typedtensor.evaluator.language import (
    expressions,
    numbers,
    operators,
    statements,
)
from typedtensor.evaluator.language.loops import NORMAL
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import (
    External,
    Opaque,
    Value,
)


def match(ev: Machine, node: ast.Match) -> Value:
    subject = ev.evaluate(node.subject)

    def case(at: int) -> Value:
        if at == len(node.cases):
            return NORMAL
        clause = node.cases[at]
        fits = _matches(ev, clause.pattern, subject)
        if guard := clause.guard:
            fits = ev.branch(fits, lambda: expressions.test(ev, guard), lambda: False)
        return ev.branch(fits, lambda: ev.execute(clause.body), lambda: case(at + 1))

    return case(0)


def _matches(ev: Machine, pattern: ast.pattern, value: Value) -> Value:
    if isinstance(pattern, ast.MatchValue):
        return numbers.equality(ev, value, ev.evaluate(pattern.value))
    if isinstance(pattern, ast.MatchSingleton):
        return operators.identity(ev, value, pattern.value)
    if isinstance(pattern, ast.MatchOr):
        return numbers.any_of(ev, [_matches(ev, each, value) for each in pattern.patterns])
    if isinstance(pattern, ast.MatchAs):
        statements.set_variable(ev, pattern.name or "", value)
        return pattern.pattern is None or _matches(ev, pattern.pattern, value)
    if (
        isinstance(pattern, ast.MatchSequence)
        and type(value) is tuple
        and not any(isinstance(each, ast.MatchStar) for each in pattern.patterns)
    ):
        pairs = zip(pattern.patterns, value, strict=False)
        return len(value) == len(pattern.patterns) and numbers.all_of(ev, [_matches(ev, *pair) for pair in pairs])
    for each in ast.walk(pattern):
        statements.set_variable(
            ev, getattr(each, "name", None) or getattr(each, "rest", None) or "", Opaque(ev.birth())
        )
    if not isinstance(pattern, ast.MatchClass):
        return ev.flag()
    is_one = ev.call(External("builtins.isinstance"), (value, ev.evaluate(pattern.cls)))
    return numbers.all_of(
        ev, [operators.truth(ev, is_one), not (pattern.patterns or pattern.kwd_patterns) or ev.flag()]
    )
