"""The table of rules, where both dispatch and the mypy plugin find them.

A rule is registered under the public name of each op that it guards, such as `Tensor.sum`,
`concat` or `nn.Linear.__call__`. It takes the op's name for its messages, and then the op's own
arguments, in order, with a `Spec` for each tensor. A method of a layer gets, in place of `self`,
the layer's type arguments: a tuple, or the named tuple that the parameter is annotated with.
Another package's names begin with its module: `package.op`.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from typedtensor.shapes.traits import Trait

Rule: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Rule)

RULES: dict[str, Rule] = {}
TRAITS: dict[str, frozenset[Trait]] = {}
TYPE_FUNCTIONS: dict[str, Rule] = {}


@cache
def op_name(public_name: str) -> str:
    """What messages call an op: `add` for `Tensor.__add__`, `Linear` for `nn.Linear.__call__`."""
    return public_name.removesuffix(".__call__").rpartition(".")[2].strip("_")


def rule(*public_names: str, traits: Trait = Trait.NONE) -> Callable[[_Function], _Function]:
    """Register the decorated function as the rule of each named op.

    >>> from typedtensor.extend import Op, Spec, rule
    >>> @rule("manual.twice")
    ... def twice(op: str, x: Spec) -> Spec:
    ...     return Spec((2 * x.shape[0],), x.dtype)
    >>> Op("manual.twice", lambda xp, x: xp.tile(x, 2))(tt.arange(2)).tolist()
    [0, 1, 0, 1]
    """

    def register(function: _Function) -> _Function:
        for name in public_names:
            RULES[name] = partial(function, op_name(name))
            TRAITS[name] = frozenset(traits)
        return function

    return register


def type_function(public_name: str) -> Callable[[_Function], _Function]:
    """Register the decorated function as the meaning of a type function. It takes dims and shapes, and gives one.

    >>> from typedtensor.extend import type_function
    >>> @type_function("manual.Reversed")
    ... def reversed_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    ...     return shape[::-1]
    >>> reversed_shape((2, 3))
    (3, 2)
    """

    def register(function: _Function) -> _Function:
        TYPE_FUNCTIONS[public_name] = function
        return function

    return register


@cache
def type_arguments_of(method_rule: Rule) -> Any:
    """The named tuple in which a rule takes its layer's type arguments, if it has one."""
    annotation = next(iter(inspect.signature(method_rule).parameters.values())).annotation
    return annotation if hasattr(annotation, "_fields") else None


def methods(names: str) -> list[str]:
    """The public names of the `Tensor` methods listed in `names`."""
    return [f"Tensor.{name}" for name in names.split()]


def methods_and_functions(names: str) -> list[str]:
    """The public names of ops that are both, as `x.exp()` and `tt.exp(x)` are."""
    return [*methods(names), *names.split()]
