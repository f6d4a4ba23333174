"""What has been learnt of a file: the kind of each expression, and of each class's and function's parts."""

from collections import defaultdict

from typedtensor.porting.kinds import (
    NONE,
    UNKNOWN,
    Kind,
    join,
)
from typedtensor.porting.syntax import Node

Names = dict[str, Kind]


class Facts:
    def __init__(self) -> None:
        self.kinds: dict[Node, Kind] = {}
        self.bases: dict[Node, list[Kind]] = {}
        # The import paths that each name is bound to, with "" for any other binding.
        self.bindings: dict[str, set[str]] = defaultdict(set)
        # Of each function's parameters and result, and each class's attributes: from the last pass, and from this one.
        self._known: dict[tuple[Node, str], Kind] = {}
        self._found: dict[tuple[Node, str], Kind] = {}
        self._function: Node = None
        self._class: Node = None

    def __getitem__(self, node: Node) -> Kind:
        return self.kinds.get(node, UNKNOWN)

    def lineage(self, cls: Node) -> list[Kind]:
        """All that a class derives from."""
        found = list(self.bases.get(cls, []))
        for base in found:
            found += [each for each in self.bases.get(base.node, []) if each not in found]
        return found

    def is_module(self, cls: Node) -> bool:
        """A class whose base is in another file is taken for one if it has a `forward`, or uses PyTorch's layers."""
        lineage = self.lineage(cls)
        is_likely = self.member(cls, "forward").what == "function" or bool(self._fact(cls, "uses layers"))
        return any(each.name.startswith("nn.") or (is_likely and not each) for each in lineage)

    def member(self, cls: Node, name: str) -> Kind:
        owners = [cls, *(each.node for each in self.lineage(cls) if each.what == "class")]
        return next((found for each in owners if (found := self._fact(each, name)) is not NONE), UNKNOWN)

    def _fact(self, owner: Node, name: str) -> Kind:
        return self._known.get((owner, name), self._found.get((owner, name), NONE))

    def _learn(self, owner: Node, name: str, kind: Kind) -> None:
        self._found[owner, name] = join(self._found.get((owner, name), NONE), kind)

    def _instance(self, cls: Node) -> Kind:
        base = next((each.name for each in self.lineage(cls) if each.what == "torch"), "")
        return Kind("module" if self.is_module(cls) else "instance", name=base, node=cls)
