"""How Python objects hold tensors: `flatten`, the one walk that modules, `tt.jit`, batches and transforms share."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Final, NamedTuple, TypeAlias

from typedtensor.core.base import TensorBase
from typedtensor.core.state.functions import Rebinding, may_capture
from typedtensor.core.state.nodes import (
    ATOMS,
    MISSING,
    WALKS,
    Contents,
    Stateful,
    TreeNode,
    WalkObserver,
    Wrapper,
    is_owned,
    is_standard,
    is_table,
    tree_node_of,
)
from typedtensor.expr.nodes import Expr

__all__ = [
    "ATOMS",
    "EXACT",
    "LEAF",
    "MISSING",
    "WALKS",
    "Attribute",
    "Contents",
    "Flat",
    "Functions",
    "Path",
    "Stateful",
    "Structure",
    "TreeNode",
    "WalkObserver",
    "Wrapper",
    "dotted",
    "flatten",
    "is_owned",
    "is_standard",
    "is_table",
    "is_tensor",
    "lookup",
    "never",
    "spelt",
    "tree_node_of",
]


class Attribute(str):
    """A step of a path that is an attribute's name. Any other step is an item's key or position."""

    __slots__ = ()


Path: TypeAlias = tuple[Any, ...]
# A structure as nested tuples. Each starts with one of the marks below, or is a tree node's class, its keys, the names
# of its attributes, and then the key of each child.
Key: TypeAlias = tuple[Any, ...]
LEAF, SAME_LEAF, SAME_NODE, VALUE, OBJECT = "leaf", "same leaf", "same node", "value", "object"
EXACT: Final = frozenset({int, bool, str, bytes, type(None)})


def dotted(path: Path) -> str:
    """A path as a `state_dict` spells it: `layers.0.weight`."""
    return ".".join(str(step) for step in path if step != "__wrapped__")


def spelt(path: Path) -> str:
    """A path as Python spells it: `.layers[0].weight`."""
    return "".join(f".{x}" if type(x) is Attribute else f"[{x!r}]" for x in path).replace(".__wrapped__", "")


def lookup(value: Any, path: Path) -> Any:
    """What lies at `path` in `value`, or `MISSING`."""
    for step in path:
        if (node := tree_node_of(type(value))) is None:
            return MISSING
        value = (node.attributes if type(step) is Attribute else node.items)(value).get(step, MISSING)
    return value


class Functions:
    """The constants of a structure that are functions or hold some, and the value's parts, which they may capture."""

    def __init__(self, held: dict[int, Any], leaves: list[Any], nodes: list[Any]) -> None:
        self.held = held  # By position among the constants.
        self._parts = (SAME_NODE, nodes), (SAME_LEAF, tuple(leaves))

    @cached_property
    def places(self) -> dict[int, Key]:
        """By id, where each leaf and node first is."""
        parts = [(x, mark, at) for mark, each in self._parts for at, x in enumerate(each) if type(x) not in ATOMS]
        return {id(x): (mark, at) for x, mark, at in reversed(parts)}

    @cached_property
    def rebinding(self) -> Rebinding:
        places = self.places
        return Rebinding(self.held.values(), lambda value: id(value) in places)

    def rebound(self, constants: list[Any], leaves: Sequence[Any], blanks: dict[int, Any]) -> list[Any]:
        """`constants` for a value with these leaves. `blanks` gains the nodes that they capture, yet to be filled."""

        def replacement(old: Any) -> Any:
            mark, at = self.places[id(old)]
            if mark is SAME_LEAF:
                return leaves[at]
            node: Any = tree_node_of(type(old))
            return blanks.setdefault(at, node.blank())

        if (observer := WALKS.observer) is not None:  # It must know the functions before it hears of their insides.
            for kind in dict.fromkeys(map(type, self._parts[0][1])):
                observer.copied(kind)
        made: dict[int, Any] = {}
        return [self.rebinding.of(x, replacement, made) if at in self.held else x for at, x in enumerate(constants)]


class Structure:
    """All of a value but its leaves. It can be hashed and compared, and builds the value again around other leaves.

    Two are equal if their nodes have the same classes, keys and sharing, and their constants are equal. A constant
    that cannot be hashed is equal only to itself.
    """

    __slots__ = ("_constants", "functions", "key", "size")

    def __init__(self, key: Key, constants: list[Any], size: int, functions: Functions | None) -> None:
        self.key, self._constants, self.size, self.functions = key, constants, size, functions

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """A new value with `leaves` in it, as they are. No constructor runs. Its functions capture its own parts."""
        if len(leaves) != self.size:
            raise ValueError(f"unflatten: the structure has {self.size} leaves, got {len(leaves)}")
        blanks: dict[int, Any] = {}
        kept = self._constants if self.functions is None else self.functions.rebound(self._constants, leaves, blanks)
        unused, constants, nodes = iter(leaves), iter(kept), list[Any]()

        def build(key: Key) -> Any:
            mark = key[0]
            if mark is LEAF:
                return next(unused)
            if mark is SAME_LEAF or mark is SAME_NODE:
                return (leaves if mark is SAME_LEAF else nodes)[key[1]]
            if mark is VALUE or mark is OBJECT:
                return next(constants)
            if mark is tuple:
                next(constants)
                return tuple([build(child) for child in key[3:]])
            node: Any = tree_node_of(mark)
            children, steps = map(build, key[3:]), (next(constants), key[2])
            return node.made(
                lambda: Contents(*(dict(zip(each, children, strict=False)) for each in steps)),
                nodes.append if node.is_mutable else id,
                blanks.get(len(nodes)) if blanks else None,
            )

        try:
            return build(self.key)
        finally:
            build = id  # type: ignore[assignment]  # Its cycle would keep the leaves alive.

    def paths(self) -> list[Path]:
        """The way to each leaf. A tied leaf has the first of its ways."""
        found, constants = [], iter(self._constants)

        def visit(key: Key, path: Path) -> None:
            if key[0] is LEAF:
                found.append(path)
            elif key[0] is VALUE or key[0] is OBJECT:
                next(constants)
            elif isinstance(key[0], type):
                for step, child in zip((*next(constants), *map(Attribute, key[2])), key[3:], strict=True):
                    visit(child, (*path, step))

        visit(self.key, ())
        return found


class Flat(NamedTuple):
    leaves: list[Any]
    structure: Structure

    @property
    def paths(self) -> list[Path]:
        return self.structure.paths()


def is_tensor(value: object) -> bool:
    return issubclass(type(value), TensorBase)


def always(_: object) -> bool:
    return True


def never(_: object) -> bool:
    return False


def _constant_key(value: Any) -> Key:
    kind = type(value)
    if kind in ATOMS:  # The type tells 1 from 1.0 and True, and the text tells 0.0 from -0.0 and lets NaN equal itself.
        return VALUE, kind, value if kind in EXACT else repr(value)
    if issubclass(kind, TensorBase | Expr) or kind.__hash__ is None or tree_node_of(kind):
        return OBJECT, id(value)
    return VALUE, kind, value


def flatten(
    value: Any,
    is_leaf: Callable[[Any], bool] = is_tensor,
    *,
    enters: Callable[[Any], bool] = always,
    ties: Callable[[Any], bool] = always,
) -> Flat:
    """The leaves of `value` in order, the path to each, and the structure that builds it again.

    What is neither a leaf nor a tree node is a constant, which the structure keeps as it is. So is a node that `enters`
    refuses, and a plain object with no leaf or module in it. A leaf or a node that is met again is listed once, and
    stays one in what is built, if `ties` holds for it; otherwise each place counts apart. Cycles are always kept. A
    function is a constant too, but one that leads to a leaf or a node is made again around the new one.

    >>> w = tt.ones((2,))
    >>> flat = flatten({"a": [w, 3], "b": w})
    >>> flat.paths, flat.structure.unflatten(["new"])
    ([('a', 0)], {'a': ['new', 3], 'b': 'new'})
    """
    leaves: list[Any] = []
    constants: list[Any] = []
    nodes: list[Any] = []
    known: dict[int, Key] = {}
    functions: dict[int, Any] = {}
    parts = 0  # How many leaves, modules and ways back have been met.

    def visit(value: Any) -> Key:
        nonlocal parts
        if id(value) in known:
            parts += 1
            return known[id(value)]
        if is_leaf(value):
            if type(value) not in ATOMS and ties(value):
                known[id(value)] = SAME_LEAF, len(leaves)
            leaves.append(value)
            parts += 1
            return (LEAF,)
        node = tree_node_of(type(value))
        if node is None:
            if type(value) not in ATOMS and may_capture(value):
                functions[len(constants)] = value
        elif enters(value):
            before, first_node, first_constant, first_function = parts, len(nodes), len(constants), len(functions)
            key = visit_node(value, node)
            if node.is_record or parts > before:
                return key
            for each in nodes[first_node:]:
                known.pop(id(each), None)
            del nodes[first_node:], constants[first_constant:]
            if len(functions) > first_function:
                while len(functions) > first_function:
                    functions.popitem()
                functions[first_constant] = value
        constants.append(value)
        return _constant_key(value)

    def visit_node(value: Any, node: TreeNode) -> Key:
        nonlocal parts
        parts += issubclass(node.kind, Stateful)
        if node.is_mutable:
            known[id(value)] = SAME_NODE, len(nodes)
            nodes.append(value)
        items, attributes = node.contents(value)
        constants.append(keys := tuple(items))
        if not EXACT.issuperset(map(type, keys)):
            if any(map(may_capture, keys)):
                functions[len(constants) - 1] = keys
            keys = tuple((OBJECT, id(key)) if is_tensor(key) else key for key in keys)  # Its `==` gives no bool.
        key = node.kind, keys, tuple(attributes), *map(visit, items.values()), *map(visit, attributes.values())
        if node.is_mutable and not ties(value):
            del known[id(value)]
        return key

    try:
        key = visit(value)
        held = Functions(functions, leaves, nodes) if functions else None
        return Flat(leaves, Structure(key, constants, len(leaves), held))
    finally:
        visit = id  # type: ignore[assignment]  # Its cycle would keep the value alive.
