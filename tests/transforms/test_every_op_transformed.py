"""Every row of the op table under each transform, held to a plain loop, finite differences and the plain call."""

import os

import numpy as np
import pytest
from op_table import OPS, members

import typedtensor as tt
from typedtensor.testing import assert_close

TRACEABLE = [op for op in OPS if not op.reads_values]
GENERATED = {op.name for op in TRACEABLE[::12]} | {op.name for op in TRACEABLE if op.op_name in ("matmul", "gemm")}
EXAMPLES = 3


def each(ops, quick=lambda op: False):
    rows = [pytest.param(op, id=op.name, marks=() if quick(op) else pytest.mark.slow) for op in ops]
    return pytest.mark.parametrize("op", rows)


def inputs(op, seed=0):
    return [tt.tensor(x) for x in op.arrays(tt.f64 if tt.f64 in op.dtypes else op.dtypes[1], seed=seed)]


def is_smooth(x):
    return x.dtype.kind in "fc"


def with_gradients(op, function=None):
    """The op's results, and then the gradients of a sum of them."""

    def run(*xs):
        results = members((function or op.ours)(*xs))
        floats = [at for at, x in enumerate(xs) if is_smooth(x)]
        if not (op.recorded and floats and any(map(is_smooth, results))):
            return results

        def loss(variables):
            given = dict(zip(floats, variables, strict=True))
            found = members((function or op.ours)(*(given.get(at, x) for at, x in enumerate(xs))))
            return sum((y + 0.3).abs().sin().sum().astype(tt.f64) for y in found if is_smooth(y))

        return results + tt.grad(loss)([xs[at] for at in floats])

    return run


def mappings(op):
    """All inputs mapped, and then each alone."""
    count = len(op.inputs.split())
    alone = [tuple(0 if at == mapped else None for at in range(count)) for mapped in range(count)]
    return dict.fromkeys([(0,) * count, *alone])


def vmap_case(op, in_axes):
    examples = [inputs(op, seed) for seed in range(EXAMPLES)]
    examples = [
        [x if axis == 0 else first for x, first, axis in zip(xs, examples[0], in_axes, strict=True)] for xs in examples
    ]
    stacked = [
        tt.stack(xs) if axis == 0 else xs[0] for xs, axis in zip(zip(*examples, strict=True), in_axes, strict=True)
    ]
    f = with_gradients(op)
    expected = [tt.stack(column) for column in zip(*(f(*xs) for xs in examples), strict=True)]
    return tt.vmap(f, in_axes), stacked, expected


def jvp_case(op):
    xs, step = inputs(op), 1e-6
    random = np.random.default_rng(1)
    tangents = [tt.tensor(random.normal(size=x.shape), x.dtype) if is_smooth(x) else tt.zeros_like(x) for x in xs]
    ahead, behind = (
        members(op.ours(*(x + sign * step * t if is_smooth(x) else x for x, t in zip(xs, tangents, strict=True))))
        for sign in (1, -1)
    )
    expected = [(a - b) / (2 * step) if is_smooth(a) else tt.zeros_like(a) for a, b in zip(ahead, behind, strict=True)]
    return (lambda xs, tangents: members(tt.jvp(op.ours, xs, tangents)[1])), [tuple(xs), tuple(tangents)], expected


def recompute_case(op):
    xs = inputs(op)
    return with_gradients(op, tt.recompute(op.ours)), xs, with_gradients(op)(*xs)


def has_tangents(op):
    return op.recorded and any(map(is_smooth, inputs(op)))


def check(found, expected):
    for result, reference in zip(found, expected, strict=True):
        assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
        tolerance = 1e-6 if is_smooth(result) else 0
        assert_close(result, reference, rtol=tolerance, atol=tolerance)


@each(TRACEABLE, quick=lambda op: not op.variant)
def test_vmap_is_a_loop(op):
    for in_axes in mappings(op):
        f, arguments, expected = vmap_case(op, in_axes)
        check(f(*arguments), expected)


@each(list(filter(has_tangents, OPS)))
def test_jvp_is_a_finite_difference(op):
    f, arguments, expected = jvp_case(op)
    check(f(*arguments), expected)


@each(OPS)
def test_recompute_changes_nothing(op):
    f, arguments, expected = recompute_case(op)
    check(f(*arguments), expected)


@each(TRACEABLE)
def test_all_three_compiled(op):
    """They are one function, since compiling is the cost. The commonest kernels are generated; the rest are NumPy's."""
    cases = [vmap_case(op, next(iter(mappings(op)))), recompute_case(op), *([jvp_case(op)] if has_tangents(op) else [])]
    functions, arguments, expected = zip(*cases, strict=True)
    with tt.use_kernels("auto" if op.name in GENERATED or os.environ.get("EVERY_KERNEL") else "numpy"):
        found = tt.jit(lambda given: [f(*xs) for f, xs in zip(functions, given, strict=True)])(arguments)
    for results, references in zip(found, expected, strict=True):
        check(results, references)
