"""A tensor's attributes, and the few of its methods and makers that are more than a rule."""

from math import prod
from numbers import Real
from typing import Any

from typedtensor.evaluator.language import modules, sequences
from typedtensor.evaluator.language.natives import NATIVES, attributes_of, native
from typedtensor.evaluator.library.package import call_by_name, declared, method_rule
from typedtensor.evaluator.library.spellings import advise_on_name
from typedtensor.evaluator.ops.running import apply, judged, run_rule
from typedtensor.evaluator.ops.strict import lose
from typedtensor.evaluator.state.effects import any_item
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import (
    FAILED,
    MISSING,
    Array,
    External,
    Function,
    List,
    Many,
    Method,
    Opaque,
    Tensor,
    Value,
    what_is_lost,
)
from typedtensor.evaluator.values.symbols import OpenShape, any_shape
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dims import UNKNOWN, Symbolic
from typedtensor.shapes.dtypes import Floating, Integer
from typedtensor.shapes.rules.host import only_element

_PROPERTIES = ("T", "mT", "real", "imag")


def shape_attribute(ev: Machine, value: Tensor | Array, name: str) -> Value:
    """`shape`, `ndim` or `size`."""
    shape = ev.knowledge.shape(value.shape)
    if name == "shape" and type(value) is Tensor and type(shape) is tuple and shape:
        ev.shapes[id(shape)] = shape
    if name == "size":
        return prod(shape) if type(shape) is tuple else UNKNOWN
    return shape if name == "shape" else sequences.length(ev, shape)


@attributes_of(Tensor)
def _attribute(ev: Machine, tensor: Tensor, name: str) -> Value:
    owner = "Sparse" if tensor.is_sparse else "Tensor"
    if name in ("shape", "ndim", "size"):
        return shape_attribute(ev, tensor, name)
    if name in ("dtype", "device"):
        return tensor.dtype if name == "dtype" and tensor.dtype is not UNKNOWN else ev.unknown(object)
    if f"tensor.{name}" in NATIVES:
        return Method(External(f"tensor.{name}"), tensor)
    if name == "__iter__":
        return Method(External("builtins.iter"), tensor)
    if name == "at":
        return ev.call(modules.external(ev, "typedtensor._At"), (tensor,))
    if rule := method_rule(owner, name):
        return apply(ev, rule, tensor) if name in _PROPERTIES else Method(External(f"typedtensor.{rule}"), tensor)
    method = declared(ev, f"{owner}.{name}")
    if method is MISSING:
        advise_on_name(ev, f"{owner}.{name}")
    return Method(method, tensor) if type(method) is Function else ev.unknown()


def _same(name: str) -> None:
    @native(f"tensor.{name}")
    def run(ev: Machine, x: Tensor, /, *arguments: Value, **keywords: Value) -> Value:
        result = Tensor(x.shape, x.dtype, judged(ev, f"Tensor.{name}", {"x": x}, [x], x), x.is_sparse)
        if x in ev.losses:
            ev.losses[result] = ev.losses.pop(x)
        return None if name == "clear" else result


for _name in ("clone", "detach", "to", "clear"):
    _same(_name)


@native("tensor.item")
def number_in(ev: Machine, x: Tensor, op: str = "item") -> Value:
    if run_rule(ev, op, {"x": x}, _ONLY_ELEMENT[op]) is FAILED:
        return FAILED
    number = ev.unknown(float if op == "float" or (op == "item" and is_kind(x.dtype, Floating)) else Real)
    number.lineage = judged(ev, "Tensor.item", {"x": x}, [x], None)
    return number


def _rule_of(op: str) -> Any:
    def rule(x: Tensor) -> None:
        only_element(op, x)

    return rule


_ONLY_ELEMENT = {op: _rule_of(op) for op in ("item", "float", "int")}


@native("tensor.tolist")
def _to_list(ev: Machine, x: Tensor) -> Value:
    shape = ev.knowledge.shape(x.shape)
    item: Value = any_item(ev, float if is_kind(x.dtype, Floating) else Real)
    if type(shape) is not tuple or not shape:
        return ev.unknown(object)
    for dim in reversed(shape):
        item = sequences.new_list(ev, Many(item, dim))
    return item


@native("tensor.numpy")
def _to_numpy(ev: Machine, x: Tensor) -> Value:
    return Array(x.shape, x.dtype)


@native("tensor.backward")
def _backward(ev: Machine, x: Tensor, /, seed: Value = None, **options: Value) -> Value:
    apply(ev, "Tensor.backward", x, seed)
    return ev.call(modules.external(ev, "typedtensor.Gradients"))


@native("typedtensor.Sparse")
def _sparse(ev: Machine, /, *arguments: Value, **keywords: Value) -> Value:
    made = call_by_name(ev, "Sparse", arguments, keywords)
    return ev.each(made, lambda each: Tensor(each.shape, each.dtype, is_sparse=True) if type(each) is Tensor else each)


@native("typedtensor.tensor")
def _tensor(ev: Machine, data: Value, dtype: Value = None, device: Value = None) -> Value:
    if type(data) is not Array:
        made = apply(ev, "tensor", data, dtype)
        if type(made) is Tensor and type(made.shape) is OpenShape and type(data) in (tuple, Many, List):  # type: ignore[comparison-overlap]
            made.shape = OpenShape((ev.joined(sequences.length(ev, data)),), any_shape(ev.birth()).lead)
        # Only the run knows whether some numbers are all whole.
        is_doubtful = dtype is None and type(made) is Tensor and is_kind(made.dtype, Integer) and _has_unknown(ev, data)
        return made.like(made.shape, UNKNOWN) if is_doubtful else made
    return _made_of(
        ev, data.shape, data.dtype if dtype is None else dtype if isinstance(dtype, type | Symbolic) else UNKNOWN
    )


def _has_unknown(ev: Machine, data: Value) -> bool:
    if type(data) not in (tuple, Many, List):
        return (type(data) is Opaque and data.item_kind is not int) or data is UNKNOWN
    items = ev.joined(sequences.items_of(ev, data))
    return any(
        _has_unknown(ev, each) for each in (items if type(items) is tuple else (items.item, items.before, items.after))
    )


@native("typedtensor.from_numpy", "typedtensor.from_dlpack")
def _from_array(ev: Machine, array: Value) -> Value:
    is_shaped = type(array) in (Array, Tensor)
    return _made_of(ev, array.shape, array.dtype) if is_shaped else _made_of(ev, any_shape(ev.birth()), UNKNOWN)


def _made_of(ev: Machine, shape: Any, dtype: Any) -> Tensor:
    made = Tensor(shape, dtype)
    if ev.is_strict and not ev.stack and (loss := what_is_lost(made)):
        lose(ev, made, loss)
    return made
