"""The state of an evaluation.

There is one state, and every write to it is logged. A branch runs one way, takes its writes back, runs the other way,
and leaves a `Choice` wherever the two differ. So the work grows with the program's length and not with its paths.
"""

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from typedtensor.evaluator import limits
from typedtensor.evaluator.findings import Place, describe_fault, span_to_blame
from typedtensor.evaluator.state.knowledge import Knowledge, nothing_known
from typedtensor.evaluator.values.choices import conditions_in, given, is_free, mapped, present
from typedtensor.evaluator.values.joins import Join, Summary
from typedtensor.evaluator.values.objects import (
    MISSING,
    Choice,
    Condition,
    Function,
    Holder,
    Opaque,
    Scope,
    Tensor,
    Value,
    alternatives,
    equal,
    is_size,
)
from typedtensor.evaluator.values.symbols import ALWAYS, Birth, Loop
from typedtensor.shapes.polynomials import Polynomial

if TYPE_CHECKING:
    from typedtensor.evaluator.sources import Finder, Source

Cell = tuple[Holder, Any]
Changes = dict[Cell, Value]


class Raised(Exception):
    """The path that is being followed ends in an exception."""


class Activation(NamedTuple):
    function: Function
    caller: Scope
    node: ast.AST
    knowledge: Knowledge
    receiver: Value
    passes_tensors: bool
    loop: Loop | None = None


class Report(NamedTuple):
    code: str
    message: str
    places: tuple[Place, ...]  # The calls, and last the op.
    annotation: str | None


class Width(NamedTuple):
    """A number that a layer or a weight has, or the same beside some dim in a tensor."""

    number: int
    beside: Hashable = None


class Outcome(NamedTuple):
    """What came of running some code, whose writes have been taken back."""

    value: Value
    changes: Changes
    knowledge: Knowledge


class Machine:
    # The language's own operations, which the layers below it call back.
    evaluate: Callable[[ast.expr], Value]
    call: Callable[..., Value]
    execute: Callable[[list[ast.stmt]], Value]
    finish_call: Callable[[Value], Value]
    make_up: Callable[..., Value]
    scope: Scope
    node: ast.AST  # The expression whose operation is being done.
    intent: Any
    skipped: ast.AST | None = None  # A statement whose work is done in another way.

    def __init__(self, source: "Source", finder: "Finder", is_strict: bool) -> None:
        self.source, self.finder, self.is_strict = source, finder, is_strict
        self.knowledge = nothing_known()
        self.stack: list[Activation] = []
        self.time, self.is_importing = 0, False
        self.loop: Loop | None = None
        self.steps = self.last_op = 0  # Statements and ops so far, and at the latest op.
        self.tryout_steps = 3 * limits.TRYOUT_STEPS  # Those that are left.
        self.handlers = 0  # That are waiting to drop an exception.
        self.forks = 1  # The cases that the running operation has been split into.
        self.turns = self.loop_depth = self.guesses = self.silence = self.nesting = 0
        self.constructed = 0  # The time at which `self` was made up.
        self.forked: list[Condition] = []  # The tests that are being tried both ways, though no `if` asks.
        self.modules: dict[str, Value] = {}
        self.imports = 0
        self.externals: dict[str, Value] = {}
        self.importing: set[Value] = set()
        self.declarations: dict[str, Function] = {}  # Users' functions that have a rule.
        self.functions: dict[ast.AST, Function] = {}  # Of this source, to be checked alone.
        self.followed: set[Function] = set()  # Those that the program calls.
        self.shapes: dict[int, Value] = {}  # The tuples that are tensors' shapes, by identity.
        self.derived: dict[Hashable, Value] = {}  # Unknown results, so that one computation gives one of them.
        self.chosen: set[int | Width] = set()  # The numbers that were not written out where they are used.

        self.log: list[tuple[Holder, Any, Value]] = []
        self.mark = ALWAYS.time  # What was born after this is not there to be restored.
        self.memo: dict[Hashable, Any] = {}
        self.reads: Changes = {}  # What the running call has read of older objects.
        self.call_time = self.oldest_write = ALWAYS.time

        self.reports: list[Report] = []
        self.failures = 0
        self.own: dict[ast.AST, Value] = {}
        self.called: dict[ast.AST, Value] = {}
        self.losses: dict[Tensor, tuple[ast.AST, Callable[[], None]]] = {}  # Reported unless a shape is given back.
        self.fitting: dict[ast.AST, bool] = {}
        self.passed: set[ast.AST] = set()

    def is_spent(self, source: "Source") -> bool:
        """Whether to stop following calls and turns. Code that has long done nothing with tensors gets less."""
        most = limits.IDLE_STEPS if source.names_us or source.is_library else limits.IDLE_STEPS // 20
        return self.steps > limits.STEPS or self.steps - self.last_op > most

    def birth(self) -> Birth:
        if self.is_importing:  # A module is imported once, whichever branch first asks for it.
            return ALWAYS
        self.time += 1
        return Birth(self.time, self.loop)

    def unknown(self, kind: type | None = None) -> Opaque:
        return Opaque(self.birth(), self.node if isinstance(self.node, ast.expr) else "", kind)

    def note_chosen(self, value: Value) -> None:
        """A value has come out of a variable or a layer."""
        if type(value) is int:
            self.chosen.add(value)
        elif type(value) is tuple:
            self.chosen.update([each for each in value if type(each) is int])
        elif type(value) is Tensor and type(value.shape) is tuple:
            self.note_widths(value.shape)

    def note_widths(self, sizes: Iterable[Value]) -> None:
        self.chosen.update([Width(each) for each in sizes if type(each) is int])

    def note_neighbours(self, shape: tuple[Value, ...]) -> None:
        """A dim that lies beside a width is another axis, such as the batch, and may not take that width."""
        numbers = [each for each in shape if type(each) is int and each != 1]
        if numbers and (others := [each.key for each in shape if type(each) is Polynomial]):
            self.chosen.update([Width(number, other) for number in numbers for other in others])

    def may_take(self, size: Value, number: Value) -> bool:
        """Whether a declared dim may be asked to be a number, since that is a layer's width or a weight's."""
        is_pair = type(number) is int and type(size) is Polynomial
        return is_pair and Width(number) in self.chosen and Width(number, size.key) not in self.chosen

    def flag(self) -> Choice:
        return Choice(Condition(self.birth()), True, False)

    def read(self, holder: Holder, key: Any) -> Value:
        value = holder.cells.get(key, MISSING)
        if holder.birth.time <= self.call_time:
            self.reads.setdefault((holder, key), value)
        return self.resolved(value) if type(value) is Choice else value

    def note_keys(self, holder: Holder) -> None:
        """Code that has seen which cells an object has is not memoised, since that is no one cell's to say."""
        self.oldest_write = min(self.oldest_write, holder.birth.time)

    def write(self, holder: Holder, key: Any, value: Value) -> None:
        time = holder.birth.time
        if time <= self.mark:
            self.log.append((holder, key, holder.cells.get(key, MISSING)))
        if time < self.oldest_write:
            self.oldest_write = time
        if value is MISSING:
            holder.cells.pop(key, None)
        else:
            holder.cells[key] = value

    def update(self, holder: Holder, key: Any, value: Value) -> None:
        """A write to an object that may stand for others, each of which may as well keep what it had."""
        doubtful = (*holder.originals, holder) if holder.birth.is_many else holder.originals
        if not holder.birth.is_many:
            self.write(holder, key, value)
        if doubtful:
            self.commit(self.merged({(each, key): value for each in doubtful}))

    @contextmanager
    def reading(self) -> Iterator[Changes]:
        """Collects what some code first reads of each cell that is older than it."""
        saved, self.reads, self.call_time = (self.reads, self.call_time), {}, self.time
        reads = self.reads
        try:
            yield reads
        finally:
            self.reads, self.call_time = saved
            self.note_reads(reads)

    def note_reads(self, reads: Changes) -> None:
        time, known = self.call_time, self.reads
        for cell, value in reads.items():
            if cell[0].birth.time <= time and cell not in known:
                known[cell] = value

    def merged(self, changes: Changes) -> Changes:
        """Changes that may have been made any number of times, or not at all."""
        join = self.summary()
        return {(holder, key): join(holder.cells.get(key, MISSING), new) for (holder, key), new in changes.items()}

    def commit(self, changes: Changes) -> None:
        for (holder, key), value in changes.items():
            self.write(holder, key, value)

    def trial(self, run: Callable[[], Value], knowledge: Knowledge | None = None) -> Outcome | None:
        """Run some code and take its writes back. `None` if it raises."""
        saved = self.mark, self.knowledge, self.scope, self.node
        start, self.mark, self.knowledge = len(self.log), self.time, knowledge or self.knowledge
        try:
            value = run()
            changes = {(holder, key): holder.cells.get(key, MISSING) for holder, key, _ in self.log[start:]}
            return Outcome(value, changes, self.knowledge)
        except Raised:
            return None
        finally:
            while len(self.log) > start:
                holder, key, old = self.log.pop()
                if old is MISSING:
                    holder.cells.pop(key, None)
                else:
                    holder.cells[key] = old
            self.mark, self.knowledge, self.scope, self.node = saved

    def branch(self, test: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        """`test` is a bool, or a `Choice` of them."""
        if type(test := self.resolved(test)) is not Choice:
            return if_true() if test else if_false()
        self.steps += limits.BRANCH_STEPS
        self.last_op -= limits.IDLE_BRANCH_STEPS - limits.BRANCH_STEPS
        is_guess = not is_free(test)
        is_silent = is_guess and any(each.is_taken_for_granted for each in conditions_in(test))
        self.guesses, self.silence = self.guesses + is_guess, self.silence + is_silent
        try:
            yes = self.trial(if_true, if_yes := self.knowledge.assuming(test, True))
            no = self.trial(if_false, if_no := self.knowledge.assuming(test, False))
        finally:
            self.guesses, self.silence = self.guesses - is_guess, self.silence - is_silent
        if yes is None or no is None:
            if (only := yes or no) is None:
                raise Raised
            self.commit(only.changes)
            self.knowledge = only.knowledge
            return only.value
        known = self.knowledge.after(test, True, if_yes, yes.knowledge, no.knowledge)
        self.knowledge = known.after(test, False, if_no, no.knowledge, yes.knowledge)
        for cell in yes.changes | no.changes:
            holder, key = cell
            old = holder.cells.get(key, MISSING)
            a, b = yes.changes.get(cell, old), no.changes.get(cell, old)
            if isinstance(holder, Scope) and (a is MISSING or b is MISSING):
                self.write(holder, key, b if a is MISSING else a)
            else:
                self.write(holder, key, self.choose(test, a, b, key))
        return self.choose(test, yes.value, no.value)

    def choose(self, test: Value, yes: Value, no: Value, label: object = None) -> Value:
        if type(test) is not Choice:
            return yes if test else no
        if equal(yes, no):
            return yes
        if type(yes) is type(no) is tuple and len(yes) == len(no):
            return tuple([self.choose(test, a, b, label) for a, b in zip(yes, no, strict=True)])
        if type(yes) is type(no) is Tensor and yes.dtype is no.dtype and equal(yes.shape, no.shape):
            return Tensor(yes.shape, yes.dtype, self.intent.join(yes.lineage, no.lineage), yes.is_sparse)
        condition = test.condition
        a = self.choose(test.yes, given(yes, condition, True), given(no, condition, True), label)
        b = self.choose(test.no, given(yes, condition, False), given(no, condition, False), label)
        if equal(a, b):
            return a
        choice = Choice(condition, a, b)
        return choice if choice.count <= limits.ALTERNATIVES else self.joined(choice, label)

    def resolved(self, value: Value) -> Value:
        """A value without the alternatives that this path has ruled out."""
        if type(value) is not Choice:
            return value
        if (way := self.knowledge.decides(value.condition)) is not None:
            return self.resolved(value.yes if way else value.no)
        yes, no = self.resolved(value.yes), self.resolved(value.no)
        if yes is value.yes and no is value.no:
            return value
        return yes if equal(yes, no) else Choice(value.condition, yes, no)

    def join(self, sizes: dict[Hashable, Value] | None = None) -> Join:
        return Join(self.birth(), self.intent.join, sizes)

    def summary(self) -> Summary:
        return Summary(self.birth(), self.intent.join)

    def joined(self, value: Value, label: object = None) -> Value:
        """One value for all the alternatives."""
        if type(value := self.resolved(value)) is not Choice:
            return value
        condition = value.condition
        join = self.summary() if condition.birth.is_many else self.join(condition.joined)
        join.label = label if isinstance(label, str) else "size"
        return join.all(alternatives(value))

    def settled(self, value: Value) -> Value:
        """A value with only the alternatives that are worth following apart."""
        value = self.resolved(value)
        if type(value) is Choice and (
            self.forks * value.count > limits.ALTERNATIVES * 2 or self.is_spent(self.scope.source)
        ):
            return self.joined(value)
        if type(value) is Choice and not value.condition.is_free:
            options = [each for each in alternatives(value) if each is not None]
            if len(options) > 1 and all(type(each) is Tensor or is_size(each) for each in options):
                return self.joined(value)
        return value

    def each(self, value: Value, run: Callable[[Value], Value]) -> Value:
        """Run some code on each alternative of a value."""
        if type(value) is not Choice or type(value := self.settled(value)) is not Choice:
            return run(value)
        forks, self.forks = self.forks, self.forks * value.count
        try:
            return self._spread(value, run)
        finally:
            self.forks = forks

    def _spread(self, value: Value, run: Callable[[Value], Value]) -> Value:
        if type(value := self.resolved(value)) is not Choice:
            return run(value)
        return self.both_ways(
            value.condition, lambda: self._spread(value.yes, run), lambda: self._spread(value.no, run)
        )

    def used(self, value: Value) -> Value:
        """A value that is called, or looked into. The paths on which it is `None` end here."""
        value = self.resolved(value)
        is_there = mapped(value, lambda each: each is not None)
        if type(is_there) is Choice and is_free(is_there):
            self.knowledge = self.knowledge.assuming(is_there, True)
        return present(value)

    def both_ways(self, condition: Condition, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        """A branch that the program does not spell out. Where one way may never come, only both failing is a fault."""
        start, is_doubtful, middle = len(self.reports), self._is_doubtful(condition), []

        def second() -> Value:
            middle.append(len(self.reports))
            return if_false()

        self.forked.append(condition)
        try:
            with self.silenced(condition.birth.is_many):
                result = self.branch(Choice(condition, True, False), if_true, second)
        finally:
            self.forked.pop()
            if is_doubtful and middle and not start < middle[0] < len(self.reports):
                del self.reports[start:]
        return self.joined(result) if condition.birth.is_many else result

    def _is_doubtful(self, condition: Condition) -> bool:
        """A guess may go with another guess. An option of a call may go with another, or with a setting."""
        if not condition.is_free:
            return self.guesses > 0
        is_setting = self.is_setting(condition)
        others = self.knowledge.truths if is_setting else self.forked
        flags = (each for each in others if each.is_free and not each.equation)
        return not condition.equation and any(not (is_setting and self.is_setting(each)) for each in flags)

    @property
    def is_certain(self) -> bool:
        """Whether this line is reached with these very values, and nothing waits for it to raise."""
        return not (self.guesses or self.forked or self.handlers)

    def is_setting(self, condition: Condition) -> bool:
        """Whether it was fixed when the object whose method is being checked was made."""
        return 0 < condition.birth.time <= self.constructed

    @contextmanager
    def silenced(self, is_silent: bool = True) -> Iterator[None]:
        self.silence += is_silent
        try:
            yield
        finally:
            self.silence -= is_silent

    @contextmanager
    def for_many(self) -> Iterator[Loop]:
        """What is made in here stands, afterwards, for many things."""
        outer, loop = self.loop, Loop(self.time)
        self.loop = loop
        try:
            yield loop
        finally:
            loop.is_over, self.loop = True, outer

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        saved, self.scope = (self.scope, self.node), scope
        try:
            yield
        finally:
            self.scope, self.node = saved

    @contextmanager
    def importing_module(self) -> Iterator[None]:
        """Set aside all that is known of the present path, and keep the writes that are made meanwhile."""
        fresh: dict[str, Any] = dict.fromkeys(("loop_depth", "turns", "guesses", "steps", "last_op", "nesting"), 0) | {
            "is_importing": True,
            "knowledge": nothing_known(),
            "loop": None,
            "oldest_write": ALWAYS.time,
            "stack": [],
            "forked": [],
            "log": [],
            "reads": {},
        }
        saved = {name: getattr(self, name) for name in fresh}
        vars(self).update(fresh)
        try:
            yield
        finally:
            vars(self).update(saved)

    @property
    def depth(self) -> int:
        """The calls of real functions that are under way."""
        if not self.stack:
            return 0
        functions = (each.function for each in self.stack)
        return sum(not (each.scope.source.is_model or isinstance(each.node, ast.Lambda)) for each in functions)

    def reporter(self, node: ast.AST | None = None) -> Callable[..., None]:
        """A function that reports a fault of the present operation, at once or later."""
        calls, scope, blamed, is_silent = tuple(self.stack), self.scope, node or self.node, self.silence

        def report(code: str, message: str, annotation: str | None = None) -> None:
            self.failures += 1
            steps = [*((each.caller, each.node) for each in calls), (scope, blamed)]
            # A script's `main()` brings no values worth the name, so the fault is shown inside it.
            if calls and calls[0].caller.parent is None and not calls[0].passes_tensors:
                steps = steps[1:] if steps[1][0].source is self.source else steps
            places = [
                Place(at.source.path, span_to_blame(step), at.name) for at, step in steps if not at.source.is_library
            ]
            if places and not is_silent and places[0].path == self.source.path:
                self.reports.append(Report(code, message, tuple(places), annotation))

        return report

    def report(self, code: str, message: str, annotation: str | None = None) -> None:
        self.reporter()(code, message, annotation)

    def report_fault(self, error: Exception) -> None:
        """A bug of ours, or of a rule, is never hidden."""
        message = describe_fault(error)
        is_placed = hasattr(self.node, "lineno") and (self.stack or self.scope.source is self.source)
        with self.inside(self.scope if is_placed else Scope(ALWAYS, self.source, None, "<module>")):
            self.node = self.node if is_placed else self.source.tree.body[0]
            self.report("checker-fault", message)
