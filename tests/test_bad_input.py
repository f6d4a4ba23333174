"""Every argument of every public function, given values that a slip could put there."""

import gc
import inspect
import math
import re
import sys
import traceback

import numpy as np
import pytest

import typedtensor as tt


def matrix():
    return tt.ones((2, 2))


def positions():
    return tt.zeros((2,), tt.i64)


SLIPS = [
    *(None, "text", True, -3, 2**70, 10**400, math.nan, 1j, float, {}, [[1], [1, 2]], np.ones(1), np.complex64(1)),
    *((0, 0), (-2, 2), (True, 2), (2**40, 2**40), (2.0, 2), slice(2, 1)),
    *(tt.zeros((0,)), tt.tensor(1), tt.ones((2, 2), device="meta"), tt.full((2, 2), math.nan)),
]
# A valid value for each parameter name that needs one. All the others take a matrix.
VALID = {
    **dict.fromkeys(["axis", "axes", "i", "start", "key"], lambda: 0),
    **dict.fromkeys(["j", "length", "value", "alpha", "beta", "p", "k", "shift", "before", "after", "stop"], lambda: 1),
    **dict.fromkeys(["count", "parts", "n", "size", "high"], lambda: 2),
    **dict.fromkeys(["rows", "src_range", "dest_range"], lambda: slice(0, 1)),
    **dict.fromkeys(["f", "df"], lambda: abs),
    **dict.fromkeys(["index", "buckets", "ids"], positions),
    **dict.fromkeys(["array", "source"], lambda: np.ones(2)),
    "indices": lambda: positions().unsqueeze(1),
    "mask": lambda: matrix() > 0,
    "shape": lambda: (2, 2),
    "pattern": lambda: "ij->ji",
    "pairs": list,
    "dtype": lambda: tt.f32,
    "device": lambda: "cpu",
    "tensors": lambda: [matrix()],
    "state": tt.random_state,
}
OPERATORS = [
    f"__{name}__"
    for name in ["add", "radd", "truediv", "pow", "rpow", "matmul", "rmatmul", "eq", "lt", "and", "getitem"]
]
METHODS = [name for name, _ in inspect.getmembers(tt.Tensor, inspect.isfunction) if name[0] != "_"] + OPERATORS
# Files, decorators, settings and callers of a given function have tests of their own.
ELSEWHERE = {"load", "save", "jit", "checked", "no_grad", "scan", "tree_map"}
FUNCTIONS = {
    **{name: lambda name=name: getattr(matrix(), name) for name in METHODS},
    **{f"i64.{name}": lambda name=name: getattr(positions(), name) for name in [*OPERATORS, "write", "clamp"]},
    **{
        f"tt.{name}": lambda name=name: getattr(tt, name)
        for name in tt.__all__
        if name not in ELSEWHERE and inspect.isfunction(getattr(tt, name))
    },
    "Sparse": lambda: tt.Sparse,
    "Sparse.affine": lambda: tt.Sparse(VALID["indices"](), 2).affine,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_slip_gives_a_result_or_one_of_our_errors(name):
    parameters = inspect.signature(FUNCTIONS[name]()).parameters.values()
    foreign = []
    for chosen in parameters:
        for slip in SLIPS:
            values = {p: VALID.get(p.name, matrix)() if p.default is p.empty else p.default for p in parameters}
            values[chosen] = slip
            keywords = {p.name: values.pop(p) for p in parameters if p.kind is p.KEYWORD_ONLY}
            try:
                FUNCTIONS[name]()(*values.values(), **keywords)
            except Exception as error:
                origin = traceback.extract_tb(error.__traceback__)[-1]
                if not (origin.line.startswith("raise") and re.match(r"\w+: |device must", str(error))):
                    foreign.append(f"{chosen.name}={str(slip)[:30]}: {error!r}")
    assert foreign == []


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tt.tensor([[1], [1, 2]]), tt.ShapeError, "ragged"),
        (lambda: tt.tensor([300], tt.u8), OverflowError, "outside the range of u8"),
        (lambda: tt.tensor([math.nan], tt.i64), ValueError, "NaN"),
        (lambda: tt.tensor(np.ones(1, "uint32")), tt.DTypeError, "is not one of"),
        (lambda: tt.zeros((-1,)), tt.ShapeError, "at least 0"),
        (lambda: tt.zeros((True,)), tt.ShapeError, "must be an int"),
        (lambda: tt.zeros(3), tt.ShapeError, "tuple of ints"),
        (lambda: tt.zeros((1,) * 33), tt.ShapeError, "limit"),
        (lambda: tt.zeros((2**40, 2**40)), tt.ShapeError, "limit"),
        (lambda: tt.ones((2**55,)), MemoryError, "does not fit"),
        (lambda: tt.randn((2**55,), tt.f16), MemoryError, "does not fit"),
        (lambda: tt.arange(200, tt.i8), OverflowError, "outside the range"),
        (lambda: tt.zeros((1,), device="gpu"), ValueError, "device must be"),
        (lambda: tt.zeros((1,), device="meta").item(), tt.DeviceError, "no values"),
        (lambda: matrix().sum((0, -2)), tt.ShapeError, "twice"),
        (lambda: matrix().sum(0, 1), TypeError, "keepdims must be True or False"),
        (lambda: matrix().reshape((-1, -1)), tt.ShapeError, "only one"),
        (lambda: tt.zeros((0, 2)).reshape((0, -1)), tt.ShapeError, "reshape"),
        (lambda: matrix()[2], IndexError, "out of bounds"),
        (lambda: tt.zeros((2, 1)) - tt.zeros((2,)), tt.ShapeError, "squeeze or unsqueeze"),
        (lambda: positions() * 0.5, tt.DTypeError, "float does not fit"),
        (lambda: positions() ** tt.tensor([1, -1]), ValueError, "no negative powers"),
        (lambda: tt.zeros((1,), tt.u8) - 256, OverflowError, "outside the range"),
        (lambda: matrix().trace().backward(matrix().to("meta")), tt.DeviceError, "the seed"),
        (lambda: tt.Tensor([1.0]), TypeError, "tt.tensor"),
    ],
)
def test_the_error_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_cached_call_does_not_let_a_lookalike_through():
    x = matrix()
    x.sum(1), x.reshape((1, 4)), x[1]
    for call in (lambda: x.sum(True), lambda: x.reshape((1.0, 4)), lambda: x[True]):
        with pytest.raises(tt.ShapeError, match="must be an int"):
            call()


def test_training_does_not_grow_memory():
    layer, x = tt.nn.Linear(2, 2), matrix()
    optimiser = tt.optim.SGD(layer.parameters(), lr=1e-3)

    def held_after(steps):
        for step in range(steps):
            optimiser.lr = 1e-3 / (step + 1)
            optimiser.step((layer(x) * (1 + step / steps)).sum().backward())
        gc.collect()
        return sys.getallocatedblocks()

    before = held_after(9_999)  # Long enough for what is imported and compiled once a call has warmed up.
    assert held_after(10_000) - before < 1000


def test_habits_from_other_libraries_get_advice():
    x = matrix()
    with pytest.raises(tt.ShapeError, match="zeros: "):
        tt.zeros(2, 3)
    with pytest.raises(ValueError, match="pow: i64 has no negative powers"):
        tt.arange(2) ** -1
    with pytest.raises(IndexError, match=r"select_bucket: Index out of bounds: index=\[2\]"):
        x.select_bucket(tt.tensor([0, 2]), 2)
    assert +x is x
    assert x.apply_fn(lambda v: (v > -9).astype(tt.i32).astype(x.dtype)).tolist() == [[1, 1], [1, 1]]
