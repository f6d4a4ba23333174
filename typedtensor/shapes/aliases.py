"""The names that annotations are written with."""

from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

from typing_extensions import TypeAliasType, TypeVar

if TYPE_CHECKING:
    from typedtensor.shapes import carriers as carriers

# The plugin tells mypy that this is true, which hides the signatures that are meant for other checkers.
WITH_TYPEDTENSOR_PLUGIN: Final = False

# The Literal in the bound is what makes a checker keep `3` as `Literal[3]` when it solves a dim.
Dim: TypeAlias = Literal[0] | int
Shape: TypeAlias = tuple[Any, ...]

_A = TypeVar("_A", bound=Dim)
_B = TypeVar("_B", bound=Dim)
_C = TypeVar("_C", bound=Dim)
_D = TypeVar("_D", bound=Dim)
_E = TypeVar("_E", bound=Dim)
_F = TypeVar("_F", bound=Dim)
_Source = TypeVar("_Source", bound=Shape)
_Index = TypeVar("_Index", bound=Shape)

Rank0: TypeAlias = tuple[()]
Rank1: TypeAlias = tuple[_A]
Rank2: TypeAlias = tuple[_A, _B]
Rank3: TypeAlias = tuple[_A, _B, _C]
Rank4: TypeAlias = tuple[_A, _B, _C, _D]
Rank5: TypeAlias = tuple[_A, _B, _C, _D, _E]
Rank6: TypeAlias = tuple[_A, _B, _C, _D, _E, _F]

# The dim that `nn.BATCH` stands for in a net's type. To any other checker it is Any.
Batch = TypeAliasType("Batch", Any)

# Type functions. The plugin evaluates them by their rules; to any other checker they are Any.
Add = TypeAliasType("Add", Any, type_params=(_A, _B))
Sub = TypeAliasType("Sub", Any, type_params=(_A, _B))
Mul = TypeAliasType("Mul", Any, type_params=(_A, _B))
Div = TypeAliasType("Div", Any, type_params=(_A, _B))
FloorDiv = TypeAliasType("FloorDiv", Any, type_params=(_A, _B))
RemoveDim = TypeAliasType("RemoveDim", Any, type_params=(_Source, _Index))
ReplaceDim = TypeAliasType("ReplaceDim", Any, type_params=(_Source, _Index))
