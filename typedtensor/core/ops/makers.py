"""Making tensors."""

from __future__ import annotations

from math import ceil, isfinite
from typing import Any, overload

import numpy as np

from typedtensor.core.autograd.backward import constant
from typedtensor.core.autograd.tape import WRITES
from typedtensor.core.base import TensorBase, require_tensor, wrap
from typedtensor.core.dispatch import apply, is_tracing, run_rule
from typedtensor.core.interop.host import holds_tensors, host_array, stacked, uploaded
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import DTypeLike, E, OtherDType, S
from typedtensor.expr.nodes import fit_number
from typedtensor.primitives.sources import ARANGE, FULL
from typedtensor.runtime import dlpack
from typedtensor.runtime.addresses import owner_of
from typedtensor.runtime.devices import CPU, Array, Device, DeviceError, device_named, is_writable, placed
from typedtensor.runtime.dtypes import marker, translated
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import Shape
from typedtensor.shapes.dims import Fresh
from typedtensor.shapes.dtypes import Floating, f32, f64, i64
from typedtensor.shapes.errors import DTypeError, kind_of
from typedtensor.shapes.rules.makers import range_arguments


def over(op: str, array: Array, device: Device = CPU) -> Tensor[Any, Any]:
    """A tensor over an array that nothing else will write to."""
    return wrap(array, placed(checks.within_limits(op, array.shape), marker(array.dtype, op), device))


def _borrowing(op: str, array: Array, device: Device) -> Any:
    result = over(op, array, device)
    if is_writable(array) or is_writable(owner_of(array)):
        WRITES.expose(array)
    return result


@overload
def tensor(data: object, dtype: None = None, device: str | None = None) -> Tensor[Any, Any]: ...
@overload
def tensor(data: object, dtype: DTypeLike[OtherDType], device: str | None = None) -> Tensor[Any, OtherDType]: ...
def tensor(data: object, dtype: Any = None, device: str | None = None) -> Any:
    """A copy of `data`. Python floats give `f32` and ints `i64`; arrays and tensors keep their dtype.

    Gradients pass to any tensors in it.

    >>> tt.tensor([[1, 2], [3, 4]])
    Tensor([[1, 2],
            [3, 4]], shape=(2, 2), dtype=i64, device='cpu')
    """
    if not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = from_dlpack(data)
    if isinstance(data, Tensor):
        wanted = run_rule("tensor", data, translated(dtype)).dtype
        return data.astype(wanted).to(device or data.device).clone()
    asked = None if dtype is None else marker(dtype, "tensor")
    if holds_tensors(data):
        return stacked("tensor", data, asked, None if device is None else device_named(device))
    result = uploaded("tensor", host_array("tensor", data, asked), device_named("cpu" if device is None else device))
    # A compiled function must start from the same values at every call, even if it writes to them.
    return result.clone() if is_tracing() else result


def from_numpy(array: np.ndarray[Any, Any]) -> Tensor[Any, Any]:
    """A tensor that shares the array's memory. `as_shape` gives it a shape that mypy knows.

    >>> array = np.zeros(2)
    >>> shared = tt.from_numpy(array)
    >>> array[0] = 7
    >>> shared.tolist()
    [7.0, 0.0]
    """
    if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
        raise DTypeError(f"from_numpy: needs a plain NumPy array, got {kind_of(array)}; tt.tensor copies others")
    if not array.dtype.isnative:
        raise DTypeError(f"from_numpy: the byte order of {array.dtype} is not this machine's; tt.tensor converts it")
    if not array.flags.aligned:
        raise ValueError("from_numpy: the array's elements are not aligned in memory; tt.tensor copies it")
    # Our own view, which a later `array.shape = ...` cannot change.
    result: Tensor[Any, Any] = _borrowing("from_numpy", array.view(np.ndarray), CPU)
    return result


def from_dlpack(source: Any) -> Tensor[Any, Any]:
    """A tensor that shares memory with any array that speaks DLPack, on the CPU or a GPU.

    >>> tt.from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    """
    if isinstance(source, TensorBase):
        shared: Tensor[Any, Any] = wrap(source._data, source._spec)
        return shared
    if not hasattr(source, "__dlpack_device__"):
        raise DTypeError(f"from_dlpack: {type(source).__name__} does not speak DLPack; tt.tensor copies other data")
    if getattr(source, "is_neg", bool)():  # PyTorch exports such a view without its sign.
        raise DTypeError("from_dlpack: cannot share a lazily negated view; call resolve_neg() on it first")
    kind, index = source.__dlpack_device__()
    if kind in (1, 3):  # Host memory, pinned or not.
        try:
            array = dlpack.imported(np, source)
        except (BufferError, RuntimeError) as error:
            raise DTypeError(f"from_dlpack: cannot share this {type(source).__name__}: {error}") from error
        marker(array.dtype, "from_dlpack")
        return from_numpy(array)
    if kind not in (2, 13):  # CUDA memory, managed or not.
        raise DeviceError(f"from_dlpack: DLPack device type {int(kind)} is neither the CPU nor CUDA")
    device = device_named(f"cuda:{index}")
    with device.current():
        result: Tensor[Any, Any] = _borrowing("from_dlpack", dlpack.imported(device.xp, source), device)
    return result


def _filled(op: str, shape: Any, value: float, dtype: Any, device: str) -> Any:
    spec = run_rule(op, shape, *([value] if op == "full" else []), translated(dtype))
    number = value.item() if isinstance(value, np.generic) else value
    return apply(FULL, params=(spec.shape, number, spec.dtype, device_named(device)))


@overload
def zeros(shape: Shape, *, device: str = "cpu") -> Tensor[Any, f32]: ...
@overload
def zeros(shape: Shape, dtype: DTypeLike[OtherDType], device: str = "cpu") -> Tensor[Any, OtherDType]: ...
def zeros(shape: Any, dtype: Any = f32, device: str = "cpu") -> Any:
    """A tensor of zeros.

    >>> tt.zeros((2,), i64).tolist()
    [0, 0]
    """
    return _filled("zeros", shape, 0, dtype, device)


@overload
def ones(shape: Shape, *, device: str = "cpu") -> Tensor[Any, f32]: ...
@overload
def ones(shape: Shape, dtype: DTypeLike[OtherDType], device: str = "cpu") -> Tensor[Any, OtherDType]: ...
def ones(shape: Any, dtype: Any = f32, device: str = "cpu") -> Any:
    """A tensor of ones.

    >>> tt.ones((2,)).tolist()
    [1.0, 1.0]
    """
    return _filled("ones", shape, 1, dtype, device)


@overload
def full(shape: Shape, value: float, *, device: str = "cpu") -> Tensor[Any, f32]: ...
@overload
def full(shape: Shape, value: float, dtype: DTypeLike[OtherDType], device: str = "cpu") -> Tensor[Any, OtherDType]: ...
def full(shape: Any, value: float, dtype: Any = f32, device: str = "cpu") -> Any:
    """A tensor with `value` everywhere.

    >>> tt.full((2,), 0.5).tolist()
    [0.5, 0.5]
    """
    if isinstance(value, TensorBase):
        raise DTypeError("full: the value must be a Python number; to spread a tensor use broadcast_to")
    return _filled("full", shape, value, dtype, device)


@overload
def arange(start: int, stop: int | None = None, step: int = 1, *, device: str = "cpu") -> Tensor[tuple[Any], i64]: ...  # type: ignore[overload-overlap, unused-ignore]
@overload
def arange(
    start: float, stop: float | None = None, step: float = 1, *, device: str = "cpu"
) -> Tensor[tuple[Any], f32]: ...
@overload
def arange(start: float, dtype: DTypeLike[OtherDType], /, device: str = "cpu") -> Tensor[tuple[Any], OtherDType]: ...
@overload
def arange(
    start: float, stop: float, dtype: DTypeLike[OtherDType], /, device: str = "cpu"
) -> Tensor[tuple[Any], OtherDType]: ...
@overload
def arange(
    start: float, stop: float, step: float, dtype: DTypeLike[OtherDType], device: str = "cpu"
) -> Tensor[tuple[Any], OtherDType]: ...
@overload
def arange(
    start: float, stop: float | None = None, step: float = 1, *, dtype: DTypeLike[OtherDType], device: str = "cpu"
) -> Tensor[tuple[Any], OtherDType]: ...
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None, device: Any = "cpu") -> Any:  # type: ignore[misc]
    """0 to n - 1, or from `start` up to `stop` by `step`, as in NumPy. Ints give `i64`, and floats `f32`.

    >>> tt.arange(3).tolist(), tt.arange(1, 0, -0.5).tolist()
    ([0, 1, 2], [1.0, 0.5])
    """
    (start, stop, step), dtype, device = range_arguments(start, stop, step, dtype, device)
    dtype, place = None if dtype is None else marker(dtype, "arange"), device_named(device)
    if stop is step is None and isinstance(start, int):
        return apply(ARANGE, params=(start, dtype or i64, place))
    spec = run_rule("arange", start, stop, step, dtype)
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    (count,), wide = spec.shape, f64 if issubclass(spec.dtype, Floating) else i64
    if isinstance(count, Fresh):
        if not (step and isfinite(steps := (stop - start) / step)):
            raise ValueError(f"arange: needs finite numbers and a step that is not 0, got {start}, {stop} and {step}")
        count = max(ceil(steps), 0)
    elif wide is i64 and spec.dtype is not i64 and count:
        for end in (start, start + (count - 1) * step):
            fit_number("arange", end, spec.dtype)
    return (apply(ARANGE, params=(count, wide, place)) * step + start).astype(spec.dtype)


@overload
def eye(n: int, *, device: str = "cpu") -> Tensor[tuple[Any, Any], f32]: ...
@overload
def eye(n: int, dtype: DTypeLike[OtherDType], device: str = "cpu") -> Tensor[tuple[Any, Any], OtherDType]: ...
def eye(n: int, dtype: Any = f32, device: str = "cpu") -> Any:
    """The identity matrix.

    >>> tt.eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    spec = run_rule("eye", n, translated(dtype))
    index = arange(n, device=device)
    return (index.unsqueeze(1) == index.unsqueeze(0)).astype(spec.dtype)


@overload
def linspace(start: float, stop: float, count: int, *, device: str = "cpu") -> Tensor[tuple[Any], f32]: ...
@overload
def linspace(
    start: float, stop: float, count: int, dtype: DTypeLike[OtherDType], device: str = "cpu"
) -> Tensor[tuple[Any], OtherDType]: ...
def linspace(start: float, stop: float, count: int, dtype: Any = f32, device: str = "cpu") -> Any:
    """`count` evenly spaced numbers, from `start` to `stop` inclusive.

    >>> tt.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    spec = run_rule("linspace", start, stop, count, translated(dtype))
    start, stop = (fit_number("linspace", end, f64) for end in (start, stop))
    steps, last = arange(count, f64, device), max(count - 1, 1)
    return (steps * ((stop - start) / last) + start).masked_fill(steps == last, stop).astype(spec.dtype)


def _like(op: str, model: Tensor[S, E], value: float, device: str | None) -> Tensor[S, E]:
    require_tensor(op, model)
    spec = model._spec
    result: Tensor[S, E] = constant(
        spec if device is None else placed(spec.shape, spec.dtype, device_named(device)), value
    )
    return result


def zeros_like(model: Tensor[S, E], device: str | None = None) -> Tensor[S, E]:
    """Zeros with the model's shape and dtype, and its device unless another is given.

    >>> tt.zeros_like(tt.arange(2)).tolist()
    [0, 0]
    """
    return _like("zeros_like", model, 0, device)


def ones_like(model: Tensor[S, E], device: str | None = None) -> Tensor[S, E]:
    """Ones with the model's shape and dtype, and its device unless another is given.

    >>> tt.ones_like(tt.arange(2)).tolist()
    [1, 1]
    """
    return _like("ones_like", model, 1, device)


def full_like(model: Tensor[S, E], value: float, *, device: str | None = None) -> Tensor[S, E]:
    """`value` everywhere, with the model's shape and dtype, and its device unless another is given.

    >>> tt.full_like(tt.arange(2), 7).tolist()
    [7, 7]
    """
    run_rule("full_like", model, value)
    return _like("full_like", model, value.item() if isinstance(value, np.generic) else value, device)
