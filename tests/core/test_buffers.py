"""Copies and in-place writes."""

import gc
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import typedtensor as tt

RANGES = st.tuples(st.integers(0, 6), st.integers(0, 6), st.integers(0, 6)).filter(lambda r: max(r[:2]) + r[2] <= 6)


def test_clear_and_write_reach_every_view(any_device):
    x = tt.ones((2, 3), device=any_device)
    column = x.transpose(0, 1)[1]
    column.write([5, 6])
    assert x.tolist() == [[1, 5, 1], [1, 6, 1]]
    x[0].clear()
    assert column.tolist() == [0, 6]
    x.write(np.arange(6, dtype="float32").reshape(2, 3))
    x.write(x[::-1])
    assert x.tolist() == [[3, 4, 5], [0, 1, 2]]


def test_copies_are_independent(any_device):
    x = tt.arange(4, device=any_device)
    copies = x.clone(), x.copy_slice(slice(None)), x.tile(1, 0), tt.tensor(x), tt.concat([x]), x.clamp(), x**1
    x.clear()
    assert [copy.tolist() for copy in copies] == [[0, 1, 2, 3]] * len(copies)


@given(ranges=st.lists(RANGES, max_size=4))
def test_overlapping_ranges_copy_in_order(any_device, ranges):
    x, expected = tt.arange(6, device=any_device), list(range(6))
    pairs = [(slice(a, a + length), slice(b, b + length)) for a, b, length in ranges]
    x.copy_slice_all(x, iter(pairs))
    for read, written in pairs:
        expected[written] = expected[read]
    assert x.tolist() == expected


def test_many_ranges_leave_nothing_behind():
    x, dest = tt.arange(600), tt.zeros((600,), tt.i64)

    def objects_after(count):
        x.copy_slice_all(dest, [(slice(at, at + 1), slice(599 - at, 600 - at)) for at in range(count)])
        gc.collect()
        return sys.getallocatedblocks()

    before = objects_after(600)
    assert objects_after(599) - before < 600
    assert dest.tolist() == x.tolist()[::-1]


def test_open_ends(any_device):
    source, dest = tt.arange(3, device=any_device), tt.full((5,), 9, tt.i64, any_device)
    source.copy_slice_to(slice(None, 2), dest, slice(3, None))
    assert dest.tolist() == [9, 9, 9, 0, 1]
    assert source.copy_slice(slice(3, None)).shape == (0,)


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        (slice(2, 1), IndexError),
        (slice(-1, None), IndexError),
        (slice(0, 5), IndexError),
        (slice(5, None), IndexError),
        (slice(0, 2, 1), tt.ShapeError),
        (slice(0.0, 1), tt.ShapeError),
        (1, tt.ShapeError),
    ],
)
def test_a_bad_range_changes_nothing(rows, error):
    source, dest = tt.ones((4,)), tt.zeros((4,))
    with pytest.raises(error, match="copy_slice: "):
        source.copy_slice(rows)
    with pytest.raises(error, match="copy_slice_to: "):
        source.copy_slice_to(slice(0, 1), dest, rows)
    with pytest.raises(error, match="copy_slice_all: "):
        source.copy_slice_all(dest, [(slice(0, 1), slice(0, 1)), (rows, rows)])
    assert dest.tolist() == [0] * 4


def test_lengths_shapes_and_dtypes_must_match():
    x = tt.zeros((3, 2))
    with pytest.raises(tt.ShapeError, match="2 rows and the destination range 1"):
        x.copy_slice_to(slice(0, 2), x, slice(0, 1))
    for data in ([1, 2], 1.0, tt.zeros((1, 2)), [[1, 2], [3], [4, 5]]):
        with pytest.raises(tt.ShapeError, match="write: "):
            x.write(data)
    with pytest.raises(tt.DTypeError, match="write: "):
        x.write(tt.zeros((3, 2), tt.f64))
    with pytest.raises(tt.DTypeError, match="write: "):
        tt.arange(1).write([0.5])
    with pytest.raises(OverflowError, match="write: "):
        tt.arange(1, tt.u8).write([256])


def test_broadcast_views_refuse_writes(any_device):
    x = tt.ones((2,), device=any_device)
    for view in (x.broadcast_to((3, 2)), x.sum().broadcast_to((3,))):
        with pytest.raises(ValueError, match="broadcast view"):
            view.clear()


def test_read_only_memory_refuses_writes():
    with pytest.raises(ValueError, match="read-only"):
        tt.from_numpy(np.frombuffer(bytes(8))).clear()


def test_augmented_assignment_rebinds():
    x = y = tt.ones((1,))
    x += 1
    assert (x.item(), y.item()) == (2, 1)


WRITES = {
    "itself": lambda x: x.clear(),
    "slice": lambda x: x[0].write([7, 7]),
    "transpose": lambda x: x.transpose(0, 1)[1:].clear(),
    "reshape": lambda x: x.reshape((4,)).clear(),
    "detached": lambda x: x.detach().clear(),
    "range": lambda x: tt.ones_like(x).copy_slice_to(slice(0, 1), x, slice(1, 2)),
    "closure": lambda x: tt.add_unary_grad(x, x, x, lambda v: v),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_backward_notices_a_write_to_data_that_it_needs(any_device, write):
    x = tt.ones((2, 2), device=any_device)
    needs_it, does_not = x.trace()[::-1].square().sum(), (x.trace() + 1).sum()
    write(x)
    with pytest.raises(RuntimeError, match="written in place"):
        needs_it.backward()
    assert does_not.backward()[x].tolist() == [[1, 1], [1, 1]]
    assert x.trace().square().sum().backward()[x].tolist() == (2 * x).tolist()


def test_backward_notices_writes_to_outputs_and_indices():
    x, index = tt.ones((2,)).trace(), tt.arange(2)
    y, picked = x.exp(), x.gather(index)
    y.detach().clear()
    index.clear()
    for result in (y, picked):
        with pytest.raises(RuntimeError, match="written in place"):
            result.sum().backward()
