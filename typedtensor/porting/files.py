"""One file as it is being ported: what is known of it, and the edits and marks that wait for their statements."""

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from typedtensor.porting.inference import Inference
from typedtensor.porting.syntax import LOOPS, SCOPES, Node, children, walk

# The names that the table's right side uses, and where each comes from.
IMPORTS = {"tt": "typedtensor", "nn": "typedtensor.nn", "optim": "typedtensor.optim", "Tensor": "typedtensor.Tensor"}
IMPORTS |= {"torchlike": "typedtensor.torchlike", "partial": "functools.partial"}
IMPORTS |= {name: name for name in ("math", "contextlib", "typing")}


class File:
    """Nodes are those of the original tree, but for the values of `ported`, `instead`, `before` and `after`."""

    def __init__(self, module: cst.Module) -> None:
        self.nodes = list(walk(module))
        self.parents = {child: node for node in self.nodes for child in children(node)}
        self.kinds = Inference(module)
        self.ported: dict[Node, Node] = {}
        self.instead: dict[Node, list[Node]] = {}
        self.before: dict[Node, list[Node]] = defaultdict(list)
        self.after: dict[Node, list[Node]] = defaultdict(list)
        self.marks: dict[Node, list[str]] = defaultdict(list)
        self.used: dict[str, str] = {}  # For each of `IMPORTS` that is needed, its name in this file.
        self._order = {node: at for at, node in enumerate(self.nodes)}
        self._words = {node.value for node in self.nodes if isinstance(node, cst.Name)}
        self.grads = self.fresh("grads")

    def ancestors(self, node: Node) -> Iterator[Node]:
        while node := self.parents.get(node):
            yield node

    def enclosing(self, node: Node, kinds: type | tuple[type, ...]) -> Node:
        return next((each for each in (node, *self.ancestors(node)) if isinstance(each, kinds)), None)

    def scope(self, node: Node) -> Node:
        return self.enclosing(self.parents[node], SCOPES)

    def statement(self, node: Node) -> Node:
        """The statement that is only `node`, if there is one."""
        return parent if isinstance(parent := self.parents[node], cst.Expr) else None

    def mark(self, node: Node, reason: str) -> None:
        marks = self.marks[self.enclosing(node, cst.BaseStatement)]
        marks += [] if reason in marks else [reason]

    def fresh(self, name: str) -> str:
        """A name that the file does not use."""
        free = next(
            each
            for count in range(1, len(self._words) + 2)
            if (each := f"{name}{count}" if count > 1 else name) not in self._words
        )
        self._words.add(free)
        return free

    def use(self, name: str) -> Node:
        """One of `IMPORTS`, by another name if the file has a use of its own for that one."""
        if name not in self.used:
            bound = self.kinds.bindings.get(name, set())
            is_free = bound <= {IMPORTS[name], f"torch.{name}"}
            self.used[name] = name if is_free else self.fresh(f"{name}_")
        return cst.Name(self.used[name])

    def is_read_after(self, name: Node) -> bool:
        """Whether a variable may be read again, after the statement that has `name`, before it is bound anew."""
        statement, scope = self.enclosing(name, cst.BaseSmallStatement), self.scope(name)
        uses = [
            each for each in walk(scope) if isinstance(each, cst.Name) and each.value == name.value and each is not name
        ]
        uses = [each for each in uses if each in self.kinds.kinds or self.is_target(each)]
        own = [each for each in uses if self.enclosing(each, cst.BaseSmallStatement) is statement]
        if any(not self.is_target(each) and self._order[each] > self._order[name] for each in own):
            return True
        if isinstance(statement, cst.Return) or any(map(self.is_target, own)):
            return False
        later = [each for each in uses if self._order[each] > self._order[name]]
        if loop := self.enclosing(name, LOOPS):
            later += [each for each in (*uses, name) if loop in self.ancestors(each)]
        first = self.enclosing(later[0], (cst.BaseSmallStatement, cst.BaseStatement)) if later else None
        return any(
            not self.is_target(each)
            for each in later
            if self.enclosing(each, (cst.BaseSmallStatement, cst.BaseStatement)) is first
        )

    def is_written_into(self, value: Node) -> bool:
        """Whether an expression is bound to a variable whose elements are then changed."""
        match self.parents[value]:
            case cst.Assign(targets=[cst.AssignTarget(cst.Name() as name)]):
                uses = (each for each in walk(self.scope(name)) if name.deep_equals(each))
                return any(self._is_changed(each) for each in uses if self._order[each] > self._order[value])
        return False

    def _is_changed(self, node: Node) -> bool:
        match parent := self.parents[node]:
            case cst.Subscript() if parent.value is node:
                return isinstance(self.parents[parent], cst.AssignTarget) or self._is_changed(parent)
            case cst.Attribute():
                return parent.value is node and parent.attr.value.endswith("_")
        return isinstance(parent, cst.AugAssign) and parent.target is node

    def is_ever_read(self, name: Node) -> bool:
        uses = (each for each in walk(self.scope(name)) if isinstance(each, cst.Name) and each.value == name.value)
        return any(each in self.kinds.kinds and not self.is_target(each) for each in uses)

    def is_target(self, name: Node) -> bool:
        parent = self.parents[name]
        if isinstance(parent, cst.Element):
            return self.is_target(self.parents[parent])
        return isinstance(parent, cst.AssignTarget | cst.For) and parent.target is name
