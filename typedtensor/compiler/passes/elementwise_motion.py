"""Passes that move element-wise work past the ops around it, to where there are fewer elements."""

from collections.abc import Callable, Sequence

from typedtensor.compiler.ir.graph import Graph, Node, make
from typedtensor.compiler.passes.cleaning import broadcast, reshape
from typedtensor.expr.nodes import ROW
from typedtensor.expr.rewrite import walk
from typedtensor.primitives.addressing.indexing import SELECT, ScatterAdd
from typedtensor.primitives.fusible.formulas import Formula, fixed_formula
from typedtensor.primitives.products import GEMM
from typedtensor.primitives.reductions import BROADCAST
from typedtensor.primitives.views import CONCAT, NARROW, UNSLICE, Key, Reshape
from typedtensor.runtime.devices import BY_VALUE
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.varying import SliceRange, shape_key, slice_range

# Ops are moved along a chain recursively, so only this far.
_FARTHEST = 16


def is_elementwise(node: Node) -> bool:
    if node.call is None or not isinstance(node.primitive, Formula):
        return False
    return all(part.level != ROW for part in walk([node.primitive.expression(node.call)[1]]))


def _reapplied(node: Node, inputs: Sequence[Node]) -> Node:
    """An element-wise op on inputs of other shapes. Its own rule has had its say, so NumPy's broadcasting holds."""
    primitive, call = node.primitive, node.call
    if call is None or not isinstance(primitive, Formula):
        raise TypeError(f"{primitive} is not a formula")
    variables, root = primitive.expression(call)
    own_rule_holds = len({shape_key(x.shape) for x in inputs if x.spec.device is not BY_VALUE}) == 1
    return make(
        primitive
        if own_rule_holds
        else fixed_formula(primitive.name, root, variables, is_gradient=primitive.is_gradient),
        *inputs,
    )


def _picking(node: Node, pick: Callable[[Node], Node]) -> Node:
    """An element-wise op on what `pick` takes from each operand."""
    return _reapplied(node, [pick(broadcast(x, node.shape)) if x.shape else x for x in node.inputs])


def delay_broadcasts(graph: Graph) -> Graph:
    """f(broadcast(x)) -> broadcast(f(x))."""

    def delay(node: Node, _: Node) -> Node | None:
        if not any(x.primitive is BROADCAST for x in node.inputs) or not is_elementwise(node):
            return None
        return broadcast(
            _reapplied(node, [x.inputs[0] if x.primitive is BROADCAST else x for x in node.inputs]), node.shape
        )

    return graph.rewritten(delay)


def push_into_concats(graph: Graph) -> Graph:
    """f(concat(a, b)) -> concat(f(a), f(b)), so that f can fuse with what made a and b."""

    def push(node: Node, original: Node) -> Node | None:
        tensors = [x for x in node.inputs if x.shape]
        if len(tensors) != 1 or (whole := tensors[0]).primitive is not CONCAT or len(whole.inputs) > 4:
            return None
        if not is_elementwise(node) or len(users[original.inputs[node.inputs.index(whole)]]) > 1:
            return None
        parts = [_reapplied(node, [part if x is whole else x for x in node.inputs]) for part in whole.inputs]
        return make(CONCAT, *parts, params=whole.params)

    users = graph.users()
    return graph.rewritten(push)


def _under_reshape(node: Node) -> Node:
    return node.inputs[0] if isinstance(node.primitive, Reshape) else node


def delay_scatters(graph: Graph) -> Graph:
    """f'(scatter(g), x) -> scatter(f'(g, select(x))): a gradient is zero wherever the one that arrives is."""

    def delay(node: Node, _: Node) -> Node | None:
        if not (isinstance(node.primitive, Formula) and node.primitive.is_gradient and is_elementwise(node)):
            return None
        scatter = _under_reshape(node.inputs[0])
        if not isinstance(scatter.primitive, ScatterAdd) or scatter.primitive.take is not SELECT:
            return None
        g, index = scatter.inputs
        others = [
            make(SELECT, reshape(broadcast(x, node.shape), scatter.shape), index) if x.shape else x
            for x in node.inputs[1:]
        ]
        return reshape(
            make(scatter.primitive, _reapplied(node, [g, *others]), index, params=scatter.params), node.shape
        )

    return graph.rewritten(delay)


def _is_deep_product(node: Node) -> bool:
    """Whether arithmetic, and not writing the result, is its cost. One such product beats several narrow ones."""
    return node.call is not None and node.primitive is GEMM and GEMM.depth(node.call) > 32


def hoist_selects(graph: Graph) -> Graph:
    """select(f(x)) -> f(select(x)), and so for `select_bucket` and `narrow`, if all of f(x) is never needed."""
    users = graph.users()
    only_picked: set[Node] = set()
    for node in reversed(graph.nodes):
        picks = [user for user in users[node] if user and user.primitive in (SELECT, NARROW) and user.inputs[0] is node]
        can_move = is_elementwise(node) or isinstance(node.primitive, Reshape) or node.primitive in (GEMM, BROADCAST)
        # What follows a deep product is nearly free where it is, so cutting it into parts only costs.
        is_split_epilogue = len(picks) > 1 and any(map(_is_deep_product, node.inputs))
        if can_move and not is_split_epilogue and all(user in only_picked or user in picks for user in users[node]):
            only_picked.add(node)
    movable: set[Node] = set()

    def selected(source: Node, shape: tuple[int, ...], index: Node, depth: int) -> Node:
        inner = _under_reshape(source)
        if depth and inner in movable and inner.shape and is_elementwise(inner):
            return _picking(inner, lambda x: selected(x, shape, index, depth - 1))
        return make(SELECT, reshape(source, shape), index)

    def narrowed(source: Node, axis: int, start: int, length: int, depth: int) -> Node:
        if source.call is not None and source.primitive is CONCAT:
            for at, part in enumerate(source.inputs):
                if CONCAT.part(source.call, at) == (axis, start, length):
                    return part
        if depth and source in movable and is_elementwise(source):
            return _picking(source, lambda x: narrowed(x, axis, start, length, depth - 1))
        if source.call is not None and source in movable and source.primitive is GEMM and axis == len(source.shape) - 1:
            a, b = source.inputs
            if not _is_deep_product(source):
                part = make(NARROW, b, params=(-2 if GEMM.flags(source.call)[1] else -1, start, length))
                return make(GEMM, a, part, params=source.params)
        return make(NARROW, source, params=(axis, start, length))

    def hasten(node: Node, original: Node) -> Node | None:
        if original in only_picked:
            movable.add(node)
        if node.primitive is SELECT:
            return selected(node.inputs[0], node.inputs[0].shape, node.inputs[1], _FARTHEST)
        if node.primitive is NARROW:
            axis, start, length = node.params
            return narrowed(node.inputs[0], axis % len(node.shape), start, length, _FARTHEST)
        return None

    return graph.rewritten(hasten)


def _spans(shape: Dims, key: Key) -> list[SliceRange]:
    """The positions that a key picks along each axis."""
    parts = zip(shape, [part for part in key if part is not None], strict=True)
    return [
        slice_range(size, part) if isinstance(part, slice) else SliceRange(part % size, 1, 1) for size, part in parts
    ]


def join_unslices(graph: Graph) -> Graph:
    """The gradient of a split is a sum of zero-padded parts. If they tile an axis, it is just their concat."""

    def join(node: Node, _: Node) -> Node | None:
        if node.primitive is not UNSLICE:
            return None
        parts = [(_spans(node.shape, key), part) for key, part in zip(node.params[1], node.inputs, strict=True)]
        for axis, size in enumerate(node.shape):
            pieces, start = [], 0
            for spans, part in sorted(parts, key=lambda pair: pair[0][axis].start):
                length = spans[axis].length
                if spans != [(start, length, 1) if at == axis else (0, n, 1) for at, n in enumerate(node.shape)]:
                    break
                pieces.append(reshape(part, tuple(span.length for span in spans)))
                start += length
            if len(pieces) == len(parts) and start == size:
                return make(CONCAT, *pieces, params=(axis,)) if pieces[1:] else pieces[0]
        return None

    return graph.rewritten(join)
