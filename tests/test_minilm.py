"""The encoder with named axes, on random weights. tests/parity has it on the published ones."""

import pytest

import typedtensor as tt
from typedtensor.testing import assert_close, check_ignores, check_independent

pytest.importorskip("tokenizers")

from examples.minilm import Config, Encoder, Rows, Time, Width

SMALL = Config(vocabulary=11, positions=8, width=8, heads=2, hidden=12, depth=2)


def batch(rows, time):
    shape = Rows(rows), Time(time)
    real = tt.arange(time).unsqueeze(0) <= tt.arange(rows).unsqueeze(1)
    return tt.randint(SMALL.vocabulary, shape), real.as_shape(shape)


def test_a_sentence_sees_neither_padding_nor_the_others():
    model, (tokens, real) = Encoder(SMALL), batch(3, 5)
    with tt.use_kernels("numpy"):
        vectors = model(tokens, real)
        assert list(map(type, vectors.shape)) == [Rows, Width]
        assert_close(vectors.norm(Width), [1, 1, 1])
        assert_close(model(tokens[:1, :1], real[:1, :1]), vectors[:1], atol=1e-5)
        check_independent(model, tokens, real)
        check_ignores(model, tokens, real)
