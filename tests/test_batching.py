import collections
import pickle
import threading
from dataclasses import dataclass

import numpy as np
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


def test_each_loop_is_a_new_pass_and_an_ordered_one_has_every_row():
    shuffled, ordered = (tt.batches(tt.arange(50), size=8, shuffle=shuffle) for shuffle in (True, False))
    first, second = ([rows.tolist() for (rows,) in shuffled] for _ in range(2))
    assert (len(first), len(second), len(shuffled), first != second) == (6, 6, 6, True)
    assert (len(ordered), [row for (rows,) in ordered for row in rows.tolist()]) == (7, list(range(50)))
    assert len(tt.batches(tt.arange(50), size=8, shuffle=False, keep_last=False)) == 6


@pytest.mark.parametrize("shuffle", [True, False])
def test_lists_are_cut_in_step(shuffle):
    rows = tt.arange(40)
    data = {"x": rows, "text": list(map(str, range(40))), "ragged": [tt.ones((n,)) for n in range(40)]}
    data |= {"zipped": tuple(range(40)), "views": [rows + 1, rows + 2], "classes": ("cat", "dog")}
    for batch in tt.batches(data, size=16, shuffle=shuffle):
        x = batch["x"].tolist()
        assert x == list(map(int, batch["text"])) == list(map(len, batch["ragged"])) == list(batch["zipped"])
        assert (x, batch["classes"]) == ((batch["views"][1] - 2).tolist(), ("cat", "dog"))
    with pytest.raises(tt.ShapeError, match=r"\['text'\] has 39 items for 40 rows"):
        tt.batches(data | {"text": data["text"][1:]}, size=16)


class Items:
    def __init__(self, read, count=10):
        self.read, self.count = read, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.read(index)


def test_a_datasets_items_are_stacked_field_by_field():
    reused = np.zeros(2, np.uint8)

    def read(index):
        reused[:] = index
        fields = {"image": reused, "label": index, "weight": index / 2, "name": f"{index}.png", "t": [1, 2, 3]}
        return dict(reversed(fields.items())) if index % 2 else fields

    first, *_, last = tt.batches(Items(read), size=4, shuffle=False)
    assert (first["image"].tolist(), first["image"].dtype) == ([[n, n] for n in range(4)], tt.u8)
    assert (last["label"].tolist(), last["label"].dtype, last["weight"].dtype) == ([8, 9], tt.i64, tt.f32)
    assert (last["name"], last["t"].shape) == (["8.png", "9.png"], (2, 3))


def test_items_may_be_other_libraries_mappings_and_arrays():
    class Foreign:
        def __dlpack__(self): ...

        def __array__(self, dtype=None, copy=None):
            return np.ones(3, ">f4")

    def read(index):
        return collections.UserDict(ids=[np.int64(index), 7], words=["a"] * index, image=Foreign())

    (batch,) = tt.batches(Items(read, 3), size=3, shuffle=False)
    assert (batch["ids"].tolist(), batch["image"].shape) == ([[0, 7], [1, 7], [2, 7]], (3, 3))
    assert batch["words"] == [[], ["a"], ["a", "a"]]


def test_batches_can_be_pickled():
    loader = pickle.loads(pickle.dumps(tt.batches(tt.arange(3), size=2, shuffle=False)))
    assert [rows.tolist() for (rows,) in loader] == [[0, 1], [2]]


def test_batches_repeat_from_the_seed_on_any_number_of_workers():
    def run(workers):
        tt.seed(3)
        loader = tt.batches(Items(lambda index: (index, tt.rand(()))), size=3, workers=workers)
        return [(rows.tolist(), noise.tolist(), tt.rand(()).item()) for _ in range(2) for rows, noise in loader]

    alone = run(0)
    assert alone == run(1) == run(4)
    assert len({each for _, noise, _ in alone for each in noise}) == 18


def test_workers_read_side_by_side_and_only_a_little_ahead():
    both, read = threading.Barrier(2, timeout=10), []
    passing = iter(
        tt.batches(
            Items(lambda n: (read.append(n), n < 2 and both.wait(), n)[2], 1000), size=2, workers=2, shuffle=False
        )
    )
    assert next(passing).tolist() == [0, 1]
    passing.close()
    for thread in threading.enumerate():
        if thread.name.startswith("typedtensor-batches"):
            thread.join(10)
    assert len(read) <= 6


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("odd", "error", "message"),
    [
        (lambda: {}["gone"], KeyError, "item 7 of the dataset raised KeyError"),
        (lambda: next(iter(())), RuntimeError, "item 7 of the dataset raised StopIteration"),
        (lambda: b"\xff".decode(), RuntimeError, "item 7 of the dataset raised UnicodeDecodeError"),
        (lambda: (tt.ones((3,)), 0), tt.ShapeError, r"item 7 is \(3\) at \[0\], but item 0 is \(2\)"),
        (lambda: (tt.arange(2), 0), tt.DTypeError, r"item 7 is i64 at \[0\], but item 0 is f32"),
        (lambda: None, tt.ShapeError, "item 7 has the fields itself"),
    ],
)
def test_a_bad_item_is_reported_with_its_index(odd, error, message, workers):
    dataset = Items(lambda index: odd() if index == 7 else (tt.ones((2,)), 0), 8)
    with pytest.raises(error, match=message):
        list(tt.batches(dataset, size=7, shuffle=False, workers=workers))


@pytest.mark.parametrize("column", [range(6), collections.deque(range(6))])
def test_any_sequence_in_a_record_is_cut_in_step(column):
    for batch in tt.batches({"x": tt.arange(6), "row": column}, size=2):
        assert list(batch["row"]) == batch["x"].tolist()
