"""The slow half of dispatch: run a primitive's rule once for some specs, and choose its kernel."""

from collections.abc import Callable, Sequence
from contextvars import Context
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np

from typedtensor.core.base import not_a_tensor
from typedtensor.primitives.base import ArrayFunction, Bundle, Call, Params, Primitive
from typedtensor.primitives.fusible.elementwise import CLONE
from typedtensor.primitives.views import Reshape
from typedtensor.runtime import settings
from typedtensor.runtime.devices import ABSENT, BY_VALUE, CPU, META, Array, Placed, placed
from typedtensor.shapes import axes, checks
from typedtensor.shapes.varying import bare

MOST_CALLS = 2048
# Seconds on NumPy before a call gets a generated kernel: its own, and all calls', so a short script waits for none.
_LOWERING, _COMPILING = 2e-4, 0.03

# Kernels run in a copy of this context. Overflow gives inf and 0 / 0 gives NaN without a warning, on
# every device alike, and entering a context costs a tenth of what np.errstate does.
QUIET = Context()
QUIET.run(np.seterr, all="ignore")


def plan(primitive: Primitive[Params], operands: Sequence[Any], params: Params) -> Call[Params]:
    """The call of `primitive` on `operands`, which are specs and Python numbers."""
    for operand in operands:
        if not isinstance(operand, Placed | int | float | complex):
            raise not_a_tensor(primitive.name, operand)
    specs = [operand for operand in operands if isinstance(operand, Placed)]
    if all(spec.bare is spec for spec in specs) and next(axes.tags_in(params), None) is None:
        return _checked(primitive, operands, params)
    # The rule runs twice: with names, for its verdict and the result's names, and without, for all that follows.
    named = _checked(primitive, operands, _retagged(params, axes.for_rules))
    params = axes.with_positions(primitive.name, operands, params)
    call = _checked(primitive, [x.bare if isinstance(x, Placed) else x for x in operands], _retagged(params, bare))
    call.named_output = named.output
    return call


def _retagged(params: Params, change: Callable[[int], int]) -> Params:
    changed: Params = axes.mapped(params, lambda value: change(value) if isinstance(value, axes.Tagged) else value)
    return changed


def _checked(primitive: Primitive[Params], operands: Sequence[Any], params: Params) -> Call[Params]:
    result = primitive.rule(*operands, *params)
    results = result if type(result) is tuple else (result,)
    for spec in results:
        checks.within_limits(primitive.name, spec.shape)
    inputs = tuple(
        operand
        if isinstance(operand, Placed)
        else placed((), primitive.number_dtype(at, operands, results[0]), BY_VALUE)
        for at, operand in enumerate(operands)
    )
    device = primitive.device(operands, params)
    outputs = tuple([placed(spec.shape, spec.dtype, device) for spec in results])
    return runnable(Call(primitive, inputs, params, Bundle.of(outputs) if results is result else outputs[0]))


def runnable(call: Call[Params]) -> Call[Params]:
    call.run = _First(call)
    return call


class _First:
    """Chooses the kernel when the call first runs, which a traced call never does."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def __call__(self, *arrays: Array) -> Array:
        self.call.run = _choose_kernel(self.call)
        return self.call.run(*arrays)


def array_kernel(call: Call) -> ArrayFunction:
    device = call.output.device
    if device is META:
        return lambda *_: ABSENT
    with device.current():
        kernel = call.primitive.kernel(call)
    if not device.has_host_memory:

        def on_device(*arrays: Array) -> Array:
            with device.current():
                result = kernel(*arrays)
                return result if call.primitive.is_view else _dense(result)

        return on_device
    # NumPy turns rank-0 results into scalars, which cannot be viewed or written.
    if isinstance(call.output, Bundle):
        return lambda *arrays: tuple([np.asarray(each, order="C") for each in kernel(*arrays)])
    return kernel if call.output.shape else lambda *arrays: np.asarray(kernel(*arrays))


def _dense(result: Array) -> Array:
    if isinstance(result, tuple):
        return tuple(map(_dense, result))
    return result if result is None or result.flags.c_contiguous else result.copy()


def _generated_kernel(call: Call) -> ArrayFunction:
    kernel: ArrayFunction = import_module("typedtensor.primitives.launching").generated_kernel(call)
    return kernel


class _WarmingUp:
    """Runs a call's twin on NumPy until that has cost enough, and then as a generated kernel. Only the time changes."""

    spent_in_all = 0.0

    def __init__(self, call: Call, twin: Call) -> None:
        self._call, self._twin, self._kernel = call, twin, array_kernel(twin)
        self._runs, self._spent = 0, 0.0

    def __call__(self, *arrays: Array) -> Array:
        if self._runs >= 2 and self._spent > _LOWERING and _WarmingUp.spent_in_all > _COMPILING:
            # Where no code may be generated, the twin stays: the call's own array kernel would give other bits.
            self._call.run = _generated_kernel(self._twin) if settings.allows_generated(CPU) else self._on_numpy
            return self._call.run(*arrays)
        started = perf_counter()
        result = self._on_numpy(*arrays)
        spent = perf_counter() - started
        self._runs, self._spent = self._runs + 1, self._spent + spent
        _WarmingUp.spent_in_all += spent
        return result

    def _on_numpy(self, *arrays: Array) -> Array:
        # Not left to `may_stride`, which would have to change while another thread is still here.
        return _dense(self._kernel(*arrays))


def _reshaping(call: Call) -> ArrayFunction:
    """Where no view can have the shape, the copy is ours, which is quicker across strides than NumPy's."""
    shape, clone = call.output.shape, runnable(Call(CLONE, call.inputs, (), call.inputs[0]))

    def reshape(x: Array) -> Array:
        try:
            return x.reshape(shape, copy=False)
        except ValueError:
            return clone.run(x).reshape(shape)

    return reshape


def _choose_kernel(call: Call) -> ArrayFunction:
    primitive, device = call.primitive, call.output.device
    if device is not META and not call.is_complex and primitive.generates(call):
        work, may_wait = primitive.work(call), 0 < primitive.size(call) < primitive.patience * settings.LARGE
        if may_wait and settings.warms_up(device, work) and (twin := primitive.twin(call)) is not None:
            return _WarmingUp(call, twin)
        if settings.wants_generated(device, work):
            return _generated_kernel(call)
    if device is CPU and isinstance(primitive, Reshape) and primitive.size(call) >= settings.WORTH_A_LAUNCH:
        return _reshaping(call)
    # Every result is dense, whichever kernel makes it, so whether a later reshape is a view never depends on that.
    call.may_stride = device is CPU and len(call.output.shape) > 1 and not primitive.is_view
    return array_kernel(call)


def out_of_memory(what: str, device: object) -> MemoryError:
    return MemoryError(
        f'{what} does not fit in the memory of "{device}"; use a smaller batch or dtype, '
        "evaluate under tt.no_grad(), or drop tensors that are no longer needed"
    )
