"""The kind of an expression, and what binding it to a target teaches."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace

import libcst as cst

from typedtensor.porting.inference.facts import Facts, Names
from typedtensor.porting.kinds import (
    ARRAY,
    BOOL,
    BOOLS,
    FLOAT,
    FLOATS,
    INT,
    NONE,
    NUMBERS,
    OTHER,
    PAIR,
    PARAMETER,
    SHAPE,
    STR,
    TENSOR,
    UNKNOWN,
    VIEWS,
    Kind,
    join,
    joined,
    list_of,
    named,
    op_result,
    promoted,
    tuple_of,
)
from typedtensor.porting.syntax import COMPREHENSIONS, Node, children, code, index_of, literal, method_of

_ATTRIBUTES = {
    "shape": SHAPE,
    "ndim": INT,
    "dtype": Kind("dtype"),
    "device": STR,
    "grad": replace(FLOATS, is_shared=True),
}


class Expressions(Facts, ABC):
    @abstractmethod
    def _statement(self, node: Node, scope: Names) -> None: ...

    @abstractmethod
    def _call(self, node: Node, scope: Names) -> Kind: ...

    def _bind(self, target: Node, kind: Kind, scope: Names) -> None:
        match target:
            case cst.Name(value=name):
                self.bindings[name].add("")
                scope[name] = kind
            case cst.Tuple() | cst.List():
                is_matched = kind.what == "tuple" and len(kind.parts) == len(target.elements)
                for at, each in enumerate(target.elements):
                    part = kind.parts[at] if is_matched else kind.item or UNKNOWN
                    self._bind(each.value, list_of(part) if isinstance(each, cst.StarredElement) else part, scope)
            case cst.Attribute():
                if (owner := self._kind(target.value, scope)).node in self.bases:
                    self._learn(owner.node, target.attr.value, kind)
                if target.attr.value == "requires_grad":
                    self._share(target.value, scope)
            case cst.Subscript():
                self._kind(target, scope)
                self._add_item(target.value, kind, scope)

    def _add_item(self, holder: Node, item: Kind, scope: Names) -> None:
        if (kind := self[holder]).what in ("list", "dict") and isinstance(holder, cst.Name | cst.Attribute):
            self._bind(holder, replace(kind, parts=(join(kind.item, item),), keys=()), scope)

    def _share(self, node: Node, scope: Names) -> Kind:
        """The kind of a value that is being kept. From then on, a write to a tensor in it, or under it, can be seen."""
        kind = self[node]
        match node:
            case cst.Tuple() | cst.List() | cst.Dict():
                parts = [self._share(each.value, scope) for each in node.elements]
                if len(parts) == len(kind.parts) and all(each.is_tensor for each in (*parts, *kind.parts)):
                    return replace(kind, parts=tuple(parts))
                return kind
            case cst.Name() if kind.is_tensor:
                scope[node.value] = replace(kind, is_shared=True)
            case cst.Subscript() | cst.Attribute() if kind.is_tensor:
                self._share(node.value, scope)
            case cst.Call(func=cst.Attribute(receiver)) if kind.is_tensor and method_of(node) in VIEWS:
                return replace(kind, is_shared=self._share(receiver, scope).is_shared)
            case _:
                return kind
        return replace(kind, is_shared=True)

    def _kind(self, node: Node, scope: Names) -> Kind:
        self.kinds[node] = self._expression(node, scope)
        return self.kinds[node]

    def _expression(self, node: Node, scope: Names) -> Kind:
        match node:
            case cst.Name(value=name):
                return {"True": BOOL, "False": BOOL, "None": NONE}.get(name, scope.get(name, UNKNOWN))
            case cst.Integer() | cst.Float():
                return INT if isinstance(node, cst.Integer) else FLOAT
            case cst.Attribute():
                return self._attribute(self._kind(node.value, scope), node.attr.value)
            case cst.Call():
                return self._call(node, scope)
            case cst.Subscript():
                owner = self._kind(node.value, scope)
                for each in node.slice:
                    self._statement(each, scope)
                if owner.is_tensor and [code(each.slice) for each in node.slice] == [":", "None"]:
                    return replace(op_result("unsqueeze", [owner], {}), is_column=True)
                return _subscript(owner, index_of(node))
            case cst.BinaryOperation():
                kind = promoted(self._kind(node.left, scope), self._kind(node.right, scope))
                if isinstance(node.operator, cst.Divide) and kind.what in ("tensor", "unknown", *NUMBERS):
                    return (
                        replace(kind, dtype="float") if kind.is_tensor else FLOAT if kind else Kind("unknown", "float")
                    )
                return TENSOR if isinstance(node.operator, cst.MatrixMultiply) and not kind else kind
            case cst.UnaryOperation():
                kind = self._kind(node.expression, scope)
                return (
                    BOOL if isinstance(node.operator, cst.Not) else replace(kind, is_shared=False, is_parameter=False)
                )
            case cst.Comparison():
                sides = [
                    self._kind(each, scope) for each in (node.left, *(each.comparator for each in node.comparisons))
                ]
                if isinstance(node.comparisons[0].operator, cst.Is | cst.IsNot | cst.In | cst.NotIn):
                    return BOOL
                return (
                    BOOLS
                    if any(each.is_tensor for each in sides)
                    else ARRAY
                    if ARRAY in sides
                    else Kind("unknown", "bool")
                )
            case cst.BooleanOperation():
                return join(self._kind(node.left, scope), self._kind(node.right, scope))
            case cst.IfExp():
                self._kind(node.test, scope)
                return join(self._kind(node.body, scope), self._kind(node.orelse, scope))
            case cst.Tuple() | cst.List():
                kinds = [self._kind(each.value, scope) for each in node.elements]
                spread = [
                    k.item if isinstance(e, cst.StarredElement) else k
                    for e, k in zip(node.elements, kinds, strict=True)
                ]
                return tuple_of(*kinds) if isinstance(node, cst.Tuple) and spread == kinds else list_of(joined(spread))
            case cst.Dict():
                pairs = [(getattr(each, "key", None), self._kind(each.value, scope)) for each in node.elements]
                keys = [self._kind(key, scope) and literal(key) for key, _ in pairs if key]
                is_named = len(keys) == len(pairs) and all(isinstance(key, str) for key in keys)
                return Kind(
                    "dict", parts=tuple(kind for _, kind in pairs), keys=tuple(map(str, keys)) if is_named else ()
                )
            case cst.NamedExpr():
                self._bind(node.target, self._kind(node.value, scope), scope)
                return self[node.value]
            case cst.Lambda():
                inner = dict(scope)
                self._statement(node.params, scope)
                for parameter in node.params.params:
                    self._bind(parameter.name, UNKNOWN, inner)
                return Kind("lambda", parts=(self._kind(node.body, inner),))
        if isinstance(node, COMPREHENSIONS):
            return self._comprehension(node, dict(scope))
        for child in children(node):
            self._statement(child, scope)
        return STR if isinstance(node, cst.BaseString) else OTHER if isinstance(node, cst.Set) else UNKNOWN

    def _comprehension(self, node: Node, scope: Names) -> Kind:
        loop = node.for_in
        while loop:
            self._bind(loop.target, self._kind(loop.iter, scope).item, scope)
            for test in loop.ifs:
                self._kind(test.test, scope)
            loop = loop.inner_for_in
        if isinstance(node, cst.DictComp):
            self._kind(node.key, scope)
            return Kind("dict", parts=(self._kind(node.value, scope),))
        return list_of(self._kind(node.elt, scope))

    def _attribute(self, owner: Kind, name: str) -> Kind:
        if owner.what == "torch":
            path = f"{owner.name}.{name}"
            return named(re.sub(r"^(nn|optim)\b", r"torch.\1", path))
        if owner.what in ("array", "other"):
            return (
                _ATTRIBUTES[name]
                if name in ("shape", "ndim")
                else replace(owner, name=owner.name and f"{owner.name}.{name}")
            )
        if owner.node in self.bases and (found := self.member(owner.node, name)) is not UNKNOWN:
            is_property = found.what == "function" and "property" in (code(d.decorator) for d in found.node.decorators)
            return self._fact(found.node, "return") if is_property else found
        if owner.name == "nn.ModuleDict":
            return owner.parts[owner.keys.index(name)] if name in owner.keys else UNKNOWN
        if owner.name == PAIR.name and name in ("values", "indices"):
            return owner.parts[name == "indices"]
        if owner.is_tensor and name in ("data", "T", "mT"):
            return replace(owner, is_shared=True, is_parameter=False)
        if name in ("weight", "bias") and (owner.what == "module" or not owner):
            return PARAMETER if owner.node not in self.bases or owner.name != "nn.Module" else UNKNOWN
        return _ATTRIBUTES.get(name, UNKNOWN)


def _subscript(owner: Kind, index: Node) -> Kind:
    key = literal(index) if index else None
    if owner.what == "tuple" and type(key) is int and -len(owner.parts) <= key < len(owner.parts):
        return owner.parts[key]
    if owner.keys and key in owner.keys:
        return owner.parts[owner.keys.index(key)]
    if index is None and owner.what in ("list", "tuple"):
        return list_of(owner.item, owner.name)
    return owner if index is None and owner.name == "nn.Sequential" else owner.item or UNKNOWN
