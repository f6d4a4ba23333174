"""Every op on tensors: the type that it gives, and a call that it refuses."""

from typing import (
    Any,
    TypeAlias,
    TypeVar,
    assert_type,
)
from typing import Literal as L

import numpy as np

import typedtensor as tt
from typedtensor import (
    Add,
    Dim,
    Mul,
    Rank0,
    Rank1,
    Rank2,
    Rank3,
    Rank4,
    Rank5,
    Rank6,
    Sparse,
    Sub,
    Tensor,
    bool_,
    f16,
    f32,
    f64,
    i32,
    i64,
    nn,
    u8,
)

B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Dim)
M = TypeVar("M", bound=Dim)
N = TypeVar("N", bound=Dim)
Z = TypeVar("Z", bound=Dim)

Matrix: TypeAlias = Tensor[Rank2[B, D], f32]


def makers(x: Tensor[Rank2[B, D], f64], n: int, numbers: list[float], array: np.ndarray[Any, Any]) -> None:
    b, d = x.shape
    assert_type(tt.zeros((2, 3)), Tensor[Rank2[L[2], L[3]], f32])
    assert_type(tt.ones((b, n), i64), Tensor[Rank2[B, Any], i64])
    assert_type(tt.rand(x.shape, x.dtype), Tensor[Rank2[B, D], f64])
    assert_type(tt.randn((), device="meta"), Tensor[Rank0, f32])
    assert_type(tt.full((d,), 1, dtype=u8), Tensor[Rank1[D], u8])
    assert_type(tt.arange(d), Tensor[Rank1[D], i64])
    assert_type(tt.randperm(b), Tensor[Rank1[B], i64])
    assert_type(tt.zeros_like(x), Tensor[Rank2[B, D], f64])
    assert_type(tt.ones_like(x), Tensor[Rank2[B, D], f64])
    assert_type(tt.tensor([[1, -2.5], [3, 4]]), Tensor[Rank2[L[2], L[2]], f32])
    assert_type(tt.tensor([n, b]), Tensor[Rank1[L[2]], i64])
    assert_type(tt.tensor([True]), Tensor[Rank1[L[1]], bool_])
    assert_type(tt.tensor(1, f16), Tensor[Rank0, f16])
    assert_type(tt.tensor([numbers, numbers]), Tensor[Rank2[L[2], Any], f32])
    assert_type(tt.tensor(array), Tensor[Any, Any])
    assert_type(tt.from_numpy(array).as_shape((b, 784)).astype(f32), Tensor[Rank2[B, L[784]], f32])
    tt.tensor([[1, 2], [3]])  # error: tensor: the rows are ragged
    tt.zeros((2, -1))  # error: must be at least 0, got -1 [shape]
    tt.rand((2,), i64)  # error: rand: needs a floating-point tensor, got i64
    tt.randn((2,), bool_)  # error: randn: needs a floating-point tensor
    tt.full((2,), 0.5, i64)  # error: full: a float does not fit
    tt.arange(3, bool_)  # error: arange: needs a tensor of numbers
    tt.ones((2, 3)).as_shape((3, 2))  # error: as_shape: the tensor has shape (2, 3), not (3, 2)
    tt.ones((2,), device=0)  # error: [call-overload]


def elementwise(
    x: Matrix[B, D],
    row: Tensor[Rank1[D], f32],
    column: Matrix[B, L[1]],
    each: Tensor[Rank1[B], f32],
    ints: Tensor[Rank2[B, D], i64],
    n: int,
) -> None:
    d = x.shape[1]
    assert_type((x + row - column) * x / d // n % 2.5**x, Matrix[B, D])
    assert_type(1 - row**2 + 2 / -abs(x), Matrix[B, D])
    assert_type(column - row.unsqueeze(0), Matrix[B, D])
    assert_type(~(x < row) & (x >= 0) | (0 != x) ^ (x == x) & (x <= 1) & (x > 1), Tensor[Rank2[B, D], bool_])  # noqa: SIM300
    assert_type(x.abs().exp().log().log1p().sqrt().square().reciprocal().sin().cos().tan().tanh(), Matrix[B, D])
    assert_type(x.sigmoid().sign().relu().gelu(approximate="tanh").silu().clamp(0, row), Matrix[B, D])
    assert_type(x.masked_fill(row > 0, -1e9), Matrix[B, D])
    assert_type(tt.where(x > 0, column, 0), Matrix[B, D])
    assert_type(tt.maximum(x, 0) + tt.minimum(row, x), Matrix[B, D])
    assert_type(x.trace().detach().to("cpu").astype(f64), Tensor[Rank2[B, D], f64])
    assert_type(x.sum().backward()[row], Tensor[Rank1[D], f32])
    _ = x + each  # error: add: shapes (B, D) and (B) do not broadcast
    _ = column - each  # error: line them up with squeeze or unsqueeze [shape]
    _ = x * ints  # error: mul: dtypes f32 and i64 differ
    _ = 0.5 * ints  # error: mul: a float does not fit a tensor of i64
    _ = ints / 2  # error: use // or astype(f32) [dtype]
    _ = x < each  # error: lt: shapes (B, D) and (B)
    _ = x & x  # error: and: needs a bool_ or integer tensor
    _ = ~x  # error: invert: needs a bool_ or integer tensor
    _ = -(x > 0)  # error: neg: needs a tensor of numbers
    ints.exp()  # error: exp: needs a floating-point tensor, got i64
    row.clamp(x)  # error: clamp: shape (B, D) does not broadcast to (D)
    row.masked_fill(row, 0)  # error: masked_fill: the mask must be bool_
    tt.where(each > 0, row, 0)  # error: where: shapes (B) and (D)
    tt.maximum(row, each)  # error: maximum: shapes (D) and (B)
    row.backward()  # error: backward: a result of shape (D) needs a seed
    tt.ones((2,)).item()  # error: item: needs a tensor of one element
    x += each  # error: add: shapes (B, D) and (B)


def one_mistake_is_one_error(x: Matrix[B, D], each: Tensor[Rank1[B], f32]) -> Tensor[Rank0, f32]:
    return (
        x.relu()
        .transpose(0, 2)  # error: transpose: axis 2 is out of range for shape (B, D)
        .sum()
        + (x - each).square().mean()  # error: sub: shapes (B, D) and (B)
    )


def reductions(x: Tensor[Rank3[B, M, N], f32], axis: int, keep: bool) -> None:
    assert_type(x.sum(), Tensor[Rank0, f32])
    assert_type((x > 0).sum((0, -1)), Tensor[Rank1[M], i64])
    assert_type(x.mean(keepdims=True), Tensor[Rank3[L[1], L[1], L[1]], f32])
    assert_type(x.max(1) + x.min(1) + x.var(-2) + x.logsumexp(axis=1), Matrix[B, N])
    assert_type(x.argmax(-1), Tensor[Rank2[B, M], i64])
    assert_type(x.softmax(0).log_softmax(axis), Tensor[Rank3[B, M, N], f32])
    assert_type(x.mean(axis), Tensor[tuple[Any, Any], f32])
    assert_type(x.mean(0, keep), Tensor[Any, f32])
    x.sum(3)  # error: sum: axis 3 is out of range
    x.var((0, -3))  # error: var: axes (0, -3) name an axis twice
    x.argmax(0).mean()  # error: mean: needs a floating-point tensor
    x.softmax(-4)  # error: softmax: axis -4 is out of range
    tt.zeros((0, 2)).max(0)  # error: max: axis 0 of (0, 2) is empty


def products(x: Tensor[Rank3[B, M, D], f32], w: Matrix[D, N], v: Tensor[Rank1[D], f32]) -> None:
    assert_type(x @ w, Tensor[Rank3[B, M, N], f32])
    assert_type(v @ v, Tensor[Rank0, f32])
    assert_type(tt.gemm(w, x, transpose_b=True, transpose_a=True), Tensor[Rank3[B, N, M], f32])
    _ = w @ v  # error: matmul: (D, N) @ (D): the inner dimensions N and D must be the same
    _ = x @ x.permute(1, 2, 0)  # error: the leading dimensions must be the same
    tt.gemm(w, w)  # error: gemm: (D, N) @ (D, N)


def layout(x: Tensor[Rank3[B, M, L[6]], f32], many: list[Matrix[M, N]], n: int) -> None:
    b, m, _ = x.shape
    assert_type(x.reshape((-1, 2, 3)), Tensor[Rank3[Mul[B, M], L[2], L[3]], f32])
    assert_type(x.flatten(1), Matrix[B, Mul[L[6], M]])
    assert_type(x.permute(2, 0, 1).transpose(-1, 0), Tensor[Rank3[M, B, L[6]], f32])
    assert_type(x.unsqueeze(0).broadcast_to((2, b, m, 6)).narrow(0, 1, 1).squeeze(0), Tensor[Rank3[B, M, L[6]], f32])
    assert_type(x.split(2, -1)[1], Tensor[Rank3[B, M, L[3]], f32])
    assert_type(x.split(n, 0)[0], Tensor[Rank3[Any, M, L[6]], f32])
    assert_type(x.tile(b, 2), Tensor[Rank3[B, M, Mul[B, L[6]]], f32])
    assert_type(tt.concat([x, x.narrow(1, 0, 1)], axis=1), Tensor[Rank3[B, Add[M, L[1]], L[6]], f32])
    assert_type(tt.stack(x.split(3, 2), 2), Tensor[Rank4[B, M, L[3], L[2]], f32])
    assert_type(tt.concat(many), Matrix[Any, N])
    assert_type(tt.stack([each.sum(0) for each in many], 1), Matrix[N, Any])
    assert_type(x[0, 1:, None, ::4], Tensor[Rank3[Sub[M, L[1]], L[1], L[2]], f32])
    assert_type(x[..., :b][n], Matrix[M, B])
    for row in x:
        assert_type(row, Matrix[M, L[6]])
    x.reshape((b, m, 5))  # error: reshape: (B, M, 6) has 6*B*M elements
    x.flatten(2, 1)  # error: flatten: start 2 comes after end 1
    x.permute(0, 1)  # error: permute: axes (0, 1) must name every axis
    x.squeeze(0)  # error: squeeze: axis 0 of (B, M, 6) has size B, not 1
    x.unsqueeze(4)  # error: unsqueeze: axis 4 is out of range
    x.broadcast_to((m, b, 6))  # error: broadcast_to: shape (B, M, 6) does not broadcast
    x.narrow(0, 1, b)  # error: narrow: B elements from 1 run past the end
    x.split(4, 2)  # error: split: axis 2 of (B, M, 6) does not divide into 4 equal parts
    x.tile(-1, 0)  # error: tile: n must be at least 0
    tt.concat((x, x.transpose(0, 1)))  # error: must be the same except at axis 0
    tt.stack([x, x[1:]])  # error: stack: shapes (B, M, 6) and (B-1, M, 6) must be the same
    _ = x[0, 0, 0, 0]  # error: 4 indices are too many
    _ = x[tt.ones((2,))]  # error: an index must have an integer dtype
    _ = x[0, 0, 6]  # error: Index out of bounds: index 6 for axis 2


def indexing(
    x: Tensor[Rank6[B, M, N, D, L[2], L[3]], f32], index: Tensor[Rank2[B, Z], i32], table: Matrix[M, N]
) -> None:
    assert_type(x.select(index[:, 0]), Tensor[Rank5[B, N, D, L[2], L[3]], f32])
    assert_type(x.gather(index), Tensor[Rank6[B, Z, N, D, L[2], L[3]], f32])
    assert_type(table.gather_batched(index), Tensor[Rank3[B, Z, N], f32])
    x.select(index)  # error: select: dimension 1 not the same (tensor has M, index has Z) [shape]
    table.gather(index)  # error: gather: dimension 0 not the same
    table.gather(table)  # error: the index must have an integer dtype, got f32 [dtype]
    table.gather_batched(index[0])  # error: the index must have rank 2


def closures_and_buffers(x: Matrix[L[4], D], other: Matrix[L[6], D], ints: Tensor[Rank1[L[2]], i64]) -> None:
    assert_type(ints.apply_fn(lambda v: 3 * v), Tensor[Rank1[L[2]], i64])
    assert_type(x.unary_ew(lambda v: v * v.sigmoid(), lambda v: 1), Matrix[L[4], D])
    assert_type(x.clone(), Matrix[L[4], D])
    assert_type(x.copy_slice(slice(1, 3)), Matrix[L[2], D])
    assert_type(x.copy_slice(slice(1, None)), Matrix[L[3], D])
    tt.add_unary_grad(x, x, x, lambda v: 2 * v)
    x.clear()
    x.write(x)
    ints.write([1, 2])
    x.copy_slice_to(slice(None), other, slice(2, None))
    x.copy_slice_all(other, [(slice(0, 1), slice(5, 6)), (slice(2), slice(2))])
    x.apply_fn(lambda v: v.relu6())  # error: [attr-defined]
    (x > 0).unary_ew(lambda v: v)  # error: unary_ew: needs a tensor of numbers
    tt.add_unary_grad(x, other, x, lambda v: v)  # error: add_unary_grad: shapes (4, D) and (6, D) must be the same
    x.clear(0)  # error: [call-arg]
    x.write(other)  # error: write: shapes (4, D) and (6, D) must be the same
    ints.write([1, 2, 3])  # error: write: shapes (2) and (3) must be the same
    ints.write([0.5, 1])  # error: write: floats do not fit a tensor of i64
    _ = x.clone() + other  # error: add: shapes (4, D) and (6, D)
    x.copy_slice(slice(0, 4, 2))  # error: copy_slice: a range must be a slice with no step
    x.copy_slice_to(slice(0, 2), other, slice(3))  # error: the source range has 2 rows and the destination range 3
    x.copy_slice_all(other, [(slice(1), slice(1)), (slice(None), slice(None))])  # error: has 4 rows


def evaluation_nets(x: Matrix[B, L[8]], t: Matrix[B, L[1]], buckets: Tensor[Rank1[B], i64]) -> None:
    assert_type(x.crelu().screlu().sqrrelu().abs_pow(2.5), Matrix[B, L[8]])
    assert_type(x.pairwise_mul(), Matrix[B, L[4]])
    assert_type(x.linear_comb(0.5, t, 2), Matrix[B, L[8]])
    assert_type(x.power_error(x, 2.5) + x.squared_error(x) + x.softmax_crossentropy_loss(x), Matrix[B, L[8]])
    assert_type(x.select_bucket(buckets, 4), Matrix[B, L[2]])
    (x > 0).screlu()  # error: screlu: needs a tensor of numbers
    t.pairwise_mul()  # error: the last dimension of (B, 1) must be even
    x.linear_comb(1, x[:, :3], 1)  # error: linear_comb: shapes (B, 8) and (B, 3)
    buckets.abs_pow(2)  # error: abs_pow: needs a floating-point tensor
    x.power_error(t, 2)  # error: power_error: shapes (B, 8) and (B, 1) must be the same
    x.squared_error(t)  # error: squared_error: shapes (B, 8) and (B, 1) must be the same
    x.softmax_crossentropy_loss(t)  # error: softmax_crossentropy_loss: shapes
    x.select_bucket(buckets, 3)  # error: width 8 does not divide into 3 buckets
    x.select_bucket(buckets[1:], 4)  # error: select_bucket: dimension 0 not the same


def sparse(positions: Tensor[Rank2[B, L[32]], i32], w: Matrix[L[768], D], bias: Tensor[Rank1[D], f32]) -> None:
    s = tt.Sparse(positions, 768)
    weighted = tt.Sparse(positions, 12 * 64, positions.astype(f64))
    assert_type(weighted, Sparse[Rank2[B, L[768]], f64])
    assert_type(s.to_dense(), Matrix[B, L[768]])
    assert_type(s @ w, Matrix[B, D])
    assert_type(s.affine(w, bias, activation="screlu"), Matrix[B, D])
    assert_type(nn.SparseLinear(768, 16, "crelu")(s), Matrix[B, L[16]])
    tt.Sparse(positions[0], 768)  # error: Sparse: the index must have rank 2
    tt.Sparse(positions, 768, w)  # error: Sparse: shapes (B, 32) and (768, D) must be the same
    _ = s @ w.transpose(0, 1)  # error: the inner dimensions 768 and D must be the same
    _ = weighted @ w  # error: dtypes f64 and f32 differ
    _ = s.to_dense() + bias  # error: add: shapes (B, 768) and (D)
    s.affine(w, w)  # error: needs a bias of shape (D)
    s.affine(w, activation="tanh")  # error: [arg-type]
