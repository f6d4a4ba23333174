"""Max pooling on the CPU. The window is compiled in, so its cells are compared without a loop or a branch."""

import math
from functools import lru_cache
from itertools import product

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.convolution.direct import padded_copy, with_border
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.rules.windows import Window


@lru_cache(maxsize=256)
def _describe(target: Target, dtype: ElementType, window: Window, routes: bool) -> Kernel:
    """An item is one channel of one image."""
    loops = Loops("route_to_winners" if routes else "max_pool", target)
    size, image, pooled = loops.size, loops.array("image", dtype), loops.array("pooled", dtype)
    with loops.items() as item:
        plane = loops.value(item * size("plane"))
        if routes:
            with loops.lanes(0, size("plane")) as lane:
                loops.store(loops.array("routed", dtype), plane + lane, 0)
        with loops.range(0, size("height")) as row, loops.range(0, size("width")) as column:
            winner = corner = plane + row * window.stride[0] * size("line") + column * window.stride[1]
            best = loops.load(image, corner)
            for down, along in list(product(*map(range, window.kernel)))[1:]:
                pixel = corner + down * window.dilation[0] * size("line") + along * window.dilation[1]
                value = loops.load(image, pixel)
                # The first of the largest wins, and NaN beats every number.
                winner = ((value <= best) | (best != best)).where(winner, pixel)
                best = value.maximum(best)
            place = (item * size("height") + row) * size("width") + column
            if routes:
                if any(window.before):  # The padding ties with a window of nothing but -inf, and must not win it.
                    top, left = (
                        (at * step).maximum(edge)
                        for at, step, edge in zip((row, column), window.stride, window.before, strict=True)
                    )
                    winner = (best == -math.inf).astype(winner.dtype).where(plane + top * size("line") + left, winner)
                loops.add_to(loops.array("routed", dtype), winner, loops.load(pooled, place))
            else:
                loops.store(pooled, place, best)
    return loops.finish()


def _launch(builder: Builder, x: View, pooled: View, routed: View | None, window: Window) -> None:
    image = padded_copy(builder, x, window, -math.inf)
    items, (height, width) = math.prod(x.shape[:2]), pooled.shape[2:]
    sizes = {"plane": math.prod(image.shape[2:]), "line": image.shape[3], "height": height, "width": width}
    kernel = _describe(builder.target, x.dtype, window, routed is not None)
    builder.launch(kernel, items, chunks_for(4 * x.size, items), image=image, pooled=pooled, routed=routed, **sizes)


def max_pool(builder: Builder, x: View, output: View, window: Window) -> None:
    _launch(builder, x, output, None, window)


def route_to_winners(builder: Builder, x: View, g: View, output: View, window: Window) -> None:
    padded, inside = with_border(builder, output, window) or (output, output)
    _launch(builder, x, builder.dense(g), padded, window)
    if padded is not output:
        builder.copy(inside, output)
