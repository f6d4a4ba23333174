"""Between tensors and Python's own values."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.axes import named_as
from typedtensor.shapes.dims import ANYTHING, VARYING, Dims, Repeated, Symbolic, better_known, show
from typedtensor.shapes.dtypes import Integer, bool_, c64, f32, i64
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import astype, matching
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

_NUMBERS = ((bool, bool_), (float, f32), (complex, c64))


def ragged(op: str) -> ShapeError:
    return ShapeError(f"{op}: the rows are ragged; every list at one depth must have the same length")


def nested_shape(op: str, data: Any, kinds: set[object]) -> Dims:
    """The shape of nested lists, whose members' dtypes are added to `kinds`. At run time NumPy reads them."""
    if isinstance(data, Repeated):
        # Annotations need not agree with the length of a list, so a declared dim is not kept as one.
        return (data.count if getattr(data.count, "vagueness", 1) else VARYING, *nested_shape(op, data.member, kinds))
    if isinstance(data, list | tuple):
        first, *others = [nested_shape(op, row, kinds) for row in data] or [()]
        for shape in others:
            if shape != first:
                raise ragged(op)
            first = tuple(map(better_known, first, shape))
        return (len(data), *first)
    if isinstance(data, Spec):
        kinds.add(data.dtype)
        return tuple([named_as(dim, None) for dim in data.shape])
    if data is ANYTHING or not isinstance(data, int | float | complex | Symbolic) or hasattr(data, "__len__"):
        raise Undecided
    kinds.add(next((dtype for kind, dtype in _NUMBERS if isinstance(data, kind)), i64))
    return ()


@rule("tensor", traits=Trait.COPIES)
def tensor(op: str, data: Any, dtype: Any = None, device: object = None) -> Spec:
    if not isinstance(data, Spec):
        kinds: set[object] = set()
        shape = checks.within_limits(op, nested_shape(op, data, kinds))
        if dtype is None and not kinds <= {
            c64,
            f32,
            i64,
            bool_,
        }:  # A tensor in it has another, which numbers give way to.
            if len(kinds) > 1:
                raise Undecided
            dtype = kinds.pop()
        data = Spec(shape, next((kind for kind in (c64, f32, i64, bool_) if kind in kinds), f32))
    return Spec(data.shape, data.dtype) if dtype is None else astype(op, data, dtype)


def require_fit(op: str, dtype: Any, has_floats: bool) -> None:
    if has_floats and checks.is_kind(dtype, Integer, bool_):
        raise DTypeError(f"{op}: floats do not fit a tensor of {dtype}")


@rule("Tensor.write", traits=Trait.WRITES)
def write(op: str, x: Spec, data: Any) -> None:
    if not isinstance(data, Spec):
        kinds: set[object] = set()
        data = Spec(nested_shape(op, data, kinds), x.dtype)
        if c64 in kinds:
            astype(op, Spec((), c64), x.dtype)
        require_fit(op, x.dtype, f32 in kinds)
    matching(op, x, data)


@rule("Tensor.item")
def only_element(op: str, x: Spec) -> None:
    if any(dim != 1 for dim in x.shape):
        hint = "; reduce it first, as with (a == b).sum()" if op == "bool" else ""
        raise ShapeError(f"{op}: needs a tensor of one element, got shape {show(x.shape)}{hint}")


def one_integer(op: str, role: str, x: Spec) -> None:
    """For a tensor in a place where Python wants an int."""
    if len(x.shape) or not (isinstance(x.dtype, Symbolic) or checks.is_kind(x.dtype, Integer)):
        # NumPy asks this of every index, and takes a TypeError, which this is, for a no.
        raise DTypeError(f"{op}: {role} must be an int, or an integer tensor of rank 0, got {x}")


@rule("Tensor.__iter__")
def rows(op: str, x: Spec) -> Spec:
    if not len(x.shape):  # Python and NumPy know a thing that is not iterable by a TypeError, which this is.
        raise DTypeError(f"{op}: a tensor of rank 0 has no first axis to iterate over")
    return Spec(x.shape[1:], x.dtype)
