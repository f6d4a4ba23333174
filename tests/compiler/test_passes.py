"""Each pass makes the change that it names, and keeps the values."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.codegen.ir.memory import Buffer, pack
from typedtensor.compiler.backend.fusion import group_ops
from typedtensor.compiler.capture.tracer import Tracer
from typedtensor.compiler.ir.graph import GraphError, check_graph
from typedtensor.compiler.ir.interpreter import interpret
from typedtensor.compiler.passes import cleaning, optimise, products
from typedtensor.compiler.passes import elementwise_motion as motion
from typedtensor.core.dispatch import interpreting
from typedtensor.core.ops import layers

BUCKETS = tt.tensor([0, 2, 1, 2])
POSITIONS = tt.Sparse(tt.tensor([[0, 3], [1, -1]]), 4)


def traced(function, shapes):
    """The function's graph, and tensors for its inputs."""
    tracer, arguments = Tracer(), [tt.randn(shape) for shape in shapes]
    with interpreting(tracer):
        result = function(*map(tracer.argument, arguments))
    graph = tracer.finish([result])
    return graph, [tt.from_numpy(tracer.outside_arrays()[node]) for node in graph.inputs]


def ops(graph):
    return " ".join(str(node.primitive) for node in graph.nodes if node.call)


def gradient(function):
    return lambda x: function(x.trace()).backward(tt.ones_like(function(x)))[x]


def swapped_halves(x):
    first, second = x.split(2, 1)
    return first - second


CASES = [
    (cleaning.dead_code, lambda x: (x.exp(), x.sin())[1], [(3,)], "sin"),
    (cleaning.share_subexpressions, lambda x: (x * 2).exp() + (x * 2).exp(), [(3,)], "mul exp add"),
    (cleaning.share_subexpressions, lambda x: x * 0.0 + x * -0.0, [(3,)], "mul mul add"),
    (cleaning.fold_constants, lambda x: x + (tt.arange(3, tt.f32) * 2).exp(), [(3,)], "add"),
    (cleaning.simplify_views, lambda x: x.clone().flatten().reshape((2, 3)).exp(), [(2, 3)], "exp"),
    (motion.delay_broadcasts, lambda x: x.broadcast_to((4, 3)).exp(), [(3,)], "exp broadcast_to"),
    (motion.push_into_concats, lambda a, b: tt.concat((a, b)).relu(), [(2,), (3,)], "relu relu concat"),
    (motion.hoist_selects, lambda x: x.exp().tanh().select_bucket(BUCKETS, 3), [(4, 6)], "reshape select exp tanh"),
    (motion.hoist_selects, lambda x: x.exp().narrow(1, 0, 2), [(4, 6)], "narrow exp"),
    (motion.hoist_selects, lambda x: (y := x.exp()).narrow(1, 0, 1) + y, [(4, 6)], "exp narrow add"),
    (motion.delay_scatters, gradient(lambda x: x.sin().select(BUCKETS)), [(4, 6)], "full select sin' select'"),
    (motion.join_unslices, gradient(swapped_halves), [(2, 4)], "full sub' concat"),
    (products.fold_transposes, lambda a, b: a.transpose(0, 1) @ b.transpose(1, 0), [(2, 3), (4, 2)], "gemm"),
    (
        products.split_concat_products,
        lambda a, b, w: tt.gemm(tt.concat((a, b), 1), w),
        [(5, 4), (5, 3), (7, 2)],
        "narrow gemm narrow gemm add",
    ),
    (products.spell_out_thin_products, tt.gemm, [(5, 4), (4, 1)], "reshape mul sum"),
    (products.fuse_sparse_layers, lambda w, b: (POSITIONS @ w + b).screlu(), [(4, 3), (3,)], "affine"),
    (products.fuse_sparse_layers, lambda w: (y := POSITIONS @ w).relu() + y, [(4, 3)], "affine relu add"),
]


@pytest.mark.parametrize(("improve", "function", "shapes", "expected"), CASES, ids=lambda x: getattr(x, "__name__", ""))
def test_pass(improve, function, shapes, expected):
    graph, inputs = traced(function, shapes)
    graph = graph._replace(checks=[])
    improved = improve(graph) if improve is cleaning.dead_code else cleaning.dead_code(improve(graph))
    check_graph(improved)
    assert ops(improved) == expected
    np.testing.assert_allclose(interpret(improved, inputs)[0].numpy(), interpret(graph, inputs)[0].numpy(), 1e-5, 1e-6)


def test_fusion_joins_chains_with_row_reductions_but_not_across_a_column_sum():
    def function(x, w):
        hidden = layers.layer_norm(x + w, w, None, 1e-5).softmax(-1)
        return hidden - hidden.sum(0, keepdims=True)

    groups = group_ops(optimise(traced(function, [(4, 6), (6,)])[0]))
    assert [[str(node.primitive) for node in group.nodes] for group in groups] == [
        ["add", "layer_norm", "softmax", "sum"],
        ["sub"],
    ]


def test_the_checker_finds_a_broken_graph():
    graph, _ = traced(lambda x, y: x.exp().sin() + y.sum(), [(3,), (2,)])
    with pytest.raises(GraphError, match="comes before"):
        check_graph(graph._replace(nodes=graph.nodes[::-1]))
    with pytest.raises(GraphError, match="was checked for"):
        check_graph(
            graph.rewritten(lambda node, _: node.reading(graph.inputs[1:]) if str(node.primitive) == "exp" else None)
        )


def test_the_memory_plan_reuses_dead_buffers_and_never_live_ones():
    random = np.random.default_rng(0)
    lifetimes = {Buffer(int(random.integers(1, 5000))): (born, born + int(random.integers(6))) for born in range(200)}
    offsets, size = pack(lifetimes)
    for now in range(200):
        spans = sorted(
            (offsets[x], offsets[x] + x.size) for x, (born, dies) in lifetimes.items() if born <= now <= dies
        )
        assert all(end <= start for (_, end), (start, _) in zip(spans, [*spans[1:], (size, 0)], strict=True))
    assert size < sum(buffer.size for buffer in lifetimes) / 10
