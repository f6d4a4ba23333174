"""What mypy imports: rules only."""

from typedtensor import ShapeError
from typedtensor.extend import Spec, axis_of, provably_less, rule, show, size, type_function


@rule("signals.pad")
def pad(op: str, x: Spec, before: int, after: int) -> Spec:
    axis_of(op, x.shape, -1)
    length = size(op, "before", before) + x.shape[-1] + size(op, "after", after)
    return Spec((*x.shape[:-1], length), x.dtype)


@type_function("signals.Shortened")
def shortened(shape: tuple[int, ...], by: int) -> tuple[int, ...]:
    if len(shape) == 0 or provably_less(shape[-1], by):
        raise ShapeError(f"Shortened: {show(shape)} does not have {by} elements on its last axis")
    return (*shape[:-1], shape[-1] - by)
