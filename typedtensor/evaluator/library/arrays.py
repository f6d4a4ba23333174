"""NumPy's arrays, as far as it takes to know the shape and dtype of a tensor made of one. Nothing is reported."""

import math
from contextlib import suppress
from numbers import Real
from typing import Any

from typedtensor.evaluator.annotations.forms import path_of
from typedtensor.evaluator.language import numbers, sequences
from typedtensor.evaluator.language.natives import NATIVES, attributes_of, native
from typedtensor.evaluator.library.tensors import shape_attribute
from typedtensor.evaluator.ops.running import apply
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import Array, External, Many, Method, Opaque, Tensor, Value, equal, is_size
from typedtensor.evaluator.values.symbols import any_shape
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dims import UNKNOWN
from typedtensor.shapes.dtypes import DTYPES, Floating, Integer, bool_, f32, f64, i64

_DTYPES = {f"numpy.{each.numpy_name}": each for each in DTYPES} | {
    "builtins.float": f64,
    "builtins.int": i64,
    "builtins.bool": bool_,
}


def _dtype(given: Value, default: Any) -> Any:
    if given is None:
        return default
    return _DTYPES.get(f"numpy.{given}" if type(given) is str else path_of(given), UNKNOWN)


def _by_rule(ev: Machine, name: str, dtype: Any, *arguments: Value) -> Value:
    """An array of the shape that one of our ops would give. What that requires is not learnt."""
    operands = [Tensor(each.shape, each.dtype) if type(each) is Array else each for each in arguments]
    with ev.silenced():
        outcome = ev.trial(lambda: ev.joined(apply(ev, name, *operands)))
    found = outcome and outcome.value
    return (
        Array(found.shape, found.dtype if dtype is None else dtype)
        if type(found) is Tensor
        else Array(any_shape(ev.birth()), UNKNOWN if dtype is None else dtype)
    )


def _filled(ev: Machine, shape: Value, dtype: Any) -> Value:
    if shape is None:
        return ev.unknown(object)
    return _by_rule(
        ev, "zeros", dtype, (shape,) if is_size(shape) or (type(shape) is Opaque and int in shape.parts) else shape
    )


@native("numpy.zeros", "numpy.ones", "numpy.empty")
def _zeros(ev: Machine, shape: Value, dtype: Value = None) -> Value:
    return _filled(ev, shape, _dtype(dtype, f64))


@native("numpy.full", apart=2)
def _full(ev: Machine, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    return _filled(ev, shape, _dtype(dtype, f64 if type(fill_value) is float else UNKNOWN))


@native("numpy.eye", "numpy.identity")
def _eye(ev: Machine, n: Value, *, dtype: Value = None) -> Value:
    return _filled(ev, (n, n), _dtype(dtype, f64))


@native("numpy.zeros_like", "numpy.ones_like", "numpy.empty_like")
def _like(ev: Machine, array: Value, dtype: Value = None) -> Value:
    return Array(array.shape, _dtype(dtype, array.dtype)) if type(array) is Array else NotImplemented


@native("numpy.abs", "numpy.sign", "numpy.square", "numpy.round", "numpy.nan_to_num", "numpy.copy")
def _same_kind(ev: Machine, array: Value, /) -> Value:
    return array if type(array) is Array and is_kind(array.dtype, Floating) else NotImplemented


@native("numpy.clip", "numpy.ndarray.clip", "numpy.maximum", "numpy.minimum", apart=3)
def _bounded(ev: Machine, array: Value, /, *bounds: Value) -> Value:
    for bound in bounds:
        if type(array) is Array and bound is not None:
            array = _operator(ev, "add", array, bound)
    return array if type(array) is Array else NotImplemented


@native("numpy.dot", "numpy.ndarray.dot", "numpy.matmul", apart=2)
def _dot(ev: Machine, a: Value, b: Value, /) -> Value:
    are_matrices = all(
        type(each) is Array and type(each.shape) is tuple and len(each.shape) in (1, 2) for each in (a, b)
    )
    return _operator(ev, "matmul", a, b) if are_matrices else NotImplemented


@native("numpy.random.rand", "numpy.random.randn", apart=0)
def _random(ev: Machine, /, *shape: Value) -> Value:
    return _filled(ev, shape or None, f64)


@native("numpy.random.normal", "numpy.random.uniform", "generator.normal", "generator.uniform", apart=3)
def _drawn(ev: Machine, a: Value = 0, b: Value = 1, size: Value = None, **bounds: Value) -> Value:
    return NotImplemented if size is None else _filled(ev, size, f64)


@native("numpy.random.random", "numpy.random.standard_normal", "generator.random", "generator.standard_normal")
def _standard(ev: Machine, size: Value = None, dtype: Value = None) -> Value:
    return _filled(ev, size, _dtype(dtype, f64))


@native("numpy.random.randint", "generator.integers", apart=3)
def _integers(ev: Machine, low: Value, high: Value = None, size: Value = None, dtype: Value = None) -> Value:
    return NotImplemented if size is None else _filled(ev, size, _dtype(dtype, i64))


@native("numpy.random.default_rng")
def _generator(ev: Machine, seed: Value = None) -> Value:
    made = ev.unknown()
    made.is_harmless = True
    made.parts |= {f".{path.partition('.')[2]}": External(path) for path in NATIVES if path.startswith("generator.")}
    made.parts[".shuffle"] = External("random.shuffle")
    return made


@native("numpy.linspace")
def _linspace(
    ev: Machine, start: Value, stop: Value, num: Value = 50, dtype: Value = None, endpoint: Value = True
) -> Value:
    return _filled(ev, (num,), _dtype(dtype, f64)) if isinstance(start, int | float) else NotImplemented


@native("numpy.arange")
def _arange(ev: Machine, /, *bounds: Value, dtype: Value = None) -> Value:
    if not 0 < len(bounds) <= 3 or not all(map(is_size, bounds)):
        return NotImplemented
    return _by_rule(ev, "arange", _dtype(dtype, i64), *bounds)


@native("numpy.array", "numpy.asarray", "numpy.ascontiguousarray")
def _array(ev: Machine, data: Value, dtype: Value = None) -> Value:
    if type(data) in (Array, Tensor):
        return Array(data.shape, _dtype(dtype, data.dtype))
    with ev.silenced():
        made = ev.joined(ev.call(External("typedtensor.tensor"), (data,)))
    if type(made) is not Tensor or type(made.shape) is not tuple:
        return Array(any_shape(ev.birth()), _dtype(dtype, UNKNOWN))
    return Array(made.shape, _dtype(dtype, f64 if made.dtype is f32 else made.dtype))


def _scalar(path: str) -> None:
    native(path)(
        lambda ev, value: (
            Array(value.shape, _DTYPES[path])
            if type(value) is Array
            else Array((), _DTYPES[path], True)
            if isinstance(value, int | float)
            else NotImplemented
        )
    )


for _path in _DTYPES:
    if _path.startswith("numpy."):
        _scalar(_path)


def _function(name: str) -> None:
    is_rounding = name in ("ceil", "floor")  # What it makes of an integer differs between versions.

    @native(f"numpy.{name}")
    def run(ev: Machine, x: Value) -> Value:
        if type(x) is Array:
            widened = f64 if x.dtype is i64 and not is_rounding else UNKNOWN
            return Array(x.shape, x.dtype if is_kind(x.dtype, Floating) else widened, x.is_scalar)
        if type(x) is float or (type(x) is int and not is_rounding):
            with suppress(ValueError, OverflowError):
                return float(getattr(math, name)(x))
        is_number = is_size(x) or type(x) is float or (type(x) is Opaque and x.is_number)
        return numbers.derived(ev, name, (x,), Real if is_rounding else float) if is_number else NotImplemented


for _name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tanh", "ceil", "floor"):
    _function(_name)


@native("numpy.random.permutation", "generator.permutation")
def _permutation(ev: Machine, x: Value) -> Value:
    return _filled(ev, (x,), i64) if is_size(x) else x if type(x) is Array else NotImplemented


@native("numpy.<operator>", apart=0)
def _operator(ev: Machine, name: str, a: Value, b: Value) -> Value:
    array, other = (a, b) if type(a) is Array else (b, a)
    if type(other) is Array:
        dtype = array.dtype if other.dtype is array.dtype and is_kind(array.dtype, Floating) else UNKNOWN
        if name != "matmul" and equal(other.shape, array.shape):
            return Array(array.shape, dtype, array.is_scalar)
        rule = "Tensor.__matmul__" if name == "matmul" else "Tensor.__add__"
        made = _by_rule(ev, rule, dtype, Array(a.shape, f32), Array(b.shape, f32))
        return made if type(made.shape) is tuple and made.shape else ev.unknown()
    if name == "matmul" or not (isinstance(other, int | float) or is_size(other)):
        return ev.unknown()
    is_widened = is_kind(array.dtype, Integer) and (name == "truediv" or type(other) is float)
    dtype = array.dtype if is_kind(array.dtype, Floating) else f64 if is_widened else UNKNOWN
    return Array(array.shape, dtype, array.is_scalar)


def _joining(name: str, rule: str, axes: dict[int, int] | None = None) -> None:
    """`axes` has the axis for each rank, if the function takes none."""

    @native(f"numpy.{name}")
    def run(ev: Machine, arrays: Value, axis: Value = 0) -> Value:
        items = ev.joined(sequences.items_of(ev, arrays))
        parts = items if type(items) is tuple else (*items.before, items.item, *items.after)
        if not parts or not all(type(each) is Array and type(each.shape) is tuple for each in parts):
            return NotImplemented
        if type(axis := axis if axes is None else axes.get(len(parts[0].shape))) is not int:
            return NotImplemented
        dtype = parts[0].dtype if all(each.dtype is parts[0].dtype for each in parts) else UNKNOWN
        tensors = tuple(Tensor(each.shape, f32) for each in parts)
        given = tensors if type(items) is tuple else Many(ev.summary().all(tensors), items.length)
        return _by_rule(ev, rule, dtype, given, axis)


_joining("stack", "stack")
_joining("concatenate", "concat")
_joining("hstack", "concat", {1: 0, 2: 1, 3: 1, 4: 1})
_joining("vstack", "concat", {2: 0, 3: 0, 4: 0})


@native("numpy.column_stack")
def _column_stack(ev: Machine, arrays: Value) -> Value:
    items = ev.joined(sequences.items_of(ev, arrays))
    if type(items) is not tuple or not all(type(each) is Array and type(each.shape) is tuple for each in items):
        return NotImplemented
    columns = tuple(Array((*each.shape, 1), each.dtype) if len(each.shape) == 1 else each for each in items)
    return ev.call(External("numpy.concatenate"), (columns, 1))


@native("numpy.meshgrid", apart=2)
def _meshgrid(ev: Machine, x: Value, y: Value, /, *, indexing: Value = "xy") -> Value:
    if indexing not in ("xy", "ij") or not type(x) is type(y) is Array:
        return NotImplemented
    sizes = tuple(shape_attribute(ev, each, "size") for each in ((y, x) if indexing == "xy" else (x, y)))
    return tuple(_filled(ev, sizes, each.dtype) for each in (x, y))


def _reduction(name: str) -> None:
    @native(f"numpy.{name}", f"numpy.ndarray.{name}")
    def run(ev: Machine, array: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
        if type(array) is not Array or type(array.shape) is not tuple:
            return NotImplemented
        dtype = array.dtype if is_kind(array.dtype, Floating) else UNKNOWN
        made = _by_rule(ev, "Tensor.sum", dtype, Array(array.shape, f32), axis, keepdims)
        made.is_scalar = made.shape == ()
        return made


for _name in ("sum", "mean", "std", "var", "max", "min"):
    _reduction(_name)


@native("numpy.argmax", "numpy.argmin", "numpy.ndarray.argmax", "numpy.ndarray.argmin")
def _position(ev: Machine, array: Value, axis: Value = None) -> Value:
    found = ev.call(External("numpy.sum"), (array, axis))
    return Array(found.shape, i64, found.is_scalar) if type(found) is Array else NotImplemented


@native("numpy.squeeze", "numpy.ndarray.squeeze")
def _squeeze(ev: Machine, array: Value, axis: Value) -> Value:
    is_known = type(array) is Array and type(axis) is int
    return _by_rule(ev, "Tensor.squeeze", array.dtype, array, axis) if is_known else NotImplemented


@native("numpy.swapaxes", "numpy.ndarray.swapaxes")
def _swap_axes(ev: Machine, array: Value, i: Value, j: Value, /) -> Value:
    return _by_rule(ev, "Tensor.transpose", array.dtype, array, i, j) if type(array) is Array else NotImplemented


@native("numpy.expand_dims")
def _expand_dims(ev: Machine, array: Value, axis: Value) -> Value:
    return _by_rule(ev, "Tensor.unsqueeze", array.dtype, array, axis) if type(array) is Array else NotImplemented


@native("numpy.transpose", "numpy.ndarray.transpose")
def _transpose(ev: Machine, array: Value, /, *axes: Value) -> Value:
    if type(array) is not Array:
        return NotImplemented
    order = sequences.items_of(ev, axes[0]) if len(axes) == 1 else axes
    if type(order) is not tuple:
        return Array(any_shape(ev.birth()), array.dtype)
    return _by_rule(ev, "Tensor.permute", array.dtype, array, *order) if order else _attribute(ev, array, "T")


@native("numpy.ravel", "numpy.ndarray.flatten", "numpy.ndarray.ravel")
def _flatten(ev: Machine, array: Value) -> Value:
    return _by_rule(ev, "Tensor.flatten", array.dtype, array) if type(array) is Array else NotImplemented


@native("numpy.<subscript>", apart=0)
def _subscript(ev: Machine, array: Array, key: Value) -> Value:
    if type(key) is Array and key.dtype is i64:
        return _by_rule(ev, "Tensor.__getitem__", array.dtype, array, key)
    parts = key if type(key) is tuple else (key,)
    if not all(is_size(each) or each is None or each is Ellipsis or type(each) is slice for each in parts):
        return Array(any_shape(ev.birth()), array.dtype)
    found = _by_rule(ev, "Tensor.__getitem__", array.dtype, array, key)
    found.is_scalar = found.shape == ()
    return found


@attributes_of(Array)
def _attribute(ev: Machine, array: Array, name: str) -> Value:
    if name in ("shape", "ndim", "size"):
        return shape_attribute(ev, array, name)
    if name == "T" and type(array.shape) is tuple:
        return Array(array.shape[::-1], array.dtype)
    return Method(External(f"numpy.ndarray.{name}"), array) if f"numpy.ndarray.{name}" in NATIVES else ev.unknown()


@native("numpy.ndarray.astype", apart=2)
def _astype(ev: Machine, array: Array, dtype: Value, copy: Value = True) -> Value:
    return Array(array.shape, _dtype(dtype, UNKNOWN), array.is_scalar)


@native("numpy.ndarray.copy")
def _copy(ev: Machine, array: Array) -> Value:
    return array


@native("numpy.reshape", "numpy.ndarray.reshape")
def _reshape(ev: Machine, array: Value, /, *shape: Value) -> Value:
    if type(array) is not Array:
        return NotImplemented
    is_whole = len(shape) == 1 and not is_size(shape[0])
    return _by_rule(ev, "Tensor.reshape", array.dtype, array, shape[0] if is_whole else shape)
