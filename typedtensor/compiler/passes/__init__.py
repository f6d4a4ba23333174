"""Passes: each takes a graph and gives one that computes the same."""

from collections.abc import Callable

from typedtensor.compiler.ir.graph import Graph, check_graph
from typedtensor.compiler.passes.cleaning import (
    dead_code,
    fold_constants,
    share_calls,
    share_subexpressions,
    simplify_views,
)
from typedtensor.compiler.passes.elementwise_motion import (
    delay_broadcasts,
    delay_scatters,
    hoist_selects,
    join_unslices,
    push_into_concats,
)
from typedtensor.compiler.passes.nested import simplify_nested
from typedtensor.compiler.passes.products import (
    fold_transposes,
    fuse_sparse_layers,
    keep_matrices_narrow,
    reshape_before_products,
    spell_out_thin_products,
    split_concat_products,
)

PASSES: list[Callable[[Graph], Graph]] = [
    simplify_nested,
    simplify_views,
    delay_broadcasts,
    fold_constants,
    share_subexpressions,
    fold_transposes,
    reshape_before_products,
    keep_matrices_narrow,
    join_unslices,
    push_into_concats,
    split_concat_products,
    delay_scatters,
    hoist_selects,
    share_subexpressions,
    fuse_sparse_layers,
    spell_out_thin_products,
    simplify_views,
    share_subexpressions,
]


def optimise(graph: Graph) -> Graph:
    graph = dead_code(graph)
    for improve in PASSES:
        graph = dead_code(improve(graph))
    check_graph(graph)
    share_calls(graph)
    return graph
