"""Which of a loop's ops need not be in it. Only what leads from one carry to the next must go step by step."""

from collections.abc import Collection, Iterable
from math import prod
from typing import NamedTuple

from typedtensor.compiler.ir.graph import Graph, Node, ordered
from typedtensor.compiler.ir.nested import Nested
from typedtensor.primitives.base import Bundle, Primitive
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.primitives.sources import FULL
from typedtensor.primitives.views import Viewing
from typedtensor.shapes.varying import at_present

# A loop is also how a user bounds memory, so no value that it did not ask for is stacked past this many elements.
_LARGEST_STACK = 1 << 23
# A formula on more elements than this a step is better fused in the loop than written to memory and read back.
_SMALLEST_FUSED = 1 << 10


class Hoisted(NamedTuple):
    early: list[Node]  # What is worked out before the loop, for all steps at once, and used in or after it.
    read: list[Node]  # Those that the loop reads.
    stacked: list[Node]  # What the loop gives besides its carries. The outputs follow from these and `early`.
    checks: tuple[list[Node], list[Node]]  # Before the loop, and in it.


def _elements(node: Node) -> int:
    return prod(map(at_present, node.shape))


def fits(node: Node, length: int) -> bool:
    """Whether its values at all steps may be kept."""
    return bool(_elements(node) * at_present(length) <= _LARGEST_STACK)


def _can_move(node: Node) -> bool:
    return node.primitive is not None and node.primitive.is_pure and not isinstance(node.primitive, Nested)


def _can_batch(node: Node, length: int) -> bool:
    primitive = node.primitive
    if primitive is None or not _can_move(node) or isinstance(node.spec, Bundle):
        return False
    has_rule = primitive.stacks or type(primitive).batched is not Primitive.batched
    return has_rule and (isinstance(primitive, Viewing) or fits(node, length))


def _is_cheap(node: Node, is_fixed: bool) -> bool:
    if node.call is None:
        return node.value is not None
    is_fused = isinstance(node.primitive, Formula) and not is_fixed and _elements(node) > _SMALLEST_FUSED
    return is_fused or node.primitive is FULL or isinstance(node.primitive, Viewing)


def _edge(roots: Iterable[Node], beyond: Collection[Node]) -> list[Node]:
    """The nodes of `beyond` that the roots are, or reach first."""
    roots = list(roots)
    inside = ordered(roots, set(beyond))
    return [x for x in dict.fromkeys([*roots, *(x for node in inside for x in node.inputs)]) if x in beyond]


def hoisted(body: Graph, carries: int, constants: Iterable[Node], length: int) -> Hoisted:
    """The first inputs and outputs of `body` are the carries. Its other inputs are `constants`, or else slices."""
    fixed, early = set(constants), set(body.inputs[carries:])
    for node in body.nodes:
        if node.value is not None or (_can_move(node) and fixed.issuperset(node.inputs)):
            fixed.add(node)
            early.add(node)
        elif _can_batch(node, length) and early.issuperset(node.inputs):
            early.add(node)
    checks = [x for x in body.checks if x in early], [x for x in body.checks if x not in early]
    roots, ys = [*body.outputs[:carries], *checks[1]], body.outputs[carries:]
    sequential, late, users = set(ordered(roots, set(early))), set[Node](), body.users()
    for node in reversed(body.nodes):
        is_free = node not in early and node not in sequential and all(x is None or x in late for x in users[node])
        if is_free and _can_batch(node, length) and all(x in early or fits(x, length) for x in node.inputs):
            late.add(node)
    after = [x for x in _edge(ys, set(body.nodes) - late) if x.value is None]
    stacked = [x for x in after if x not in early]
    read = _edge([*roots, *stacked], {x for x in early if not _is_cheap(x, x in fixed)})
    return Hoisted(list(dict.fromkeys([*read, *(x for x in after if x in early)])), read, stacked, checks)
