"""From gradients that build up in `.grad` to gradients that are a value.

Each use of them, a step or a read of `.grad`, sees the backward passes since its last `zero_grad`. Where the first of
those always runs once, it binds `grads`, the others add to it, and `zero_grad` goes. Otherwise `zero_grad` empties
`grads`, and every pass adds to it.
"""

from collections import defaultdict
from dataclasses import dataclass

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.syntax import LOOPS, Node, code, literal, method_of


@dataclass(eq=False)
class Event:
    what: str  # zero, backward, step or read
    node: Node
    owner: str = ""  # The optimiser or the tensor, as written; "" for a module, which may have any parameter.
    is_of_tensor: bool = False
    blocks: tuple[Node, ...] = ()  # The branches and loops that it is in, from the outside.
    loops: tuple[Node, ...] = ()


class Steps:
    """`templates` has what to write for each `zero_grad` and `backward`, where `{}` is the backward call."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.templates: dict[Node, str] = {}
        scopes: dict[Node, list[Event]] = defaultdict(list)
        for node in file.nodes:
            if event := self._event(node):
                inside = [node, *file.ancestors(node)]
                inside = inside[: inside.index(file.scope(node))][::-1]
                event.blocks = tuple(each for each in inside if self._is_optional(each))
                event.loops = tuple(each for each in event.blocks if isinstance(file.parents[each], LOOPS))
                scopes[file.scope(node)].append(event)
        for events in scopes.values():
            self._plan(events)

    def _is_optional(self, node: Node) -> bool:
        return isinstance(node, cst.BaseSuite) and not isinstance(self.file.parents[node], cst.With | cst.Try)

    def is_optimizer(self, node: Node) -> bool:
        kind = self.file.kinds[node]
        name = code(node).lower().rpartition(".")[2]
        return kind.what == "optimizer" or (not kind and "opt" in name and "sched" not in name)

    def is_scaler(self, node: Node) -> bool:
        """One that was made in another file is known by the only calls that no other scaler has."""
        kind, method = self.file.kinds[node], self.file.parents[node].attr.value
        is_named = code(node).endswith("scaler") and method in ("scale", "step", "update", "unscale_")
        return kind.what == "scaler" or (not kind and is_named)

    def is_grad(self, node: Node) -> bool:
        if not (isinstance(node, cst.Attribute) and node.attr.value == "grad"):
            return False
        owner = self.file.kinds[node.value]
        return (owner.is_tensor or not owner) and getattr(self.file.parents[node], "func", None) is not node

    def _event(self, node: Node) -> Event | None:
        kinds = self.file.kinds
        match method_of(node):
            case "zero_grad" if kinds[node.func].what != "function":
                return Event("zero", node, code(node.func.value) if self.is_optimizer(node.func.value) else "")
            case "backward" if kinds[node.func.value].is_tensor or not kinds[node.func.value]:
                return Event("backward", node) if self.file.statement(node) else None
            case "step" if self.is_scaler(node.func.value) and node.args:
                return Event("step", node, code(node.args[0].value))
            case "step" if self.is_optimizer(node.func.value) and not node.args:
                return Event("step", node, code(node.func.value))
        if isinstance(node, cst.Call) and kinds[node.func].name.startswith("nn.utils.clip_grad_"):
            return Event("read", node, is_of_tensor=True)
        if not self.is_grad(node):
            return None
        statement = self.file.enclosing(node, cst.BaseSmallStatement)
        is_zeroed = isinstance(statement, cst.Expr) and method_of(statement.value) == "zero_"
        is_unset = (
            isinstance(statement, cst.Assign)
            and statement.targets[0].target is node
            and literal(statement.value) is None
        )
        return Event(*(("zero", statement) if is_zeroed or is_unset else ("read", node)), code(node.value), True)

    def _plan(self, events: list[Event]) -> None:
        passes = [each for each in events if each.what == "backward"]
        for event in (each for each in events if each.is_of_tensor):  # A loop over the parameters is one event.
            event.blocks = tuple(each for each in event.blocks if any(each in other.blocks for other in passes))
            event.loops = tuple(each for each in event.loops if each in event.blocks)
        uses = [each for each in events if each.what in ("step", "read")]
        zeros = [each for each in events if each.what == "zero"]
        is_first: dict[Event, bool] = {}
        is_straight = True
        for use in uses:
            zero, seen = _window(use, events)
            if not seen:
                self.file.mark(
                    use.node, f"no backward() here leads to this; pass what it returns, as {self.file.grads}"
                )
                continue
            if zero is None and (use.what == "step" or seen[0].loops):
                self.file.mark(
                    use.node, "no zero_grad() here goes with this, and gradients no longer build up between steps"
                )
            first = seen[0]
            runs_once = zero is None or (zero.loops == first.loops and _starts(zero.blocks, first.blocks))
            is_straight &= runs_once and _starts(first.blocks, use.blocks) and events.index(first) < events.index(use)
            is_straight &= all(is_first.setdefault(each, each is first) == (each is first) for each in seen)
        for event in passes:
            self.templates[event.node] = "grads = {}" if is_straight and is_first.get(event, True) else "grads += {}"
            if not uses:
                self.file.mark(
                    event.node, f"nothing here uses these gradients; pass {self.file.grads} to the optimiser's step"
                )
        self.templates |= {each.node: "pass" if is_straight else "grads = tt.Gradients()" for each in zeros}
        if not is_straight:
            self._accumulate(events, zeros)

    def _accumulate(self, events: list[Event], zeros: list[Event]) -> None:
        first = next(each for each in events if each.what != "zero")
        if not any(_starts(each.blocks, first.blocks) for each in events[: events.index(first)]):
            body = self.file.scope(first.node)
            outermost = next(
                each for each in self.file.ancestors(first.node) if self.file.parents[each] in (body, body.body)
            )
            empty = cst.Call(cst.Attribute(self.file.use("tt"), cst.Name("Gradients")))
            self.file.before[outermost].append(cst.Assign([cst.AssignTarget(cst.Name(self.file.grads))], empty))
            if not first.loops:
                self.file.mark(
                    first.node, f"to build gradients up between calls, keep {self.file.grads} outside this function"
                )
        if len({each.owner for each in zeros}) > 1 or any(each.is_of_tensor for each in zeros):
            for each in zeros:
                self.file.mark(
                    each.node, "this empties all the gradients; keep a total for each optimiser if they differ"
                )


def _starts(outer: tuple[Node, ...], inner: tuple[Node, ...]) -> bool:
    return inner[: len(outer)] == outer


def _window(use: Event, events: list[Event]) -> tuple[Event | None, list[Event]]:
    """The `zero_grad` that comes last before a use, going round its loop if need be, and the passes since."""
    zeros = [each for each in events if each.what == "zero"]
    own = [each for each in zeros if each.owner in (use.owner, "")]
    zeros = own if own or not use.is_of_tensor else zeros
    for depth in range(len(use.loops), -1, -1):
        region = [each for each in events if _starts(use.loops[:depth], each.loops)]
        at = region.index(use)
        earlier = region[at + 1 :] + region[:at]
        if found := [each for each in earlier if each in zeros]:
            return found[-1], [each for each in earlier[earlier.index(found[-1]) :] if each.what == "backward"]
    return None, [each for each in events[: events.index(use)] if each.what == "backward"]
