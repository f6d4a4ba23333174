"""The record of a scalar function: all that evaluating, differentiating and compiling need to know of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from typedtensor.shapes.dtypes import ElementType, f32

if TYPE_CHECKING:
    from typedtensor.expr.nodes import Expr

Spelling: TypeAlias = Callable[..., "Expr"]  # A function in terms of simpler ones.
_Method = TypeVar("_Method", bound=Callable[..., Any])

# The slopes of a function that is flat wherever it is not a step.
NO_GRADIENT: tuple[Spelling, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ScalarFunction:
    """As a decorator, it is the record of the method below it.

    - `numpy`: its name in NumPy and CuPy, or a function of that module and the arrays.
    - `slopes`: for each operand, (that operand's tangent, the result, *operands) -> the result's tangent; or
      `NO_GRADIENT`. If it is left out, asking for a gradient raises.
    - `vector`: for the CPU, an LLVM intrinsic's name or a spelling.
    - `float32`: a spelling for the CPU that takes the place of that for `f32`.
    - `usually`: for `f64` on the CPU, a test and a spelling that serves wherever that holds. The other lanes call
      the C library's function that `cuda` names.
    - `cuda`: its name in CUDA's C library, or a spelling.
    - `onnx`: the name of ONNX's operator, or a spelling. If it is left out, a spelling for CUDA or the CPU serves.
    - `cost`: roughly how many additions' time NumPy takes for it.
    - `on_integers`: whether it refuses them, computes on them, or keeps them as they are.
    """

    numpy: str | Callable[..., Any] | None = None
    slopes: tuple[Spelling, ...] | None = None
    vector: str | Spelling | None = None
    float32: Spelling | None = None
    usually: tuple[Spelling, Spelling] | None = None
    cuda: str | Spelling | None = None
    onnx: str | Spelling | None = None
    cost: int = 1
    on_integers: Literal["refuse", "compute", "keep"] = "refuse"

    def __call__(self, method: _Method) -> _Method:
        FUNCTIONS[method.__name__] = self
        return method

    def on_cpu(self, dtype: ElementType) -> str | Spelling | None:
        return self.float32 if self.float32 and dtype is f32 else self.vector


# By the name that an `Expr` has as its `op`.
FUNCTIONS: dict[str, ScalarFunction] = {}
