"""Type checkers read overloads.pyi in place of this file, and find there a signature for each rank."""

from typing import Generic

from typedtensor.core.type_variables import E, S


class RankOverloads(Generic[S, E]):
    __slots__ = ()
