"""Symbolic dims against plain integers."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from typedtensor.shapes.dims import UNKNOWN
from typedtensor.shapes.polynomials import MAX_WEIGHT, Floor, exact_quotient, named, same, substituted

NAMES = {name: named(name, name, None) for name in "ABC"}
leaves = st.one_of(st.sampled_from("ABC"), st.integers(1, 6))
operators = st.sampled_from([operator.add, operator.sub, operator.mul])
expressions = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(operators, inner, inner)
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, leaves)
    ),
    max_leaves=8,
)
assignments = st.fixed_dictionaries(dict.fromkeys("ABC", st.integers(1, 50)))


def evaluate(expression, values):
    if isinstance(expression, tuple):
        return expression[0](*(evaluate(part, values) for part in expression[1:]))
    return values.get(expression, expression)


def at(size, values):
    def value_of(atom):
        if isinstance(atom.source, Floor):
            return at(atom.source.dividend, values) // at(atom.source.divisor, values)
        return values[atom.label]

    return substituted(size, value_of)


@settings(max_examples=400)
@given(expressions, assignments)
def test_the_normal_form_has_the_value_of_the_expression(expression, values):
    size = evaluate(expression, NAMES)
    assert size is UNKNOWN or at(size, values) is not UNKNOWN
    assert at(size, values) == evaluate(expression, values)


@given(expressions, expressions)
def test_a_product_divides_back_exactly(first, second):
    a, b = evaluate(first, NAMES), evaluate(second, NAMES)
    if b != 0:
        assert same(exact_quotient(a * b, b), a)


@pytest.mark.parametrize("step", ["x + (x + 1) // 2", "x // B + x % C", "(x * B + 1) // (x + C)", "x * (x // 3 + 1)"])
def test_a_size_that_is_used_twice_at_each_step_is_given_up_before_it_grows_large(step):
    size = NAMES["A"]
    for _ in range(40):
        size = eval(step, {**NAMES, "x": size})
        assert len(repr(size)) < 8 * MAX_WEIGHT
    assert size is UNKNOWN


def test_equality_must_be_provable():
    a, b = NAMES["A"], NAMES["B"]
    assert (a - 2) // 2 + 1 == a // 2 == a / 2
    assert (a / b) * b == a
    assert (a // b) * b != a
    assert (a + 1) // 2 != a // 2
    assert a != b and a != 3


def test_a_size_prints_as_it_was_computed_where_that_is_shorter():
    a, b = NAMES["A"], NAMES["B"]
    assert repr(16 * ((a - 2) * (b - 2))) == "16*(A-2)*(B-2)"
    assert repr((a + b) + (a - b)) == "2*A"
    assert same(((a + 1) * (b + 1)) // NAMES["C"], (a * b + a + b + 1) // NAMES["C"])
