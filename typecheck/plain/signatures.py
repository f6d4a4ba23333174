"""What every checker must find from the signatures alone, with no plugin, and what none may report."""

from typing import Any, TypeVar, assert_type
from typing import Literal as L

import typedtensor as tt
from typedtensor import Dim, Mul, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, RemoveDim, Shape, Tensor, f32, f64, i64, nn

B = TypeVar("B", bound=Dim)
M = TypeVar("M", bound=Dim)
N = TypeVar("N", bound=Dim)
Z = TypeVar("Z", bound=Dim)
S = TypeVar("S", bound=Shape)
Index = TypeVar("Index", bound=Shape)


def indexing(
    one: Tensor[Rank1[L[5]], f32],
    two: Tensor[Rank2[L[5], L[6]], f32],
    three: Tensor[Rank3[B, M, N], f32],
    four: Tensor[Rank4[B, M, N, L[2]], f32],
    scalar: Tensor[Rank0, i64],
    five: Tensor[Rank1[L[5]], i64],
    seven: Tensor[Rank1[L[7]], i64],
    bz: Tensor[Rank2[B, Z], i64],
    bm: Tensor[Rank2[B, M], i64],
    bmz: Tensor[Rank3[B, M, Z], i64],
) -> None:
    assert_type(one.select(scalar), Tensor[Rank0, f32])
    assert_type(two.select(five), Tensor[Rank1[L[5]], f32])
    assert_type(three.select(bm), Tensor[Rank2[B, M], f32])
    assert_type(four.select(bm), Tensor[Rank3[B, M, L[2]], f32])
    assert_type(two.gather(seven), Tensor[Rank2[L[7], L[6]], f32])
    assert_type(three.gather(bz), Tensor[Rank3[B, Z, N], f32])
    assert_type(four.gather(bmz), Tensor[Rank4[B, M, Z, L[2]], f32])
    assert_type(two.gather_batched(bz), Tensor[Rank3[B, Z, L[6]], f32])
    one.select(five)  # error
    one.gather(scalar)  # error
    two.select(seven)  # error
    two.gather(bz)  # error
    three.select(bz)  # error
    three.gather_batched(bz)  # error
    four.select(bmz)  # error
    four.select(five)  # error


def arithmetic(
    x: Tensor[Rank2[B, N], f32],
    row: Tensor[Rank1[N], f32],
    column: Tensor[Rank2[B, L[1]], f32],
    each: Tensor[Rank1[B], f32],
    w: Tensor[Rank2[N, M], f32],
    stack: Tensor[Rank3[Z, B, N], f32],
    double: Tensor[Rank2[B, N], f64],
) -> None:
    assert_type(x + row, Tensor[Rank2[B, N], f32])
    assert_type((row * x).shape[1], N)
    assert_type((column / x).shape[0], B)
    assert_type(2 * x - 1, Tensor[Rank2[B, N], f32])
    assert_type(x @ w, Tensor[Rank2[B, M], f32])
    assert_type(x @ row, Tensor[Rank1[B], f32])
    assert_type(stack @ w, Tensor[Rank3[Z, B, M], f32])
    assert_type(stack.permute(2, 0, 1), Tensor[Rank3[N, Z, B], f32])
    assert_type(x.mean(-1, keepdims=True), Tensor[Rank2[B, L[1]], f32])
    assert_type(column.squeeze(1).unsqueeze(0).transpose(0, 1), Tensor[Rank2[B, L[1]], f32])
    _ = x + each  # error
    _ = column - each  # error
    _ = x * double  # error
    _ = x < w  # error
    _ = w @ x  # error
    _ = x.sum(0) + each  # error
    _ = stack.permute(0, 2, 1) @ w  # error


def layers(layer: nn.Linear[N, M], x: Tensor[Rank2[B, N], f32]) -> Tensor[Rank2[B, M], f32]:
    layer(layer(x))  # error
    return layer(x)


def rank_generic(
    x: Tensor[S, f32], index: Tensor[Index, i64], row: Tensor[Rank1[N], f32]
) -> Tensor[RemoveDim[S, Index], f32]:
    centred = x - x.mean(-1, keepdims=True) + row
    nn.Linear(3, 4)(x)
    return (centred * x).transpose(0, 1).select(index) + x.select(index)


def left_to_run_time(
    anything: Tensor[Any, f32], high: Tensor[Rank5[B, B, B, M, N], f32], x: Tensor[Rank2[B, N], f32], axis: int
) -> Tensor[Rank1[Mul[B, N]], f32]:
    _ = anything + anything * (anything + anything * (anything - anything * (anything + x)))  # In a moment, too.
    _ = anything + x, x + anything, high * high, high.sum(0), x.sum(axis), x.sum((0, 1)), x @ anything
    _ = tt.zeros((5, 6)).select(tt.tensor([0, 3, 3, 1, 5])) + tt.ones((5,))
    return x.flatten()


def made_inline(x: Tensor[Rank2[B, L[256]], f32]) -> Tensor[Rank2[B, L[10]], f32]:
    net = nn.Input((nn.BATCH, 256)).then(nn.Linear(16 * 4 * 4, 10)).then(nn.ReLU())
    return nn.Linear(16 * 4 * 4, 10)(x) + net(x)
