"""Layers, losses and nets."""

from typing import (
    Any,
    TypeAlias,
    TypeVar,
    assert_type,
)
from typing import Literal as L

import typedtensor as tt
from typedtensor import (
    Dim,
    Div,
    Mul,
    Rank0,
    Rank1,
    Rank2,
    Rank3,
    Rank4,
    Sub,
    Tensor,
    f32,
    f64,
    i64,
    nn,
)

B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Dim)
T = TypeVar("T", bound=Dim)

Matrix: TypeAlias = Tensor[Rank2[B, D], f32]


def layers(x: Tensor[Rank3[B, T, D], f32], tokens: Tensor[Rank2[B, T], i64], n: int) -> None:
    d = x.shape[2]
    assert_type(nn.Linear(d, 4 * d, dtype=f64), nn.Linear[D, Mul[L[4], D], f64])
    assert_type(nn.Linear(n, n)(x), Tensor[Rank3[B, T, Any], f32])
    assert_type(nn.Embedding(100, d)(tokens), Tensor[Rank3[B, T, D], f32])
    assert_type(
        nn.Dropout(0.1)(nn.MultiHeadAttention(d, 4)(nn.LayerNorm(d)(x), causal=True)), Tensor[Rank3[B, T, D], f32]
    )
    assert_type(nn.attention(x, x[:, 1:], x[:, 1:, :2]), Tensor[Rank3[B, T, L[2]], f32])
    assert_type(nn.LSTM(d, 8, bidirectional=True)(x)[0], Tensor[Rank3[B, T, L[16]], f32])
    assert_type(nn.GRU(d, 8, 2)(x)[1], Tensor[Rank3[L[2], B, L[8]], f32])
    assert_type(nn.Conv1d(d, 8, 3)(x.transpose(1, 2)), Tensor[Rank3[B, L[8], Sub[T, L[2]]], f32])
    assert_type(nn.cross_entropy(x, tokens) + nn.mse_loss(x, x) + nn.huber_loss(x, x, 2.0), Tensor[Rank0, f32])
    nn.MultiHeadAttention(10, 4)  # error: width 10 does not divide into 4 heads
    nn.Conv2d(3, 8, 3, stride=2, padding="same")  # error: needs a stride of 1
    nn.Linear(d, d, dtype=f64)(x)  # error: the layer is f64 and its input f32
    nn.Embedding(100, d)(x)  # error: Embedding: the index must have an integer dtype
    nn.BatchNorm1d(d)(x)  # error: must have D channels at axis 1
    nn.Sigmoid()(tokens)  # error: Sigmoid: needs a floating-point tensor
    nn.l1_loss(x, x[0])  # error: l1_loss: shapes (B, T, D) and (T, D) must be the same


def halved(x: Tensor[Rank2[B, D], f32]) -> Tensor[Rank2[B, Div[D, L[2]]], f32]:
    return x.pairwise_mul()


def chains(x: Matrix[B, L[64]], images: Tensor[Rank4[L[5], L[1], L[28], L[28]], f32]) -> None:
    mlp = nn.Input((nn.BATCH, 64)).then(nn.Linear(64, 32)).then(nn.ReLU()).then(nn.Linear(32, 10))
    assert_type(mlp, nn.Net[Matrix[nn.Batch, L[64]], Matrix[nn.Batch, L[10]]])
    assert_type(mlp(x), Matrix[B, L[10]])
    assert_type(mlp.evaluate(x[:3]), Matrix[L[3], L[10]])
    assert_type(mlp.check(x), Rank2[B, L[10]])
    assert_type(mlp.map(halved).map(lambda y: y.flatten())(x), Tensor[Rank1[Mul[L[5], B]], f32])
    assert_type(nn.Input((3, 64)).then(mlp)(x[:3]), Matrix[L[3], L[10]])
    assert_type(mlp.then(nn.Input((nn.BATCH, 10)).then(nn.Linear(10, 1)))(x), Matrix[B, L[1]])
    features = nn.Input((nn.BATCH, 1, 28, 28)).then(nn.Conv2d(1, 8, 5)).then(nn.MaxPool2d(2)).then(nn.Flatten())
    assert_type(features.then(nn.Linear(8 * 12 * 12, 10))(images), Matrix[L[5], L[10]])
    mlp(x[:, 1:])  # error: Input: the net takes shape (BATCH, 64), got (B, 63)
    mlp(x.astype(f64))  # error: Input: the net takes f32, got f64
    mlp.then(mlp)  # error: Input: the net takes shape (BATCH, 64), got (BATCH, 10)
    mlp.map(halved).map(halved)  # error: Div: 2 does not divide 5
    mlp.map(lambda y: y @ y)  # error: matmul: (BATCH, 10) @ (BATCH, 10)
    nn.Input((3, nn.BATCH))  # error: only the first dimension of (3, BATCH) may be BATCH
    (
        features.then(nn.ReLU())
        .then(nn.Linear(1000, 32))  # error: Linear: the last dimension of the input (BATCH, 1152) must be 1000
        .then(nn.Linear(32, 10))
    )


def combinators(x: Matrix[B, L[4]], square: Matrix[L[3], L[3]]) -> None:
    narrow = nn.Input((nn.BATCH, 4)).then(nn.Linear(4, 2))
    solve = nn.Input((3, 3)).using(nn.Weight(tt.randn((3, 3)))).map(lambda p: p[0] @ p[1]).add_square_loss()
    assert_type(solve((square, square)), Tensor[Rank0, f32])
    assert_type(solve.apply_gradient_step(-0.01, [(square, square)]), float)
    assert_type(narrow.add_square_loss().apply_gradient_step(-0.01, [(x, x[:, :2])]), float)
    assert_type(nn.Constant(square).get(), Matrix[L[3], L[3]])
    assert_type(nn.Weight(square).then(nn.Linear(3, 1))(()), Matrix[L[3], L[1]])
    assert_type(narrow.and_(nn.Input((3, 3)))((x, square)), tuple[Matrix[B, L[2]], Matrix[L[3], L[3]]])
    assert_type(narrow.and_(narrow).map(lambda p: tt.concat(p, 1))((x, x)), Matrix[B, L[4]])
    assert_type(nn.Parallel()(()), tuple[()])
    assert_type(nn.Parallel(*[narrow] * 2)((x, x)), Any)
    ten = nn.Parallel(narrow, narrow, narrow, narrow, narrow, narrow, narrow, narrow, narrow, nn.Constant(square))
    assert_type(ten((x, x, x, x, x, x, x, x, x, ()))[8], Matrix[B, L[2]])
    assert_type(nn.Each([narrow, narrow])([x, x]), list[Matrix[B, L[2]]])
    solve((square, x))  # error: squared_error: shapes (3, 3) and (B, 4) must be the same
    solve.apply_gradient_step(-0.01, [square])  # error: [list-item]
    narrow.add_square_loss().apply_gradient_step(-0.01, [(x, x)])  # error: shapes (B, 2) and (B, 4)
    narrow.apply_gradient_step(-0.01, [x])  # error: [misc]
    narrow.using(narrow)  # error: [arg-type]
    nn.Input((3, 2)).using(nn.Weight(square)).map(lambda p: p[0] @ p[1])  # error: matmul: (3, 2) @ (3, 3)
    narrow.and_(narrow).then(nn.Linear(2, 1))  # error: Linear: needs a Tensor, got tuple
    narrow.and_(narrow).then(narrow.and_(narrow))  # error: Input: the net takes shape (BATCH, 4), got (BATCH, 2)
    nn.Parallel(narrow, narrow)((x,))  # error: [arg-type]
    nn.Each([narrow]).then(nn.Each([narrow]))  # error: Input: the net takes shape (BATCH, 4), got (BATCH, 2)
    nn.Each([narrow]).then(nn.Linear(2, 1))  # error: Linear: needs a Tensor
