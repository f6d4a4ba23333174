"""einops on our tensors, against einops on NumPy's arrays."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.testing import assert_close, check_gradients

einops = pytest.importorskip("einops")

# Calls on an `x` of shape (2, 4, 6).
GOOD = [
    "rearrange(x, 'b t d -> d b t')",
    "rearrange(x, 'b t (h d) -> b h t d', h=3)",
    "rearrange(x, 'b (h w) d -> (b w) 1 (d h) ()', w=2, d=6)",
    "rearrange(x, '... (two d) -> two (...) d', two=2)",
    "rearrange(x, 'b ... -> ... b')",
    "rearrange([x, x, x], 'n b t d -> b (n t) d')",
    "repeat(x, 'b t d -> b (t n) d 2', n=3)",
    "repeat(x, 'b ... -> k b 1 ...', k=5)",
    "reduce(x, 'b (t 2) d -> d t', 'mean')",
    "reduce(x, 'b ... -> b 1', 'max')",
    *(f"reduce(x, 'b t d -> t', '{name}')" for name in ("sum", "min", "prod")),
    *(f"reduce(x > 1, 'b t d -> t b', '{name}')" for name in ("any", "all", "sum")),
    "einsum(x, x, 'batch query width, batch key width -> batch query key')",
]
ARRAY = np.random.default_rng(0).normal(size=(2, 4, 6))


def call(source, x):
    return eval(f"einops.{source}", {"einops": einops, "x": x})


@pytest.mark.parametrize("source", GOOD)
def test_values_and_gradients(source):
    x, expected = tt.tensor(ARRAY), call(source, ARRAY)
    assert_close(call(source, x), expected)
    assert_close(tt.jit(lambda x: call(source, x))(x), expected)
    if expected.dtype.kind == "f":
        check_gradients(lambda x: call(source, x), x, samples=3)


def test_pack_and_unpack():
    x = tt.tensor(ARRAY)
    packed, shapes = einops.pack([x, x[:, 0]], "b * d")
    assert packed.shape == (2, 5, 6)
    assert [part.tolist() for part in einops.unpack(packed, shapes, "b * d")] == [x.tolist(), x[:, 0].tolist()]
