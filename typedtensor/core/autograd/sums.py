"""Adding up the gradients that arrive at one tensor."""

from math import prod
from typing import Any

from typedtensor.core.autograd.writes import write
from typedtensor.primitives.addressing.overwrites import Scratch
from typedtensor.primitives.base import Apply, Bundle, Part
from typedtensor.primitives.fusible.elementwise import ADD, cast
from typedtensor.primitives.sources import FULL
from typedtensor.primitives.views import SUBSCRIPT, unsliced
from typedtensor.runtime.devices import Placed
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.varying import at_present


class Sum:
    """A gradient while its terms arrive, if one is a part of it or a `Scratch`, or they need a wider total."""

    def __init__(self, apply: Apply, spec: Placed, whole: Any) -> None:
        self._apply, self._spec, self._whole = apply, spec, whole
        self._by_join: dict[Any, list[Part]] = {}
        self._size = 0
        self.is_scratch = False

    def _as(self, g: Any, dtype: ElementType) -> Any:
        return g if g._spec.dtype is dtype else self._apply(cast(dtype), g)

    def add(self, g: Any) -> None:
        if type(g) is Scratch:
            self.is_scratch, g = True, g.value
        if type(g) is not Part:
            if self._whole is not None:
                g = self._apply(ADD, *(self._as(x, self._spec.dtype.working) for x in (self._whole, g)))
            self._whole = g
            return
        self._by_join.setdefault(g.join, []).append(g)
        self._size += at_present(prod(g.value.shape))
        # Parts that overlap, as all the prefixes of a sequence do, must not pile up.
        if self._size > 2 * at_present(prod(self._spec.shape)) and not isinstance(self._spec, Bundle):
            self._join()

    def _join(self) -> None:
        apply: Any = self._apply
        by_join, self._by_join, self._size = self._by_join, {}, 0
        for join, parts in by_join.items():
            if self.is_scratch and join is unsliced:
                for part in parts:
                    place = apply(SUBSCRIPT, self._whole, params=(part.place,))
                    write(place, apply(ADD, place, self._as(part.value, place._spec.dtype)), "backward")
            else:
                self.add(join(apply, self._spec, parts))

    def total(self) -> Any:
        self._join()
        return self._whole if isinstance(self._spec, Bundle) else self._as(self._whole, self._spec.dtype)


def added(apply: Apply, so_far: Any, g: Any, spec: Placed) -> Any:
    """What has arrived at a tensor, once `g` has too. `None` is zero."""
    if g is None:
        return apply(FULL, params=(spec.shape, 0, spec.dtype, spec.device)) if so_far is None else so_far
    if type(so_far) is not Sum:
        if type(g) is not Part and type(g) is not Scratch and (so_far is None or not spec.dtype.is_narrow):
            return g if so_far is None else apply(ADD, so_far, g)
        so_far = Sum(apply, spec, so_far)
    so_far.add(g)
    return so_far
