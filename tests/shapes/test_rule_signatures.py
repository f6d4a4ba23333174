"""A rule restates its op's parameters, because mypy hands it only the arguments that a call spells out."""

import inspect
from functools import reduce
from types import SimpleNamespace

import pytest

import typedtensor as tt
from typedtensor.shapes import rules  # noqa: F401  (registers them)
from typedtensor.shapes.registry import RULES

OURS = [name for name, rule in RULES.items() if rule.func.__module__.startswith("typedtensor.shapes.")]


def disagreements(public, rule):
    """Parameters are paired as the plugin pairs them: by name, or else by position."""
    declared, restated = (inspect.signature(function).parameters for function in (public, rule))
    for position, (name, parameter) in enumerate(declared.items()):
        twin = restated.get(name)
        if twin is None and parameter.kind is not parameter.KEYWORD_ONLY and position < len(restated):
            twin = list(restated.values())[position]
        # A rule never reads a parameter that it takes as `object`.
        if twin is None or twin.annotation is object or twin.kind is twin.VAR_POSITIONAL:
            continue
        if parameter.default is not parameter.empty and repr(twin.default) != repr(parameter.default):
            yield f"{name} defaults to {parameter.default!r}, and in the rule to {twin.default!r}"
        if parameter.kind is not parameter.KEYWORD_ONLY and list(restated).index(twin.name) != position:
            yield f"{name} is at another position in the rule"


# The rules of `x.at[key].set(value)` take the arguments of two calls.
@pytest.mark.parametrize("name", [name for name in OURS if ".at." not in name])
def test_a_rule_has_the_defaults_and_order_of_its_op(name):
    package = SimpleNamespace(einops=pytest.importorskip("einops")) if name.startswith("einops.") else tt
    public = reduce(getattr, name.split("."), package)
    assert list(disagreements(public.fget if isinstance(public, property) else public, RULES[name])) == []


@pytest.mark.parametrize(
    "rule", [lambda x, axis=0, k=1: x, lambda x, k=1, axis=-1: x, lambda x, dim=0, k=1: x, lambda x, axis, k=1: x]
)
def test_a_rule_that_has_drifted_is_found(rule):
    assert list(disagreements(lambda self, axis=-1, k=1: self, rule))
