"""The passes over a file's statements, and the kinds that imports and annotations start."""

import sys
from dataclasses import replace

import libcst as cst

from typedtensor.porting.inference.facts import Names
from typedtensor.porting.inference.results import Results
from typedtensor.porting.kinds import (
    INT,
    MIXED,
    MODULE,
    NONE,
    STR,
    TENSOR,
    UNKNOWN,
    Kind,
    join,
    joined,
    list_of,
    named,
    promoted,
    torch_result,
)
from typedtensor.porting.syntax import Node, children, code, imported

_PASSES = 5
_FOREIGN = {*sys.stdlib_module_names, "pandas", "PIL", "matplotlib", "sklearn", "scipy"}


class Inference(Results):
    def __init__(self, module: cst.Module) -> None:
        super().__init__()
        self._later: list[tuple[Node, Node, Names]] = []
        for _ in range(_PASSES):
            self._block(module, {})
            while self._later:
                self._define(*self._later.pop(0))
            if self._found == self._known:
                break
            self._known, self._found, self._function, self._class = self._found, {}, None, None

    def _block(self, block: Node, scope: Names, cls: Node = None) -> None:
        for statement in block.body:
            self._statement(statement, scope, cls)

    def _branches(self, scope: Names, *blocks: Node) -> None:
        ends = [dict(scope) for _ in blocks]
        for block, end in zip(blocks, ends, strict=True):
            if block is not None:
                self._statement(block, end)
        scope |= {name: joined(end.get(name, NONE) for end in ends) for name in set().union(*ends)}

    def _statement(self, node: Node, scope: Names, cls: Node = None) -> None:
        match node:
            case cst.Import() | cst.ImportFrom():
                for name, path in imported(node).items():
                    self.bindings[name].add(path)
                    scope[name] = _imported_kind(path)
            case cst.FunctionDef():
                for each in (*node.decorators, node.params, *filter(None, [node.returns])):
                    self._statement(each, scope)
                function = Kind("function", node=node)
                self._learn(cls, node.name.value, function) if cls else self._bind(node.name, function, scope)
                self._later.append((node, cls, scope))
            case cst.ClassDef():
                self.bases[node] = [self._kind(each.value, scope) for each in node.bases]
                self._bind(node.name, Kind("class", node=node), scope)
                for each in node.decorators:
                    self._statement(each, scope)
                self._block(node.body, scope, node)
            case cst.SimpleStatementLine():
                self._block(node, scope, cls)
            case cst.Assign() | cst.AnnAssign():
                kind = self._kind(node.value, scope) if node.value else NONE
                if isinstance(node, cst.AnnAssign):
                    kind = kind or self._annotated(node.annotation.annotation, scope) or kind
                    self._kind(node.annotation.annotation, scope)
                targets = [each.target for each in node.targets] if isinstance(node, cst.Assign) else [node.target]
                if node.value and kind is self[node.value] and not _is_from_itself(targets[0], node.value):
                    kind = self._share(node.value, scope)
                for target in targets:
                    self._learn(cls, code(target), kind) if cls else self._bind(target, kind, scope)
            case cst.AugAssign():
                before = self._kind(node.target, scope)
                after = promoted(before, self._kind(node.value, scope))
                kept = replace(before, dtype=before.dtype or after.dtype)
                self._bind(node.target, kept if before.is_tensor else after, scope)
                self.kinds[node.target] = before
            case cst.Return(value=value) if value:
                self._learn(self._function, "return", self._kind(value, scope))
            case cst.If():
                self._kind(node.test, scope)
                self._branches(scope, node.body, node.orelse)
            case cst.For() | cst.While():
                for _ in range(2):  # The second time, with what the first has bound.
                    if isinstance(node, cst.For):
                        self._bind(node.target, _held(self._kind(node.iter, scope).item), scope)
                    else:
                        self._kind(node.test, scope)
                    self._branches(scope, node.body, None)
                self._branches(scope, node.orelse, None)
            case cst.AsName(name=name):
                self._bind(name, UNKNOWN, scope)
            case cst.WithItem(asname=cst.AsName(name=name)):
                self._bind(name, self._kind(node.item, scope), scope)
            case cst.Param():
                for part in filter(None, (node.annotation, node.default)):
                    self._statement(part, scope)
            case cst.BaseExpression():
                self._kind(node, scope)
            case cst.BaseParenthesizableWhitespace() | cst.EmptyLine() | cst.Comma():
                pass
            case _:
                for child in children(node):
                    self._statement(child, scope)

    def _define(self, function: Node, cls: Node, outer: Names) -> None:
        self._function, self._class, scope = function, cls, dict(outer)
        declared = function.params
        parameters = [*declared.posonly_params, *declared.params, *declared.kwonly_params]
        for at, each in enumerate(parameters):
            name = each.name.value
            default = self[each.default] if each.default else NONE
            stated = self._annotated(each.annotation.annotation, outer) if each.annotation else UNKNOWN
            passed = self._fact(function, name)
            kind = passed if passed and (not stated or stated.what == passed.what) else stated or default
            if at == 0 and cls and name == "self":
                kind = self._instance(cls)
            elif not kind:
                is_input = (
                    cls
                    and self.is_module(cls)
                    and function.name.value == "forward"
                    and not each.annotation
                    and kind is not MIXED
                )
                kind = TENSOR if is_input or self._fact(function, f"{name} is used") else _by_name(name)
            self._bind(each.name, replace(kind, is_shared=kind.is_tensor), scope)
        for rest, kind in ((declared.star_arg, list_of(UNKNOWN)), (declared.star_kwarg, Kind("dict"))):
            if isinstance(rest, cst.Param):
                self._bind(rest.name, kind, scope)
        if function.returns and (stated := self._annotated(function.returns.annotation, outer)).what != "tensor":
            self._learn(function, "return", stated or NONE)
        self._block(function.body, scope)

    def _annotated(self, node: Node, scope: Names) -> Kind:
        """What an annotation says."""
        match node:
            case cst.BinaryOperation():
                return join(self._annotated(node.left, scope), self._annotated(node.right, scope))
            case cst.Subscript():
                parts = [self._annotated(getattr(each.slice, "value", None), scope) for each in node.slice]
                head = code(node.value).rpartition(".")[2].lower()
                if head in ("optional", "union", "float", "int", "bool"):  # The last three are jaxtyping's.
                    return joined(parts) if head in ("optional", "union") else parts[0]
                if head in ("list", "sequence", "iterable", "tuple"):
                    return list_of(joined(each for each in parts if each) or UNKNOWN)
                return Kind("dict", parts=(parts[-1],)) if head in ("dict", "mapping") else UNKNOWN
            case cst.Name(value="int" | "float" | "bool" | "str" | "list" | "dict" | "None"):
                return NONE if node.value == "None" else Kind(node.value)
            case cst.Name() | cst.Attribute():
                kind = self._kind(node, scope)
                if kind.what == "torch":
                    made = torch_result(kind.name, None, [], {})
                    return (
                        TENSOR
                        if kind.name.endswith("Tensor")
                        else Kind("dtype")
                        if kind.name == "torch.dtype"
                        else made
                    )
                return self._instance(kind.node) if kind.what == "class" else kind if kind.what == "array" else UNKNOWN
        return UNKNOWN


def _held(item: Kind) -> Kind:
    """What a loop gives is still in its container."""
    if item.is_tensor:
        return replace(item, is_shared=True)
    return replace(item, parts=tuple(map(_held, item.parts))) if item.what == "tuple" else item


def _is_from_itself(target: Node, value: Node) -> bool:
    """As in `x = x.view(-1)`, after which there is still one name for the tensor."""
    while isinstance(value, cst.Call | cst.Attribute | cst.Subscript):
        value = value.func if isinstance(value, cst.Call) else value.value
    return bool(value.deep_equals(target))


def _imported_kind(path: str) -> Kind:
    top = path.partition(".")[0]
    if top == "torch":
        return named(path)
    return Kind("array" if top == "numpy" else "other", name=path) if top in (*_FOREIGN, "numpy", "tqdm") else UNKNOWN


def _by_name(name: str) -> Kind:
    """PyTorch's own names for parameters are a convention that its users keep."""
    usual = {"dim": INT, "axis": INT, "dtype": Kind("dtype"), "device": STR, "model": MODULE, "net": MODULE}
    return usual.get(name, UNKNOWN)
