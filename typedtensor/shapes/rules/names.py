"""Ops on the names of axes."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.axes import is_name, name_of, named_as
from typedtensor.shapes.dims import Dims, Symbolic, show
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.registry import rule
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


@rule("Tensor.rename", traits=Trait.KEEPS_AXES | Trait.VIEWS)
def rename(op: str, x: Spec, old: Any, new: Any) -> Spec:
    for name in (old, new):
        if isinstance(name, Symbolic) and name_of(name) is None:
            raise Undecided
        if not is_name(name):
            raise ShapeError(f"{op}: needs two subclasses of tt.Axis, got {name!r}; as_shape names a bare axis")
    axis = checks.axis_of(op, x.shape, old)
    dim = x.shape[axis]
    if not isinstance(dim, Symbolic):
        dim = named_as(dim, new)
    elif dim.vagueness:
        dim = dim.under(new)
    else:  # A declared size is known only by its name, so it becomes the new name's.
        dim = new.dim
    return Spec(checks.replaced(x.shape, axis, dim), x.dtype)


def alignment(op: str, shape: Dims, target: Dims) -> Dims:
    """Where in `target` each axis of `shape` belongs."""
    places = []
    for axis, dim in enumerate(shape):
        name = name_of(dim)
        if name is None:
            if isinstance(dim, Symbolic) and dim.may_be_named:
                raise Undecided
            raise ShapeError(f"{op}: axis {axis} of {show(shape)} has no name; give it one with as_shape")
        checks.axis_of(op, shape, name)
        places.append(checks.axis_of(op, target, name))
    if len(set(places)) < len(places):  # The checker has only guessed at a dim of the target.
        raise Undecided
    return tuple(places)


@rule("Tensor.align_to", traits=Trait.VIEWS)
def align_to(op: str, x: Spec, other: Spec) -> Spec:
    checks.require_tensors(op, other)
    dims = dict(zip(alignment(op, x.shape, other.shape), x.shape, strict=True))
    return Spec(tuple(dims.get(axis, 1) for axis in range(len(other.shape))), x.dtype)
