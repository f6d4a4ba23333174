"""What one module's check leaves for the modules that import it.

A note is a type, kept under a name that no program can spell. So mypy caches it, and checks those modules again when
it changes.
"""

from mypy import nodes
from mypy.types import ProperType, Type, get_proper_type

from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.labels import labelled, meaning
from typedtensor.shapes.facts import Equation


def _key(subject: nodes.SymbolNode, topic: str) -> str:
    return f"<{subject.fullname} {topic}>".replace(".", "/")


def write(checker: Checker, subject: nodes.SymbolNode, topic: str, note: Type) -> None:
    """Leave a note on a class or a function of the module that is being checked, or on the module."""
    checker.add_hidden_variable(_key(subject, topic), note)


def read(checker: Checker, subject: nodes.SymbolNode, topic: str) -> ProperType | None:
    module = subject if isinstance(subject, nodes.MypyFile) else home_of(checker, subject)
    symbol = module.names.get(_key(subject, topic)) if module else None
    return get_proper_type(symbol.type) if symbol else None


def home_of(checker: Checker, subject: nodes.SymbolNode) -> nodes.MypyFile | None:
    name = subject.fullname
    while name := name.rpartition(".")[0]:
        if module := checker.module_named(name):
            return module
    return None


def from_equations(equations: list[Equation]) -> Type:
    return labelled(tuple(equations))


def to_equations(note: Type | None) -> list[Equation]:
    return list(meaning(note)) if note else []
