"""Convolution and max pooling of (batch, channel, height, width) images."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import TYPE_CHECKING, TypeAlias

from typedtensor.codegen.kernels.convolution import direct as convolution
from typedtensor.codegen.kernels.convolution import planes, unfolding
from typedtensor.expr.evaluate import identity_of
from typedtensor.primitives.base import A_CALL, ArrayFunction, Batch, Call, Primitive, RecordedCall, Rows, TensorLike
from typedtensor.primitives.products import has_generated_products, widening_work
from typedtensor.primitives.reductions import moved, reshaped
from typedtensor.runtime.array_kernels.convolution import Shapes, convolver
from typedtensor.runtime.array_kernels.order import place_of_extreme
from typedtensor.runtime.array_kernels.windows import cells_of, fold, unfold
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import computed_wide
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Floating
from typedtensor.shapes.rules.windows import Window
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

IMAGE, FILTERS, FEATURES = range(3)
Convolving: TypeAlias = tuple[Window, int, Dims]  # The window, the number of groups, and the result's shape.
_JOBS: tuple[planes.Job, ...] = ("image", "filters", "features")


class Convolution(Primitive[Convolving]):
    """Convolution ties three tensors together: an image, filters and features.

    The op computes the one that `result` names from the other two, in that order, so the three ops are each
    other's gradients.
    """

    is_replayable = True

    def __init__(self, name: str, result: int) -> None:
        super().__init__(name, lambda a, b, window, groups, shape: Spec(shape, a.dtype))
        self.result = result

    def shapes(self, call: Call[Convolving]) -> list[Dims]:
        shapes = [spec.shape for spec in call.inputs]
        shapes.insert(self.result, call.output.shape)
        return shapes

    def by_planes(self, call: Call[Convolving]) -> bool:
        """Whether it is a depthwise convolution that the CPU's kernel for those takes."""
        (image, filters, _), (window, groups, _) = self.shapes(call), call.params
        is_depthwise = image[1] == filters[0] == groups and image[0] * groups >= planes.FEWEST_PLANES
        return is_depthwise and call.output.device.has_host_memory and planes.suits(image, window)

    def _depthwise_kernel(self, call: Call[Convolving]) -> ArrayFunction:
        xp, (window, groups, shape) = call.xp, call.params

        def to_features(x: Array, w: Array) -> Array:
            weights = w.reshape(groups, -1, 1, 1).swapaxes(0, 1)
            return reduce(xp.add, map(xp.multiply, weights, cells_of(xp, x, window)))

        def to_image(w: Array, y: Array) -> Array:
            return fold(xp, w.reshape(groups, -1, 1, 1) * y[:, :, None], window, shape[2:])

        return computed_wide(to_image if self.result == IMAGE else to_features, call.output.dtype)

    def twin(self, call: Call[Convolving]) -> Call | None:
        return call if self.result != FILTERS and self.by_planes(call) else None

    def kernel(self, call: Call[Convolving]) -> ArrayFunction:
        if self.twin(call):
            return self._depthwise_kernel(call)
        window, groups, _ = call.params
        ways = convolver(call.xp, window, groups, Shapes(*self.shapes(call)))
        kernels: list[ArrayFunction] = [ways.image, ways.filters, ways.features]
        return computed_wide(kernels[self.result], call.output.dtype)

    def generates(self, call: Call[Convolving]) -> bool:
        return has_generated_products(call) and all(map(math.prod, self.shapes(call)))

    def work(self, call: Call[Convolving]) -> int:
        _, filters, features = self.shapes(call)
        terms, taps = math.prod(features) * math.prod(filters[1:]), math.prod(filters[2:])
        if self.by_planes(call):
            return 4 * terms + A_CALL * taps
        cells = terms * call.params[1] // filters[0]  # Of the unfolded image. With few filters, they are the cost.
        return max(terms * call.output.dtype.working.itemsize // 64, cells) + widening_work(call)

    def lower(self, call: Call[Convolving], builder: Builder, inputs: Sequence[View], output: View) -> None:
        if self.by_planes(call):
            trio = [*inputs[: self.result], output, *inputs[self.result :]]
            planes.convolve(builder, _JOBS[self.result], trio[IMAGE], trio[FILTERS], trio[FEATURES], call.params[0])
            return
        kernels = convolution if builder.target.is_cpu else unfolding
        lower = (kernels.convolve_image, kernels.convolve_filters, kernels.convolve_features)[self.result]
        if kernels is unfolding:  # It keeps narrow floats narrow.
            lower(builder, inputs[0], inputs[1], output, *call.params[:2])
            return
        with builder.accumulating(output) as sums:
            lower(builder, inputs[0], inputs[1], sums, *call.params[:2])

    def needs(self, call: Call[Convolving], position: int) -> Collection[int]:
        return (1 - position,)

    def gradient(self, step: RecordedCall[Convolving], position: int, g: TensorLike) -> TensorLike:
        trio = list(step.values[:2])
        trio.insert(self.result, g)
        wanted = position + (position >= self.result)
        del trio[wanted]
        return step.apply(CONVOLUTIONS[wanted], *trio, params=(*step.call.params[:2], step.call.inputs[position].shape))

    def batched(self, batch: Batch) -> TensorLike:
        """Examples that share their filters are more images. Those with filters of their own are more groups."""
        apply, size, (window, groups, shape) = batch.apply, batch.size, batch.call.params
        roles = [role for role in (IMAGE, FILTERS, FEATURES) if role != self.result]
        shared = next((role for at, role in enumerate(roles) if not batch.is_mapped(at)), None)
        if shared == FEATURES or (shared == IMAGE and groups > 1):
            shared = None
        axes = {role: int(shared != FILTERS and role != FILTERS) for role in range(3)}  # Which the examples join.

        def joined(sizes: Dims, axis: int) -> Dims:
            return (*sizes[:axis], size * sizes[axis], *sizes[axis + 1 :])

        operands = [
            batch.operands[at]
            if role == shared
            else reshaped(apply, moved(apply, batch.spread(at), 0, axes[role]), joined(spec.shape, axes[role]))
            for at, (role, spec) in enumerate(zip(roles, batch.call.inputs, strict=True))
        ]
        axis = axes[self.result]
        groups *= size if shared is None else 1
        result = apply(self, *operands, params=(window, groups, joined(shape, axis)))
        return moved(apply, reshaped(apply, result, (*shape[:axis], size, *shape[axis:])), axis, 0)


def _pooled(x: Spec, window: Window) -> Spec:
    return Spec((*x.shape[:2], *window.positions("max_pool", x.shape[2:])), x.dtype)


class _Pooling(Primitive[tuple[Window]]):
    """The first operand decides which pixel wins each window: the first of the largest."""

    rows = Rows((0, 0), (0,))
    is_exact = is_replayable = True
    patience = 8

    def cells(self, call: Call[tuple[Window]], x: Array) -> Array:
        return unfold(call.xp, x, call.params[0], identity_of("maximum", call.output.dtype))

    def winners(self, call: Call[tuple[Window]], x: Array) -> Array:
        xp, cells = call.xp, self.cells(call, x)
        # The padding ties with a window of nothing but -inf, and must not win it.
        first_pixel = unfold(xp, xp.ones((1, 1, *x.shape[2:]), bool), call.params[0], False).argmax(2)
        winner = xp.where(cells.max(2) == -math.inf, first_pixel, place_of_extreme(xp, "argmax", cells, 2))
        return winner[:, :, None] == xp.arange(cells.shape[2])[:, None, None]

    def generates(self, call: Call[tuple[Window]]) -> bool:
        image = call.inputs[0].shape
        suits_cpu = issubclass(call.output.dtype, Floating) and planes.suits(image, call.params[0])
        return (suits_cpu or call.output.device.is_cuda) and all(image)

    def work(self, call: Call[tuple[Window]]) -> int:
        return 8 * (self.size(call) + A_CALL)  # The array kernels unfold the image first.

    def needs(self, call: Call[tuple[Window]], position: int) -> Collection[int]:
        return (0,)


class MaxPool(_Pooling):
    def kernel(self, call: Call[tuple[Window]]) -> ArrayFunction:
        return lambda x: self.cells(call, x).max(2) + x.dtype.type(0)  # One zero, as the generated kernel gives.

    def lower(self, call: Call[tuple[Window]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        (planes if builder.target.is_cpu else unfolding).max_pool(builder, inputs[0], output, call.params[0])

    def gradient(self, step: RecordedCall[tuple[Window]], position: int, g: TensorLike) -> TensorLike:
        return step.apply(ROUTE, step.values[0], g, params=step.call.params)


class Route(_Pooling):
    """Sends each window's value back to the pixel that won it."""

    def kernel(self, call: Call[tuple[Window]]) -> ArrayFunction:
        xp, window = call.xp, call.params[0]
        return computed_wide(
            lambda x, g: fold(xp, xp.where(self.winners(call, x), g[:, :, None], 0), window, x.shape[2:]),
            call.output.dtype,
        )

    def lower(self, call: Call[tuple[Window]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        kernels = planes if builder.target.is_cpu else unfolding
        kernels.route_to_winners(builder, inputs[0], inputs[1], output, call.params[0])

    def gradient(self, step: RecordedCall[tuple[Window]], position: int, g: TensorLike) -> TensorLike | None:
        return step.apply(PICK, step.values[0], g, params=step.call.params) if position else None


class Pick(_Pooling):
    """The transpose of `Route`: reads a second image at the pixels that won."""

    def kernel(self, call: Call[tuple[Window]]) -> ArrayFunction:
        xp, window = call.xp, call.params[0]
        return lambda x, other: xp.where(self.winners(call, x), unfold(xp, other, window), 0).sum(2)

    def generates(self, call: Call[tuple[Window]]) -> bool:
        return False

    def gradient(self, step: RecordedCall[tuple[Window]], position: int, g: TensorLike) -> TensorLike | None:
        return step.apply(ROUTE, step.values[0], g, params=step.call.params) if position else None


CONVOLUTIONS = [
    Convolution("convolve_transposed", IMAGE),
    Convolution("convolve'", FILTERS),
    Convolution("convolve", FEATURES),
]
MAX_POOL = MaxPool("max_pool", _pooled)
ROUTE = Route("max_pool'", lambda x, g, window: x)
PICK = Pick("max_pool''", lambda x, other, window: _pooled(x, window))
