"""The plugin's entry: it only decides which hook a name goes to."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from mypy import nodes
from mypy.operators import normal_from_reverse_op
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    FunctionContext,
    FunctionSigContext,
    MethodContext,
    MethodSigContext,
    Plugin,
    ReportConfigContext,
)
from mypy.types import CallableType, FunctionLike, Type

from typedtensor.mypy_plugin import annotations, arrays, displays, generics, nets, numbers, ops
from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.extensions import load_rules
from typedtensor.mypy_plugin.faults import guarded
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.names import BATCH, BATCH_ALIAS, PARALLEL, Names, is_ours, uses_us
from typedtensor.mypy_plugin.type_trees import ANY, has_carriers

_Context = TypeVar("_Context")
_Result = TypeVar("_Result")

FLAG = "WITH_TYPEDTENSOR_PLUGIN"
# Most names that mypy asks about come from here, and none of them has a type function in it.
_NO_TYPE_FUNCTIONS = ("builtins.", "typing.", "typing_extensions.", "numpy.", "_typeshed.", "collections.")
_SPECIAL_FUNCTIONS = {
    annotations.BODY_START: annotations.start_body,
    displays.LIST: displays.typed,
    displays.DICT: displays.typed,
}


class TypedTensorPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if FLAG not in options.always_true:
            options.always_true.append(FLAG)
        self._digest = load_rules(options.config_file)
        self._names = Names(self.lookup_fully_qualified)
        self._silent_on: str | None = None
        self._tree: nodes.MypyFile | None = None

    def report_config_data(self, ctx: ReportConfigContext) -> str:
        return self._digest

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname.startswith(_NO_TYPE_FUNCTIONS) or fullname == self._silent_on:
            return None
        if fullname == BATCH_ALIAS:
            return guarded(lambda _: self._names.instance(BATCH), lambda _: ANY)
        node = self._names.node(fullname)
        if name := self._names.type_function(fullname):
            return guarded(partial(annotations.type_function, self._names, name, node), lambda _: ANY)
        if isinstance(node, nodes.TypeAlias) and node.alias_tvars and has_carriers(node.target):
            return guarded(partial(self._alias, fullname), lambda _: ANY)
        return None

    def get_function_signature_hook(self, fullname: str) -> Callable[[FunctionSigContext], FunctionLike] | None:
        if not self._claims(fullname, lambda chain: chain.get_function_signature_hook):
            return None
        return guarded(partial(self._function, fullname), lambda context: context.default_signature)

    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        if not self._claims(fullname, lambda chain: chain.get_method_signature_hook):
            return None
        return guarded(partial(self._method, fullname.rpartition(".")[2]), lambda context: context.default_signature)

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if not self._claims(fullname, lambda chain: chain.get_function_hook):
            return None
        hook = _SPECIAL_FUNCTIONS.get(fullname, annotations.result)
        return guarded(partial(hook, self._names), lambda context: context.default_return_type)

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        if not self._claims(fullname, lambda chain: chain.get_method_hook):
            return None
        hook = numbers.root if numbers.may_be_root(fullname) else partial(annotations.result, self._names)
        return guarded(hook, lambda context: context.default_return_type)

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if not self._claims(fullname, lambda chain: chain.get_attribute_hook):
            return None
        return guarded(partial(annotations.result, self._names), lambda context: context.default_attr_type)

    def _claims(self, fullname: str, lookup: Callable[[Plugin], Callable[[str], Any]]) -> bool:
        """Any call may carry dims. But the first plugin with a hook hides the rest, so we take only what they leave."""
        checker = Checker.running()
        if fullname == self._silent_on or checker is None:
            return False
        if checker.tree.is_stub or is_ours(checker.tree.fullname):
            return False
        self._enter(checker)
        return self._silently(fullname, lookup(checker.plugins), fullname) is None

    def _enter(self, checker: Checker) -> None:
        """Prepare a module when it is first heard of. mypy has no hook for that."""
        if checker.tree is not self._tree:
            self._tree = checker.tree
            if uses_us(checker.tree):
                displays.expose(checker.tree.defs)

    def _silently(self, fullname: str, function: Callable[[_Context], _Result], argument: _Context) -> _Result:
        """Call back into mypy, with no hook of ours for `fullname`."""
        before, self._silent_on = self._silent_on, fullname
        try:
            return function(argument)
        finally:
            self._silent_on = before

    def _alias(self, fullname: str, context: AnalyzeTypeContext) -> Type:
        annotation = self._silently(fullname, context.api.analyze_type, context.type)
        return annotations.in_position(self._names, annotation, context)

    def _function(self, fullname: str, context: FunctionSigContext) -> CallableType:
        call = CallSite(self._names, context)
        if fullname == PARALLEL:
            return nets.parallel(call)
        if fullname in numbers.CLASSES and uses_us(call.checker.tree):
            return numbers.conversion(call, fullname)
        if fullname in arrays.MAKERS and (signature := arrays.made_from_array(call)):
            return signature
        if call.signature.is_type_obj():
            found = self._names.constructor_rule(call.signature.type_object())
            return (found and ops.check(call, *found)) or generics.refine(call)
        definition = call.signature.definition  # It finds the op behind `make = tt.zeros`.
        name = self._names.rule(fullname) or (definition and self._names.rule(definition.fullname))
        return (name and ops.check(call, name)) or generics.refine(call)

    def _method(self, method: str, context: MethodSigContext) -> CallableType:
        call = CallSite(self._names, context)
        if call.receiver is None:
            return generics.refine(call)
        if method in ("__eq__", "__ne__") and call.receiver.type.fullname in numbers.CLASSES:
            return numbers.comparison(call)
        if signature := nets.in_turn(call, call.receiver):
            return signature
        found = self._names.method_rule(call.receiver.type, method)
        reflected = found is None and method in normal_from_reverse_op
        if reflected:
            found = self._names.method_rule(call.receiver.type, normal_from_reverse_op[method])
        if found:
            return ops.check_method(call, *found, reflected) or generics.refine(call)
        return nets.check(call, call.receiver, method) or generics.refine(call)
