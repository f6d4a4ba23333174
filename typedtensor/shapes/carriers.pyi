"""The types in which the mypy plugin keeps what it cannot yet reduce to numbers. They exist only for mypy."""

from typing import Any, Generic, Protocol, TypeVar

_A = TypeVar("_A")
_B = TypeVar("_B")

# A type function as a signature declares it: Deferred[name, *arguments]. mypy substitutes into signatures in many
# places where no plugin is asked, so this must fit anything until the plugin evaluates it. Its Any base makes it a
# subtype of everything, and as an empty protocol it is a supertype of everything. It declares no type parameters,
# so that mypy substitutes its arguments but infers nothing from them.
class Deferred(Any, Protocol): ...  # type: ignore[misc]

# Evaluated dims, always in one normal form, so that mypy's own comparison of them is exact.
class Add(int, Generic[_A, _B]): ...
class Sub(int, Generic[_A, _B]): ...
class Mul(int, Generic[_A, _B]): ...
class Div(int, Generic[_A, _B]): ...
class FloorDiv(int, Generic[_A, _B]): ...

# The caller's batch dim, in the type of a net.
class BATCH(int): ...

# Any other type function, as a dim or a shape, whose arguments are too generic to evaluate: Applied[name, arguments].
class Applied(int, tuple[Any, ...], Generic[_A, _B]): ...  # type: ignore[misc]
