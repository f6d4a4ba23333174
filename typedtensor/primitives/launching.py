"""One eager op as a program of generated kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from operator import call as called
from typing import Any

from typedtensor.codegen.builder import Builder, load_program
from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.program.program import Executable
from typedtensor.primitives.base import ArrayFunction, Bundle, Call
from typedtensor.primitives.fusible.formulas import Formula, can_fail
from typedtensor.primitives.fusible.fused import with_numbers
from typedtensor.runtime import index_errors, pool, settings
from typedtensor.runtime.devices import BY_VALUE, CPU, Array, Placed
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.runtime.precision import CHOSEN

MOST_LAYOUTS = 64
_strides = attrgetter("strides")


def given_view(position: int, spec: Placed, byte_strides: tuple[int, ...] | None = None) -> View:
    """The view of the array or number that each run is given at `position`."""
    return View.of(Buffer(position=position, by_value=spec.device is BY_VALUE), spec.dtype, spec.shape, byte_strides)


def allocate(spec: Placed) -> Array:
    return spec.device.empty(spec.shape, NUMPY_DTYPES[spec.dtype])


def allocator(spec: Placed) -> Callable[[], Array]:
    return pool.allocator(spec.shape, NUMPY_DTYPES[spec.dtype]) if spec.device is CPU else partial(allocate, spec)


def generated_kernel(call: Call) -> ArrayFunction:
    """Like the array kernel, a function from arrays to a new array. It keeps a program for each set of strides."""
    primitive, device, results = call.primitive, call.output.device, call.results
    is_bundle = isinstance(call.output, Bundle)
    is_checked_late = device.runs_ahead and can_fail(call)
    executables: dict[tuple[Any, ...], Executable] = {}
    allocators = list(map(allocator, results))

    def load(strides: Sequence[tuple[int, ...]]) -> Executable:
        builder = Builder(device)
        inputs = [given_view(at, spec, strides[at]) for at, spec in enumerate(call.inputs)]
        outputs = [given_view(at, spec) for at, spec in enumerate(results, len(inputs))]
        primitive.lower_all(call, builder, inputs, outputs)
        return load_program(builder.finish())

    def run(*arrays: Array) -> Array:
        key: tuple[Any, ...] = (*map(_strides, arrays), CHOSEN.precision)
        executable = executables.get(key)
        if executable is None:
            if not settings.allows_generated(device):  # The process has been locked down since the kernel was chosen.
                return primitive.kernel(call)(*arrays)
            if len(executables) >= MOST_LAYOUTS:
                executables.clear()
            executable = executables[key] = load(key[:-1])
        outputs = tuple(map(called, allocators)) if is_bundle else (allocators[0](),)
        if not executable.run(arrays + outputs):
            primitive.recheck(call, arrays)
            raise IndexError(f"{primitive.name}: Index out of bounds: another thread changed the index during the op")
        if is_checked_late:
            # An index is checked without the floats, which can be freed. A divisor may be computed from them.
            kept = [x if x.dtype.kind in "iub" or isinstance(primitive, Formula) else None for x in arrays]
            index_errors.defer(device, partial(primitive.recheck, call, kept))
        return outputs if is_bundle else outputs[0]

    return with_numbers(call, run)
