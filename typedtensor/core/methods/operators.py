"""Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from typedtensor.core.autograd.writes import write
from typedtensor.core.base import TensorBase, role_of
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, is_recording, recording, run_rule
from typedtensor.core.interop.numpy_protocols import array_function, array_ufunc
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.fusible import elementwise
from typedtensor.primitives.products import MATMUL
from typedtensor.primitives.views import RESHAPE, UNSQUEEZE
from typedtensor.shapes.dtypes import bool_

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class OperatorMethods(TensorBase[S, E]):
    """Operands broadcast as in NumPy, except that a vector never stretches one of higher rank.

    >>> x = tt.tensor([[1, 2], [3, 4]])
    >>> (2 * x - tt.tensor([0, 1])).tolist(), (x % 2 == 0).tolist()
    ([[2, 3], [6, 7]], [[False, True], [False, True]])
    """

    __slots__ = ()

    if not TYPE_CHECKING:  # NumPy's stubs would take a tensor for a kind of array.
        __array_function__ = array_function
        __array_ufunc__ = array_ufunc
    __array_priority__ = 100  # Masked and sparse arrays then leave their operators to us.

    def __hash__(self) -> int:
        return id(self)

    def __add__(self, other: Tensor[Any, E] | complex) -> Tensor[Any, E]:
        return apply(elementwise.ADD, self, other)

    def __radd__(self, other: complex) -> Tensor[S, E]:
        return apply(elementwise.ADD, other, self)

    def __sub__(self, other: Tensor[Any, E] | complex) -> Tensor[Any, E]:
        return apply(elementwise.SUBTRACT, self, other)

    def __rsub__(self, other: complex) -> Tensor[S, E]:
        return apply(elementwise.SUBTRACT, other, self)

    def __mul__(self, other: Tensor[Any, E] | complex) -> Tensor[Any, E]:
        return apply(elementwise.MULTIPLY, self, other)

    def __rmul__(self, other: complex) -> Tensor[S, E]:
        return apply(elementwise.MULTIPLY, other, self)

    def __truediv__(self, other: Tensor[Any, E] | complex) -> Tensor[Any, E]:
        return apply(elementwise.DIVIDE, self, other)

    def __rtruediv__(self, other: complex) -> Tensor[S, E]:
        return apply(elementwise.DIVIDE, other, self)

    def __floordiv__(self, other: Tensor[Any, E] | float) -> Tensor[Any, E]:
        return apply(elementwise.FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other: float) -> Tensor[S, E]:
        return apply(elementwise.FLOOR_DIVIDE, other, self)

    def __mod__(self, other: Tensor[Any, E] | float) -> Tensor[Any, E]:
        return apply(elementwise.REMAINDER, self, other)

    def __rmod__(self, other: float) -> Tensor[S, E]:
        return apply(elementwise.REMAINDER, other, self)

    def __pow__(self, other: Tensor[Any, E] | complex) -> Tensor[Any, E]:
        return apply(elementwise.power("__pow__", other), self, other)

    def __rpow__(self, other: complex) -> Tensor[S, E]:
        return apply(elementwise.power("__pow__", self), other, self)

    def __and__(self, other: Tensor[Any, E] | int) -> Tensor[Any, E]:
        return apply(elementwise.AND, self, other)

    def __rand__(self, other: int) -> Tensor[S, E]:
        return apply(elementwise.AND, other, self)

    def __or__(self, other: Tensor[Any, E] | int) -> Tensor[Any, E]:
        return apply(elementwise.OR, self, other)

    def __ror__(self, other: int) -> Tensor[S, E]:
        return apply(elementwise.OR, other, self)

    def __xor__(self, other: Tensor[Any, E] | int) -> Tensor[Any, E]:
        return apply(elementwise.XOR, self, other)

    def __rxor__(self, other: int) -> Tensor[S, E]:
        return apply(elementwise.XOR, other, self)

    def __lshift__(self, other: Tensor[Any, E] | int) -> Tensor[Any, E]:
        return apply(elementwise.SHIFT_LEFT, self, other)

    def __rlshift__(self, other: int) -> Tensor[S, E]:
        return apply(elementwise.SHIFT_LEFT, other, self)

    def __rshift__(self, other: Tensor[Any, E] | int) -> Tensor[Any, E]:
        return apply(elementwise.SHIFT_RIGHT, self, other)

    def __rrshift__(self, other: int) -> Tensor[S, E]:
        return apply(elementwise.SHIFT_RIGHT, other, self)

    def __lt__(self, other: Tensor[Any, E] | float) -> Tensor[Any, bool_]:  # type: ignore[misc, unused-ignore]
        return apply(elementwise.LESS, self, other)

    def __le__(self, other: Tensor[Any, E] | float) -> Tensor[Any, bool_]:  # type: ignore[misc, unused-ignore]
        return apply(elementwise.LESS_EQUAL, self, other)

    def __gt__(self, other: Tensor[Any, E] | float) -> Tensor[Any, bool_]:  # type: ignore[misc, unused-ignore]
        return apply(elementwise.GREATER, self, other)

    def __ge__(self, other: Tensor[Any, E] | float) -> Tensor[Any, bool_]:  # type: ignore[misc, unused-ignore]
        return apply(elementwise.GREATER_EQUAL, self, other)

    def __eq__(self, other: Tensor[Any, E] | complex) -> Tensor[Any, bool_]:  # type: ignore[override]
        return apply(elementwise.EQUAL, self, other) if _comparable(other) else NotImplemented

    def __ne__(self, other: Tensor[Any, E] | complex) -> Tensor[Any, bool_]:  # type: ignore[override]
        return apply(elementwise.NOT_EQUAL, self, other) if _comparable(other) else NotImplemented

    def __neg__(self) -> Tensor[S, E]:
        return apply(elementwise.NEGATE, self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Tensor[S, E]:
        return apply(elementwise.SCALAR_FUNCTIONS["abs"], self)

    def __invert__(self) -> Tensor[S, E]:
        return apply(elementwise.INVERT, self)

    def __matmul__(self, other: Tensor[Any, E]) -> Tensor[Any, E]:
        """The product of vectors, matrices or stacks. Leading dims are equal, or absent on one side.

        >>> (tt.ones((5, 2, 3)) @ tt.ones((3, 4))).shape
        (5, 2, 4)
        """
        if isinstance(other, TensorBase) and len(self._spec.shape) > 1 and len(other._spec.shape) > 1:
            return apply(MATMUL, self, other)
        return self._times_vector(other)

    @composite
    def _times_vector(self, other: Tensor[Any, E]) -> Tensor[Any, E]:
        """Either operand may be the vector."""
        shape = run_rule("Tensor.__matmul__", self, other).shape
        left = apply(UNSQUEEZE, self, params=(0,)) if self.ndim == 1 else self
        right = apply(UNSQUEEZE, other, params=(1,)) if other.ndim == 1 else other
        return apply(RESHAPE, apply(MATMUL, left, right), params=(shape,))

    def __rmatmul__(self, other: Tensor[Any, E]) -> Tensor[Any, E]:
        return apply(MATMUL, other, self)


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    """An augmented assignment. It changes a parameter or a buffer, and leaves Python to bind any other name anew."""
    operator = getattr(OperatorMethods, f"__{name}__")

    def assign(self: Any, other: Any) -> Any:
        if role_of(self) is None:
            return operator(self, other)
        with recording(is_recording() and role_of(self) != "parameter"):
            write(self, operator(self, other), f"i{name}")
        return self

    return assign


# Type checkers are not told of these: to them `x += y` is `x = x + y`, which has the same type.
for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]:
    setattr(OperatorMethods, f"__i{_name}__", _in_place(_name))


def _comparable(other: object) -> bool:
    """`tensor == None` is just false, but `tensor == array` must not quietly be."""
    return isinstance(other, TensorBase | int | float | complex | list | tuple) or hasattr(other, "dtype")
