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

from typedtensor.mypy_plugin.calls import (
    annotations,
    arrays,
    batching,
    compiling,
    containers,
    generics,
    layers,
    nets,
    numbers,
    ops,
    variables,
)
from typedtensor.mypy_plugin.calls.sites import Call, Site
from typedtensor.mypy_plugin.findings.faults import guarded
from typedtensor.mypy_plugin.findings.session import Session
from typedtensor.mypy_plugin.internals import Analyzer, Checker
from typedtensor.mypy_plugin.types.names import BATCH, BATCH_ALIAS, BATCHES, PARALLEL, Names, is_ours, uses_us
from typedtensor.mypy_plugin.types.trees import ANY, has_carriers, is_tensor

_Context = TypeVar("_Context")
_Result = TypeVar("_Result")

FLAG = "WITH_TYPEDTENSOR_PLUGIN"
# Most names that mypy asks about come from here, and none of them has a type function in it.
_NO_TYPE_FUNCTIONS = ("builtins.", "typing.", "typing_extensions.", "numpy.", "_typeshed.", "collections.")
_PARTIAL_CALL = "functools.partial.__call__"


class TypedTensorPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if FLAG not in options.always_true:  # The daemon would take a change in place for the user's.
            options.always_true = [*options.always_true, FLAG]
        self._session = Session.for_plugin(options)
        self._names = Names(self.lookup_fully_qualified)
        self._displays = containers.Displays(self._names)
        self._analyzer: Analyzer | None = None
        self._silent_on: str | None = None

    def report_config_data(self, ctx: ReportConfigContext) -> str:
        self._displays.settle()  # The module may be about to be cached.
        return self._session.cache_key(ctx.id, ctx.path)

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname == self._silent_on:
            return None
        if fullname == "builtins.str" and (self._analyzer is None or self._analyzer.is_starting_module):
            return partial(self._start_module, fullname)
        if fullname.startswith(_NO_TYPE_FUNCTIONS):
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
        return guarded(partial(self._result, fullname), lambda context: context.default_return_type)

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        if not self._claims(fullname, None if fullname == _PARTIAL_CALL else lambda chain: chain.get_method_hook):
            return None
        hook = numbers.root if numbers.may_be_root(fullname) else partial(self._result, fullname)
        return guarded(hook, lambda context: context.default_return_type)

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if not self._claims(fullname, lambda chain: chain.get_attribute_hook):
            return None
        return guarded(partial(self._attribute, fullname.rpartition(".")[2]), lambda context: context.default_attr_type)

    def _claims(self, fullname: str, lookup: Callable[[Plugin], Callable[[str], Any]] | None) -> bool:
        """Any call may carry dims. But the first plugin with a hook hides the rest, so we take only what they leave."""
        checker = Checker.running()
        if fullname == self._silent_on or checker is None or checker.tree.is_stub or is_ours(checker.tree.fullname):
            return False
        self._session.watch(checker.log)
        self._displays.settle(checker)
        return lookup is None or self._silently(fullname, lookup(checker.plugins), fullname) is None

    def _silently(self, fullname: str, function: Callable[[_Context], _Result], argument: _Context) -> _Result:
        """Call back into mypy, with no hook of ours for `fullname`."""
        before, self._silent_on = self._silent_on, fullname
        try:
            return function(argument)
        finally:
            self._silent_on = before

    def _start_module(self, fullname: str, context: AnalyzeTypeContext) -> Type:
        self._analyzer = analyzer = Analyzer(context)
        if analyzer.is_starting_module and not (analyzer.tree.is_stub or is_ours(analyzer.tree.fullname)):
            layers.simplify_signatures(self._names)
            self._displays.forget()
            guarded(lambda _: self._session.start(analyzer), lambda _: None)(context)
        return self._silently(fullname, context.api.analyze_type, context.type)

    def _alias(self, fullname: str, context: AnalyzeTypeContext) -> Type:
        annotation = self._silently(fullname, context.api.analyze_type, context.type)
        return annotations.in_position(self._names, annotation, context)

    def _call(self, hook: FunctionSigContext | MethodSigContext) -> Call:
        call = Call(self._names, self._session.verdicts(Checker(hook.api).tree), hook)
        annotations.enter_body(call)
        return call

    def _site(self, hook: FunctionContext | MethodContext | AttributeContext) -> Site:
        checker = Checker(hook.api)
        return Site(self._names, self._session.verdicts(checker.tree), checker, hook.context)

    def _function(self, fullname: str, context: FunctionSigContext) -> CallableType:
        call = self._call(context)
        if fullname == BATCHES:
            return batching.signature(call) or generics.refine(call)
        if fullname == PARALLEL:
            return nets.parallel(call)
        if fullname in numbers.CLASSES and uses_us(call.checker.tree):
            return numbers.conversion(call, fullname)
        if fullname == "builtins.abs":
            return ops.check_abs(call) or call.signature
        if fullname in arrays.MAKERS and (signature := arrays.made_from_array(call)):
            return signature
        if call.signature.is_type_obj():
            found = self._names.constructor_rule(call.signature.type_object())
            return (found and ops.check(call, *found)) or generics.refine(call)
        definition = call.signature.definition  # It finds the op behind `make = tt.zeros`.
        name = self._names.rule(fullname) or (definition and self._names.rule(definition.fullname))
        return (name and ops.check(call, name)) or generics.refine(call)

    def _method(self, method: str, context: MethodSigContext) -> CallableType:
        call = self._call(context)
        if call.receiver is None:
            return generics.refine(call)
        if is_tensor(call.receiver) and call.signature.name:  # Not the class of the library's that defines it.
            name = call.signature.name.partition(" of ")[0]
            call.signature = call.signature.with_name(f"{name} of {call.receiver.type.name}")
        if method in ("__eq__", "__ne__") and call.receiver.type.fullname in numbers.CLASSES:
            return numbers.comparison(call)
        if signature := self._displays.signature(call, call.receiver) or containers.grown(call, call.receiver, method):
            return signature
        found = self._names.method_rule(call.receiver.type, method)
        reflected = found is None and method in normal_from_reverse_op
        if reflected:
            found = self._names.method_rule(call.receiver.type, normal_from_reverse_op[method])
        if found:
            return ops.check_method(call, *found, reflected) or generics.refine(call)
        return (
            nets.check(call, call.receiver, method)
            or layers.wrapper_call(call, method)
            or ops.check_helper(call, call.receiver)
            or generics.refine(call)
        )

    def _result(self, fullname: str, hook: FunctionContext | MethodContext) -> Type:
        site, result = self._site(hook), hook.default_return_type
        if fullname == _PARTIAL_CALL and isinstance(hook, MethodContext):
            theirs = self._silently(fullname, site.checker.plugins.get_method_hook, fullname)
            result = layers.partial_call(site, hook, theirs(hook) if theirs else result)
        if fullname == compiling.JIT and isinstance(hook, FunctionContext):
            return compiling.with_traces(self._names, hook, result)
        result = numbers.of_sizes(fullname, hook) or layers.base_call(site) or annotations.evaluated(site, result)
        return variables.assigned(site, result)

    def _attribute(self, name: str, hook: AttributeContext) -> Type:
        site = self._site(hook)
        typ = annotations.evaluated(site, hook.default_attr_type)
        if hook.is_lvalue:
            return variables.assignable(site, hook.type, name, typ)
        return ops.check_property(site, hook.type, name) or numbers.shape(hook, site.names, name, typ)
