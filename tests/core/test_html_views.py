"""What a notebook shows for a tensor and for a model."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn

MARKUP = '<img src="x" onerror="alert(1)"> & $x$'


def view(value):
    """The paragraphs, and the table's rows."""
    page = ElementTree.fromstring(f"<div>{value._repr_html_()}</div>")
    assert {each.tag for each in page.iter()} <= {"div", "p", "code", "table", "thead", "tbody", "tr", "th", "td"}
    rows = [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]
    return ["".join(each.itertext()) for each in page.iter("p")], rows


def test_a_large_tensor_shows_the_corners_of_its_first_matrix(any_device):
    array = np.arange(2 * 40 * 30).reshape(2, 40, 30)
    (facts,), (header, *rows) = view(tt.from_numpy(array).to(any_device).transpose(1, 2))
    assert facts.startswith("Tensor (2, 30, 40) i64 on ") and facts.endswith("at [0, :, :]")
    assert header == ["", *"01234…", "35", "36", "37", "38", "39"]
    assert rows[5] == ["…"] * 12
    for label, *cells in rows[:5] + rows[6:]:
        assert cells == ["…" if column == "…" else str(array[0, int(column), int(label)]) for column in header[1:]]


@pytest.mark.parametrize(
    ("make", "cells"),
    [
        (lambda: tt.tensor(1 / 3), [["0", "0.33333"]]),
        (lambda: tt.tensor([True, False]), [["0", "True", "False"]]),
        (lambda: tt.tensor([1.5, float("nan")]).astype(tt.bf16), [["0", "1.5", "nan"]]),
        (lambda: tt.zeros((0, 2, 3)), []),
        (lambda: tt.zeros((2, 3), device="meta"), []),
    ],
)
def test_small_tensors_and_those_with_no_values(make, cells):
    assert view(make())[1][1:] == cells


def test_a_parameter_that_is_yet_to_be_loaded_shows_its_repr():
    with nn.skip_init():
        weight = nn.Linear(2, 3).weight
    assert view(weight) == ([repr(weight)], [])


def test_names_in_a_summary_stay_text():
    class Model(nn.Module):
        def __init__(self):
            self.heads = {MARKUP: nn.Linear(3, 2)}

        def __call__(self, x):
            return self.heads[MARKUP](x)

    Model.__name__ = MARKUP
    summary = Model().summary(tt.ones((5, 3)))
    notes, (header, whole, head) = view(summary)
    assert (notes, header) == (["8 parameters"], ["Name", "Layer", "Output", "Parameters"])
    assert (MARKUP in whole[1], head[0], head[2:]) == (True, f"heads.{MARKUP}", ["(5, 2)", "8"])
    assert view(Model())[1] == [row[:2] + row[3:] for row in (header, whole, head)]
    assert pickle.loads(pickle.dumps(summary)) == summary
