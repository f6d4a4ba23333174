"""Types in mypy's messages, respelled."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from typedtensor.cli.check.messages import readable

FULL = "typedtensor.core.tensor.Tensor[tuple[{}], typedtensor.shapes.dtypes.f32]"
CARRIERS = "typedtensor.shapes.carriers"


@pytest.mark.parametrize(
    ("printed", "wanted"),
    [
        ("Tensor[tuple[B, Mul[Literal[2], T]], f32]", "Tensor[(B, 2*T), f32]"),
        ("Tensor[tuple[()], E]", "Tensor[(), E]"),
        ("Tensor[tuple[Literal[3]?], Any]", "Tensor[(3), Any]"),
        ("Tensor[tuple[*Lead, Literal[3, 4]], f32]", "Tensor[(*Lead, 3 | 4), f32]"),
        ("Sparse[tuple[Any, ...], E]", "Sparse[(Any, ...), E]"),
        ("Tensor[tuple[FloorDiv[Add[B, Literal[1]], Literal[2]]], f32]", "Tensor[((B+1)//2), f32]"),
        ("Tensor[tuple[Deferred[Literal['Mul'], Deferred[Literal['Add'], A, B], C]], f32]", "Tensor[((A+B)*C), f32]"),
        ("Tensor[Applied[Literal['ReplaceDim'], tuple[S, tuple[N]]], f32]", "Tensor[ReplaceDim[S, (N)], f32]"),
        ("Tensor[tuple[Applied[Literal['signals.Half'], tuple[T, Literal[2]]]], f32]", "Tensor[(Half[T, 2]), f32]"),
        (FULL.format(f"model.Rows, {CARRIERS}.Div[D, H], {CARRIERS}.BATCH"), "Tensor[(model.Rows, D/H, BATCH), f32]"),
        (
            "Callable[[Tensor[tuple[B], f32], int], tuple[Tensor[tuple[B, B], i64] | None, Literal[1]]]",
            "Callable[[Tensor[(B), f32], int], tuple[Tensor[(B, B), i64] | None, Literal[1]]]",
        ),
        ("def [B: Literal[0] | int] f(x: Tensor[tuple[B], f32])", "def [B: Literal[0] | int] f(x: Tensor[(B), f32])"),
        ("list[Linear[Literal[3], Mul[Literal[4], D], f32]]", "list[Linear[3, 4*D, f32]]"),
        ("tuple[B, Sub[T, Literal[1]]]", "tuple[B, T-1]"),
    ],
)
def test_types_are_respelled_in_errors_and_notes(printed, wanted):
    for line in ('a.py:1: error: got "{0}", expected "{0}"  [arg-type]', "a.py:1: note:     {0}"):
        assert readable(line.format(printed)) == line.format(wanted)


@pytest.mark.parametrize(
    "message",
    [
        'a.py:1: error: got "Literal[\'Tensor[tuple[B], f32]\']" and "tuple[Literal[1], str]"  [assignment]',
        'a.py:1: error: Module "typedtensor.nn.linear" has no attribute "x"  [attr-defined]',
        "a.py:1: error: write pad[:, None,None, :] or x[()], as in [0, 3)  [shape]",
        "a[1].py:1: error: '[' was never closed  [syntax]",
        "    x: Tensor[tuple[B, T], f32] = quoted_source",
    ],
)
def test_other_text_stays(message):
    assert readable(message) == message


SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "FloorDiv": "//"}


def joined(name, left, right):
    return f"{name}[{left[0]}, {right[0]}]", f"({left[1]}){SIGNS[name]}({right[1]})"


@given(
    st.recursive(
        st.sampled_from([("A", "A"), ("B", "B"), ("C", "C")]),
        lambda operands: st.builds(joined, st.sampled_from(list(SIGNS)), operands, operands),
        max_leaves=6,
    )
)
def test_brackets_keep_the_value(dim):
    def value(text):
        try:
            return eval(text, {"A": Fraction(1009), "B": Fraction(37), "C": Fraction(5)})
        except ZeroDivisionError:
            return None

    assert value(readable(dim[0])) == pytest.approx(value(dim[1]))
