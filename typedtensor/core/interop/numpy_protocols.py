"""What NumPy's own functions do when they are given a tensor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from typedtensor.core.base import TensorBase

# These read only the shape or the dtype, and so need no values.
_DESCRIBING = {np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj}
# These only subscript their argument, and so give a tensor, as does `np.squeeze` of one axis.
_SUBSCRIPTING = {np.flip, np.trim_zeros}
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.true_divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
}


def array_function(
    tensor: Any, function: Callable[..., Any], types: object, arguments: Sequence[Any], named: Mapping[str, Any]
) -> Any:
    """Run `np.sum` or its like on the values. Left to itself, it would call our method with its own arguments."""
    squeezes_one_axis = function is np.squeeze and any(isinstance(each, int) for each in (*arguments, *named.values()))
    if not (function in _DESCRIBING or function in _SUBSCRIPTING or squeezes_one_axis):
        arguments = [_values(argument) for argument in arguments]
        named = {name: _values(argument) for name, argument in named.items()}
    # An array's own protocol runs the function without asking the arguments again.
    return np.empty(0).__array_function__(function, (), tuple(arguments), dict(named))


def _values(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_values, argument))
    return np.asarray(argument) if isinstance(argument, TensorBase) else argument


def array_ufunc(tensor: Any, ufunc: np.ufunc, method: str, *operands: Any, **named: Any) -> Any:
    """Pass an operator with NumPy on its left to our reflected one, where it meets the rules. Refuse other ufuncs."""
    left = operands[0]
    if method == "__call__" and not named and ufunc in _REFLECTED and isinstance(left, np.ndarray | np.generic):
        # A NumPy scalar arrives as an array of rank 0 when it is compared.
        return getattr(tensor, _REFLECTED[ufunc])(left if left.ndim else left.flat[0])
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    instead = f"t.{name}(...) for a tensor, or " if hasattr(tensor, name) else ""
    raise TypeError(f"np.{name}: NumPy's ufuncs take no tensors; use {instead}t.numpy() for an array, with no gradient")
