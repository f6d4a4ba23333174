"""What the plugin remembers while mypy checks a function's body, a module, and the whole project."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from mypy import nodes

from typedtensor.mypy_plugin import notes
from typedtensor.mypy_plugin.internals import Checker, get_subexpressions
from typedtensor.mypy_plugin.names import Names
from typedtensor.mypy_plugin.statements import (
    DEFINITIONS,
    LOOPS,
    Assignments,
    Position,
    Span,
    blocks_of,
    end_of,
    is_probe,
    span_of,
    walk,
)
from typedtensor.mypy_plugin.verdicts import Knowledge
from typedtensor.shapes.facts import Equation, Facts

CONSTRUCTORS = ("__init__", "__post_init__")
PREPARED = "prepared"  # The topic of the note on a module that has had probes put into it.
EVERYWHERE = Span((-1, -1), (10**9, 0))
# Parts of an expression that may not run, or may run many times.
_UNCERTAIN = (nodes.ConditionalExpr, nodes.GeneratorExpr, nodes.DictionaryComprehension, nodes.LambdaExpr)


class Finding(NamedTuple):
    """What an assert, a test or an op shows about sizes, and the stretch of source in which it holds."""

    span: Span
    asserted: Sequence[Equation] = ()
    implied: Sequence[Equation] = ()
    required: Sequence[Equation] = ()  # What the op takes on trust, for a caller to check.
    at_most: Sequence[Equation] = ()


class Body:
    """An outermost function, or the statements of a module that are outside any."""

    def __init__(self, tree: nodes.MypyFile, function: nodes.FuncItem | None, owner: nodes.TypeInfo | None) -> None:
        self.function, self.owner = function, owner
        self.is_constructor = bool(function and owner and function.name in CONSTRUCTORS)
        # What a constructor's variables hold belongs to the instance, so they are named in the scope of its class.
        self.scope = (owner if owner and self.is_constructor else function or tree).fullname
        self._top = (
            function.body.body if function else [each for each in tree.defs if not isinstance(each, DEFINITIONS)]
        )
        self.findings: dict[object, Finding] = {}
        self.turn = 0  # Counts the passes over loops' bodies.
        self.failed: dict[Span, int] = {}  # The turn in which each place had an error.
        self.broken: set[Span] = set()  # The places where that was an error in any mode.
        self.surveyed = 0  # How many of the statements.
        self.passed: dict[object, Any] = {}  # The signatures of the ops that have passed since the last probe.
        self.reports = 0
        self.scratch: dict[object, Any] = {}  # What one probe leaves for another.
        self._knowledge: tuple[list[Finding], Knowledge] = ([], Knowledge(Facts(), Facts()))

    @cached_property
    def statements(self) -> list[nodes.Statement]:
        return [each for each in walk(self._top, into_definitions=self.function is not None) if not is_probe(each)]

    @cached_property
    def expressions(self) -> list[nodes.Expression]:
        return [each for statement in self._top if not is_probe(statement) for each in get_subexpressions(statement)]

    @cached_property
    def assignments(self) -> Assignments:
        return Assignments(self.statements, self.expressions)

    @cached_property
    def loops(self) -> list[Span]:
        return [span_of(each) for each in self.statements if isinstance(each, LOOPS)]

    @cached_property
    def conditionals(self) -> list[nodes.ConditionalExpr]:
        return [each for each in self.expressions if isinstance(each, nodes.ConditionalExpr)]

    @cached_property
    def _regions(self) -> list[Span]:
        compound = (each for each in self.statements if not isinstance(each, nodes.WithStmt))
        nested = [each.body for each in self.statements if isinstance(each, nodes.FuncDef)]
        uncertain = [
            each
            for each in self.expressions
            if isinstance(each, _UNCERTAIN) or (isinstance(each, nodes.OpExpr) and each.op in ("and", "or"))
        ]
        return list(map(span_of, [*(block for each in compound for block in blocks_of(each)), *nested, *uncertain]))

    def after(self, node: nodes.Context) -> Span:
        """The source that runs only once `node` has."""
        own = span_of(node)
        around = [region for region in self._regions if region.holds(own.start) and region.end >= own.end]
        return Span(end_of(node), min((region.end for region in around), default=EVERYWHERE.end))

    def findings_at(self, position: Position, ignoring: object = None) -> list[Finding]:
        return [each for key, each in self.findings.items() if key is not ignoring and each.span.holds(position)]

    def knowledge(self, findings: list[Finding]) -> Knowledge:
        findings = [each for each in findings if each.asserted or each.implied]
        remembered, known = self._knowledge
        if list(map(id, findings)) != list(map(id, remembered)):
            asserted = [equation for each in findings for equation in each.asserted]
            implied = [equation for each in findings for equation in each.implied]
            known = Knowledge(Facts(asserted), Facts([*asserted, *implied]))
            self._knowledge = findings, known
        return known


@dataclass
class ModuleState:
    tree: nodes.MypyFile
    names: nodes.SymbolTable
    probes: dict[nodes.Context, list[Any]] = field(default_factory=dict)
    bodies: dict[nodes.FuncItem | None, Body] = field(default_factory=dict)
    # The functions that leave summaries, and those of them that have yet to be checked, with their classes.
    summarised: set[nodes.FuncDef] = field(default_factory=set)
    unsummarised: dict[nodes.FuncDef, nodes.TypeInfo | None] = field(default_factory=dict)
    # Attributes that the module assigns through something other than `self`.
    patched: set[str] = field(default_factory=set)
    # For each tensor expression, whether its shape is known.
    seen: dict[nodes.Expression, bool] = field(default_factory=dict)

    @cached_property
    def assignments(self) -> Assignments:
        """Those of the whole module, its functions included."""
        return Assignments(list(walk(self.tree.defs)))


class Project:
    def __init__(self, names: Names, is_strict: bool) -> None:
        self.names = names
        self.is_strict = is_strict
        self.modules: dict[str, ModuleState] = {}  # Those that may hold tensors, and that this run has checked.

    def module(self, checker: Checker) -> ModuleState:
        return self.modules.get(checker.tree.fullname) or ModuleState(checker.tree, checker.tree.names)

    def has_notes_on(self, checker: Checker, subject: nodes.SymbolNode) -> bool:
        """Whether a module, or the one that defines `subject`, is one in which the plugin follows sizes."""
        home = subject if isinstance(subject, nodes.MypyFile) else notes.home_of(checker, subject)
        return home is not None and notes.read(checker, home, PREPARED) is not None

    def body(self, checker: Checker) -> Body:
        bodies, function = self.module(checker).bodies, checker.outermost_function
        if function not in bodies:
            bodies[function] = Body(checker.tree, function, checker.owner)
        return bodies[function]
