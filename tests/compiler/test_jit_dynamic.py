"""`dynamic=True`: one trace for all sizes, and the right answer for code that looks at one."""

import dataclasses
import math
import warnings
from typing import Generic, TypeVar, TypeVarTuple
from typing import Literal as L

import pytest
from hypothesis import given
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor import Dim, Mul, Rank1, Rank2, Rank3, Shape, Tensor, f32, f64, i64, nn, optim
from typedtensor.shapes.varying import Sizes, slice_range
from typedtensor.testing import assert_close

B = TypeVar("B", bound=Dim)
T = TypeVar("T", bound=Dim)
S = TypeVar("S", bound=Shape)
Lead = TypeVarTuple("Lead")

# They meet each other and the sizes of the weights, which must not matter.
SIZES = [(3, 5), (2, 7), (4, 4), (8, 2), (2, 8), (5, 19)]


class Rows(tt.BatchAxis): ...


class Time(tt.Axis): ...


def traces_over(function, inputs):
    """How often `function` is traced for these arguments, each of which must give what it gives eagerly."""

    def counted(x: Tensor[Rank2[B, T], f64]):
        return function(x)

    compiled = tt.jit(counted, dynamic=True)
    for x in inputs:
        tt.seed(1)
        expected = function(x)
        tt.seed(1)
        result = compiled(x)
        if isinstance(expected, Tensor):
            assert_close(result, expected)
        else:
            assert repr(result) == repr(expected)
    return compiled.traces


def gradient(function):
    return lambda x: function(x := x.trace()).sin().sum().backward()[x]


TABLE = tt.arange(64, f64)

GENERAL = {
    "mean": lambda x: (x - x.mean(1, keepdims=True)) / x.var(),
    "numbers": lambda x: x * x.shape[1] ** -0.5 + x.size / 2 - (1 - 1 / x.shape[0]),
    "reshape": lambda x: x.reshape((-1,)).tile(2, 0).reshape((x.shape[1], 2, -1)).transpose(0, 2),
    "slices": lambda x: x[:, -1:] + x[:, ::-1] + TABLE[: x.shape[1]] + x[0] + TABLE.narrow(0, 3, x.shape[1]),
    "makers": lambda x: x + tt.arange(x.shape[1], f64) + tt.full(x.shape, x.shape[0], f64) + tt.rand(x.shape, f64),
    "products": lambda x: (x @ x.transpose(0, 1)).softmax(-1).tril() @ x,
    "joins": lambda x: tt.concat((x, x * 2), 1).split(2, 1)[1] + tt.stack((x, x)).sum(0) + x.pad(1, 1, 0)[:, :-1],
    "order": lambda x: x.sort().cumsum(1) + x.topk(2)[0].sum() + x.gather(x.argmax(0)).sum(),
    "attention": lambda x: nn.attention(*[x[..., None] * TABLE[None, None, :4] / 4] * 3, causal=True),
    "loss": lambda x: nn.cross_entropy(x, x.argmax(1)) + nn.mse_loss(x, nn.Dropout(0.5)(x)),
}


@pytest.mark.parametrize("function", GENERAL.values(), ids=GENERAL)
def test_one_trace_serves_every_size(function, kernels):
    inputs = [tt.randn(shape, f64) for shape in SIZES]
    assert traces_over(function, inputs) == traces_over(gradient(function), inputs) == 1


@pytest.mark.parametrize("name", [name for name in GENERAL if name not in ("order", "loss")])
def test_sizes_of_0_and_1(name):
    shapes = [(3, 5), (1, 5), (3, 1), (1, 1), *([] if name in ("mean", "numbers", "reshape", "slices") else [(0, 4)])]
    with tt.use_kernels("numpy"):
        traces_over(gradient(GENERAL[name]), [tt.randn(shape, f64) for shape in shapes])


PARTICULAR = {
    "branch": (lambda x: x + 1 if x.shape[1] > 4 else x - 1, 2),
    "equality": (lambda x: x + (x.shape[0] == x.shape[1]), 2),
    "shapes": (lambda x: x + (x.shape != (8, 2)), 2),
    "parity": (lambda x: x * (2 if x.shape[1] % 2 else 3), 2),
    "clamp": (lambda x: x[:, :6] * min(x.shape[0], 99), 2),
    "loop": (lambda x: sum(x[at] * at for at in range(x.shape[0])), 5),
    "lookup": (lambda x: x * {4: 2.0, 7: 3.0}.get(x.shape[1], 0.0), 6),
    "text": (lambda x: (f"{x.shape[1]}", str(x.shape)), 6),
    "maths": (lambda x: x / math.sqrt(x.shape[1]), 6),
    "data": (lambda x: x * tt.tensor(x.shape[0], f64), 12),
    "returned": (lambda x: (x.shape, x.size / 2, isinstance(x.shape[0], int)), 1),
}


@pytest.mark.parametrize(("function", "traces"), PARTICULAR.values(), ids=PARTICULAR)
def test_code_that_looks_at_a_size(function, traces):
    with tt.use_kernels("numpy"):
        assert traces_over(function, [tt.randn(shape, f64) for shape in SIZES]) <= traces


def test_a_size_that_does_not_fit_gets_the_usual_error():
    def add(x: Tensor[Rank1[B], f64], y: Tensor[Rank1[T], f64]):
        return x + y + TABLE[:8].narrow(0, 0, x.shape[0])

    compiled = tt.jit(add, dynamic=True)
    assert [compiled(TABLE[:count], TABLE[:count]).tolist()[-1] for count in (3, 5)] == [6, 12]
    with pytest.raises(tt.ShapeError, match=r"shapes \(3\) and \(4\) do not broadcast"):
        compiled(TABLE[:3], TABLE[:4])
    with pytest.raises(tt.ShapeError, match="9 elements from 0 run past the end"):
        compiled(TABLE[:9], TABLE[:9])


def test_arguments_with_gaps_and_writes_through_them(kernels):
    def bump(x):
        y = x.clone()
        y[1:, -1].write(x[:-1, 0])
        return y.flatten()

    whole = tt.randn((9, 30), f64)
    assert traces_over(bump, [whole[:rows, :columns] for rows, columns in [(4, 5), (3, 9), (7, 4)]]) == 1
    assert traces_over(bump, [tt.randn((n, 2 * n + 1), f64)[:, 1:].transpose(0, 1) for n in (3, 4, 5)]) == 1


@dataclasses.dataclass
class Batch(Generic[B]):
    x: "Tensor[Rank2[B, L[3]], f32]"


@pytest.mark.parametrize(
    ("annotation", "make", "traces"),
    [
        (Tensor[Rank2[B, L[3]], f32], lambda x: x, 1),
        (Tensor[Rank2[Mul[B, L[2]], L[3]], f32] | None, lambda x: x, 1),
        (Tensor[tuple[*Lead, L[3]], f32], lambda x: x, 1),
        (Tensor[S, f32], lambda x: x, 1),
        (Tensor[Rank2[Rows, L[3]], f32], lambda x: x.as_shape((Rows(x.shape[0]), 3)), 1),
        (list[Tensor[Rank2[B, T], f32]], lambda x: [x], 1),
        (dict[str, tuple[int, Tensor[Rank2[B, T], f32]]], lambda x: {"x": (1, x)}, 1),
        (Batch[B], Batch, 1),
        (Tensor[Rank2[int, T], f32], lambda x: x, 3),
        (Tensor, lambda x: x, 3),
    ],
)
def test_the_annotations_say_what_varies(annotation, make, traces):
    def total(given: annotation):
        while not isinstance(given, Tensor):
            given = given.x if isinstance(given, Batch) else given["x"] if isinstance(given, dict) else given[-1]
        return given.sum()

    compiled = tt.jit(dynamic=True)(total)
    assert [compiled(make(tt.ones((rows, 3)))).item() for rows in (2, 4, 6)] == [6, 12, 18]
    assert compiled.traces == traces


def test_names_stay_on_varying_axes():
    def mix(x: Tensor[Rank2[Rows, Time], f32]):
        return x.softmax(Time)[:, 1:].transpose(Rows, Time) + tt.zeros((Time(x.shape[1] - 1), 1)), x.shape

    compiled = tt.jit(mix, dynamic=True)
    inputs = [tt.randn((Rows(rows), Time(length))) for rows, length in [(3, 5), (4, 4), (2, 9)]]
    results = [compiled(x) for x in inputs]
    assert compiled.traces == 1
    for x, (result, shape) in zip(inputs, results, strict=True):
        assert_close(result, mix(x)[0])
        assert (repr(result.shape), repr(shape)) == (repr(mix(x)[0].shape), repr(x.shape))


class Encoder(nn.Module):
    def __init__(self):
        self.words, self.attend, self.norm = nn.Embedding(11, 8), nn.MultiHeadAttention(8, 2), nn.LayerNorm(8)
        self.convolve, self.statistics, self.head = nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8), nn.Linear(8, 11)

    def __call__(self, tokens: Tensor[Rank2[B, T], i64]) -> Tensor[Rank3[B, T, L[11]], f32]:
        x = self.norm(self.attend(self.words(tokens)))
        return self.head(self.statistics(self.convolve(x.transpose(1, 2)).gelu()).transpose(1, 2))


@pytest.mark.parametrize("whole_step", [True, False])
def test_a_model_trains_on_batches_of_any_size(device, whole_step):
    def run(wrap):
        tt.seed(0)
        model = Encoder().to(device)
        optimizer, forward = optim.SGD(model.parameters(), 0.1), model if whole_step else wrap(model)

        def step(tokens: Tensor[Rank2[B, T], i64]):
            optimizer.step(nn.cross_entropy(forward(tokens).flatten(0, 1), tokens.flatten()).backward())

        step = wrap(step) if whole_step else step
        for shape in [*SIZES[:4], SIZES[0]]:
            step(tt.arange(math.prod(shape), device=device).reshape(shape) % 11)
        return model.state_dict(), getattr(step, "traces", None)

    (expected, _), (result, traces) = run(lambda f: f), run(tt.jit(dynamic=True))
    assert traces == 1 or not whole_step
    for name, value in expected.items():
        assert_close(result[name], value, rtol=1e-3, atol=1e-4)


def test_many_lengths_keep_few_programs_and_do_not_warn():
    @tt.jit(dynamic=True)
    def total(x: Tensor[Rank1[T], f32]):
        return x.sum()

    with warnings.catch_warnings(action="error"):
        assert [total(tt.ones((count,))).item() for count in range(100)] == list(range(100))


bounds = st.none() | st.integers(-9, 9)


@given(sizes=st.tuples(*[st.integers(0, 8)] * 2), start=bounds, stop=bounds, step=st.sampled_from([None, 1, 2, -1, -3]))
def test_a_slice_of_a_varying_size_is_python_s_wherever_its_guards_hold(sizes, start, stop, step):
    traced = Sizes(sizes[:1])
    length = slice_range(traced.symbols[0], slice(start, stop, step)).length
    for size in sizes:
        if (values := traced.evaluated([size])) is not None:
            assert (length if type(length) is int else values[length.term.position]) == len(
                range(size)[start:stop:step]
            )
    assert traced.evaluated(sizes[:1]) is not None


@pytest.mark.parametrize("pick", [lambda model: model, lambda model: model.evaluate])
def test_a_built_in_chain_is_traced_once_for_all_batches(pick):
    model = nn.Input((nn.BATCH, 3)).then(nn.Linear(3, 2)).then(nn.ReLU())
    compiled = tt.jit(pick(model), dynamic=True)
    with tt.use_kernels("numpy"), warnings.catch_warnings(action="error"):  # The tenth trace would warn.
        for rows in range(2, 15):
            x = tt.randn((rows, 3))
            assert_close(compiled(x), model(x))
        with pytest.raises(tt.ShapeError):
            compiled(tt.ones((4, 5)))
