"""Every row of the op table agrees in ONNX Runtime, or is on the manual's list."""

import re
from pathlib import Path
from typing import TypeVar

import pytest
from onnx_runs import Exported, assert_same
from op_table import OPS

import typedtensor as tt

MANUAL = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
NOT_HELD = set(re.findall(r"`(?:\w+\.)*(\w+)`", MANUAL.partition("## What does not export")[2].partition("\n## ")[0]))
SHAPES = [TypeVar(f"S{at}", bound=tt.Shape) for at in range(4)]
OTHER_SIZES = {"a": 7, "b": 6, "c": 3, "d": 9}
rows = pytest.mark.parametrize(
    "op", [op for op in OPS if op.op_name not in NOT_HELD and not op.reads_values], ids=lambda op: op.name
)


@pytest.fixture(autouse=True)
def _array_kernels():
    with tt.use_kernels("numpy"):
        yield


def tensors(op, dtype=None, **options):
    dtype = dtype or (tt.f32 if tt.f32 in op.dtypes else op.dtypes[-1])
    return [tt.tensor(x) for x in op.arrays(dtype, **options)]


def with_open_shapes(function):
    def call(a: tt.Tensor[SHAPES[0]], b: tt.Tensor[SHAPES[1]] = None, c: tt.Tensor[SHAPES[2]] = None, *others):
        return function(*[x for x in (a, b, c, *others) if x is not None])

    return call


@rows
def test_an_op_agrees(op, tmp_path):
    exported, others = Exported(tmp_path, op.ours, *tensors(op)), tensors(op, seed=1)
    assert_same(exported(*others), op.ours(*others))


@pytest.mark.slow
@rows
def test_an_op_agrees_in_each_dtype(op, tmp_path):
    for dtype in {tt.f16, tt.i8, tt.u8, tt.i64, tt.bool_} & set(op.dtypes):
        given = tensors(op, dtype)
        assert_same(Exported(tmp_path, op.ours, *given)(*given), op.ours(*given), 1e-2 if dtype is tt.f16 else 0)


@pytest.mark.slow
@rows
@pytest.mark.filterwarnings("ignore:.*no dim varies")
def test_an_op_agrees_at_other_sizes_or_refuses_them(op, tmp_path):
    exported = Exported(tmp_path, with_open_shapes(op.ours), *tensors(op), dynamic=True)
    for sizes in (OTHER_SIZES, OTHER_SIZES | {"a": 1}):
        given = tensors(op, sizes=sizes)
        try:
            found = exported(*given)
        except Exception as error:
            assert re.search("invalid dimensions|sizes_are_outside", str(error))
        else:
            assert_same(found, op.ours(*given))


@pytest.mark.parametrize("op", [op for op in OPS if op.op_name in NOT_HELD], ids=lambda op: op.name)
def test_an_op_on_the_list_is_refused(op, tmp_path):
    with pytest.raises((NotImplementedError, RuntimeError), match=r"ONNX cannot hold|depends on values"):
        tt.export_onnx(op.ours, tuple(tensors(op)), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_an_extreme_does_not_pass_over_nan(name, tmp_path):
    def extreme(x):
        return getattr(x, name)(1)

    x = tt.tensor([[1.0, -1.0, 3.0], [-1.0, 2.0, -1.0], [2.0, 3.0, -1.0], [4.0, 5.0, 0.0]]).log()
    assert_same(Exported(tmp_path, extreme, x)(x), extreme(x))


@pytest.mark.parametrize("size", [3, 64])
def test_an_inverse_is_refused_by_its_own_name(size, tmp_path):
    with pytest.raises(NotImplementedError, match=r"cannot hold the op .*\binv\b"):
        Exported(tmp_path, tt.linalg.inv, tt.eye(size))


def test_the_gradients_of_a_sparse_product(tmp_path):
    def slopes(positions, values, w):
        return tt.grad(lambda pair: (tt.Sparse(positions, 5, pair[0]) @ pair[1]).square().sum())((values, w))

    inputs = tt.tensor([[0, -1, 4], [2, 2, -1]]), tt.randn((2, 3)), tt.randn((5, 7))
    assert_same(Exported(tmp_path, slopes, *inputs)(*inputs), list(slopes(*inputs)), 1e-5)
