"""Type functions in annotations.

In a signature they are deferred, and fit anything, until a hook evaluates them for a call. In the function's own
body they must be exact. mypy has no hook for the start of a body, so a call that serves as one is put there.
"""

from mypy import nodes
from mypy.plugin import AnalyzeTypeContext
from mypy.types import CallableType, NoneType, Type, UnionType

from typedtensor.mypy_plugin.internals import Analyzer, has_placeholder, is_trivial_body
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.names import Names
from typedtensor.mypy_plugin.reporting import SHAPE, code_of
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.statements import is_probe
from typedtensor.mypy_plugin.to_types import Writer
from typedtensor.mypy_plugin.type_trees import has_carriers, is_carrier, rewritten, variables_in
from typedtensor.shapes.errors import DTypeError, ShapeError

BODY_START = "<start of a body with type functions>"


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
    if variables_in(annotation):
        if isinstance(analyzer.statement, nodes.FuncDef):
            _mark_start(names, analyzer.statement)
            return annotation
        if not analyzer.is_in_function:
            return annotation
    try:
        return Writer(names).evaluated(annotation)
    except (ShapeError, DTypeError) as error:
        hook.api.fail(str(error), hook.context, code=code_of(error))
        return _without_type_functions(annotation)


def _mark_start(names: Names, function: nodes.FuncDef) -> None:
    body = function.body.body
    if not body or is_trivial_body(function.body) or is_probe(body[0]):
        return
    signature = CallableType([], [], [], NoneType(), names.instance("builtins.function"), name=BODY_START)
    call = nodes.CallExpr(nodes.TempNode(signature, context=function), [], [], [])
    call.set_line(function)
    statement = nodes.ExpressionStmt(call)
    statement.set_line(function)
    body.insert(0, statement)


def start_body(site: Site) -> None:
    """Make the parameters and the return type exact for the body that follows."""
    checker = site.checker
    checker.return_type = evaluated(site, checker.return_type or ANY, Writer(site.names))
    for argument in checker.function.arguments if checker.function else ():
        variable = argument.variable
        if variable.type and has_carriers(variable.type):
            checker.redeclare(variable, evaluated(site, variable.type))


def evaluated(site: Site, typ: Type, writer: Writer | None = None) -> Type:
    """A type with its type functions worked out, now that their variables are solved."""
    if not has_carriers(typ):
        return typ
    try:
        return (writer or site.writer).evaluated(typ)
    except (ShapeError, DTypeError) as error:
        site.report(str(error), code_of(error))
        return _without_type_functions(typ)


def _without_type_functions(typ: Type) -> Type:
    return rewritten(typ, lambda part: ANY if is_carrier(part) else None)
