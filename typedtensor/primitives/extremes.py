"""max and min along axes."""

from collections.abc import Collection

from typedtensor.primitives.base import OUTPUT, Call, RecordedCall, TensorLike
from typedtensor.primitives.fusible.elementwise import DIVIDE, EQUAL, MULTIPLY, cast
from typedtensor.primitives.reductions import SUM, Reduce, Reduction, reshaped


class Extreme(Reduce):
    """Elements that tie for the extreme share the gradient equally."""

    def needs(self, call: Call[Reduction], position: int) -> Collection[int]:
        return 0, OUTPUT

    def gradient(self, step: RecordedCall[Reduction], position: int, g: TensorLike) -> TensorLike:
        call, (x, extreme), apply = step
        kept = self.kept_shape(call)
        dtype = call.output.dtype
        winners = apply(cast(dtype.working), apply(EQUAL, x, reshaped(apply, extreme, kept)))
        count = apply(SUM, winners, params=(self.axes(call), True))
        g = apply(cast(dtype.working), g) if dtype.is_narrow else g
        shares = apply(MULTIPLY, winners, apply(DIVIDE, reshaped(apply, g, kept), count))
        return apply(cast(dtype), shares) if dtype.is_narrow else shares


MAX = Extreme("max", "maximum")
MIN = Extreme("min", "minimum")
