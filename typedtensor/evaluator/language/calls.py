"""Calls."""

import ast
from typing import Any

from typedtensor.evaluator import limits
from typedtensor.evaluator.annotations.forms import annotations_of
from typedtensor.evaluator.annotations.making import Maker, new_type_size
from typedtensor.evaluator.annotations.matching import Matcher
from typedtensor.evaluator.language import attributes, classes, modules, numbers, sequences
from typedtensor.evaluator.language.memo import memoised
from typedtensor.evaluator.language.natives import NATIVES, OURS
from typedtensor.evaluator.state.effects import forget
from typedtensor.evaluator.state.machine import Activation, Machine
from typedtensor.evaluator.syntax import changed_by, is_stub, parameters_of
from typedtensor.evaluator.values.choices import present
from typedtensor.evaluator.values.objects import (
    FAILED,
    MISSING,
    OTHERS,
    YIELDED,
    Applied,
    Choice,
    Class,
    Dict,
    External,
    Function,
    Instance,
    Many,
    Method,
    Opaque,
    Scope,
    Signature,
    TypeVariable,
    Value,
    holds_tensor,
    key_of,
)
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import RULES

Keywords = dict[Any, Value]  # It has the key `OTHERS` if there may be more.


def call(ev: Machine, callee: Value, arguments: Value = (), keywords: Keywords | None = None) -> Value:
    """`arguments` is a tuple, or a `Many` if it is not known how many there are."""
    kind, keywords = type(callee), keywords or {}
    if keywords and type(others := keywords.get(OTHERS)) is Choice and present(others, (MISSING,)) is not others:
        named = {name: value for name, value in keywords.items() if name is not OTHERS}
        return ev.each(others, lambda each: call(ev, callee, arguments, named | _unless_missing(ev, each)))
    if kind is Method:
        return call(ev, callee.function, sequences.concatenated(ev, (callee.receiver,), arguments), keywords)
    if kind is Function:
        return memoised(ev, callee, (arguments, *keywords.items()), lambda: follow(ev, callee, arguments, keywords))
    if kind is External:
        return _call_external(ev, callee.path, arguments, keywords)
    if kind is Instance and (method := attributes.special(ev, callee, "__call__")) is not MISSING:
        return call(ev, method, arguments, keywords)
    if kind is Choice:
        return ev.each(ev.used(callee), lambda each: call(ev, each, arguments, keywords))
    if kind is Class:
        return classes.construct(ev, callee, arguments, keywords)
    if kind is Applied:
        return call(ev, callee.origin, arguments, keywords)
    if kind is Signature:
        return _call_signature(ev, callee, arguments, keywords)
    if kind is TypeVariable and type(arguments) is tuple and len(arguments) == 1:
        return ev.each(arguments[0], lambda each: _new_type(ev, callee, each))
    if kind is Opaque and callee.is_failed:
        return FAILED
    if (
        kind is Opaque
        and callee.kind is object
        and str(callee).endswith(".get")
        and type(arguments) is tuple
        and arguments
    ):
        return callee.part(f"({arguments[0]!r})") if sequences.is_key(arguments[0]) else ev.unknown(object)
    is_harmless = kind is Opaque and (callee.is_harmless or callee.kind is not None)
    return unfollowed(
        ev,
        arguments,
        keywords,
        is_harmless,
        (callee.parts.get(Instance), callee.parts.get(Method)) if kind is Opaque else None,
    )


def _unless_missing(ev: Machine, others: Value) -> Keywords:
    return {} if others is MISSING else {OTHERS: ev.unknown() if type(others) is Choice else others}


def unfollowed(
    ev: Machine, arguments: Value, keywords: Keywords, is_harmless: bool = False, receiver: Value = None
) -> Opaque:
    """A harmless function changes nothing itself, but may call the functions that it is given."""
    given = [*(arguments if type(arguments) is tuple else [arguments]), *keywords.values()]
    functions = [each for each in given if type(each) in (Function, Method)]
    forget(ev, receiver, *(functions if is_harmless else given))
    result = ev.unknown()
    result.is_harmless = is_harmless and not functions
    if functions:  # It may be a wrapper, which calls one of them whenever it is called.
        result.parts[Method] = tuple(functions)
    return result


def _new_type(ev: Machine, new_type: TypeVariable, value: Value) -> Value:
    if type(value) is int:
        new_type.numbers.add(value)
    if new_type.kind != "NewType" or isinstance(value, int):
        return value
    return new_type_size(new_type, key_of(value), numbers.birth_of(value))


def _call_external(ev: Machine, path: str, arguments: Value, keywords: Keywords) -> Value:
    if type(arguments) is Many and f"{path}.*" in NATIVES:
        path, arguments = f"{path}.*", (arguments,)
    found = NATIVES.get(path)
    if found and type(arguments) is tuple and (OTHERS not in keywords or path.startswith(("layer.", "object."))):
        for at, argument in enumerate(arguments[: found.apart]):
            if type(argument) is Choice:
                before, after = arguments[:at], arguments[at + 1 :]
                return ev.each(argument, lambda each: _call_external(ev, path, (*before, each, *after), keywords))  # noqa: B023
        try:
            result = found.run(ev, *arguments, **{str(name): value for name, value in keywords.items()})
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            result = NotImplemented  # The arguments do not fit.
        if result is not NotImplemented:
            return result
    elif path.startswith("typedtensor.") or path in RULES:
        return OURS["call_by_name"](ev, path.removeprefix("typedtensor."), arguments, keywords)
    result = unfollowed(ev, arguments, keywords, modules.is_harmless(path))
    result.is_harmless &= not path.startswith(("builtins.", "importlib.", "pickle.")) or path == "builtins.open"
    return result


def _call_signature(ev: Machine, signature: Signature, arguments: Value, keywords: Keywords) -> Value:
    matcher = Matcher(ev, dict(signature.variables), "call", "arg-type")
    if signature.parameters is not None and type(arguments) is tuple:
        for at, (form, value) in enumerate(zip(signature.parameters, arguments, strict=False), 1):
            matcher.fit(f"argument {at}", form, value, "argument")
        matcher.finish()
    source = unfollowed(ev, arguments, keywords)
    return FAILED if matcher.has_failed else _declared_result(ev, signature.result, matcher.variables, source)


def _declared_result(ev: Machine, form: Value, variables: dict[Value, Value], source: Opaque) -> Value:
    try:
        return Maker(ev, variables).value(form, "result", source)
    except ShapeError as error:
        ev.report("shape", str(error))
        return FAILED


def bind(ev: Machine, function: Function, arguments: Value, keywords: Keywords) -> dict[str, Value] | None:
    """Each parameter's value, or `None` if the call does not fit the signature."""
    declared = function.node.args
    positional = [each.arg for each in (*declared.posonlyargs, *declared.args)]
    if type(arguments) is Many:
        free = [name for name in positional[len(arguments.before) :] if name not in keywords]
        rest = Many(arguments.item, arguments.count, arguments.before[len(positional) :], arguments.after)
        bound = dict(zip(positional, arguments.before, strict=False))
        bound |= {name: ev.unknown() for name in free}
        rest = Many(ev.unknown(), ev.unknown().as_size()) if free else rest
    else:
        bound, rest = dict(zip(positional, arguments, strict=False)), arguments[len(positional) :]
        if rest and not declared.vararg:
            return None
    names, extra = [each.arg for each in parameters_of(function.node)], {}
    for name, value in keywords.items():
        if name in names[len(declared.posonlyargs) :] and name not in bound:
            bound[name] = value
        elif declared.kwarg or name is OTHERS:
            extra[name] = value
        else:
            return None
    others = extra.get(OTHERS)
    for name in names:
        if type(bound.get(name)) is Choice or (name not in bound and others is None):
            default = function.defaults.get(name, MISSING)
            bound[name] = present(classes.with_default(bound.get(name, MISSING), default), (MISSING,))
            if bound[name] is MISSING:
                return None
        elif name not in bound:
            bound[name] = others.part(f"[{name!r}]") if type(others) is Opaque else ev.unknown()
    if declared.vararg:
        bound[declared.vararg.arg] = rest
    if declared.kwarg:
        bound[declared.kwarg.arg] = Dict(ev.birth(), extra)
    return bound


def follow(ev: Machine, function: Function, arguments: Value, keywords: Keywords, only_declared: bool = False) -> Value:
    bound = bind(ev, function, arguments, keywords)
    if bound is None:
        return unfollowed(ev, arguments, keywords, function.scope.source.is_library)
    receiver = arguments[0] if function.owner and type(arguments) is tuple and arguments else None
    scope = new_scope(ev, function, receiver)
    ev.followed.add(function)
    forms, node = annotations_of(ev, function), ev.node
    if forms:
        matcher = Matcher(
            ev, scope.variables, function.name.removesuffix(".__call__").removesuffix(".__init__"), "arg-type"
        )
        written = _argument_nodes(ev, function, receiver is not None)
        for name, value in bound.items():
            if name in forms:
                bound[name] = matcher.fit(name, forms[name], value, name, written.get(name))
        matcher.finish()
        if matcher.has_failed:
            forget(ev, receiver if function.name.endswith(".__init__") else None)
            return FAILED
        keep_variables(ev, function, receiver, scope)
        is_computed = classes.computes_dims(forms.get("return"))
        if is_computed and _declared_result(ev, forms["return"], dict(scope.variables), ev.unknown()) is FAILED:
            return FAILED
    scope.cells.update(bound)
    is_declared = (
        only_declared or function.is_abstract or function.scope.source.is_declaration or is_stub(function.node)
    )
    if passes_tensors := any(map(holds_tensor, bound.values())):
        ev.last_op = ev.steps
    is_blind = len(ev.stack) >= limits.BLIND_DEPTH and all(type(each) is Opaque for each in bound.values())
    if is_declared or (is_blind and bound) or not _may_enter(ev, function, receiver):
        is_harmless = function.scope.source.is_library
        result = unfollowed(
            ev,
            arguments[receiver is not None :] if is_declared and type(arguments) is tuple else arguments,
            keywords,
            is_harmless,
        )
        return _declared_result(ev, forms["return"], scope.variables, result) if "return" in forms else result
    ev.stack.append(Activation(function, ev.scope, node, ev.knowledge, receiver, passes_tensors, ev.loop))
    try:
        return run_body(ev, function, scope)
    finally:
        ev.stack.pop()


def _argument_nodes(ev: Machine, function: Function, has_receiver: bool) -> dict[str, ast.AST]:
    node = ev.node
    if ev.stack or not isinstance(node, ast.Call) or any(isinstance(each, ast.Starred) for each in node.args):
        return {}
    names = [each.arg for each in parameters_of(function.node)][has_receiver:]
    return dict(zip(names, node.args, strict=False)) | {each.arg: each.value for each in node.keywords if each.arg}


def new_scope(ev: Machine, function: Function, receiver: Value) -> Scope:
    scope = Scope(ev.birth(), function.scope.source, function.scope, function.name)
    scope.function, scope.receiver = function, receiver
    scope.variables = function.scope.variables | attributes.variables_of(ev, receiver, function.owner)
    return scope


def keep_variables(ev: Machine, function: Function, receiver: Value, scope: Scope) -> None:
    """What a constructor's arguments show of its class's type variables holds for the object's life."""
    if function.owner and type(receiver) is Instance and function.name.endswith(".__init__"):
        classes.keep_variables(ev, receiver, function.owner, scope.variables)


def _may_enter(ev: Machine, function: Function, receiver: Value) -> bool:
    if len(ev.stack) >= limits.CALL_DEPTH or ev.guesses > limits.GUESSES or ev.is_spent(function.scope.source):
        return False
    same = [each for each in ev.stack if each.function is function and each.receiver is receiver]
    is_decided = all(each.knowledge.truths is ev.knowledge.truths and each.loop is ev.loop for each in same)
    return len(same) < (limits.RECURSION if is_decided else 2)


def run_body(ev: Machine, function: Function, scope: Scope) -> Value:
    node, saved = function.node, (ev.scope, ev.node, ev.turns, ev.loop_depth)
    ev.scope, ev.loop_depth = scope, 0
    try:
        if isinstance(node, ast.Lambda):
            return ev.evaluate(node.body)
        if not changed_by(node).yields:
            return ev.finish_call(ev.execute(node.body))
        # A generator is run to its end at once. That holds only for as long as what it read stays the same.
        items = scope.cells[YIELDED] = sequences.new_list(ev, (), "iterator")
        with ev.reading() as reads:
            outcome = ev.trial(lambda: ev.execute(node.body))
        if outcome is None:
            return ev.unknown()
        ev.commit(outcome.changes)
        items.inputs = {cell: value for cell, value in reads.items() if cell not in outcome.changes}
        return items
    finally:
        ev.scope, ev.node, ev.turns, ev.loop_depth = saved
