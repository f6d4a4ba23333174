"""einops on our tensors, against einops on NumPy's arrays. mypy must agree with both."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.runtime.dtypes import marker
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
BAD = [
    "rearrange(x, 'b t -> t b')",
    "rearrange(x, 'b t d e ... -> b t d e ...')",
    "rearrange(x, 'b t d -> b t')",
    "rearrange(x, 'b t d -> b t d e', e=2)",
    "rearrange(x, 'b t (h d) -> b h t d')",
    "rearrange(x, 'b t (h d) -> b h t d', h=4)",
    "rearrange(x, 'b t d -> d t b', d=5)",
    "rearrange(x, 'b t d -> d t b', h=5)",
    "rearrange(x, 'b b d -> d b')",
    "rearrange(x, '1 t d -> d t')",
    "rearrange(x, '2 t d -> d t 2')",
    "rearrange(x, 'b (t d -> b t d')",
    "rearrange(x, 'b (...) -> b ...')",
    "rearrange(x, 'b t _d -> b t _d')",
    "repeat(x, 'b t d -> b t d n')",
    "repeat(x, 'b t d -> b t 2')",
    "repeat(x, 'b t d -> b t d ...')",
    "reduce(x, 'b t d -> b e', 'sum')",
    "reduce(x, 'b t d -> b', 'median')",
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


def test_mypy_rejects_what_einops_does_and_infers_the_rest(tmp_path, mypy_folder):
    pytest.importorskip("mypy")
    from typecheck import run

    x, lines = tt.tensor(ARRAY), []
    for source in GOOD:
        result = call(source, x)
        dims = ", ".join(f"L[{dim}]" for dim in result.shape)
        lines.append(f"assert_type(einops.{source}, tt.Tensor[tuple[{dims}], tt.{marker(result.dtype)}])")
    for source in BAD:
        with pytest.raises(einops.EinopsError):
            call(source, x)
        lines.append(f"einops.{source}  # error: {source.partition('(')[0]}:")
    path = tmp_path / "patterns.py"
    path.write_text(
        "from typing import Any, Literal as L, assert_type\n"
        "import einops\nimport numpy as np\nimport typedtensor as tt\n"
        "x = tt.zeros((2, 4, 6), tt.f64)\n"
        "def unread(pattern: str, array: np.ndarray[Any, Any]) -> None:\n"
        "    assert_type(einops.rearrange(x, pattern), tt.Tensor[Any, tt.f64])\n"
        "    assert_type(einops.rearrange(array, 'a b -> b a'), np.ndarray[Any, Any])\n" + "\n".join(lines) + "\n"
    )
    assert run.differences([path], run.reported([path], mypy_folder)) == []
