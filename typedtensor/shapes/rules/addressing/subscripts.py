"""Subscripts, as NumPy has them. Any key is a view, and then at most one pick along some adjacent axes of that."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

from typedtensor.shapes import checks
from typedtensor.shapes.axes import name_of, named_as
from typedtensor.shapes.dims import (
    ANYTHING,
    UNKNOWN,
    AnyRank,
    Dims,
    Repeated,
    Symbolic,
    fresh,
    is_literal,
    provably_less,
    show,
)
from typedtensor.shapes.dtypes import Floating, Integer, bool_, f32, i64
from typedtensor.shapes.errors import DTypeError, RangeError, ShapeError, Undecided, kind_of
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import broadcast, operand_dtype, stretch
from typedtensor.shapes.rules.host import nested_shape, one_integer, require_fit
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait
from typedtensor.shapes.varying import slice_range

_PICKING = (Spec, list, tuple, range)


class Pick(NamedTuple):
    """An index or a mask in a key."""

    position: int  # Among the key's parts.
    axis: int  # The first of the tensor's axes that it picks along.
    sizes: Dims  # Of all those axes.


class Subscript(NamedTuple):
    """What a key does. With its axes in `order`, the view's from `start` to `stop` give way to `picked`."""

    view: tuple[Any, ...]  # A key of ints, slices and `None`.
    picks: tuple[Pick, ...]
    order: Dims
    start: int
    stop: int
    picked: Dims  # The shape that the picks broadcast to.
    shape: Dims


def parts_of(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _index_spec(op: str, part: Any) -> Spec:
    if not isinstance(part, Spec):
        kinds: set[object] = set()
        shape = nested_shape(op, list(part), kinds)
        part = Spec(shape, next((kind for kind in (f32, i64, bool_) if kind in kinds), i64))
    if checks.is_kind(part.dtype, Integer, bool_):
        return cast(Spec, part)
    if not isinstance(part.dtype, type):
        raise Undecided
    raise DTypeError(f"{op}: an index must have an integer dtype, or be a mask of bool_; got {part.dtype}")


def _axes_used(op: str, part: Any) -> int:
    if part is ANYTHING or isinstance(part, AnyRank | Repeated):
        raise Undecided
    if isinstance(part, _PICKING):
        index = _index_spec(op, part)
        return len(index.shape) if index.dtype is bool_ else 1
    if hasattr(part, "__dlpack__") and getattr(part, "shape", ()) != ():
        raise DTypeError(f"{op}: an index needs to be our Tensor, got {kind_of(part)}; wrap it with tt.from_dlpack")
    return int(part is not None and part is not Ellipsis)


def _along_axes(op: str, shape: Dims, key: Any) -> Iterator[tuple[int, Any, int, int]]:
    """Each part of a key, closed with `...`: its position, itself, its first axis, and how many it takes."""
    parts = parts_of(key)
    counts = [_axes_used(op, part) for part in parts]
    ellipses = sum(part is Ellipsis for part in parts)
    if ellipses > 1:
        raise RangeError(f"{op}: a subscript may hold only one ...")
    if sum(counts) > len(shape):
        raise RangeError(f"{op}: {sum(counts)} indices are too many for shape {show(shape)}")
    axis = 0
    for position, part in enumerate(parts if ellipses else (*parts, ...)):
        count = len(shape) - sum(counts) if part is Ellipsis else counts[position]
        yield position, part, axis, count
        axis += count


def expand_subscript(op: str, shape: Dims, key: Any) -> list[Any]:
    """The parts of a basic key, with full slices for `...` and for the axes that it leaves out."""
    parts = _along_axes(op, shape, key)
    return [each for _, part, _, count in parts for each in ([slice(None)] * count if part is Ellipsis else [part])]


def _sliced(op: str, dim: int, part: slice) -> int:
    """What a slice leaves of a dim. It keeps its name, unless the bounds give another, as in `table[:time]`."""
    bounds = part.start, part.stop, part.step
    if tensors := [bound for bound in bounds if isinstance(bound, Spec)]:  # At run time their values are read first.
        for bound in tensors:
            one_integer(op, "a slice bound", bound)
        return cast(int, UNKNOWN)
    start, stop, step = (None if bound is None else checks.whole_number(op, "a slice bound", bound) for bound in bounds)
    length = _slice_length(op, dim, start, stop, step)
    if name_of(start) is None and name_of(stop) is None:
        return named_as(length, name_of(dim))
    span = (dim if stop is None else stop) - (start or 0) if isinstance(start, int | None) else UNKNOWN
    return named_as(length, name_of(span))


def _slice_length(op: str, dim: int, start: int | None, stop: int | None, step: int | None) -> int:
    if isinstance(step, Symbolic):
        return cast(int, UNKNOWN)
    if step == 0:
        raise ShapeError(f"{op}: a slice's step must not be 0")
    if not any(isinstance(value, Symbolic) for value in (dim, start, stop)):
        return slice_range(dim, slice(start, stop, step)).length
    step = step or 1
    if step < 0 and (start is not None or stop is not None):
        return cast(int, UNKNOWN)

    def position(bound: int | None, default: int) -> int:
        # A symbolic bound is taken to lie inside the axis.
        if bound is None:
            return default
        if provably_less(bound, 0) or (isinstance(bound, Symbolic) and bound.seems_negative):
            return dim + bound
        return dim if provably_less(dim, bound) else bound

    span = position(stop, dim) - position(start, 0)
    return 0 if provably_less(span, 0) else (span + (abs(step) - 1)) // abs(step)


def require_on_axis(op: str, shape: Dims, axis: int, index: int) -> None:
    """For an index that is a plain number, and so may count from the end."""
    if provably_less(shape[axis] - 1, index) or provably_less(index, -shape[axis]):
        raise IndexError(f"{op}: Index out of bounds: index {index} for axis {axis} of {show(shape)}")


def _members(part: Any) -> list[Any]:
    """What is written out in nested lists."""
    if isinstance(part, range):
        return [*part[:1], *part[-1:]]
    return [each for row in part for each in _members(row)] if isinstance(part, list | tuple) else [part]


def _positions(op: str, shape: Dims, axis: int, part: Any, count: int | None) -> Dims:
    """The shape of the positions that an index or a mask names. `count` is how many of a mask's are true."""
    index, members = _index_spec(op, part), _members(part)
    if index.dtype is not bool_:
        return index.shape
    sizes = shape[axis : axis + len(index.shape)]
    if any(own != size for own, size in zip(index.shape, sizes, strict=True)):
        raise RangeError(
            f"{op}: a mask at axis {axis} of {show(shape)} must have shape {show(sizes)}, got {show(index.shape)}"
        )
    if count is None and all(isinstance(member, bool) for member in members):
        count = sum(members)
    return (fresh() if count is None else count,)


def _together(op: str, shapes: list[Dims]) -> Dims:
    """Indices broadcast just as in NumPy: in `x[rows[:, None], columns]`, a vector does stretch a column."""
    rank = max(map(len, shapes), default=0)
    try:
        return broadcast(op, *[(1,) * (rank - len(shape)) + shape for shape in shapes])
    except ShapeError:
        raise RangeError(
            f"{op}: indices of shapes {' and '.join(map(show, shapes))} do not broadcast together; "
            "for every pair of rows and columns, write x[rows[:, None], columns]"
        ) from None


def resolve(op: str, shape: Dims, key: Any, counts: Mapping[int, int] | None = None) -> Subscript:
    """`counts` has, by a mask's position in the key, how many of its elements are true, once that is known."""
    view: list[Any] = []
    dims: list[int] = []  # The view's.
    picks, shapes, picked_axes = list[Pick](), list[Dims](), list[int]()
    pickers = []  # To NumPy an int picks too, when it comes to where the picked dims go.
    for position, part, axis, count in _along_axes(op, shape, key):
        sizes = shape[axis : axis + count]
        if part is None or isinstance(part, slice):
            view.append(part)
            dims.append(1 if part is None else _sliced(op, shape[axis], part))
        elif part is Ellipsis:
            view += [slice(None)] * count
            dims += sizes
        elif isinstance(part, _PICKING):
            shapes.append(_positions(op, shape, axis, part, (counts or {}).get(position)))
            picks.append(Pick(position, axis, sizes or (1,)))  # A mask of rank 0 picks along a new axis.
            pickers.append(position)
            picked_axes += range(len(dims), len(dims) + (count or 1))
            view += [slice(None)] * count or [None]
            dims += sizes or (1,)
        else:
            require_on_axis(op, shape, axis, checks.whole_number(op, "an index", part))
            pickers.append(position)
            view.append(part)
    others = [axis for axis in range(len(dims)) if axis not in picked_axes]
    start = picked_axes[0] if picks and pickers[-1] - pickers[0] < len(pickers) else 0
    order = (*others[:start], *picked_axes, *others[start:])
    picked, kept = _together(op, shapes), [dims[axis] for axis in others]
    result = checks.within_limits(op, (*kept[:start], *picked, *kept[start:]))
    return Subscript(tuple(view), tuple(picks), order, start, start + len(picked_axes), picked, result)


def _require_listed_in_range(op: str, shape: Dims, key: Any, picks: tuple[Pick, ...]) -> None:
    """The numbers in a list come last, as they do at run time, where the rule sees only the list's shape."""
    for pick in picks:
        for member in _members(parts_of(key)[pick.position]):
            if type(member) is int:
                require_on_axis(op, shape, pick.axis, member)


@rule("Tensor.__getitem__", traits=Trait.MOVING_VIEW)
def subscript(op: str, x: Spec, key: Any) -> Spec:
    resolved = resolve(op, x.shape, key)
    _require_listed_in_range(op, x.shape, key, resolved.picks)
    return Spec(resolved.shape, x.dtype)


def require_value(op: str, x: Spec, slot: Dims, value: Any) -> None:
    """A value must broadcast to the part of `x` that it goes to. As in NumPy, it may have more 1s in front."""
    if isinstance(value, list | tuple):
        kinds: set[object] = set()
        value = Spec(nested_shape(op, value, kinds), x.dtype)
        require_fit(op, x.dtype, any(checks.is_kind(kind, Floating) for kind in kinds))
    operand_dtype(op, x, value)
    if isinstance(value, Spec) and value.shape is not slot:
        shape = value.shape
        while len(shape) > len(slot) and is_literal(shape[0], 1):
            shape = shape[1:]
        stretch(op, shape, slot)


@rule("Tensor.__setitem__", traits=Trait.WRITES)
def assignment(op: str, x: Spec, key: Any, value: Any) -> None:
    resolved = resolve(op, x.shape, key)
    require_value(op, x, resolved.shape, value)
    _require_listed_in_range(op, x.shape, key, resolved.picks)


@rule("Tensor.at.set", traits=Trait.KEEPS_AXES | Trait.COPIES)
def set_at(op: str, x: Spec, key: Any, value: Any) -> Spec:
    assignment(op, x, key, value)
    return x


@rule("Tensor.at.add", traits=Trait.KEEPS_AXES | Trait.COPIES)
def add_at(op: str, x: Spec, key: Any, value: Any) -> Spec:
    checks.require_arithmetic(op, x.dtype)
    return set_at(op, x, key, value)


@rule("Tensor.masked_scatter", traits=Trait.KEEPS_AXES | Trait.COPIES)
def masked_scatter(op: str, x: Spec, mask: Spec, source: Spec) -> Spec:
    checks.require_tensors(op, mask, source)
    checks.require_mask(op, mask.dtype)
    return Spec(stretch(op, mask.shape, x.shape), operand_dtype(op, x, source))
