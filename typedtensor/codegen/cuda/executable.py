"""Running a program on a GPU, on CuPy's current stream. Only a step that reads the index flag waits for it."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from typedtensor.backends import index_errors
from typedtensor.backends.devices import Array
from typedtensor.backends.dtypes import NUMPY_DTYPES
from typedtensor.codegen.cuda.source import cuda_source
from typedtensor.codegen.loops import Kernel
from typedtensor.codegen.memory import View
from typedtensor.codegen.program import Launch, Program

_BLOCK = 256
_MOST_BLOCKS = 8192  # Enough to fill any card; the kernels stride over the rest.


@lru_cache(maxsize=4096)
def _raw_kernel(kernel: Kernel) -> cupy.RawKernel:
    # Fusing x * scale - max(x * scale) would leave a rounding error, which for a huge x overflows in softmax.
    return cupy.RawKernel(cuda_source(kernel), kernel.name, options=("--fmad=false",))


class Executable:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._kernels = {step: _raw_kernel(step.kernel) for step in program.steps if isinstance(step, Launch)}

    def _source(self, view: View, arrays: Sequence[Any], arena: Array) -> Any:
        """A number's value, or a pointer to the view's first element."""
        buffer = view.buffer
        holder = arena if buffer.is_temporary else buffer.value if buffer.position is None else arrays[buffer.position]
        if buffer.by_value:
            return holder
        return holder.data + (self.program.offsets.get(buffer, 0) + view.offset * view.dtype.itemsize)

    def _array(self, view: View, arrays: Sequence[Any], arena: Array) -> Array:
        dtype = NUMPY_DTYPES[view.dtype]
        if not view.size:
            return cupy.empty(view.shape, dtype)
        source = self._source(view, arrays, arena)
        if view.buffer.by_value:
            return cupy.full(view.shape, source, dtype)
        return cupy.ndarray(view.shape, dtype, source, tuple(step * dtype.itemsize for step in view.strides))

    def _launch(self, step: Launch, arrays: Sequence[Any], arena: Array) -> None:
        arguments: list[Any] = [np.int64(step.items), np.int64(index_errors.flag(self.program.device).data.ptr)]
        for parameter, argument in zip(step.kernel.parameters, step.arguments, strict=True):
            value = argument if parameter.kind == "size" else self._source(argument, arrays, arena)
            arguments.append(value if parameter.kind == "number" else np.int64(getattr(value, "ptr", value)))
        blocks = min(-(-step.items * step.kernel.target.lanes // _BLOCK), _MOST_BLOCKS)
        self._kernels[step]((blocks,), (_BLOCK,), tuple(arguments))

    def run(self, arrays: Sequence[Any], arena: Array = None, times: list[float] | None = None) -> bool:
        device = self.program.device
        with device.current():
            if arena is None:
                arena = cupy.empty(self.program.arena_size, "uint8")
            for at, step in enumerate(self.program.steps):
                started = time.perf_counter()
                if isinstance(step, Launch):
                    self._launch(step, arrays, arena)
                elif step.function is not None:
                    *inputs, output = (self._array(view, arrays, arena) for view in step.views)
                    output[...] = step.function(*inputs)
                elif index_errors.flag(device).item():
                    index_errors.flag(device).fill(0)
                    return False
                if times is not None:
                    cupy.cuda.get_current_stream().synchronize()
                    times[at] += time.perf_counter() - started
        return True
