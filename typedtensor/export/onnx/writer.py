"""An ONNX graph under construction."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes.dtypes import ElementType, bool_, f64, i32, i64
from typedtensor.shapes.varying import VARYING, SizeExpr

_OPERATORS: dict[Any, str] = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    operator.mod: "Mod",
    operator.pow: "Pow",
    operator.neg: "Neg",
    operator.pos: "Identity",
    abs: "Abs",
}
_COMPARISONS: dict[Any, str] = {
    operator.eq: "Equal",
    operator.lt: "Less",
    operator.le: "LessOrEqual",
    operator.gt: "Greater",
    operator.ge: "GreaterOrEqual",
}


class Value(NamedTuple):
    name: str
    dtype: ElementType
    is_constant: bool = False  # Whether a runtime can work it out when it loads the model.


def element_type(dtype: ElementType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(NUMPY_DTYPES[dtype]))


def computed_in(dtype: ElementType) -> ElementType:
    """Runtimes have few kernels for narrow floats, small integers and bools."""
    return dtype.working if dtype.is_narrow else i32 if dtype.itemsize < 4 else dtype


def declared(value: Value, shape: Sequence[int | str] | None = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), shape)


def _read_by(node: NodeProto) -> Iterator[str]:
    yield from node.input
    yield from (name for attribute in node.attribute for inner in attribute.g.node for name in _read_by(inner))


def _needed(nodes: Sequence[NodeProto], names: set[str]) -> list[NodeProto]:
    """The nodes that `names` depend on. `names` gains all that they read."""
    kept = []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            kept.append(node)
            names.update(_read_by(node))
    return kept[::-1]


class Writer:
    """Each node is written once, however often it is asked for, and dropped if no output depends on it."""

    def __init__(self) -> None:
        self.symbols: dict[SizeExpr, Callable[[], Value]] = {}  # How to read each varying size.
        self._nodes: list[NodeProto] = []
        self._known: dict[Hashable, list[Value]] = {}
        self._names: set[str] = set()
        self._serials = count()

    def name(self, wanted: str) -> str:
        """`wanted`, with a number after it if that is taken."""
        name = wanted
        while name in self._names:
            name = f"{wanted}_{next(self._serials)}"
        self._names.add(name)
        return name

    def ops(
        self, kind: str, inputs: Sequence[Value | None], dtypes: Sequence[ElementType], **attributes: Any
    ) -> list[Value]:
        """A node with one result for each of `dtypes`."""
        attribute_protos = [helper.make_attribute(*item) for item in attributes.items()]
        key = kind, *inputs, *(each.SerializeToString() for each in attribute_protos)
        if key not in self._known:
            is_constant = "body" not in attributes and all(x is None or x.is_constant for x in inputs)
            results = [Value(self.name(f"{kind}_{next(self._serials)}"), dtype, is_constant) for dtype in dtypes]
            node = helper.make_node(
                kind, [x.name if x else "" for x in inputs], [x.name for x in results], results[0].name
            )
            node.attribute.extend(attribute_protos)
            self._nodes.append(node)
            self._known[key] = results
        return self._known[key]

    def op(
        self, kind: str, first: Value, *others: Value | None, dtype: ElementType | None = None, **attributes: Any
    ) -> Value:
        """A node with one result, whose dtype is its first input's unless given."""
        return self.ops(kind, (first, *others), [dtype or first.dtype], **attributes)[0]

    def named(self, name: str, kind: str, *inputs: Value) -> Value:
        """A node whose result, and any error about it, has this name."""
        self._nodes.append(helper.make_node(kind, [x.name for x in inputs], [name], name))
        return Value(name, inputs[0].dtype)

    def output(self, value: Value, name: str) -> Value:
        return self.named(name, "Identity", value)

    def constant(self, content: Any, dtype: ElementType = i64) -> Value:
        array = np.asarray(content, NUMPY_DTYPES[dtype])
        return self.ops("Constant", (), [dtype], value=numpy_helper.from_array(array))[0]

    def cast(self, x: Value, dtype: ElementType) -> Value:
        return x if x.dtype is dtype else self.op("Cast", x, dtype=dtype, to=element_type(dtype))

    def wide(self, x: Value) -> Value:
        return self.cast(x, computed_in(x.dtype))

    def number(self, number: Any, dtype: ElementType = i64) -> Value:
        """A scalar, from a Python number or one that varies with the inputs' sizes."""
        return self.cast(self.computed(number.term), dtype) if type(number) in VARYING else self.constant(number, dtype)

    def computed(self, term: SizeExpr | float) -> Value:
        if not isinstance(term, SizeExpr):
            return self.constant(term, f64 if isinstance(term, float) else i64)
        if term.op is None:
            return self.symbols[term]()
        operands = list(map(self.computed, term.operands))
        is_float = isinstance(term.value, float) or any(x.dtype is f64 for x in operands)
        operands = [self.cast(x, f64 if is_float else i64) for x in operands]
        if term.op is operator.ne:
            return self.op("Not", self.op("Equal", *operands, dtype=bool_))
        if term.op in _COMPARISONS:
            return self.op(_COMPARISONS[term.op], *operands, dtype=bool_)
        if term.op is operator.floordiv or (term.op is operator.mod and is_float):
            whole = self.op("Floor", self.op("Div", *(self.cast(x, f64) for x in operands)))
            if term.op is operator.mod:
                return self.op("Sub", operands[0], self.op("Mul", whole, operands[1]))
            return self.cast(whole, operands[0].dtype)
        return self.op(_OPERATORS[term.op], *operands)

    def ints(self, numbers: Iterable[Any]) -> Value:
        """A vector, such as a shape, in which some numbers may vary."""
        numbers = list(numbers)
        if not any(type(number) in VARYING for number in numbers):
            return self.constant(numbers)
        return self.op("Concat", *(self.unsqueezed(self.number(number), 0) for number in numbers), axis=0)

    def unsqueezed(self, x: Value, *axes: int) -> Value:
        return self.op("Unsqueeze", x, self.ints(axes)) if axes else x

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        return self.op("Reshape", x, self.ints(shape), allowzero=1)

    def expanded(self, x: Value, shape: Sequence[int]) -> Value:
        return self.op("Expand", x, self.ints(shape))

    def permuted(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=list(order))

    def full(self, shape: Sequence[int], number: float, dtype: ElementType) -> Value:
        return self.cast(self.expanded(self.number(number, computed_in(dtype)), shape), dtype)

    def arange(self, count: int) -> Value:
        return self.op("Range", self.constant(0), self.number(count), self.constant(1))

    def body(self, inputs: Sequence[Value], write: Callable[[], Sequence[Value]]) -> GraphProto:
        """The graph of a loop's body, which can read all that has been written outside it."""
        outer = self._nodes, self._known
        self._nodes, self._known = [], dict(self._known)
        outputs = [self.output(x, self.name("next")) for x in write()]
        graph = self.graph(self.name("body"), list(map(declared, inputs)), list(map(declared, outputs)))[0]
        self._nodes, self._known = outer
        return graph

    def graph(
        self, name: str, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
    ) -> tuple[GraphProto, set[str]]:
        """The graph so far, and the names that it reads."""
        read = {each.name for each in outputs}
        return helper.make_graph(_needed(self._nodes, read), name, inputs, outputs), read
