"""tt.checked, and jaxtyping on our tensors."""

import copy
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from typing import Annotated, Any, Generic, NewType, TypeVar, TypeVarTuple
from typing import Literal as L

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import Dim, DTypeError, Rank1, Rank2, ShapeError, Sparse, Tensor, f32, f64, i64

B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Dim)
S = TypeVar("S", bound=tt.Shape)
Index = TypeVar("Index", bound=tt.Shape)
E = TypeVar("E", bound=tt.Floating)
Lead = TypeVarTuple("Lead")
Batch = NewType("Batch", int)


def zeros(*shape):
    return tt.zeros(shape)


def accepting(annotation, value):
    @tt.checked
    def function(x: annotation): ...

    function(value)


@tt.checked
def chosen(q: Tensor[Rank2[B, L[6]], f32], action: Tensor[Rank1[B], i64]) -> Tensor[Rank1[B], f32]:
    """Pick."""
    return q.select(action)


def test_a_dim_binds_across_arguments_and_afresh_at_each_call():
    for rows in (5, 3, 5):
        assert chosen(zeros(rows, 6), action=tt.zeros((rows,), i64)).shape == (rows,)
    for _ in range(2):
        with pytest.raises(ShapeError) as caught:
            chosen(zeros(5, 6), tt.zeros((7,), i64))
        assert str(caught.value) == (
            "chosen: argument action has shape (7), expected (B), where B is 5 from argument q of shape (5, 6)"
        )
    assert (chosen.__name__, chosen.__doc__) == ("chosen", "Pick.")


def test_the_result_is_checked_at_every_call():
    @tt.checked
    def shrink(x: Tensor[Rank1[B], f32], by: int) -> Tensor[Rank1[B], f32]:
        return x[by:]

    shrink(zeros(4), 0)
    with pytest.raises(ShapeError, match=r"the result has shape \(3\), expected \(B\), where B is 4"):
        shrink(zeros(4), 1)


INDICES = tt.zeros((2, 1), i64)
Row = Tensor[Rank1[B], f32]
CASES = [
    (Tensor[Rank2[L[2], L[3]], f32], zeros(2, 3), zeros(3, 2), ShapeError),
    (Tensor[Rank2[int, Any], f32], zeros(4, 9), zeros(4), ShapeError),
    (Tensor[tt.Rank0, f32], zeros(), zeros(1), ShapeError),
    (Tensor[Rank1[L[2, 3]], f32], zeros(3), zeros(4), ShapeError),
    (Tensor[Rank1[B] | Rank2[B, B], f32], zeros(3, 3), zeros(3, 2), ShapeError),
    (Tensor[Rank2[Batch, Batch], f32], zeros(3, 3), zeros(3, 2), ShapeError),
    (Tensor[Rank2[tt.Mul[B, L[2]], B], f32], zeros(6, 3), zeros(5, 3), ShapeError),
    (Tensor[Rank2[B, tt.Div[B, L[2]]], f32], zeros(6, 3), zeros(7, 3), ShapeError),
    (Tensor[Rank2[B, tt.Add[tt.FloorDiv[B, L[2]], L[1]]], f32], zeros(7, 4), zeros(7, 3), ShapeError),
    (Tensor[tuple[*Lead, L[3]], f32], zeros(1, 2, 3), zeros(3, 2), ShapeError),
    (Tensor[tuple[L[2], *tuple[int, ...]], f32], zeros(2), zeros(), ShapeError),
    (Tensor[Any, f32], zeros(2), tt.zeros((2,), f64), DTypeError),
    (Tensor[Any, E], tt.zeros((2,), f64), tt.arange(2), DTypeError),
    (Tensor[Any, f32 | f64], zeros(2), tt.arange(2), DTypeError),
    (Tensor, zeros(2), np.zeros(2), DTypeError),
    (Annotated[Tensor[Rank1[L[2]]], "note"], zeros(2), zeros(3), ShapeError),
    ("Tensor[Rank1[L[2]], f32]", zeros(2), zeros(3), ShapeError),
    (list["Row[B]"], [zeros(2), zeros(2)], [zeros(2), zeros(3)], ShapeError),
    (Sequence[Row[B]], (zeros(2),), (zeros(2), zeros(3)), ShapeError),
    (tuple[Row[B], ...], (), (zeros(2), zeros(3)), ShapeError),
    (tuple[Row[B], str, Row[D]], (zeros(2), "", zeros(3)), (zeros(2), ""), ShapeError),
    (tuple[Tensor[S, E], Tensor[S, E]], (zeros(2, 1), zeros(2, 1)), (zeros(2, 1), zeros(2)), ShapeError),
    (tuple[Tensor[S, E], Tensor[S, E]], (zeros(), zeros()), (zeros(), tt.zeros((), f64)), DTypeError),
    (Mapping[str, Row[B]], {"a": zeros(1)}, {"a": zeros(1), "b": zeros(2)}, ShapeError),
    (Row[L[2]] | None, None, zeros(3), ShapeError),
    (Row[L[2]] | None, zeros(2), "text", DTypeError),
    (Row[L[2]] | float, 1, zeros(3), ShapeError),
    (Sparse[Rank2[B, L[8]], f64], Sparse(INDICES, 8), Sparse(INDICES, 9), ShapeError),
    (Sparse[Any, f32], Sparse(INDICES, 8, zeros(2, 1)), Sparse(INDICES, 8, tt.zeros((2, 1), f64)), DTypeError),
]


@pytest.mark.parametrize(("annotation", "good", "bad", "error"), CASES, ids=range(len(CASES)))
def test_each_kind_of_annotation(annotation, good, bad, error):
    accepting(annotation, good)
    with pytest.raises(error, match="argument x"):
        accepting(annotation, bad)


def test_shape_functions_run_the_ops_rules():
    @tt.checked
    def pick(x: Tensor[S, E], index: Tensor[Index, i64], right: bool) -> Tensor[tt.RemoveDim[S, Index], E]:
        return x.select(index) if right else x

    assert pick(zeros(2, 3, 4), tt.zeros((2,), i64), True).shape == (2, 4)
    with pytest.raises(ShapeError, match=r"has shape \(2, 3, 4\).*RemoveDim\[S, Index\] is \(2, 4\)"):
        pick(zeros(2, 3, 4), tt.zeros((2,), i64), False)


def test_sizes_shapes_and_dtypes_passed_as_arguments_bind():
    @tt.checked
    def make(n: B, shape: Rank1[D], dtype: type[E] = f32) -> Tensor[Rank2[B, D], E]:
        return zeros(2, 3)

    make(2, (3,))
    for arguments, error in [((4, (3,)), ShapeError), ((2, (4,)), ShapeError), ((2, (3,), f64), DTypeError)]:
        with pytest.raises(error, match="the result"):
            make(*arguments)


def test_names_that_are_not_dims_and_unknown_annotations_are_left_alone():
    @tt.checked
    def add(a: Batch, b: Batch, other: "NotImported" = None) -> Batch:  # noqa: F821
        return a + b

    assert add(1, 2) == 3
    with pytest.raises(TypeError, match=r"cannot evaluate .*Missing"):
        accepting("Tensor[Missing, f32]", zeros(2))


def test_star_arguments_and_local_names_in_strings():
    N = TypeVar("N", bound=Dim)

    @tt.checked
    def join(*rows: "Row[N]", **named: "Row[N]"): ...

    join(zeros(2), zeros(2), a=zeros(2))
    with pytest.raises(ShapeError, match=r"rows\[1\]"):
        join(zeros(2), zeros(3))
    with pytest.raises(ShapeError, match=r"named\['a'\]"):
        join(zeros(2), zeros(2), a=zeros(3))


class Scale(tt.nn.Module, Generic[D]):
    @tt.checked
    def __init__(self, width: D) -> None:
        super().__init__()
        self.weight = tt.nn.parameter(tt.ones((1,)))

    @tt.checked
    def __call__(self, x: Tensor[Rank2[B, D], f32]) -> Tensor[Rank2[B, D], f32]:
        return x * self.weight

    @tt.checked
    @staticmethod
    def square(x: Tensor[Rank2[B, B], f32]) -> None: ...


class Child(Scale[B]):
    @tt.checked
    def row(self, x: Row[B]) -> None: ...


class Fixed(Scale[L[4]]):
    pass


def test_a_class_binds_its_dims_for_each_instance():
    small, large = Scale(3), Scale(8)
    large(zeros(2, 8))
    for layer in (small, copy.deepcopy(small), pickle.loads(pickle.dumps(small))):
        layer(zeros(5, 3))
        with pytest.raises(ShapeError, match=r"Scale.__call__: .*\(2, 8\).* D is 3 for this Scale"):
            layer(zeros(2, 8))
    assert list(small.state_dict()) == ["weight"]
    with pytest.raises(ShapeError):
        small.square(zeros(2, 3))


def test_class_dims_pass_between_a_class_and_its_base():
    Child(3).row(zeros(3))
    with pytest.raises(ShapeError, match="B is 3 for this Child"):
        Child(3).row(zeros(4))
    Fixed(4)
    with pytest.raises(ShapeError, match="argument width is 5"):
        Fixed(5)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the syntax of Python 3.12")
def test_type_parameter_syntax():
    names = dict(globals())
    exec(
        "type Square[N: Dim] = Tensor[Rank2[N, N], f32]\n"
        "@tt.checked\n"
        "def f[M: Dim](x: Square[M], y: 'Tensor[Rank1[M], f32]'): ...",
        names,
    )
    names["f"](zeros(2, 2), zeros(2))
    with pytest.raises(ShapeError, match="M is 2"):
        names["f"](zeros(2, 2), zeros(3))


def test_it_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("TYPEDTENSOR_CHECKED", "0")
    assert tt.checked(zeros) is zeros


def test_misuse_is_named():
    with pytest.raises(TypeError, match="decorate each method"):
        tt.checked(Scale)
    with pytest.raises(TypeError, match=r"chosen\(\) missing .*action"):
        chosen(zeros(5, 6))


def test_jaxtyping_and_beartype_work_on_our_tensors():
    jaxtyping, beartype = pytest.importorskip("jaxtyping"), pytest.importorskip("beartype")
    Matrix, Labels = jaxtyping.Float[Tensor, "b n"], jaxtyping.Int[Tensor, "b"]

    @jaxtyping.jaxtyped(typechecker=beartype.beartype)
    def pick(q: Matrix, action: Labels) -> jaxtyping.Float32[Tensor, "b"]:  # noqa: F821
        return q.select(action)

    assert pick(zeros(5, 6), tt.zeros((5,), i64)).shape == (5,)
    for action in (tt.zeros((7,), i64), zeros(5)):
        with pytest.raises(jaxtyping.TypeCheckError):
            pick(zeros(5, 6), action)

    @beartype.beartype
    def ours(x: Tensor[Rank2[B, tt.Mul[B, L[2]]], f32]) -> Tensor[tt.RemoveDim[S, Index], f32]:
        return x

    assert ours(zeros(1, 2)).shape == (1, 2)


@tt.checked
@dataclass(frozen=True, slots=True)
class Examples(Generic[B, E]):
    inputs: "Tensor[Rank2[B, L[3]], E]"
    labels: Tensor[Rank1[B], i64]
    weights: Tensor[Rank1[B], f32] | None = None
    scale: Tensor[Rank1[L[1]], f32] = field(default_factory=lambda: zeros(1))
    name: str = ""

    @tt.checked
    def weigh(self, weights: Tensor[Rank1[B], f32]) -> None:
        pass


def labels(count):
    return tt.zeros((count,), i64)


def test_a_dataclass_is_checked_when_it_is_made():
    made = Examples(zeros(4, 3), labels(4))
    assert pickle.loads(pickle.dumps(made)).labels.shape == replace(made, weights=zeros(4)).weights.shape
    with pytest.raises(ShapeError, match=r"Examples: field labels has shape \(5\).*B is 4 from field inputs"):
        Examples(zeros(4, 3), labels(5))
    with pytest.raises(ShapeError, match="field weights"):
        replace(made, weights=zeros(1))
    with pytest.raises(DTypeError, match="field labels has dtype f32"):
        Examples(zeros(4, 3), labels=zeros(4))


def test_a_dataclass_binds_the_dims_of_its_methods_and_of_functions_that_take_it():
    @tt.checked
    def loss(batch: Examples[D, f32], outputs: Tensor[Rank1[D], f32]) -> None:
        batch.weigh(outputs)

    four, five = (Examples(zeros(count, 3), labels(count)) for count in (4, 5))
    loss(four, zeros(4))
    with pytest.raises(ShapeError, match="D is 5 from argument batch"):
        loss(five, zeros(4))
    with pytest.raises(ShapeError, match="argument weights"):
        five.weigh(zeros(4))
    with pytest.raises(DTypeError, match="argument batch has E = f64"):
        loss(Examples(zeros(4, 3).astype(f64), labels(4)), zeros(4))


def test_inherited_and_derived_fields_are_checked():
    @dataclass
    class Base(Generic[B]):
        inputs: Tensor[Rank1[B], f32]

    @tt.checked
    @dataclass
    class Derived(Base[D], Generic[B, D]):
        extra: InitVar[int]
        table: Tensor[Rank2[B, D], f32] = field(init=False)

        def __post_init__(self, extra):
            self.table = zeros(7, len(self.inputs) + extra)

    assert vars(Derived(zeros(2), 0)).keys() == {"inputs", "table"}
    with pytest.raises(ShapeError, match=r"field table has shape \(7, 3\)"):
        Derived(zeros(2), 1)
