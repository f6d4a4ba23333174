from dataclasses import dataclass

import pytest

import typedtensor as tt


def test_rows_stay_together_and_each_pass_has_its_own_order():
    tt.seed(0)
    x, y = tt.arange(22).reshape((11, 2)), 2 * tt.arange(11)
    passes = []
    for _ in range(2):
        batches = list(tt.batches(x, y, size=4))
        assert [(a.shape, b.shape) for a, b in batches] == [((4, 2), (4,))] * 2
        assert all(a[:, 0].tolist() == b.tolist() for a, b in batches)
        passes.append([row for _, b in batches for row in b.tolist()])
    assert len(set(passes[0])) == 8
    assert passes[0] != passes[1]


def test_a_dataclass_gives_dataclasses():
    @dataclass(frozen=True)
    class Rollout:
        states: tt.Tensor
        extras: dict
        name: str

    data = Rollout(tt.arange(12).reshape((6, 2)), {"first": 2 * tt.arange(6)}, "run")
    batches = list(tt.batches(data, size=3))
    assert [(type(each), each.states.shape, each.name) for each in batches] == [(Rollout, (3, 2), "run")] * 2
    assert all(each.states[:, 0].tolist() == each.extras["first"].tolist() for each in batches)
    data.extras["array"] = tt.arange(6).numpy()
    with pytest.raises(tt.DTypeError, match="ndarray"):
        tt.batches(data, size=3)


def test_keep_last_covers_every_row_once():
    batches = [rows.tolist() for (rows,) in tt.batches(tt.arange(7), size=3, keep_last=True)]
    assert list(map(len, batches)) == [3, 3, 1]
    assert sorted(row for batch in batches for row in batch) == list(range(7))


@pytest.mark.parametrize(
    ("shapes", "size", "message"),
    [
        ([(4, 2), (5,)], 2, r"same number of rows, got \(4, 2\) and \(5\)"),
        ([()], 1, "same number of rows"),
        ([(4,)], 0, "size must be at least 1"),
        ([(4,)], 5, "4 rows do not fill one batch of 5"),
    ],
)
def test_mistakes_are_raised_before_the_first_batch(shapes, size, message):
    with pytest.raises(tt.ShapeError, match=message):
        tt.batches(*map(tt.zeros, shapes), size=size)
