"""The encoder with named axes, on random weights. tests/parity has it on the published ones."""

from pathlib import Path

import pytest

import typedtensor as tt
from typecheck import run
from typedtensor.testing import assert_close, check_ignores, check_independent

pytest.importorskip("tokenizers")

from examples import minilm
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
        assert_close(vectors.norm(axis=Width), [1, 1, 1])
        assert_close(model(tokens[:1, :1], real[:1, :1]), vectors[:1], atol=1e-5)
        check_independent(model, tokens, real)
        check_ignores(model, tokens, real)


# Each bug as the right text, the wrong one, and what mypy says of it.
PLANTED = {
    "a_mask_on_the_query_axis": ("~real.rename(Time, Keys)", "~real", "tuple[Rows, Time]"),
    "a_mask_turned_onto_the_queries": (
        "padding.align_to(scores)",
        "padding[:, None, :, None]",
        "two names never match",
    ),
    "heads_swapped_with_time": (
        "(rows, time, self.heads, self.head_width).transpose(Time, Heads)",
        "(rows, self.heads, time, self.head_width)",
        "[reshape-order]",
    ),
    "heads_not_swapped_back": ("(weights @ values).transpose(Heads, Time)", "weights @ values", "[reshape-order]"),
    "a_softmax_over_the_batch": (".softmax(Keys)", ".softmax(0)", "[batch-mixing]"),
    "a_mean_over_the_wrong_axis": ("(x * counted).sum(Time)", "(x * counted).sum(Width)", "has no axis named Width"),
}


def test_mypy_reports_each_planted_bug(tmp_path, mypy_folder):
    pytest.importorskip("mypy")
    source = Path(minilm.__file__).read_text(encoding="utf-8")
    paths = {name: tmp_path.resolve() / f"{name}.py" for name in PLANTED}
    for name, (right, wrong, _) in PLANTED.items():
        assert source.count(right) == 1
        paths[name].write_text(source.replace(right, wrong), encoding="utf-8")
    reports = run.reported(list(paths.values()), mypy_folder)
    for name, (_, _, words) in PLANTED.items():
        (message,) = [each for (path, _), messages in reports.items() if path == paths[name] for each in messages]
        assert words in message
