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

from typedtensor.mypy_plugin import (
    annotations,
    arrays,
    attributes,
    batching,
    containers,
    generics,
    intent,
    nets,
    numbers,
    ops,
    probes,
    requests,
    results,
    wrappers,
)
from typedtensor.mypy_plugin.bodies import Project
from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.extensions import load_rules
from typedtensor.mypy_plugin.faults import guarded
from typedtensor.mypy_plugin.internals import Analyzer, Checker
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.names import BATCH, BATCH_ALIAS, BATCHES, PARALLEL, Names, is_ours, uses_us
from typedtensor.mypy_plugin.settings import project_settings
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.type_trees import has_carriers, is_tensor

_Context = TypeVar("_Context")
_Result = TypeVar("_Result")

FLAG = "WITH_TYPEDTENSOR_PLUGIN"
# Most names that mypy asks about come from here, and none of them has a type function in it.
_NO_TYPE_FUNCTIONS = ("builtins.", "typing.", "typing_extensions.", "numpy.", "_typeshed.", "collections.")
_PARTIAL = "functools.partial"


class TypedTensorPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if FLAG not in options.always_true:  # The daemon would take a change in place for the user's.
            options.always_true = [*options.always_true, FLAG]
        self._digest = load_rules(options.config_file)
        self._names = Names(self.lookup_fully_qualified)
        self._request = requests.current()
        is_strict = self._request.is_strict or project_settings(options.config_file).strict_shapes
        self.project = Project(self._names, is_strict)
        self._request.projects.append(self.project)
        self._silent_on: str | None = None
        self._entered: dict[str, nodes.MypyFile] = {}

    def report_config_data(self, ctx: ReportConfigContext) -> str:
        is_library = is_ours(ctx.id) or ctx.path.endswith(".pyi")
        mode = "strict" if self.project.is_strict and not is_library else ""
        return self._digest + mode + self._request.cache_key(ctx)

    def _announce(self, fullname: str, context: AnalyzeTypeContext) -> Type:
        tree = Analyzer(context).tree
        imported = (
            name
            for each in tree.imports
            for name in ([n for n, _ in each.ids] if isinstance(each, nodes.Import) else [getattr(each, "id", "")])
        )
        if not (tree.is_stub or is_ours(tree.fullname)) and any(map(is_ours, imported)):
            probes.announce(tree)
        return self._silently(fullname, context.api.analyze_type, context.type)

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname == "builtins.str" != self._silent_on:  # mypy starts each module by giving `__name__` this type.
            return partial(self._announce, fullname)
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
        if fullname == probes.PROBE:
            return guarded(partial(probes.run, self.project), lambda context: context.default_return_type)
        if not self._claims(fullname, None if fullname == _PARTIAL else lambda chain: chain.get_function_hook):
            return None
        return guarded(partial(self._function_result, fullname), lambda context: context.default_return_type)

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        is_partial = fullname == f"{_PARTIAL}.__call__"
        if not self._claims(fullname, None if is_partial else lambda chain: chain.get_method_hook):
            return None
        hook = numbers.root if numbers.may_be_root(fullname) else partial(self._method_result, fullname)
        return guarded(hook, lambda context: context.default_return_type)

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if not self._claims(fullname, lambda chain: chain.get_attribute_hook):
            return None
        return guarded(partial(self._attribute, fullname.rpartition(".")[2]), lambda context: context.default_attr_type)

    def _claims(self, fullname: str, lookup: Callable[[Plugin], Callable[[str], Any]] | None) -> bool:
        """Any call may carry dims. But the first plugin with a hook hides the rest, so we take only what they leave."""
        checker = Checker.running()
        if fullname == self._silent_on or checker is None:
            return False
        tree = checker.tree
        if tree.is_stub or is_ours(tree.fullname):
            return False
        # mypy has no hook for the start of a module, so it is prepared when it is first heard of.
        if self._entered.get(tree.fullname) is not tree or probes.has_lost_its_probes(self.project, tree):
            self._entered[tree.fullname] = tree
            guarded(partial(probes.prepare, self.project), lambda _: None)(checker)
        return lookup is None or self._silently(fullname, lookup(checker.plugins), fullname) is None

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
        call = CallSite(self.project, context)
        if fullname == BATCHES:
            return batching.signature(call) or generics.refine(call)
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
        call = CallSite(self.project, context)
        if call.receiver is None:
            return generics.refine(call)
        if is_tensor(call.receiver) and call.signature.name:  # Not the class of the library's that defines it.
            call.signature = call.signature.with_name(
                f"{call.signature.name.partition(' of ')[0]} of {call.receiver.type.name}"
            )
        if method in ("__eq__", "__ne__") and call.receiver.type.fullname in numbers.CLASSES:
            return numbers.comparison(call)
        intent.judge_write(call, method)
        if signature := containers.grown(call, call.receiver, method):
            return signature
        if method == "__call__" and (signature := wrappers.signature_of_call(call, call.receiver)):
            return signature
        found = self._names.method_rule(call.receiver.type, method)
        reflected = found is None and method in normal_from_reverse_op
        if reflected:
            found = self._names.method_rule(call.receiver.type, normal_from_reverse_op[method])
        if found:
            return ops.check_method(call, *found, reflected) or generics.refine(call)
        return (
            nets.check(call, call.receiver, method)
            or wrappers.signature_of_method(call, call.receiver, method)
            or generics.refine(call)
        )

    def _site(self, context: FunctionContext | MethodContext | AttributeContext) -> Site:
        return Site(
            self.project, Checker(context.api), context.context, is_past=not isinstance(context, AttributeContext)
        )

    def _function_result(self, fullname: str, context: FunctionContext) -> Type:
        site = self._site(context)
        if fullname == annotations.BODY_START:
            annotations.start_body(site)
        elif fullname in containers.DISPLAYS:
            return containers.display(site, context)
        elif fullname in containers.COMPREHENSIONS:
            return containers.comprehension(site, context)
        elif fullname == _PARTIAL:
            theirs = self._silently(fullname, site.checker.plugins.get_function_hook, fullname)
            return wrappers.partial_made(site, context, theirs(context) if theirs else context.default_return_type)
        return results.of_function(site, fullname, context)

    def _method_result(self, fullname: str, context: MethodContext) -> Type:
        site = self._site(context)
        if fullname != f"{_PARTIAL}.__call__":
            return results.of_method(site, fullname, context)
        theirs = self._silently(fullname, site.checker.plugins.get_method_hook, fullname)
        return wrappers.partial_called(site, context) or (theirs(context) if theirs else context.default_return_type)

    def _attribute(self, name: str, context: AttributeContext) -> Type:
        site = self._site(context)
        return attributes.seen(site, name, context, annotations.evaluated(site, context.default_attr_type))
