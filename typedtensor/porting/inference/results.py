"""What a call gives, and what it teaches of its arguments."""

from dataclasses import replace

import libcst as cst

from typedtensor.porting import names
from typedtensor.porting.inference.expressions import Expressions
from typedtensor.porting.inference.facts import Names
from typedtensor.porting.kinds import (
    BOOL,
    FLOAT,
    FLOATS,
    INT,
    MIXED,
    MODULE,
    NONE,
    OTHER,
    PARAMETER,
    SHAPE,
    STATE,
    STR,
    TENSOR,
    UNKNOWN,
    Kind,
    joined,
    list_of,
    op_result,
    torch_result,
    tuple_of,
)
from typedtensor.porting.syntax import Node, code, literal

# A tensor's methods that strings, lists, sets, patterns, arrays or tables have too.
SHARED = {"split", "sort", "max", "min", "std", "var", "repeat", "norm", "select", "add", "sub", "where", "unique"}
SHARED |= {"sum", "mean", "prod", "any", "all", "reshape", "transpose", "flatten", "squeeze", "argmax", "argmin", "dot"}
SHARED |= {"item", "tolist", "round", "clip", "abs", "cumsum", "argsort", "nonzero", "swapaxes", "log", "exp", "flip"}
SHARED |= {"to", "cpu", "cuda", "float", "half", "double", "bfloat16", "type", "clone", "requires_grad_", "backward"}
# What these libraries give may be a tensor that they were given, or that they have read.
_PASS_VALUES_ON = {"random", "functools", "itertools", "operator", "collections", "heapq", "queue", "types", "typing"}
_PASS_VALUES_ON |= {"dataclasses", "pickle", "concurrent", "multiprocessing"}
_KEEP_MODULE = {"to", "cpu", "cuda", "float", "half", "double", "bfloat16", "train", "eval", "apply", "requires_grad_"}
_BUILTINS = {"len": INT, "int": INT, "float": FLOAT, "str": STR, "bool": BOOL, "range": SHAPE, "open": OTHER}
_BUILTINS |= {"set": OTHER, "repr": STR, "input": STR, "isinstance": BOOL, "round": OTHER}
_OF_MODULES = {
    "parameters": list_of(PARAMETER),
    "named_parameters": list_of(tuple_of(STR, PARAMETER)),
    **dict.fromkeys(("modules", "children"), list_of(MODULE)),
    **dict.fromkeys(("named_modules", "named_children"), list_of(tuple_of(STR, MODULE))),
    "state_dict": Kind("dict", parts=(STATE,), name="state_dict"),
}


class Results(Expressions):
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
        if callee.name.partition(".")[0] in _PASS_VALUES_ON:
            return UNKNOWN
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
        if module.name == "nn.Sequential" and isinstance(made := module.node, cst.Call) and made.args:
            self._module_result(self[made.args[0].value], given, keywords)
        return (
            tuple_of(FLOATS, FLOATS)
            if module.name in ("nn.LSTM", "nn.GRU", "nn.RNN", "nn.MultiheadAttention")
            else FLOATS
        )

    def _method(self, node: Node, given: list[Kind], keywords: Names, scope: Names) -> Kind:
        receiver, name = node.func.value, node.func.attr.value
        owner = self[receiver]
        if not owner and _is_of_tensors(node):
            owner = self._used_as_tensor(receiver, scope)
        if owner.is_tensor:
            if name == "requires_grad_":
                self._share(receiver, scope)
            result = op_result(name, [owner, *given], keywords)
            is_column = name == "unsqueeze" and len(node.args) == 1 and literal(node.args[0].value) in (1, 2)
            return replace(result, is_column=True) if is_column else result
        if owner.what == "distribution":
            return TENSOR if name == "sample" else FLOATS
        if owner.what == "scaler" and name == "scale":
            return FLOATS
        if name == "append" and len(given) == 1:
            self._share(node.args[0].value, scope)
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


def _is_of_tensors(call: Node) -> bool:
    """Whether a method's call could only be a tensor's."""
    name = call.func.attr.value
    if not (names.rows(f"x.{name}") or names.is_in_place(name)):
        return False
    has_keyword = any(each.keyword and each.keyword.value in ("dim", "keepdim", "unbiased") for each in call.args)
    return has_keyword or (name not in SHARED and not any(isinstance(each.value, cst.BaseString) for each in call.args))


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
