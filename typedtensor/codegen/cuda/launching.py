"""What both ways of running a program on a GPU share: compiled kernels, their grids, and arrays over raw memory."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy

from typedtensor.codegen.cuda.source import block_size, cuda_source
from typedtensor.codegen.ir.loops import Kernel
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.program.program import Program
from typedtensor.codegen.program.steps import ArrayStep, Launch
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES

_MOST_BLOCKS = 1 << 16  # Enough to fill any card many times; the kernels stride over the rest.


@lru_cache(maxsize=4096)
def compiled(kernel: Kernel, is_tabled: bool) -> cupy.RawKernel:
    # As on the CPU, only `multiply_add` is fused. x * scale - max(x * scale) must be 0, or a huge x overflows softmax.
    return cupy.RawKernel(cuda_source(kernel, is_tabled), kernel.name, options=("--fmad=false",))


def blocks_for(launch: Launch) -> int:
    return min(-(-launch.items * launch.kernel.target.team // block_size(launch.kernel)), _MOST_BLOCKS)


def word_of(value: Any) -> int:
    """An array's address, or a NumPy scalar's bits."""
    if isinstance(value, cupy.ndarray):
        return value.data.ptr
    return int.from_bytes(value.tobytes(), "little", signed=True)


def byte_offset(program: Program, view: View) -> int:
    """Of a view's first element, from the start of its array or of the arena."""
    return program.offsets.get(view.buffer, 0) + view.offset * view.dtype.itemsize


def run_array_step(program: Program, step: ArrayStep, arrays: Sequence[Any], arena: Array) -> None:
    def array(view: View) -> Array:
        buffer, dtype = view.buffer, NUMPY_DTYPES[view.dtype]
        if not view.size:
            return cupy.empty(view.shape, dtype)
        holder = arena if buffer.is_temporary else buffer.value if buffer.position is None else arrays[buffer.position]
        if buffer.by_value:
            return cupy.full(view.shape, holder.item(), dtype)
        strides = tuple(stride * dtype.itemsize for stride in view.strides)
        return cupy.ndarray(view.shape, dtype, holder.data + byte_offset(program, view), strides)

    if step.function is not None:
        *inputs, output = map(array, step.views)
        output[...] = step.function(*inputs)
