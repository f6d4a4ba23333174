"""Named axes at run time."""

import copy
import json
import pickle
from dataclasses import dataclass
from math import inf
from typing import Generic, TypeVar

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import Rank1, Rank2, Tensor, f32, nn
from typedtensor.extend import Op, Spec, rule
from typedtensor.testing import assert_close, assert_shape, check_causal, check_gradients, check_independent


class Rows(tt.BatchAxis): ...


class Time(tt.Axis): ...


class Keys(tt.Axis): ...


class Width(tt.Axis): ...


class Heads(tt.Axis): ...


N = TypeVar("N", bound=tt.Dim)


def spelled(x):
    return repr(x.shape).replace(",)", ")")


@pytest.fixture
def x():
    return tt.randn((Rows(4), Time(7), Width(16)))


def test_a_named_size_is_an_int_to_its_user(x):
    rows, time, width = x.shape
    assert x.shape == (4, 7, 16)
    assert (type(rows), type(time), type(width)) == (Rows, Time, Width)
    assert time == Keys(7) == 7
    assert {7: "found"}[time] == "found"
    assert (f"{time} {time:03}", json.dumps(x.shape), np.zeros(x.shape).shape) == ("7 007", "[4, 7, 16]", (4, 7, 16))
    assert isinstance(x.size, int) and repr(x.size) == "448"
    assert "shape=(Rows=4, Time=7, Width=16)" in repr(x)
    assert_close(x / time + width, x / 7 + 16)


def test_attention_by_names_matches_numpy(x):
    real = (tt.arange(Time(7)).unsqueeze(0) < tt.tensor([[7], [3], [1], [5]])).as_shape((Rows(4), Time(7)))
    keys = x.rename(Time, Keys)
    scores = x @ keys.transpose(Keys, Width)
    hidden = ~real.rename(Time, Keys).align_to(scores)
    result = scores.masked_fill(hidden, -inf).softmax(Keys) @ keys
    assert (spelled(hidden), spelled(result)) == ("(Rows=4, 1, Keys=7)", "(Rows=4, Time=7, Width=16)")
    plain = x.numpy().astype(float)
    weights = np.exp(plain @ plain.mT) * real.numpy()[:, None]
    assert_close(result, weights / weights.sum(-1, keepdims=True) @ plain, rtol=1e-4, atol=1e-5)


ONE = tt.tensor([1])
BY_NAME = [
    *[lambda x, t, name=name: getattr(x, name)(t) for name in ("sum", "mean", "var", "std", "max", "min", "prod")],
    *[
        lambda x, t, name=name: getattr(x, name)(axis=t)
        for name in ("norm", "any", "all", "logsumexp", "argmax", "argmin")
    ],
    *[lambda x, t, name=name: getattr(x, name)(t) for name in ("softmax", "log_softmax", "normalize", "sort", "flip")],
    *[lambda x, t, name=name: getattr(x, name)(t) for name in ("cumsum", "cumprod", "argsort", "unsqueeze")],
    *[lambda x, t, name=name: getattr(x, name)(2, t) for name in ("tile", "roll", "repeat_interleave")],
    lambda x, t: x.sum((0, t), keepdims=True),
    lambda x, t: x.topk(2, t)[1],
    lambda x, t: x.split(7, t)[2],
    lambda x, t: x.pad(t, 1, 2),
    lambda x, t: x.narrow(t, 2, 3),
    lambda x, t: x.narrow(t, tt.tensor(2), 3),
    lambda x, t: x[:, :1].squeeze(t),
    lambda x, t: x.flatten(t),
    lambda x, t: x.flatten(0, t),
    lambda x, t: x.transpose(t, 0),
    lambda x, t: x.permute(2, t, 0),
    lambda x, t: x.index_add(t, ONE, 2.0),
    lambda x, t: x.index_copy(t, ONE, 2.0),
    lambda x, t: tt.concat([x, x], t),
    lambda x, t: tt.stack([x, x + 1], t),
    lambda x, t: (y := x.clone(), y.write_at(t, 1, x[:, :2]))[0],
]


@pytest.mark.parametrize("call", BY_NAME)
def test_a_name_is_as_good_as_its_position(x, call):
    found, expected = call(x, Time), call(x, 1)
    assert_close(found, expected)
    assert spelled(found) == spelled(expected)
    with pytest.raises(tt.ShapeError, match="has no axis named Keys"):
        call(x, Keys)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda x: x[:, 1:, ::2], "(Rows=4, Time=6, Width=8)"),
        (lambda x: x[0, :3], "(Time=3, Width=16)"),
        (lambda x: x[:, : Keys(3)], "(Rows=4, Keys=3, Width=16)"),
        (lambda x: x[:, Heads(2) : Heads(2) + Keys(3)], "(Rows=4, 3, Width=16)"),
        (lambda x: x.narrow(Time, 1, 2), "(Rows=4, Time=2, Width=16)"),
        (lambda x: x.topk(2, Time)[0], "(Rows=4, Time=2, Width=16)"),
        (lambda x: x.copy_slice(slice(1, 3)), "(Rows=2, Time=7, Width=16)"),
        (lambda x: x.pad(Time, 1, 1), "(Rows=4, Time=9, Width=16)"),
        (lambda x: tt.concat([x, x[:, :1]], Time), "(Rows=4, Time=8, Width=16)"),
        (lambda x: tt.concat([x, x.rename(Time, Keys)], 1), "(Rows=4, 14, Width=16)"),
        (lambda x: x.split(Heads(2), Width)[0], "(Rows=4, Time=7, 8)"),
        (lambda x: x.flatten(0, 1), "(28, Width=16)"),
        (lambda x: x.as_shape((4, Time(7), 16)).flatten(0, 1), "(28, 16)"),
        (lambda x: x.reshape((x.shape[0] * x.shape[1] * x.shape[2],)), "(448)"),
        (lambda x: x.reshape((x.shape[0], -1, x.shape[2])), "(Rows=4, Time=7, Width=16)"),
        (lambda x: x.reshape((x.shape[0], -1)), "(Rows=4, 112)"),
        (lambda x: x.reshape((*x.shape[:2], Heads(2), -1)), "(Rows=4, Time=7, Heads=2, 8)"),
        (lambda x: x.reshape((*x.shape[:2], Heads(2), Keys(-1))), "(Rows=4, Time=7, Heads=2, Keys=8)"),
        (lambda x: x.mean(Time, keepdims=True), "(Rows=4, 1, Width=16)"),
        (lambda x: tt.ones((4, 7, 16)) + x, "(Rows=4, Time=7, Width=16)"),
        (lambda x: tt.ones((4, 7, 16)).masked_fill(x[0] > 0, 0), "(4, Time=7, Width=16)"),
        (lambda x: x * tt.ones((7, 1)), "(Rows=4, Time=7, Width=16)"),
        (lambda x: x[:, :1] - x, "(Rows=4, Time=7, Width=16)"),
        (lambda x: tt.ones((1,)) * x[0, :1, 0], "(Time=1)"),
        (lambda x: tt.zeros_like(x).astype(tt.i8).to("meta"), "(Rows=4, Time=7, Width=16)"),
    ],
)
def test_the_names_of_a_result(x, call, shape):
    assert spelled(call(x)) == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + x.rename(Time, Keys), "Time=7 meets Keys=7 at axis -2, and two names never match"),
        (lambda x: x[:, :1] + x.rename(Time, Keys), "Time=1 meets Keys=7"),
        (lambda x: (y := x[:, :4, 0]) + y.transpose(0, 1), "Rows=4 meets Time=4"),
        (lambda x: x.transpose(1, 2) @ x.rename(Time, Keys), "inner dimensions Time=7 and Keys=7"),
        (lambda x: x.masked_fill(x.rename(Time, Keys) > 0, 0), "two names never match"),
        (lambda x: tt.stack([x, x.rename(Time, Keys)]), "must be the same"),
        (lambda x: x.clone().write(x.rename(Time, Keys)), "must be the same"),
        (lambda x: x.trace().backward(x.rename(Time, Keys)), "must be the same"),
        (lambda x: x.reshape((Rows(4), Keys(7), Width(16))), "use rename"),
        (lambda x: x.rename(Width, Time).sum(Time), "has 2 axes named Time"),
        (lambda x: x.flatten(0, 1).sum(Time), r"\(28, Width=16\) has no axis named Time"),
        (lambda x: x.sum((1, Time)), "name an axis twice"),
        (lambda x: x.sum(x.shape[1]), "Time=7 is a size, not an axis"),
        (lambda x: x.rename(1, Keys), "needs two subclasses of tt.Axis"),
        (lambda x: x.flatten(0, 1).align_to(x), "axis 0 of .* has no name"),
        (lambda x: x.align_to(x[0]), "has no axis named Rows"),
        (lambda x: tt.zeros((Time, 3)), r"a size is written Time\(8\)"),
    ],
)
def test_errors_say_names(x, call, message):
    with pytest.raises(tt.ShapeError, match=message):
        call(x)


def test_a_name_is_no_size(x):
    for call in (lambda: x[Time], lambda: x.tile(Time, 0), lambda: x.narrow(0, Time, 1), lambda: x.reshape((Time, -1))):
        with pytest.raises(tt.ShapeError, match="a size is written"):
            call()


def test_only_subclasses_of_whole_sizes_are_made():
    for make in (lambda: tt.Axis(3), lambda: tt.BatchAxis(3), lambda: Time(2.5), lambda: Time("3")):
        with pytest.raises(TypeError):
            make()


def test_rename_and_align_to_are_views(x):
    x[0].rename(Time, Keys).clear()
    x[1].transpose(0, 1).align_to(x).write(tt.ones((1, 7, 16)))
    assert (x[0].abs().sum().item(), x[1].sum().item()) == (0, 7 * 16)


def test_no_cache_confuses_names_of_one_size():
    Namesake = type("Time", (tt.Axis,), {})
    double = tt.jit(lambda x, size: (x * 2, tt.zeros((size,))))
    for _ in range(2):
        for name in (int, Time, Keys, Namesake):
            made = tt.ones((name(7),))
            results = (
                made,
                made + made,
                tt.arange(name(7)),
                tt.ones((7,)).as_shape((name(7),)),
                *double(made, name(7)),
            )
            assert {type(result.shape[0]) for result in results} == {name}
    assert tt.ones((Time(7),)).sum(Time).item() == 7
    with pytest.raises(tt.ShapeError):
        tt.ones((Time(7),)).sum(Namesake)


def test_a_compiled_function_tells_sparse_inputs_apart_by_name():
    dense = tt.jit(lambda matrix: matrix.to_dense())
    for name in (int, Width, Keys):
        assert type(dense(tt.Sparse(tt.tensor([[1]]), name(3))).shape[1]) is name


def test_gradients_through_a_compiled_function_and_of_gradients(x):
    traced = x.trace()
    total = tt.jit(lambda x: x.rename(Time, Keys).square().sum(Keys))(traced)
    assert spelled(total) == "(Rows=4, Width=16)"
    slope = total.backward(tt.ones_like(total), create_graph=True)[traced]
    curvature = (slope * x).sum().backward()[traced]
    assert spelled(slope) == spelled(curvature) == spelled(x)
    assert_close(curvature, 2 * x)


def test_another_package_needs_no_code_for_names(x):
    @rule("axes_test.running_product")
    def running_product(op, a, b, axis):
        if a.shape != b.shape:
            raise tt.ShapeError(f"{op}: {a.shape} and {b.shape} differ")
        return Spec((*a.shape[:axis], a.shape[axis] - 1, *a.shape[axis + 1 :]), a.dtype)

    op = Op("axes_test.running_product", lambda xp, a, b, axis: xp.diff(a * b, axis=axis))
    assert spelled(op(x, x, Time)) == "(Rows=4, Time=6, Width=16)"
    assert_close(op(x, x, Time), np.diff(x.numpy() ** 2, axis=1))
    with pytest.raises(tt.ShapeError, match="Keys=7"):
        op(x, x.rename(Time, Keys), 0)


def test_einops_keeps_names(x):
    einops = pytest.importorskip("einops")
    assert spelled(einops.rearrange(x, "b t (h d) -> b h t d", h=Heads(2))) == "(Rows=4, Heads=2, Time=7, 8)"
    assert spelled(einops.reduce(x, "b t d -> (b d)", "sum")) == "(64)"


def test_pickles_hold_names_and_checkpoints_do_not(x, tmp_path):
    layer = nn.Linear(Width(16), Keys(3))
    for duplicate in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        assert spelled(duplicate(layer)(duplicate(x))) == "(Rows=4, Time=7, Keys=3)"
        with pytest.raises(tt.ShapeError):
            duplicate(layer)(x.rename(Width, Heads))
    tt.save(layer.state_dict(), tmp_path / "layer.safetensors")
    loaded = tt.load(tmp_path / "layer.safetensors")
    assert spelled(loaded["weight"]) == "(3, 16)"
    for state in (loaded, layer.state_dict()):
        with nn.skip_init():
            empty = nn.Linear(Heads(16), Time(3))
        for other in (empty, nn.Linear(Heads(16), Time(3))):
            other.load_state_dict(state)
            assert spelled(other.weight) == "(Time=3, Heads=16)"
            assert_close(other.weight, layer.weight)


def test_a_layer_shows_and_gives_its_named_sizes(x):
    layer = nn.Linear(Width(16), Keys(3))
    assert "(Rows=4, Time=7, Keys=3)" in str(layer.summary(x))
    assert (type(layer.in_features), repr(layer), repr(nn.Softmax(Keys))) == (
        Width,
        "Linear(Width=16, Keys=3)",
        "Softmax(axis=Keys)",
    )


def test_batches_take_the_name_of_their_size_or_keep_their_own(x):
    for shuffle in (False, True):
        for size, rows in [(2, "Rows=2"), (Keys(2), "Keys=2")]:
            assert {spelled(part) for (part,) in tt.batches(x, size=size, shuffle=shuffle)} == {
                f"({rows}, Time=7, Width=16)"
            }


def test_the_checks_for_tests_keep_names(x):
    check_gradients(lambda x: x.softmax(Time).sum(Width), x[:1, :3, :2])
    check_independent(lambda x: x.cumsum(Time), x, axis=Rows)
    with pytest.raises(AssertionError, match="reaches position"):
        check_causal(lambda x: x.softmax(Time), x, Time)


def test_attention_tells_queries_from_keys(x):
    keys, square = x.rename(Time, Keys), tt.ones((Time(7), Keys(7)), tt.bool_)
    assert spelled(nn.attention(x, keys, keys, square, causal=True)) == spelled(x)
    assert spelled(nn.MultiHeadAttention(16, 2)(x, keys, mask=square)) == spelled(x)
    for arguments in [(keys, x), (keys, keys, square.transpose(0, 1))]:
        with pytest.raises(tt.ShapeError, match="Keys=7"):
            nn.attention(x, *arguments)


def test_assert_shape_knows_names(x):
    for shape in [(4, 7, 16), (Rows(4), Time, None)]:
        assert_shape(x, shape)
    for shape in [(4, Keys(7), 16), (4, Keys, 16), (4, Time(8), 16)]:
        with pytest.raises(AssertionError, match="Time=7"):
            assert_shape(x, shape)
    with pytest.raises(AssertionError):
        assert_shape(tt.ones((7,)), (Time,))


def test_checked_knows_names():
    @tt.checked
    def mix(a: Tensor[Rank2[Time, Width], f32], b: Tensor[Rank1[Time], f32], turn: bool) -> Tensor[Rank1[Width], f32]:
        return a.sum(1 if turn else 0)

    square, line = tt.ones((Time(4), Width(4))), tt.ones((Time(4),))
    assert mix(square, line, False).shape == mix(tt.ones((4, 4)), tt.ones((4,)), True).shape == (4,)
    with pytest.raises(tt.ShapeError, match=r"argument a has shape \(Width=4, Time=4\), .* Width=4 meets Time"):
        mix(square.transpose(0, 1), line, False)
    with pytest.raises(tt.ShapeError, match=r"the result has shape \(Time=4\)"):
        mix(square, line, True)
    with pytest.raises(tt.ShapeError, match="where Time is Time=4"):
        mix(square, tt.ones((5,)), False)


def test_checked_binds_a_type_variable_to_a_name():
    @tt.checked
    def three(a: Tensor[Rank1[N], f32], b: Tensor[Rank1[N], f32], n: N) -> None: ...

    bare, time = tt.ones((4,)), tt.ones((Time(4),))
    three(bare, time, 4)
    three(bare, time, Time(4))
    with pytest.raises(tt.ShapeError, match="where N is Time=4 from argument b"):
        three(bare, time, Keys(4))


def test_checked_tells_instances_apart_by_name():
    @tt.checked
    @dataclass
    class Scale(Generic[N]):
        weight: Tensor[Rank1[N], f32]

        @tt.checked
        def __call__(self, x: Tensor[Rank1[N], f32]) -> None: ...

    keys = tt.ones((Keys(4),))
    Scale(tt.ones((4,)))(keys)
    with pytest.raises(tt.ShapeError, match="Time=4"):
        Scale(tt.ones((Time(4),)))(keys)
