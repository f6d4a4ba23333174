"""An op is its rule."""

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from typedtensor.evaluator.intent.axes import require_no_size_as_axis
from typedtensor.evaluator.ops import reshapes
from typedtensor.evaluator.ops.meetings import Meetings
from typedtensor.evaluator.ops.operands import Fork, Parameters, Reader, Role, parameters_of
from typedtensor.evaluator.ops.ranks import Learnt, at_every_rank
from typedtensor.evaluator.ops.strict import note_loss, require_precision
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import FAILED, Many, Tensor, Value, key_of
from typedtensor.evaluator.values.symbols import Kind, OpenShape, Symbol, any_shape, new_size
from typedtensor.shapes.dims import ANYTHING, UNKNOWN, Fresh, Repeated, Symbolic
from typedtensor.shapes.dtypes import bool_
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.facts import Facts
from typedtensor.shapes.polynomials import Polynomial
from typedtensor.shapes.referee import refereed
from typedtensor.shapes.registry import RULES, TRAITS, Rule, op_name
from typedtensor.shapes.rules.layout import written_shape
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


class OpCall(NamedTuple):
    """An op that has passed its rule, as the checks of intent see it."""

    name: str
    arguments: dict[str, Any]  # By the rule's names, as it got them.
    operands: list[Value]  # The values that may have a lineage.
    result: Any
    facts: Facts
    node: ast.AST
    function: ast.AST
    depth: int
    report: Callable[[str, str], None]


def judged(ev: Machine, name: str, arguments: dict[str, Any], operands: list[Value], result: Any) -> Any:
    """The lineage of an op's result."""
    function = ev.scope.function.node if ev.scope.function else ev.scope.source.tree
    call = OpCall(name, arguments, operands, result, ev.knowledge.asserted, ev.node, function, ev.depth, ev.reporter())
    return ev.intent.judge(call)


def bind(wanted: Parameters, arguments: Sequence[Value], keywords: dict[str, Value]) -> dict[str, Value] | None:
    """A call's values by the names of the rule's parameters, or `None` if they do not fit those."""
    bound = dict(zip(wanted.positional, arguments, strict=False))
    if wanted.rest:
        bound[wanted.rest] = tuple(arguments[len(wanted.positional) :])
    elif len(arguments) > len(wanted.positional):
        return None
    for name, value in keywords.items():
        if name in bound or not (name in wanted.roles or (wanted.takes_any_keyword and name.isidentifier())):
            return None
        bound[name] = value
    return bound if bound.keys() >= wanted.required else None


def apply(ev: Machine, name: str, *arguments: Value, **keywords: Value) -> Value:
    bound = bind(parameters_of(RULES[name]), arguments, keywords)
    return ev.unknown() if bound is None else run_rule(ev, name, bound)


def run_rule(ev: Machine, name: str, bound: dict[str, Value], rule: Rule | None = None, lessons: int = 4) -> Value:
    """The op's result, or `FAILED` once it is reported. A layer's constructor gives its record.

    `lessons` is how often it may still be run again, having shown something of a rank.
    """
    rule = rule or RULES[name]
    ev.steps = ev.last_op = ev.steps + 1
    wanted, reader = parameters_of(rule), Reader(ev)

    def again() -> Value:
        return run_rule(ev, name, bound, rule)

    try:
        given = {
            key: reader.read(value, wanted.roles.get(key, Role.SIZE), key not in wanted.required and key != wanted.rest)
            for key, value in bound.items()
        }
        require_no_size_as_axis(op_name(name), given)
        result, given = _Attempt(ev, name, rule, reader, lessons > 0).run(given)
    except Fork as fork:
        return ev.both_ways(fork.condition, again, again)
    except Learnt:
        return run_rule(ev, name, bound, rule, lessons - 1)
    except (ShapeError, DTypeError, IndexError) as error:
        if not isinstance(error, IndexError) or str(error).startswith(f"{op_name(name)}: "):
            ev.report("dtype" if isinstance(error, DTypeError) else "shape", str(error))
        return FAILED
    except Exception as error:
        # A rule may lack a value, or refuse what is no matter of shapes. On known arguments, all else is a bug.
        if not (isinstance(error, Undecided) or str(error).startswith(f"{op_name(name)}: ") or reader.is_vague):
            ev.report_fault(error)
        if reader.flags:
            return ev.both_ways(reader.flags[0], again, again)
        return _undecided(ev, name, bound, reader, wanted)
    if not ev.chosen.isdisjoint(reader.numbers) and isinstance(result, Spec) and type(result.shape) is tuple:
        ev.chosen.update(dim for dim in result.shape if type(dim) is int and dim > 1 and dim not in reader.numbers)
    if type(result) is Spec and type(result.shape) is tuple:
        ev.note_neighbours(result.shape)
    if not (ev.stack or ev.silence):
        ev.passed.add(ev.node)
    lineage = judged(ev, name, given, reader.operands, result)
    masks = [each for each in reader.operands[1:] if type(each) is Tensor and each.dtype is bool_]
    is_counted = Trait.COUNTS_MASK in TRAITS.get(name, ()) or (len(masks) == 1 and masks[0] is reader.operands[-1])
    counted = reader.operands[-1] if is_counted else None
    value = _Writer(ev, lineage, counted).value(result)
    if ev.is_strict:
        require_precision(ev, name, value)
        note_loss(ev, name, reader, value)
    return value


def _undecided(ev: Machine, name: str, bound: dict[str, Value], reader: Reader, wanted: Parameters) -> Value:
    if any(each.is_failed for each in reader.unknowns):
        return FAILED
    if not wanted.gives_tensor or (name.startswith("einops.") and not reader.tensors):
        return ev.unknown()
    dtype = bound["x"].dtype if name == "Tensor.__getitem__" else bound.get("dtype")
    result = Tensor(any_shape(ev.birth()), dtype if isinstance(dtype, type | Symbolic) else UNKNOWN)
    if ev.is_strict:
        note_loss(ev, name, reader, result)
    return result


class _Attempt:
    def __init__(self, ev: Machine, name: str, rule: Rule, reader: Reader, may_learn: bool) -> None:
        self.ev, self.name, self.rule, self.reader, self.may_learn = ev, name, rule, reader, may_learn
        self.traits, self.wanted = TRAITS.get(name, ()), parameters_of(rule)

    def run(self, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The rule's result, and the arguments that it was got from."""
        self.given = given
        values = list(given.values())
        if not self.reader.has_open_shape:
            result, meetings = self._once(values)
        else:
            result, meetings = self._open(values)
            self.given = given
        meetings.commit()
        return result, self.given

    def _open(self, values: list[Any]) -> tuple[Any, Meetings]:
        with suppress(Undecided, ShapeError):  # To a rule, an open shape equals no other.
            result, meetings = self._once(values)
            shapes: list[Any] = [each.shape for each in self.reader.tensors]
            has_ends = any(type(shape) is OpenShape and (shape.first or shape.last) for shape in shapes)
            is_vague = isinstance(result, Spec) and result.shape is UNKNOWN
            if not (is_vague or (has_ends and Trait.DIVIDES_EXACTLY in self.traits)):
                return result, meetings
        return at_every_rank(self.ev, self._once, values, self.may_learn)

    def _once(self, values: list[Any]) -> tuple[Any, Meetings]:
        if Trait.DIVIDES_EXACTLY in self.traits:
            return self._exactly(values)
        try:
            return self._plainly(values)
        except Undecided:
            if not isinstance(self.given.get("axis"), Symbolic):
                raise
        # An axis that is not known need not matter.
        at, x = list(self.given).index("axis"), values[0]
        axes = range(len(x.shape) if isinstance(x, Spec) else 0)
        found = [self._plainly([*values[:at], axis, *values[at + 1 :]], is_a_guess=True) for axis in axes]
        if len({key_of(each.shape) if isinstance(each, Spec) else id(each) for each, _ in found}) != 1:
            raise Undecided
        return found[0][0], Meetings(self.ev, self.name)

    def _exactly(self, values: list[Any]) -> tuple[Any, Meetings]:
        """Each `//` is exact. A floor that the tensor came with stays one, if the sizes then agree."""
        shown = reshapes.shown_by(values[0], written_shape(*values[1:])) if Trait.RESHAPES in self.traits else None
        if shown and not self.reader.has_open_shape:
            self.ev.knowledge = self.ev.knowledge.asserting(*shown)
        if not reshapes.floors_in(values):
            return self._plainly(values)
        for keep in (reshapes.true_floors(values[0]), ()):
            exact = list(reshapes.taken_as_exact(values, keep))
            try:
                found = self._plainly(exact)
                self.given = dict(zip(self.given, exact, strict=True))
                return found
            except ShapeError:
                if not keep:
                    raise
        raise Undecided

    def _plainly(self, values: list[Any], is_a_guess: bool = False) -> tuple[Any, Meetings]:
        is_chosen = not self.ev.chosen.isdisjoint(self.reader.numbers)
        meetings = Meetings(self.ev, op_name(self.name), Trait.STRETCHES in self.traits, is_chosen)
        meetings.shapes = [each.shape for each in self.reader.tensors if type(each.shape) is tuple]
        given, positional = dict(zip(self.given, values, strict=True)), []
        if Trait.KEEPS_FIRST in self.traits:
            meetings.channels = getattr(given.get("layer"), "In", None)
        if self.wanted.rest:
            positional = [*(given.pop(name) for name in self.wanted.positional), *given.pop(self.wanted.rest)]
        try:
            with refereed(meetings):
                return self.rule(*positional, **given), meetings
        except ShapeError as error:
            raise Undecided if is_a_guess else type(error)(f"{error}{meetings.reason}") from None


class _Writer:
    """Turns a rule's result into a value."""

    def __init__(self, ev: Machine, lineage: Any, counted: Value) -> None:
        self.ev, self.lineage, self.counted = ev, lineage, counted
        self.fresh: dict[Any, Any] = {}

    def value(self, result: Any) -> Value:
        if isinstance(result, Spec):
            shape: Any = result.shape
            if type(shape) is tuple:
                shape = tuple([dim if type(dim) in (int, Polynomial) else self._dim(dim) for dim in shape])
            elif type(shape) is not OpenShape:
                shape = any_shape(self.ev.birth())
            return Tensor(shape, UNKNOWN if result.dtype is ANYTHING else result.dtype, self.lineage)
        if type(result) is Repeated:
            return Many(self.value(result.member), result.count)
        if isinstance(result, tuple) and any(isinstance(each, Spec | tuple) for each in result):
            return (
                result
                if hasattr(result, "_fields") and not any(isinstance(each, Spec) for each in result)
                else tuple(map(self.value, result))
            )
        return result

    def _dim(self, dim: Any) -> Any:
        if not isinstance(dim, Fresh):
            return UNKNOWN if dim is ANYTHING else dim
        # One mask has one number of true elements, however often it is used.
        table, key = (self.fresh, id(dim)) if self.counted is None else (self.ev.derived, (Fresh, self.counted))
        if key not in table:
            label = ast.unparse(self.ev.node)
            symbol = Symbol(Kind.JOINED, self.ev.birth())
            symbol.is_count = self.counted is not None
            table[key] = new_size(f"len({label})" if len(label) < 24 else "count", symbol)
        return table[key]
