"""`einsum` against NumPy's."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor.testing import assert_close, check_gradients

LETTERS = "abcde"


@st.composite
def contractions(draw):
    sizes = {letter: draw(st.sampled_from([2, 3, 4, 1, 0])) for letter in LETTERS}
    terms = draw(st.lists(st.text(LETTERS, max_size=4), min_size=1, max_size=6))
    given = "".join(terms)
    kept = [name for name in sorted(set(given)) if given.count(name) == 1 or draw(st.booleans())]
    shapes, result = [[sizes[name] for name in term] for term in terms], "".join(draw(st.permutations(kept)))
    if draw(st.booleans()):
        result = f"...{result}"
        terms[0], shapes[0] = f"{terms[0]}...", [*shapes[0], 2, 3]
        if len(terms) > 1:
            terms[1], shapes[1] = f"...{terms[1]}", [*draw(st.sampled_from([[], [3], [1], [2, 1]])), *shapes[1]]
    return f"{','.join(terms)}->{result}", shapes


@settings(max_examples=300)
@given(contractions(), st.sampled_from([tt.f64, tt.i32]))
def test_any_pattern(contraction, dtype):
    pattern, shapes = contraction
    random = np.random.default_rng(0)
    arrays = [np.asarray(random.normal(size=shape) * 3).astype(dtype) for shape in shapes]
    result = tt.einsum(pattern, *map(tt.tensor, arrays))
    assert result.dtype == dtype
    assert_close(result, np.einsum(pattern, *arrays))


@pytest.mark.parametrize("pattern", ["bqhd,bkhd->bhqk", "hqk,khd->qhd", "ii,ij,j->", "ab,cd->cadb", "ij,ij->"])
def test_gradients(pattern):
    sizes = dict(zip("bqhdkijac", [2, 3, 2, 4, 3, 3, 2, 2, 3], strict=True))
    operands = [tt.randn(tuple(map(sizes.get, term)), tt.f64) for term in pattern.partition("->")[0].split(",")]
    check_gradients(lambda *xs: tt.einsum(pattern, *xs), *operands, order=2, samples=4)


def test_products_are_taken_in_a_cheap_order():
    """From the left, this would make a matrix of 36 MB."""
    tall, wide = tt.ones((3000, 2)), tt.ones((2, 3000))
    with tt.use_kernels("numpy"):
        tracemalloc.start()
        result = tt.einsum("ij,jk,kl->il", tall, wide, tall)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1 << 20 and (result == 6000).all()


def test_words():
    x, v = tt.randn((2, 3)), tt.randn((3,))
    assert_close(tt.einsum("row col_1, col_1 -> row", x, v), x @ v)
    assert_close(tt.einsum("... width, width -> ...", x, v), x @ v)
    assert_close(tt.einsum("width, width ->", v, v), v @ v)
    assert_close(tt.einsum("ij, j -> i", x, v), x @ v)


def test_narrow_floats_are_rounded_once():
    large, small = tt.full((2, 2), 256, tt.f16), tt.full((2, 2), 1 / 256, tt.f16)
    assert tt.einsum("ij,jk,kl->il", large, large, small).tolist() == [[1024] * 2] * 2


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("ij,jk", "must have one ->"),
        ("ij,kl->il", "the index j occurs once and is not in the result"),
        ("ij,jk->ix", "the result's index x is in no operand"),
        ("ij,jk->iik", "the result has the index i twice"),
        ("ij,ij->i", r"on \(2, 3\) and \(3, 4\), the index i is both 2 and 3"),
        ("ijk,jk->i", r"operand 1 of 'ijk,jk->i' must have rank 3, got shape \(2, 3\)"),
        ("ij->i", "names 1 operands, got 2"),
        ("i(j),jk->ik", r"'\(' is not an index"),
        ("..j,jk->k", r"'\.' is not an index"),
        ("...j...,jk->...k", r"a term has \.\.\. twice"),
        ("i j,jk->ik", "a space inside a term makes all indices words"),
        (None, "the pattern must be a string"),
    ],
)
def test_bad_patterns(pattern, message):
    with pytest.raises(tt.ShapeError, match=f"einsum: .*{message}"):
        tt.einsum(pattern, tt.ones((2, 3)), tt.ones((3, 4)))
