"""Which of a file's expressions are tensors, modules and optimisers.

Kinds start at imports, annotations and literals. They follow assignments in order, and cross functions through the
file's own calls, returns and attributes, one step at each pass. A value of unknown kind is taken for a tensor when it
is an argument of `forward`, or is used as only a tensor can be.
"""

import re
import sys
from collections import defaultdict
from dataclasses import replace

import libcst as cst

from typedtensor.porting import names
from typedtensor.porting.kinds import (
    ARRAY,
    BOOL,
    BOOLS,
    FLOAT,
    FLOATS,
    INT,
    MIXED,
    MODULE,
    NONE,
    NUMBERS,
    OTHER,
    PAIR,
    PARAMETER,
    SHAPE,
    STR,
    TENSOR,
    UNKNOWN,
    Kind,
    join,
    joined,
    list_of,
    named,
    op_result,
    promoted,
    torch_result,
    tuple_of,
)
from typedtensor.porting.syntax import COMPREHENSIONS, Node, children, code, index_of, literal

Names = dict[str, Kind]
_PASSES = 5
_FOREIGN = {*sys.stdlib_module_names, "pandas", "PIL", "matplotlib", "sklearn", "scipy"}
# A tensor's methods that strings, lists, sets, patterns, arrays or tables have too.
SHARED = {"split", "sort", "max", "min", "std", "var", "repeat", "norm", "select", "add", "sub", "where", "unique"}
SHARED |= {"sum", "mean", "prod", "any", "all", "reshape", "transpose", "flatten", "squeeze", "argmax", "argmin", "dot"}
SHARED |= {"item", "tolist", "round", "clip", "abs", "cumsum", "argsort", "nonzero", "swapaxes", "log", "exp", "flip"}
SHARED |= {"to", "cpu", "cuda", "float", "half", "double", "bfloat16", "type", "clone", "requires_grad_", "backward"}
_KEEP_MODULE = {"to", "cpu", "cuda", "float", "half", "double", "bfloat16", "train", "eval", "apply", "requires_grad_"}
_BUILTINS = {"len": INT, "int": INT, "float": FLOAT, "str": STR, "bool": BOOL, "range": SHAPE, "open": OTHER}
_BUILTINS |= {"set": OTHER, "repr": STR, "input": STR, "isinstance": BOOL, "round": OTHER}
_OF_MODULES = {
    "parameters": list_of(PARAMETER),
    "named_parameters": list_of(tuple_of(STR, PARAMETER)),
    **dict.fromkeys(("modules", "children"), list_of(MODULE)),
    **dict.fromkeys(("named_modules", "named_children"), list_of(tuple_of(STR, MODULE))),
    "state_dict": Kind("dict", parts=(TENSOR,), name="state_dict"),
}
_ATTRIBUTES = {"shape": SHAPE, "ndim": INT, "dtype": Kind("dtype"), "device": STR, "grad": FLOATS}


class Inference:
    def __init__(self, module: cst.Module) -> None:
        self.kinds: dict[Node, Kind] = {}
        self.bases: dict[Node, list[Kind]] = {}
        # The import paths that each name is bound to, with "" for any other binding.
        self.bindings: dict[str, set[str]] = defaultdict(set)
        # Of each function's parameters and result, and each class's attributes: from the last pass, and from this one.
        self._known: dict[tuple[Node, str], Kind] = {}
        self._found: dict[tuple[Node, str], Kind] = {}
        self._function: Node = None
        self._class: Node = None
        self._later: list[tuple[Node, Node, Names]] = []
        for _ in range(_PASSES):
            self._block(module, {})
            while self._later:
                self._define(*self._later.pop(0))
            if self._found == self._known:
                break
            self._known, self._found, self._function, self._class = self._found, {}, None, None

    def __getitem__(self, node: Node) -> Kind:
        return self.kinds.get(node, UNKNOWN)

    def lineage(self, cls: Node) -> list[Kind]:
        """All that a class derives from."""
        found = list(self.bases.get(cls, []))
        for base in found:
            found += [each for each in self.bases.get(base.node, []) if each not in found]
        return found

    def is_module(self, cls: Node) -> bool:
        """A class whose base is in another file is taken for one if it has a `forward`, or uses PyTorch's layers."""
        lineage = self.lineage(cls)
        is_likely = self.member(cls, "forward").what == "function" or bool(self._fact(cls, "uses layers"))
        return any(each.name.startswith("nn.") or (is_likely and not each) for each in lineage)

    def member(self, cls: Node, name: str) -> Kind:
        owners = [cls, *(each.node for each in self.lineage(cls) if each.what == "class")]
        return next((found for each in owners if (found := self._fact(each, name)) is not NONE), UNKNOWN)

    def _fact(self, owner: Node, name: str) -> Kind:
        return self._known.get((owner, name), self._found.get((owner, name), NONE))

    def _learn(self, owner: Node, name: str, kind: Kind) -> None:
        self._found[owner, name] = join(self._found.get((owner, name), NONE), kind)

    def _instance(self, cls: Node) -> Kind:
        base = next((each.name for each in self.lineage(cls) if each.what == "torch"), "")
        return Kind("module" if self.is_module(cls) else "instance", name=base, node=cls)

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
                if kind.is_tensor and isinstance(node.value, cst.Name | cst.Attribute):
                    kind = replace(kind, is_shared=True)
                    scope |= {node.value.value: kind} if isinstance(node.value, cst.Name) else {}
                for target in [each.target for each in node.targets] if isinstance(node, cst.Assign) else [node.target]:
                    self._learn(cls, code(target), kind) if cls else self._bind(target, kind, scope)
            case cst.AugAssign():
                before = self._kind(node.target, scope)
                after = promoted(before, self._kind(node.value, scope))
                self._bind(node.target, before if before.is_tensor and before.dtype else after, scope)
                self.kinds[node.target] = before
            case cst.Return(value=value) if value:
                self._learn(self._function, "return", self._kind(value, scope))
            case cst.If():
                self._kind(node.test, scope)
                self._branches(scope, node.body, node.orelse)
            case cst.For() | cst.While():
                for _ in range(2):  # The second time, with what the first has bound.
                    if isinstance(node, cst.For):
                        self._bind(node.target, self._kind(node.iter, scope).item, scope)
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

    def _bind(self, target: Node, kind: Kind, scope: Names) -> None:
        match target:
            case cst.Name(value=name):
                self.bindings[name].add("")
                scope[name] = kind
            case cst.Tuple() | cst.List():
                is_matched = kind.what == "tuple" and len(kind.parts) == len(target.elements)
                for at, each in enumerate(target.elements):
                    part = kind.parts[at] if is_matched else replace(kind.item, is_shared=False) or UNKNOWN
                    self._bind(each.value, list_of(part) if isinstance(each, cst.StarredElement) else part, scope)
            case cst.Attribute():
                if (owner := self._kind(target.value, scope)).node in self.bases:
                    self._learn(owner.node, target.attr.value, kind)
            case cst.Subscript():
                self._kind(target, scope)
                self._add_item(target.value, kind, scope)

    def _add_item(self, holder: Node, item: Kind, scope: Names) -> None:
        if (kind := self[holder]).what in ("list", "dict") and isinstance(holder, cst.Name | cst.Attribute):
            self._bind(holder, replace(kind, parts=(join(kind.item, item),), keys=()), scope)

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
                    return op_result("unsqueeze", [owner], {})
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

    def _call(self, node: Node, scope: Names) -> Kind:
        callee = self._kind(node.func, scope)
        kinds = [(each, self._kind(each.value, scope)) for each in node.args]
        given = [MIXED if each.star else kind for each, kind in kinds if not each.keyword and each.star != "**"]
        keywords = {each.keyword.value: kind for each, kind in kinds if each.keyword}
        first = given[0] if given else UNKNOWN
        if callee.what == "torch":
            if callee.name.startswith("nn."):
                self._learn(self._class, "uses layers", BOOL)
            last = callee.name.rpartition(".")[2]
            if given and (callee.name.startswith(("F.", "nn.init.")) or (names.rows(f"x.{last}") and last != "where")):
                self._used_as_tensor(node.args[0].value, scope)
            return torch_result(callee.name, node, given, keywords)
        if callee.what == "class":
            self._pass(self.member(callee.node, "__init__"), [UNKNOWN, *given], keywords)
            return self._instance(callee.node)
        if callee.what == "function":
            is_bound = isinstance(node.func, cst.Attribute) and code(callee.node.params).startswith(("self", "cls"))
            return self._pass(callee, [UNKNOWN] * is_bound + given, keywords)
        if callee.what in ("module", "loss") and not (callee.is_tensor):
            return self._module_result(callee, given, keywords)
        if callee.what == "lambda":
            return callee.item
        if callee.name in ("copy.deepcopy", "copy.copy", "tqdm.tqdm", "tqdm.auto.tqdm"):
            return first
        if isinstance(node.func, cst.Name) and (not callee or callee.name == "collections.OrderedDict"):
            return _builtin(node.func.value, given, keywords)
        if callee.what in ("array", "other"):
            return (
                (INT if callee.name[5:] in ("ceil", "floor", "prod") else FLOAT)
                if callee.name[:5] == "math."
                else Kind(callee.what)
            )
        return self._method(node, given, keywords, scope) if isinstance(node.func, cst.Attribute) else UNKNOWN

    def _module_result(self, module: Kind, given: list[Kind], keywords: Names) -> Kind:
        if module.node in self.bases:
            return self._pass(self.member(module.node, "forward"), [UNKNOWN, *given], keywords) or TENSOR
        return tuple_of(FLOATS, FLOATS) if module.name in ("nn.LSTM", "nn.GRU", "nn.MultiheadAttention") else FLOATS

    def _method(self, node: Node, given: list[Kind], keywords: Names, scope: Names) -> Kind:
        receiver, name = node.func.value, node.func.attr.value
        owner = self[receiver]
        if not owner and is_of_tensors(node):
            owner = self._used_as_tensor(receiver, scope)
        if owner.is_tensor:
            return op_result(name, [owner, *given], keywords)
        if name == "register_buffer" and owner.node in self.bases and len(given) > 1:
            self._learn(owner.node, literal(node.args[0].value), given[1])
        if owner.what in ("list", "dict") and name in ("append", "extend", "update") and given:
            self._add_item(receiver, given[0] if name == "append" else given[0].item, scope)
        if owner.what == "dict" and name in ("items", "values", "get", "pop"):
            return {"items": list_of(tuple_of(STR, owner.item)), "values": list_of(owner.item)}.get(name, owner.item)
        if owner.what == "str":
            return list_of(STR) if "split" in name else OTHER if name in ("find", "count", "index") else STR
        if name in _OF_MODULES and owner.what != "optimizer":
            return _OF_MODULES[name]
        if name in _KEEP_MODULE and owner:
            return owner
        if owner.what == "module":  # An attribute that was given to it, or that a base in another file has set.
            return TENSOR if any(each.is_tensor for each in given) else UNKNOWN
        dtype = op_result(name, [owner, *given], keywords).dtype if names.rows(f"x.{name}") else None
        return Kind("unknown", dtype) if dtype else UNKNOWN

    def _used_as_tensor(self, node: Node, scope: Names) -> Kind:
        if not self[node]:
            self.kinds[node] = Kind("tensor", self[node].dtype)
            if isinstance(node, cst.Name) and scope.get(node.value) is not MIXED:
                scope[node.value] = replace(self[node], is_shared=True)
                self._learn(self._function, f"{node.value} is used", TENSOR)
            elif isinstance(node, cst.Attribute) and node.attr.value == "data":
                self._used_as_tensor(node.value, scope)
        return self[node]

    def _pass(self, function: Kind, given: list[Kind], keywords: Names) -> Kind:
        if function.what != "function" or function.node is None:
            return UNKNOWN
        declared = [each.name.value for each in (*function.node.params.posonly_params, *function.node.params.params)]
        for name, kind in (dict(zip(declared, [] if MIXED in given else given, strict=False)) | keywords).items():
            self._learn(function.node, name, kind)
        return self._fact(function.node, "return") or UNKNOWN


def is_of_tensors(call: Node) -> bool:
    """Whether a method's call could only be a tensor's."""
    name = call.func.attr.value
    if not (names.rows(f"x.{name}") or names.is_in_place(name)):
        return False
    has_keyword = any(each.keyword and each.keyword.value in ("dim", "keepdim", "unbiased") for each in call.args)
    return has_keyword or (name not in SHARED and not any(isinstance(each.value, cst.BaseString) for each in call.args))


def imported(node: Node) -> dict[str, str]:
    """The path that an import binds each name to."""
    if isinstance(node.names, cst.ImportStar):
        return {}
    if isinstance(node, cst.Import):
        tops = ((each, each.evaluated_name.partition(".")[0]) for each in node.names)
        return {each.evaluated_alias or top: each.evaluated_name if each.asname else top for each, top in tops}
    origin = "." * len(node.relative) + (code(node.module) if node.module else "")
    return {each.evaluated_alias or each.evaluated_name: f"{origin}.{each.evaluated_name}" for each in node.names}


def _imported_kind(path: str) -> Kind:
    top = path.partition(".")[0]
    if top == "torch":
        return named(path)
    return Kind("array" if top == "numpy" else "other", name=path) if top in (*_FOREIGN, "numpy", "tqdm") else UNKNOWN


def _by_name(name: str) -> Kind:
    """PyTorch's own names for parameters are a convention that its users keep."""
    usual = {"dim": INT, "axis": INT, "dtype": Kind("dtype"), "device": STR, "model": MODULE, "net": MODULE}
    return usual.get(name, UNKNOWN)


def _subscript(owner: Kind, index: Node) -> Kind:
    key = literal(index) if index else None
    if owner.what == "tuple" and type(key) is int and -len(owner.parts) <= key < len(owner.parts):
        return owner.parts[key]
    if owner.keys and key in owner.keys:
        return owner.parts[owner.keys.index(key)]
    if index is None and owner.what in ("list", "tuple"):
        return list_of(owner.item, owner.name)
    return owner if index is None and owner.name == "nn.Sequential" else owner.item or UNKNOWN


def _builtin(name: str, given: list[Kind], keywords: Names) -> Kind:
    first = given[0] if given else NONE
    match name:
        case "list" | "tuple" | "sorted" | "reversed" | "iter":
            return list_of(STR if first.what == "dict" else first.item)
        case "enumerate":
            return list_of(tuple_of(INT, first.item or UNKNOWN))
        case "zip":
            return list_of(UNKNOWN if MIXED in given else tuple_of(*(each.item or UNKNOWN for each in given)))
        case "next" | "sum":
            return first.item or UNKNOWN
        case "abs" | "min" | "max":
            return joined(given) if len(given) > 1 or name == "abs" else first.item or UNKNOWN
        case "dict" | "OrderedDict":
            return first if first.what == "dict" else Kind("dict", parts=tuple(keywords.values()), keys=tuple(keywords))
    return _BUILTINS.get(name, UNKNOWN)
