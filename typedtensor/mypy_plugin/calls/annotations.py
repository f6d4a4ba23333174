"""Type functions in annotations.

In a signature they are deferred, and fit anything, until a hook evaluates them for a call.
"""

from contextlib import suppress

from mypy import nodes
from mypy.plugin import AnalyzeTypeContext
from mypy.types import Type, UnionType

from typedtensor.mypy_plugin.calls.sites import Site
from typedtensor.mypy_plugin.findings.codes import SHAPE, code_of
from typedtensor.mypy_plugin.internals import Analyzer, has_placeholder
from typedtensor.mypy_plugin.types.names import Names
from typedtensor.mypy_plugin.types.trees import (
    ANY,
    has_carriers,
    is_carrier,
    rewritten,
    variables_in,
)
from typedtensor.mypy_plugin.types.writing import Writer
from typedtensor.shapes.errors import DTypeError, ShapeError


def type_function(names: Names, name: str, alias: nodes.SymbolNode | None, hook: AnalyzeTypeContext) -> Type:
    arguments = [hook.api.analyze_type(argument) for argument in hook.type.args]
    if isinstance(alias, nodes.TypeAlias) and len(arguments) != len(alias.alias_tvars):
        message = f"{alias.name}: needs {len(alias.alias_tvars)} arguments, got {len(arguments)}"
        hook.api.fail(message, hook.context, code=SHAPE)
        return ANY
    annotation = in_position(names, Writer(names).deferred(name, arguments), hook)
    # mypy counts the arguments of a class that is the whole of an alias, but does not look inside a union.
    return UnionType([annotation]) if Analyzer(hook).is_whole_alias else annotation


def in_position(names: Names, annotation: Type, hook: AnalyzeTypeContext) -> Type:
    """An annotation with type functions in it, in the form that suits where it stands."""
    analyzer = Analyzer(hook)
    if has_placeholder(annotation):
        return annotation
    if variables_in(annotation) and (analyzer.is_in_signature or not analyzer.is_in_function):
        return annotation
    try:
        return Writer(names).evaluated(annotation)
    except (ShapeError, DTypeError) as error:
        hook.api.fail(str(error), hook.context, code=code_of(error))
        return _without_type_functions(annotation)


def enter_body(site: Site) -> None:
    """Make the return type exact for the rest of the function. Before its first call, only the evaluator holds it."""
    if (declared := site.checker.return_type) and has_carriers(declared):
        with suppress(ShapeError, DTypeError):
            site.checker.return_type = Writer(site.names).evaluated(declared)


def evaluated(site: Site, typ: Type) -> Type:
    """A type with its type functions worked out, now that their variables are solved."""
    if not has_carriers(typ):
        return typ
    try:
        return site.writer.evaluated(typ)
    except (ShapeError, DTypeError) as error:
        site.report(error)
        return _without_type_functions(typ)


def _without_type_functions(typ: Type) -> Type:
    return rewritten(typ, lambda part: ANY if is_carrier(part) else None)
