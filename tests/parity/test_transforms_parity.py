"""Nested transforms beside JAX's. Each program is written once, against what the two libraries share."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.testing import assert_close

jax = pytest.importorskip("jax")

OURS = tt
THEIRS = SimpleNamespace(
    **{name: getattr(jax, name) for name in ("grad", "jvp", "jacobian", "vmap", "jit")},
    **{name: getattr(jax.numpy, name) for name in ("sin", "cos", "tanh", "exp", "stack")},
    scan=jax.lax.scan,
    recompute=jax.checkpoint,
    tree_map=jax.tree.map,
)


# Each takes a function from weights and a vector to such a vector, and gives another. So they nest in any order.
def grad(lib, f):
    return lambda w, x: lib.grad(lambda x: lib.sin(f(w, x)).sum())(x)


def grad_by_weights(lib, f):
    def g(w, x):
        slopes = lib.grad(lambda w: lib.sin(f(w, x)).sum())(w)
        return slopes["matrix"] @ x + slopes["bias"]

    return g


def jvp(lib, f):
    return lambda w, x: lib.jvp(f, (w, x), (lib.tree_map(lib.sin, w), lib.cos(x)))[1]


def jacobian(lib, f):
    return lambda w, x: x @ lib.jacobian(lambda x: f(w, x))(x)


def vmap(lib, f):
    return lambda w, x: lib.vmap(f, (None, 1), 1)(w, lib.stack([x, lib.cos(x)], 1)).mean(1)


def vmap_weights(lib, f):
    return lambda w, x: lib.vmap(f, (0, None))(lib.tree_map(lambda p: lib.stack([p, -p / 2]), w), x).sum(0)


def scan(lib, f):
    def g(w, x):
        last, ys = lib.scan(lambda h, row: (lib.tanh(f(w, h) + row), h * row), x, w["matrix"])
        return last + ys.mean(0)

    return g


def recompute(lib, f):
    return lib.recompute(f)


def jit(lib, f):
    return lib.jit(f)


TRANSFORMS = [grad, grad_by_weights, jvp, jacobian, vmap, vmap_weights, scan, recompute, jit]
TRIPLES = list(itertools.product(TRANSFORMS, repeat=3))
# Every pair, and every 29th triple, which puts each transform in each place.
NESTS = [*itertools.product(TRANSFORMS, repeat=2), *TRIPLES[::29]]


def nested(lib, transforms):
    def f(w, x):
        return lib.tanh(w["matrix"] @ x + w["bias"]) * lib.exp(-x * x)

    for transform in reversed(transforms):
        f = transform(lib, f)
    return f


@pytest.mark.parametrize("transforms", NESTS, ids=lambda nest: "-".join(each.__name__ for each in nest))
def test_transforms_nest_as_in_jax(transforms):
    random = np.random.default_rng(0)
    arguments = {"matrix": random.normal(size=(3, 3)), "bias": random.normal(size=3)}, random.normal(size=3)
    with jax.enable_x64():
        expected = np.asarray(jax.jit(nested(THEIRS, transforms))(*arguments))
    assert_close(nested(OURS, transforms)(*jax.tree.map(tt.tensor, arguments)), expected, rtol=1e-8, atol=1e-10)
