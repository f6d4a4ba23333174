"""Passes over dense and sparse products."""

from functools import reduce
from math import prod

from typedtensor.compiler.ir.graph import Graph, Node, make
from typedtensor.compiler.passes.cleaning import reshape
from typedtensor.primitives.addressing.sparse import SPARSE_AFFINE
from typedtensor.primitives.fusible.elementwise import ACTIVATIONS, ADD, MULTIPLY, cast
from typedtensor.primitives.layers.quantized import DECODE
from typedtensor.primitives.products import GEMM, STORED_PRODUCT, Product
from typedtensor.primitives.reductions import SUM
from typedtensor.primitives.views import CONCAT, NARROW, Permute, Reshape
from typedtensor.shapes.dtypes import f32, f64


def fold_transposes(graph: Graph) -> Graph:
    """a @ b.T -> gemm(a, b, transpose_b=True). Afterwards every product is a `gemm` with both flags."""

    def fold(node: Node, _: Node) -> Node | None:
        if node.call is None or not isinstance(node.primitive, Product) or node.primitive is STORED_PRODUCT:
            return None
        operands, flags = list(node.inputs), list(node.primitive.flags(node.call))
        for at, x in enumerate(node.inputs):
            *stack, rows, columns = range(max(len(x.shape), 2))
            if x.call and isinstance(x.primitive, Permute) and x.primitive.order(x.call) == (*stack, columns, rows):
                operands[at], flags[at] = x.inputs[0], not flags[at]
        return make(GEMM, *operands, params=(flags[0], flags[1]))

    return graph.rewritten(fold)


def reshape_before_products(graph: Graph) -> Graph:
    """(a @ w).squeeze() -> a.squeeze() @ w, so that the next formula can take each tile while it is in cache."""
    users = graph.users()

    def reshape_first(node: Node, original: Node) -> Node | None:
        if not isinstance(node.primitive, Reshape) or (product := node.inputs[0]).primitive is not GEMM:
            return None
        a, b = product.inputs
        if product.params[0] or len(b.shape) > 2 or len(node.shape) < 2 or len(users[original.inputs[0]]) > 1:
            return None
        before, after = ([size for size in x.shape[:-1] if size != 1] for x in (product, node))
        if before != after or node.shape[-1] != product.shape[-1]:
            return None
        return make(GEMM, reshape(a, (*node.shape[:-1], a.shape[-1])), b, params=product.params)

    return graph.rewritten(reshape_first)


def keep_matrices_narrow(graph: Graph) -> Graph:
    """x @ w.astype(f32) -> a product that reads the narrow or quantised `w` where it lies."""

    def keep(node: Node, _: Node) -> Node | None:
        if node.primitive is not GEMM or node.params[0]:
            return None
        x, wide = node.inputs
        if wide.primitive is cast(f32) and len(wide.shape) == 2 and wide.inputs[0].spec.dtype.is_narrow:
            return make(STORED_PRODUCT, x, wide.inputs[0], params=node.params)
        if wide.primitive is DECODE:
            return make(STORED_PRODUCT, x, wide.inputs[0], params=(*node.params, *wide.params))
        return None

    return graph.rewritten(keep)


def _side_by_side(node: Node) -> bool:
    return node.primitive is CONCAT and len(node.inputs) <= 4 and node.params[0] in (-1, len(node.shape) - 1)


def split_concat_products(graph: Graph) -> Graph:
    """concat(a, b) @ w -> a @ w₁ + b @ w₂, and so for its gradient, if the concat is the larger thing to make."""

    def split(node: Node, _: Node) -> Node | None:
        if node.primitive is not GEMM:
            return None
        (a, b), (transpose_a, transpose_b) = node.inputs, node.params
        if _side_by_side(b) and not transpose_b and 2 * prod(node.shape) <= prod(b.shape):
            return make(CONCAT, *(make(GEMM, a, part, params=node.params) for part in b.inputs), params=(-1,))
        if a.call is None or not _side_by_side(a) or 2 * prod(node.shape) > prod(a.shape):
            return None
        if transpose_a:
            return make(CONCAT, *(make(GEMM, part, b, params=node.params) for part in a.inputs), params=(-2,))
        rows = [
            make(NARROW, b, params=(-1 if transpose_b else -2, *CONCAT.part(a.call, at)[1:]))
            for at in range(len(a.inputs))
        ]
        terms = [make(GEMM, part, w, params=node.params) for part, w in zip(a.inputs, rows, strict=True)]
        return reduce(lambda total, term: make(ADD, total, term), terms)

    return graph.rewritten(split)


def spell_out_thin_products(graph: Graph) -> Graph:
    """A product with a vector is bound by memory, not arithmetic. As a formula it shares its neighbours' pass."""

    def spell_out(node: Node, _: Node) -> Node | None:
        if node.primitive is not GEMM or node.spec.dtype not in (f32, f64):
            return None
        (a, b), (transpose_a, transpose_b) = node.inputs, node.params
        depth, (rows, columns) = a.shape[-2 if transpose_a else -1], node.shape[-2:]
        if len(b.shape) > 2 or (transpose_a and len(a.shape) > 2):
            return None
        if depth == 1:
            return make(MULTIPLY, reshape(a, (*node.shape[:-1], 1)), reshape(b, (*[1] * (len(a.shape) - 1), columns)))
        if columns == 1 and not transpose_a:
            return make(SUM, make(MULTIPLY, a, reshape(b, (depth,))), params=((len(a.shape) - 1,), True))
        if transpose_a and (columns == 1 or (rows == 1 and not transpose_b)):
            terms = make(MULTIPLY, a, reshape(b, (depth, columns)))
            return reshape(make(SUM, terms, params=((0,), True)), node.shape)
        return None

    return graph.rewritten(spell_out)


def fuse_sparse_layers(graph: Graph) -> Graph:
    """activation(sparse @ w + bias) -> one kernel."""
    users = graph.users()
    names: dict[object, str] = {activation: name for name, activation in ACTIVATIONS.items()}

    def fuse(node: Node, original: Node) -> Node | None:
        for at, product in enumerate(node.inputs):
            if product.primitive is not SPARSE_AFFINE or len(users[original.inputs[at]]) > 1:
                continue
            (affine,) = product.params
            if affine.activation is None and node.primitive in names:
                return make(SPARSE_AFFINE, *product.inputs, params=(affine._replace(activation=names[node.primitive]),))
            if node.primitive is ADD and not (affine.activation or affine.bias):
                bias = node.inputs[1 - at]
                if bias.shape == product.shape[1:]:
                    return make(SPARSE_AFFINE, *product.inputs, bias, params=(affine._replace(bias=True),))
        return None

    return graph.rewritten(fuse)
