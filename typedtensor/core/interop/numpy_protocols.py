"""What NumPy's own functions do when they are given a tensor."""

import re
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from types import FrameType
from typing import Any

import numpy as np

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply, is_recording, run_rule
from typedtensor.primitives.views import CONCAT

# These read only the shape or the dtype, and so need no values.
_DESCRIBING = {np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj}
# These only subscript their argument, and so give a tensor, as does `np.squeeze` of one axis.
_SUBSCRIPTING = {np.flip, np.trim_zeros}
# These have no gradient to drop.
_CONSTANT = {np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.round}
_GIVES_NO_FLOATS = re.compile(r"(assert|array_|(nan)?arg|is|all|any|count_).*|.*_like|nonzero|shape|ndim|size|save.*")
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


def _reduction(name: str) -> Callable[..., Any]:
    return lambda a, axis=None, *, keepdims=False: getattr(a, name)(axis, keepdims)


def _deviation(name: str) -> Callable[..., Any]:
    return lambda a, axis=None, *, ddof=0, keepdims=False: getattr(a, name)(axis, keepdims, ddof)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    run_rule("stack", arrays, axis)
    return apply(CONCAT, *(each.unsqueeze(axis) for each in arrays), params=(axis,))


# What NumPy's commonest functions of floats are, for a tensor that records. The parameters have NumPy's names.
_RECORDED: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(np, name): _reduction(name) for name in ("sum", "mean", "prod", "max", "min")},
    **{getattr(np, name): _deviation(name) for name in ("var", "std")},
    np.linalg.norm: lambda x, *, axis=None, keepdims=False: x.norm(axis=axis, keepdims=keepdims),
    np.cumsum: lambda a, axis=None: a.flatten().cumsum(0) if axis is None else a.cumsum(axis),
    np.clip: lambda a, a_min, a_max: a.clamp(a_min, a_max),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.flatten(),
    np.stack: _stack,
    np.concatenate: lambda arrays, axis=0: apply(CONCAT, *arrays, params=(axis,)),
}


def array_function(
    tensor: Any, function: Callable[..., Any], types: object, arguments: Sequence[Any], named: Mapping[str, Any]
) -> Any:
    """Run `np.sum` or its like on the values. Left to itself, it would call our method with its own arguments."""
    squeezes_one_axis = function is np.squeeze and any(isinstance(each, int) for each in (*arguments, *named.values()))
    if function in _DESCRIBING or function in _SUBSCRIPTING or squeezes_one_axis:
        return _run(function, arguments, named)
    records = is_recording() and function not in _CONSTANT and _records([arguments, [*named.values()]])
    if records and function in _RECORDED and _takes(_RECORDED[function], arguments, named):
        return _RECORDED[function](*arguments, **named)
    result = _run(function, _values(arguments), {name: _values(argument) for name, argument in named.items()})
    if records and _has_floats(result):
        raise _dropping(function.__name__)
    return result


def _dropping(name: str) -> TypeError:
    return TypeError(
        f"np.{name}: the tensor records, and NumPy's result would drop its gradient; "
        "use the tensor's own ops, or detach() it first"
    )


def require_no_gradient_dropped(caller: FrameType | None) -> None:
    """`caller` is converting a tensor that records. In `np.mean([a, b])` that is all that NumPy tells us."""
    name = None
    while caller is not None and caller.f_globals.get("__name__", "").startswith("numpy."):
        name, caller = caller.f_code.co_name, caller.f_back
    if name is not None and is_recording() and not _GIVES_NO_FLOATS.fullmatch(name):
        raise _dropping(name)


def _run(function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
    # An array's own protocol runs the function without asking the arguments again.
    return np.empty(0).__array_function__(function, (), tuple(arguments), dict(named))


def _takes(function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]) -> bool:
    try:
        signature(function).bind(*arguments, **named)
    except TypeError:
        return False
    return isinstance(first := next(iter(arguments), None), TensorBase) or type(first) in (list, tuple)


def _records(argument: Any) -> bool:
    if type(argument) in (list, tuple):
        return any(map(_records, argument))
    return isinstance(argument, TensorBase) and argument._node is not None


def _has_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_has_floats, result))
    return isinstance(result, float) or (isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "fcV")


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
