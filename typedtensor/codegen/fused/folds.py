"""Folding partial results into one, in a fixed order."""

from functools import lru_cache

from typedtensor.codegen.ir.loops import Kernel, Loops
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import StepList, chunks_for
from typedtensor.shapes.dtypes import ElementType


@lru_cache(maxsize=64)
def _describe(target: Target, combine: str, working: ElementType, dtype: ElementType) -> Kernel:
    loops = Loops("fold_copies", target)
    size = loops.size("size")
    with loops.items() as item:
        total = loops.accumulator(combine, working)
        with loops.range(0, loops.size("count")) as copy, loops.vector(item * target.lanes, size) as lane:
            loops.accumulate(total, combine, loops.load(loops.array("copies", working), copy * size + lane))
        with loops.vector(item * target.lanes, size) as lane:
            loops.store(loops.array("output", dtype), lane, total)
    return loops.finish()


def fold_copies(steps: StepList, copies: View, output: View, combine: str = "add") -> None:
    """Fold dense (count, *shape) into dense `shape`, in order."""
    kernel = _describe(steps.target, combine, copies.dtype, output.dtype)
    items = -(-output.size // steps.target.lanes)
    arguments = {"copies": copies, "output": output, "size": output.size, "count": copies.shape[0]}
    steps.launch(kernel, items, chunks_for(copies.size, items), **arguments)
