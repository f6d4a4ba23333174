"""Our layers, each of which is its two rules, and what the model of `Module` needs."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from typedtensor.evaluator.annotations.forms import ANY, path_of, read_type, variables_in
from typedtensor.evaluator.annotations.making import Maker
from typedtensor.evaluator.language import attributes, classes, operators, sequences
from typedtensor.evaluator.language.natives import native, ours
from typedtensor.evaluator.library.package import bound_to_rule, call_by_name, declared
from typedtensor.evaluator.library.spellings import advise_on_keywords, advise_on_method
from typedtensor.evaluator.ops.meetings import Meetings
from typedtensor.evaluator.ops.running import apply, run_rule
from typedtensor.evaluator.state.effects import holders_in
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.syntax import changes_in_module
from typedtensor.evaluator.values.choices import mapped
from typedtensor.evaluator.values.objects import (
    FAILED,
    ITEMS,
    LAYER,
    MISSING,
    Class,
    Dict,
    Instance,
    List,
    Many,
    Opaque,
    Tensor,
    Value,
    alternatives,
)
from typedtensor.evaluator.values.symbols import ALWAYS, Kind, Symbol, any_shape, new_size
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dims import UNKNOWN
from typedtensor.shapes.dtypes import Floating, f32
from typedtensor.shapes.errors import Undecided
from typedtensor.shapes.polynomials import Polynomial, same
from typedtensor.shapes.registry import RULES, type_arguments_of
from typedtensor.shapes.rules.elementwise import matching
from typedtensor.shapes.rules.nn.nets import BATCH_NAME
from typedtensor.shapes.spec import Spec

_WIDTHS = ("In", "Out", "Width")


def _rule_of(cls: Class) -> str:
    return next(each.rule for each in cls.order if each.rule)


def _blank(rule: str) -> Any:
    """The record of a layer of which nothing is known."""
    record = type_arguments_of(RULES[f"{rule}.__call__"])
    return record(*[UNKNOWN] * len(record._fields)) if record else ()


@native("layer.__init__")
def _initialise(ev: Machine, layer: Value, /, *arguments: Value, **keywords: Value) -> Value:
    if type(layer) is not Instance:
        return None
    rule, record = _rule_of(layer.cls), None
    if "inplace" in keywords:
        advise_on_keywords(ev, rule, ["inplace"])
    if rule in RULES and (bound := bound_to_rule(ev, rule, arguments, keywords)) is not None:
        record = run_rule(ev, rule, bound)
        ev.note_widths([getattr(record, name, None) for name in _WIDTHS])
        for name, value in bound.items():
            ev.write(layer, "has_bias" if name == "bias" else name, value)
    ev.write(
        layer, LAYER, mapped(record, lambda each: each if isinstance(each, tuple) or each is FAILED else _blank(rule))
    )
    return None


@native("layer.__call__")
def _call(ev: Machine, layer: Value, /, *arguments: Value, **keywords: Value) -> Value:
    if type(layer) is not Instance:
        return ev.unknown()
    rule = _rule_of(layer.cls)

    def run(record: Value) -> Value:
        if record is FAILED:
            return FAILED
        return call_by_name(
            ev, f"{rule}.__call__", (record if isinstance(record, tuple) else _blank(rule), *arguments), keywords
        )

    return ev.each(ev.read(layer, LAYER), run)


@ours
def weight_of(ev: Machine, layer: Instance, name: str) -> Value:
    """A weight, from its annotation in the layer's real class."""
    real = declared(ev, _rule_of(layer.cls))
    owner = next((each for each in real.order if name in each.annotations), None) if type(real) is Class else None
    if owner is None:
        return MISSING
    form = read_type(ev, owner.annotations[name], owner.scope)

    def made(record: Value) -> Value:
        if not isinstance(record, tuple):
            return ev.unknown()
        variables = {each: getattr(record, each.name, UNKNOWN) for each in variables_in(form)}
        return Maker(ev, variables).value(form, name)

    weight = ev.each(ev.read(layer, LAYER), made)
    return ev.choose(operators.truth(ev, layer.cells.get("has_bias", True)), weight, None) if name == "bias" else weight


@ours
def made_up_layer(
    ev: Machine, maker: Maker, cls: Class, layer: Class, forms: tuple[Value, ...], label: str
) -> Instance:
    """A layer that is known by its type's arguments."""
    instance, record = classes.new_instance(ev, cls), _blank(_rule_of(layer))
    for name, form in zip(getattr(record, "_fields", ()), [*forms, *[MISSING] * len(record)], strict=False):
        if name == "E":
            value = (f32 if forms else UNKNOWN) if form is MISSING else maker.dtype(form)
        elif name in _WIDTHS:
            value = maker.dim(ANY if form is MISSING else form, f"{label}.{name}")
        else:
            value = maker.dim(form, label) if path_of(form) == "typing.Literal" else UNKNOWN
        record = record._replace(**{name: value})
    instance.cells[LAYER] = record
    return instance


@native("evaluator.set_training", apart=0)
def _set_training(ev: Machine, module: Value, mode: Value) -> None:
    for holder in holders_in(module):
        if type(holder) is Instance and LAYER not in holder.cells and attributes.lookup(holder.cls, "training") is True:
            ev.write(attributes.holder_of(ev, holder), "training", mode)


@native("evaluator.convert", apart=2)
def _convert(ev: Machine, module: Value, dtype: Value) -> None:
    """`module.astype(dtype)`. A plain table may stay wide, so the dtype of a tensor that it holds is lost."""
    dtype = dtype if is_kind(dtype, Floating) else UNKNOWN

    def converted(value: Value) -> Value:
        if type(value) is Tensor and is_kind(value.dtype, Floating) and value.dtype is not dtype:
            return value.like(value.shape, UNKNOWN)
        if type(value) is tuple:
            return tuple(mapped(each, converted) for each in value)
        if type(value) is Many:
            return Many(converted(value.item), value.count, converted(value.before), converted(value.after))
        if isinstance(value, tuple) and hasattr(value, "E"):
            return value._replace(E=dtype)  # type: ignore[attr-defined]
        return value

    for holder in holders_in(module):
        for key, value in list(holder.cells.items()):
            ev.write(holder, key, UNKNOWN if key == "_dtype" else mapped(value, converted))


@native("evaluator.dry_run", apart=0)
def _dry_run(ev: Machine, function: Value, x: Value) -> Value:
    """What a call would give. It changes nothing, and requires nothing."""
    outcome = ev.trial(lambda: ev.call(function, (x,)))
    return outcome.value if outcome else ev.unknown()


@native("evaluator.links_fail")
def _links_fail(ev: Machine, layers: Value) -> bool:
    """Whether some of our own layers, one after another, fail for every input."""
    items = sequences.items_of(ev, layers)

    def run() -> bool:
        x: Value = None
        for layer in items:
            if type(layer) is not Instance or not layer.cls.rule:
                x = None
            elif (x := ev.call(layer, (Tensor(any_shape(ev.birth()), UNKNOWN) if x is None else x,))) is FAILED:
                return True
        return False

    is_worth_it = (
        type(items) is tuple and sum(type(each) is Instance and bool(each.cells.get(LAYER)) for each in items) > 1
    )
    outcome = ev.trial(run) if is_worth_it else None
    return bool(outcome and outcome.value)


@native("evaluator.has_failed", apart=0)
def _has_failed(ev: Machine, value: Value) -> bool:
    return value is FAILED or (type(value) is tuple and any(each is FAILED for each in value))


@native("evaluator.failed")
def _failed(ev: Machine) -> Value:
    return FAILED


@native("evaluator.unknown", *(f"typedtensor.{name}" for name in ("seed", "save", "load", "nn.skip_init")), apart=0)
def _unknown(ev: Machine, /, *arguments: Value, **keywords: Value) -> Value:
    made = ev.unknown()
    made.is_harmless = True
    return made


@native("evaluator.lacking", apart=0)
def _lacking(ev: Machine, module: Value, name: Value) -> Value:
    """An attribute that a module was not seen to get. It may be one of PyTorch's methods."""
    changes = changes_in_module(ev.source.tree)
    is_written_out = isinstance(ev.stack[-1].node, ast.Attribute) and not ev.guesses
    is_for_subclasses = name == "forward" and getattr(module, "is_generic", True)
    if is_written_out and not is_for_subclasses and name not in changes.inside | changes.outside:
        advise_on_method(ev, name)
    return _unknown(ev)


@native("evaluator.children")
def _children(ev: Machine, module: Value) -> Value:
    """`named_children()`, if it is known of all that a module holds whether it is one."""

    def named(name: str, value: Value) -> Iterator[tuple[str, Value]]:
        if attributes.is_module(value):
            yield name, value
        elif type(value) is Dict or type(items := ev.read(value, ITEMS) if type(value) is List else value) is tuple:
            for key, each in sequences.entries(ev, value).items() if type(value) is Dict else enumerate(items):
                yield from named(f"{name}.{key}", each)
        elif holders_in(value) or any(type(each) is Opaque and not each.kind for each in alternatives(value)):
            raise Undecided

    with suppress(Undecided):
        if type(module) is Instance and LAYER not in module.cells and not module.is_generic:
            found = [each for cell in sequences.entries(ev, module).items() for each in named(*cell)]
            if len({child for _, child in found}) == len(found):
                return sequences.new_list(ev, tuple(found))
    return _unknown(ev)


@native("evaluator.rule")
def _rule(ev: Machine, name: str, /, *arguments: Value) -> Value:
    return apply(ev, name, *arguments) if name in RULES else ev.unknown()


@native("evaluator.batch")
def _batch(ev: Machine) -> Value:
    return new_size(BATCH_NAME, Symbol(Kind.DECLARED, ALWAYS))


def _residual_rule(x: Spec, change: Spec) -> Spec:
    return matching("Residual", x, change)


@native("evaluator.residual", apart=0)
def _residual(ev: Machine, x: Value, change: Value) -> Value:
    return run_rule(ev, "Residual", {"x": x, "change": change}, _residual_rule)


@ours
def require_stand_in(ev: Machine, old: Value, new: Instance) -> None:
    """A wrapper that is put in a layer's place, as an adapter is, must take and give the same shapes."""
    if type(old) is not Instance or not old.cls.rule or new.cls.scope.source.is_library:
        return
    held = [each for each in new.cells.values() if type(each) is Instance and each.cls is old.cls]
    if not any(each.birth.time < new.birth.time for each in held):
        return

    def compare() -> None:
        x = Tensor(any_shape(ev.birth()), UNKNOWN)
        with ev.silenced():
            wanted = ev.joined(ev.call(old, (x,)))
            given = ev.joined(ev.call(new, (x,)))
        if type(wanted) is Tensor and type(given) is Tensor:
            shapes = [ev.knowledge.shape(each.shape) for each in (wanted, given)]
            ends = [each if type(each) is tuple else each.last for each in shapes]
            if not all(
                same(a, b) or Meetings(ev, "")(a, b)
                for a, b in zip(*map(reversed, ends), strict=False)
                if Polynomial in (type(a), type(b)) or type(a) is type(b) is int
            ):
                ev.report(
                    "shape", f"{new.cls}: it gives {given}, where {wanted} is needed to stand in for the {old.cls}"
                )

    ev.trial(compare)
