"""Copying to and from a range whose start is known only when the kernel runs."""

from functools import lru_cache

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.sweep import Cursor, Form, Sweep
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.indexing.gathering import check_range, outside
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.shapes.dtypes import ElementType, i64

_WHOLE, _PART = range(2)


@lru_cache(maxsize=256)
def _describe(target: Target, form: Form, start_dtype: ElementType, reads: bool) -> Kernel:
    loops = Loops("narrow" if reads else "write_at", target)
    with loops.items() as item:
        cursor = Cursor(loops, form, item)
        start = loops.load(loops.array("position", start_dtype), 0).astype(i64)
        bad = loops.value(outside(start, 0, loops.size("positions")))
        loops.fail_if(bad)
        with loops.when(bad == 0), cursor.lanes() as lane:
            whole = cursor.array(_WHOLE), cursor.offset(_WHOLE, lane, start * loops.size("step"))
            part = cursor.array(_PART), cursor.offset(_PART, lane)
            source, destination = (whole, part) if reads else (part, whole)
            loops.store(*destination, loops.load(*source))
    return loops.finish()


def copy_range(builder: Builder, whole: View, axis: int, start: View, part: View, reads: bool) -> None:
    """Copy `part` into `whole` from `start` along `axis`, or if `reads` out of it. A bad start copies nothing."""
    positions, start = whole.shape[axis] - part.shape[axis] + 1, builder.in_memory(start)
    if not part.size:
        check_range(builder, start, 0, positions)
        return
    whole, part = builder.in_memory(whole), builder.in_memory(part)
    sweep = Sweep(builder.target, part.shape, [whole.laid(part.shape, whole.strides), part])
    kernel = _describe(builder.target, sweep.form, start.dtype, reads)
    arguments = {"position": start, "positions": positions, "step": whole.strides[axis]}
    builder.launch(kernel, sweep.items, chunks_for(part.size, sweep.items), **sweep.arguments, **arguments)
