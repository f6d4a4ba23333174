"""Modules and nets whose types follow from those of their parts: `then`, `map`, `check`, `Parallel` and `BATCH`."""

from contextlib import suppress

from mypy import nodes
from mypy.maptype import map_instance_to_supertype
from mypy.types import CallableType, Instance, ProperType, TupleType, Type, get_proper_type

from typedtensor.mypy_plugin.calls.assignments import current_block, variable_of, walk
from typedtensor.mypy_plugin.calls.sites import Call
from typedtensor.mypy_plugin.types import names
from typedtensor.mypy_plugin.types.trees import (
    ANY,
    blanked,
    blurred,
    has_carriers,
    is_tensor,
    paired,
    rewritten,
)
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.registry import RULES


def check(call: Call, receiver: Instance, method: str) -> CallableType | None:
    """The signature of such a method, or `None` for any other."""
    definer = receiver.type.get_containing_type_info(method)
    if definer is None or not names.is_ours(definer.fullname):
        return None
    if method == "check" and receiver.type.has_base(names.MODULE):
        return call.settled(_shapes_in(call.result_of(receiver, *call.as_written(), call.context)[0]))
    if method == "astype" and definer.fullname == names.MODULE:
        return _converted(call, receiver)
    if not receiver.type.has_base(names.NET):
        return None
    if method in ("then", "map"):
        return _link(call, receiver)
    return _with_batch(call) if method in ("__call__", "apply_gradient_step") else None


def _converted(call: Call, module: Instance) -> CallableType:
    """`module.astype(dtype)` changes the module itself, so a variable that holds it has the new type too."""
    given = [call.arguments.value(each) for expressions in call.by_parameter for each in expressions]
    dtype = call.writer.type_of(given[0]) if given and isinstance(given[0], type) else ANY

    def convert(part: ProperType) -> Type | None:
        return dtype if isinstance(part, Instance) and part.type.has_base(f"{names.DTYPES}.Floating") else None

    result, holder = rewritten(module, convert), call.operands[-1]
    variable = variable_of(call.checker, holder) if isinstance(holder, nodes.NameExpr) else None
    is_statement = any(getattr(each, "expr", None) is call.context for each in walk(current_block(call.checker)))
    if variable and variable.type and variable.is_inferred and result != module and is_statement:
        declared = rewritten(variable.type, lambda part: ANY if convert(part) else None)
        call.checker.narrow(variable, declared, result, holder)
    return call.signature.copy_modified(ret_type=result)


def parallel(call: Call) -> CallableType:
    """`Parallel` of any number of nets."""
    members = [None if call.is_spread(net) else _ends(call, call.type_of(net)) for net in call.by_parameter[0]]
    ends = [each for each in members if each]
    if len(ends) < len(members):
        return call.signature
    fallback = call.names.instance("builtins.tuple", ANY)
    sides = [TupleType([each[side] for each in ends], fallback) for side in (0, 1)]
    return call.settled(call.names.instance(names.PARALLEL, *sides))


def _ends(call: Call, net: Type) -> tuple[Type, ...] | None:
    """A net's input and output."""
    net = get_proper_type(net)
    if not (isinstance(net, Instance) and net.type.has_base(names.NET)):
        return None
    return map_instance_to_supertype(net, call.names.instance(names.NET).type).args


def _shapes_in(output: Type) -> Type:
    return rewritten(output, lambda part: part.args[0] if isinstance(part, Instance) and is_tensor(part) else None)


def _link(call: Call, receiver: Instance) -> CallableType | None:
    """The next link is called with this net's output, so that its own rule speaks, on its own line."""
    links = call.by_parameter[0]
    if len(links) != 1 or call.is_spread(links[0]) or isinstance(links[0], nodes.LambdaExpr):
        return None
    given, output = map(call.writer.evaluated, _ends(call, receiver) or ())
    argument = nodes.TempNode(output, context=links[0])
    result, _ = call.result_of(call.type_of(links[0]), [argument], [nodes.ARG_POS], [None], links[0])
    return call.settled(call.names.instance(names.NET, given, result))


def _is_batch(typ: ProperType) -> bool:
    return isinstance(typ, Instance) and typ.type.fullname == names.BATCH


def _with_batch(call: Call) -> CallableType:
    """Put the caller's batch dim in place of the placeholder. If the inputs have several, it may be any."""
    signature = call.signature
    pairs = [
        pair
        for parameter, expressions in zip(signature.arg_types, call.by_parameter, strict=True)
        for expression in expressions
        if not call.is_spread(expression)
        for pair in paired(parameter, call.type_of(expression))
    ]
    batches = [actual for declared, actual in pairs if _is_batch(declared)]
    batch = blurred(batches) if batches else ANY

    def sized(typ: Type) -> Type:
        return call.writer.evaluated(rewritten(typ, lambda part: batch if _is_batch(part) else None))

    try:
        for declared, actual in pairs:
            _check_input(call, declared, actual)
        return signature.copy_modified(arg_types=[*map(sized, signature.arg_types)], ret_type=sized(signature.ret_type))
    except (ShapeError, DTypeError) as error:
        call.report(error)
        return call.settled(rewritten(signature.ret_type, blanked))


def _check_input(call: Call, declared: ProperType, actual: ProperType) -> None:
    """Let the rule of `Input` speak first, since it is what would object at run time."""
    tensors = is_tensor(declared) and is_tensor(actual) and not has_carriers(declared)
    if tensors and isinstance(declared, Instance) and isinstance(actual, Instance):
        wanted = call.reader.spec(declared)
        with suppress(Undecided):
            RULES["nn.Input.__call__"]((wanted.shape, wanted.dtype), call.reader.spec(actual))
