"""The table of functions that are modelled in the evaluator's own Python, by the dotted path of each."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from typedtensor.evaluator.values.objects import Value

_Function = TypeVar("_Function", bound=Callable[..., Value])


class Native(NamedTuple):
    """`run` takes the machine and the call's arguments, and gives `NotImplemented` if it cannot follow them."""

    run: Callable[..., Value]
    apart: int  # How many of the first arguments are taken one alternative at a time.


NATIVES: dict[str, Native] = {}
# For each kind of value that the language leaves to the library, what gives its attributes.
ATTRIBUTES: dict[object, Callable[..., Value]] = {}


# What the language asks of the library for our own package, by the name of the function that answers.
OURS: dict[str, Callable[..., Value]] = {}


def ours(function: _Function) -> _Function:
    OURS[function.__name__] = function
    return function


def native(*paths: str, apart: int = 1) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        NATIVES.update(dict.fromkeys(paths, Native(function, apart)))
        return function

    return register


def attributes_of(kind: object) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        ATTRIBUTES[kind] = function
        return function

    return register
