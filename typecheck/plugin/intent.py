"""Bugs that keep every size right, each beside the correct programs that look most like it."""

from typing import Literal as L
from typing import TypeVar

import einops

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Rank3, Rank4, Tensor, bool_, f32, i64, nn

B = TypeVar("B", bound=tt.BatchDim)
Others = TypeVar("Others", bound=tt.BatchDim)
D = TypeVar("D", bound=Dim)
K = TypeVar("K", bound=Dim)
N = TypeVar("N", bound=Dim)
T = TypeVar("T", bound=Dim)
Scalar = Tensor[Rank0, f32]


class Rows(tt.BatchAxis): ...


class Classes(tt.Axis): ...


# batch-mixing


def along_the_batch(x: Tensor[Rank2[B, D], f32], named: Tensor[Rank2[Rows, Classes], f32]) -> None:
    x.softmax(0)  # error: softmax: axis 0 of (B, D) is the batch, so examples would depend on each other; did you mean
    x.transpose(0, 1).log_softmax()  # error: did you mean axis 0? [batch-mixing]
    named.softmax(Rows)  # error: did you mean axis Classes?
    x.cumsum(axis=-2)  # error: [batch-mixing]
    x.cumprod(0)  # error: [batch-mixing]
    x.sort(0)  # error: [batch-mixing]
    x.argsort(0)  # error: [batch-mixing]
    x.topk(1, 0)  # error: [batch-mixing]
    x.normalize(0)  # error: [batch-mixing]
    x.flatten().softmax(0)  # error: it has no other axis
    x[1:].softmax(0)  # error: [batch-mixing]
    nn.Softmax(0)(x)  # error: [batch-mixing]
    x.softmax(0)  # type: ignore[batch-mixing]
    x.softmax(), x.cumsum(1), x.topk(1), x.normalize(), x.transpose(0, 1).softmax(0), named.softmax(Classes)
    x.flip(0), x.roll(1, 0), x.argmax(0), x.mean(0).softmax(0), nn.Softmax()(x)


def attention(x: Tensor[Rank3[B, T, L[8]], f32], flat: Tensor[Rank2[B, D], f32]) -> None:
    turned = x.transpose(0, 1)
    nn.attention(turned, turned, turned)  # error: the sequence axis of (T, B, 8), the one before the last, is the batch
    nn.attention(flat, flat, flat)  # error: [batch-mixing]
    nn.MultiHeadAttention(8, 2)(turned)  # error: [batch-mixing]
    nn.GRU(8, 4)(turned)  # error: [batch-mixing]
    memory = tt.ones((5, flat.shape[1]))
    nn.attention(x, x, x), nn.attention(flat, memory, memory), nn.MultiHeadAttention(8, 2)(x), nn.GRU(8, 4)(x)


def spread_back(x: Tensor[Rank2[B, D], f32], image: Tensor[Rank4[B, L[3], N, N], f32], flag: bool) -> None:
    x - x.mean()  # error: sub: mean over the batch B is broadcast back against (B, D), so examples would depend on
    x - x.mean(0)  # error: did you mean mean(1, keepdims=True)? [batch-mixing]
    image / image.std((0, 2, 3), keepdims=True)  # error: did you mean std((2, 3), keepdims=True)?
    x.sum(0).unsqueeze(0) * x  # error: [batch-mixing]
    x / x.norm().item()  # error: [batch-mixing]
    (x.mean(1) > x.mean(1).mean()).astype(f32)  # error: [batch-mixing]
    tt.where(x > 0, x, x.min())  # error: [batch-mixing]
    x - tt.einsum("bd->d", x)  # error: einsum over the batch B
    x.mean(0).broadcast_to(x.shape)  # error: [batch-mixing]
    image * nn.Linear(3, 3)(image.mean((0, 2, 3))).sigmoid().reshape((3, 1, 1))  # error: [batch-mixing]
    scale = (x.square().mean() + 1e-6).sqrt().detach()
    if flag:
        scale = 2 * scale
    y = x.tanh()
    y /= scale  # error: truediv: mean over the batch
    scale = x.square().mean(1, keepdims=True).sqrt().mean(1).unsqueeze(1)
    x / scale


def masked_mean(x: Tensor[Rank3[B, T, D], f32], real: Tensor[Rank2[B, T], f32]) -> Tensor[Rank2[B, D], f32]:
    total = (x * real.unsqueeze(2)).sum(1)
    total / real.sum()  # error: did you mean sum(1, keepdims=True)?
    return total / real.sum(1, keepdims=True)


def losses(x: Tensor[Rank2[B, D], f32], y: Tensor[Rank2[B, D], f32], weight: Tensor[Rank1[B], f32]) -> Scalar:
    each = (x - y).square().sum(1)
    shares = weight / weight.sum()
    baseline = -(each * (weight - weight.mean())).mean()
    with_penalty = (each + 0.1 * x.abs().mean()).mean()
    by_axis, by_product = (each / weight.sum()).sum(0), (weight / weight.sum()) @ each
    balance = by_axis + by_product + (x.softmax(1).mean(0) * y.mean(0)).sum()
    return (shares * each).sum() + (each * weight).sum() / weight.sum() + baseline + with_penalty + balance


def batch_norm(x: Tensor[Rank2[B, L[4]], f32], running: Tensor[Rank1[L[4]], f32]) -> Tensor[Rank2[B, L[4]], f32]:
    running.write(0.9 * running + 0.1 * x.mean(0))
    return nn.BatchNorm1d(4)(x) + (x - running)


def not_a_batch(x: Tensor[Rank2[N, D], f32], examples: Tensor[Rank2[B, D], f32]) -> None:
    (x - x.mean(0)) / x.std(0), x.softmax(0), x - x.mean(), examples - x.mean(0), x - examples.mean(0)


def contrastive(
    a: Tensor[Rank2[B, D], f32], b: Tensor[Rank2[B, D], f32], bank: Tensor[Rank2[Others, D], f32]
) -> Scalar:
    logits = a.normalize() @ b.normalize().transpose(0, 1)
    labels = tt.arange(a.shape[0])
    stable = logits - logits.max(1, keepdims=True).detach()
    both = tt.concat([a, b])
    logits.log_softmax(0), logits.topk(1), logits - logits.mean(), (both @ both.transpose(0, 1)).softmax(1)
    (a @ bank.transpose(0, 1)).softmax(1)
    return nn.cross_entropy(logits, labels) + (stable.logsumexp(1) - (a * b).sum(1)).mean()


# lost-axis


def lost_axis(x: Tensor[Rank2[N, N], f32], cube: Tensor[Rank3[N, N, D], f32], flag: bool) -> None:
    x - x.max(1)  # error: sub: max(1) of (N, N) drops an axis, so its values for axis 0 line up with axis 1; did you
    x.exp() / x.exp().sum(-1)  # error: did you mean sum(1, keepdims=True)? [lost-axis]
    x.mean(axis=1) * x  # error: [lost-axis]
    (x == x.max(1)).astype(f32)  # error: [lost-axis]
    tt.maximum(x, x.mean(1))  # error: [lost-axis]
    x / (x.square().sum(1) + 1e-6).sqrt().clamp(1)  # error: [lost-axis]
    x.transpose(0, 1) - x.logsumexp(0)  # error: [lost-axis]
    cube - cube.mean(1)  # error: [lost-axis]
    top = x.max(1) if flag else x.min(1)
    x.relu() - top.clone()  # error: [lost-axis]
    weights = (x - x.max(1, keepdims=True)).exp()
    if flag:
        weights = weights.masked_fill(x < 0, 0)
    totals = weights.sum(1)
    weights /= totals  # error: [lost-axis]
    for _ in range(3):
        x = x / x.sum(1)  # error: [lost-axis]
        x = x / x.sum(0)
    x - (least := x.min(1))  # error: [lost-axis]
    x + least  # error: [lost-axis]
    square = tt.rand((4, 4))
    square / square.norm(axis=1)  # error: [lost-axis]


class Graph(nn.Module):
    def __init__(self) -> None:
        self.edges = tt.rand((5, 5))

    def walk(self) -> Tensor[Rank2[L[5], L[5]], f32]:
        return self.edges / self.edges.sum(1)  # error: [lost-axis]


def aligned(x: Tensor[Rank2[N, N], f32], other: Tensor[Rank2[N, N], f32], cube: Tensor[Rank3[N, N, N], f32]) -> None:
    x - x.mean(0), x - x.max(1, keepdims=True), x - x.max(1).unsqueeze(1), x - x.max(1)[:, None], x - x.mean()
    x.transpose(0, 1) - x.max(1), other - x.max(1), x.max(1) - x.max(0), x @ x.sum(1)
    cube - cube.mean(0), cube - cube.mean((0, 1)), x - x.mean(0) - x.mean(1, keepdims=True) + x.mean()
    top = x.max(1)
    top = top.unsqueeze(1)
    x - top
    rows = x.sum(1)
    x = x.transpose(0, 1)
    x / rows


def symmetric_scaling(edges: Tensor[Rank2[N, N], f32]) -> None:
    scale = edges.sum(1).rsqrt()
    scale[:, None] * edges * scale
    edges * scale * scale.unsqueeze(1)
    edges * scale[None, :] * scale[:, None]
    half = edges * scale.unsqueeze(1)
    half * scale


def pairwise_distances(x: Tensor[Rank2[N, D], f32], batch: Tensor[Rank2[B, D], f32]) -> None:
    squares = x.square().sum(1)
    -2 * x @ x.transpose(0, 1) + squares + squares.unsqueeze(1)
    distances = (x[:, None] - x[None]).square().sum(-1)
    distances - distances.min(0), distances + squares
    distances - distances.min(1)  # error: [lost-axis]
    norms = batch.square().sum(1)
    (norms[:, None] + norms[None] - 2 * batch @ batch.transpose(0, 1)).topk(1, largest=False)


def with_inferred_dims(n: int, k: int) -> None:
    x = tt.rand((n, n))
    x - x.max(1)  # error: [lost-axis]
    flat = tt.rand((k, n, 8)).flatten(0, 1).tanh()
    flat.reshape((n, k, 8))  # error: [reshape-order]
    x - x.max(0), flat.reshape((k, n, 8))


# reshape-order


class Scorer(nn.Module):
    def __call__(self, x: Tensor[Rank2[N, L[8]], f32]) -> Tensor[Rank2[N, L[2]], f32]:
        return x[:, :2]


def merged(x: Tensor[Rank3[N, K, L[8]], f32], rows: Tensor[Rank2[N, D], f32], scorer: Scorer) -> None:
    n, k, _ = x.shape
    flat = x.transpose(0, 1).flatten(0, 1).tanh()
    flat.reshape((n, k, 8))  # error: was merged from (K, N), and (N, K, 8) splits it in another order; did you mean
    (2 * flat + flat.exp()).reshape((n, -1, 8))  # error: reshape((K, N, 8)), and then permute? [reshape-order]
    nn.Linear(8, 3)(flat).reshape((n, k, 3))  # error: [reshape-order]
    scorer(flat).reshape((n, k, 2))  # error: [reshape-order]
    flat.sum(1).reshape((n, k))  # error: [reshape-order]
    flat.transpose(0, 1).reshape((8, n, k))  # error: [reshape-order]
    x.reshape((n * k, 8)).relu().reshape((k, n, 8))  # error: [reshape-order]
    x.reshape((n, -1)).softmax(1).reshape((n, 8, k))  # error: [reshape-order]
    rows.tile(k, 0).reshape((n, k, -1))  # error: [reshape-order]
    rows.repeat_interleave(k, 0).reshape((k, n, -1))  # error: [reshape-order]
    tt.concat([rows, rows]).reshape((n, 2, -1))  # error: [reshape-order]
    einops.rearrange(x, "n k d -> (k n) d").reshape((n, k, 8))  # error: [reshape-order]
    einops.rearrange(flat, "(n k) d -> n k d", k=k)  # error: since k is K; did you mean (k n)? [reshape-order]
    einops.rearrange(einops.repeat(rows, "n d -> (n k) d", k=k), "(n k) d -> n k d", k=k)
    tt.ones((2, 3, 5)).flatten(0, 1).exp().reshape((3, 2, 5))  # error: [reshape-order]

    flat.reshape((k, n, 8)), flat.reshape((k, n * 8)), flat.reshape((-1,)), flat.reshape((k, n, 2, 4))
    scorer(flat).reshape((k, n, 2)), rows.tile(k, 0).reshape((k, n, -1)), tt.concat([rows, rows]).reshape((2, n, -1))
    rows.repeat_interleave(k, 0).reshape((n, k, -1)), flat.gather(tt.randperm(n * k)).reshape((n, k, 8))
    flat.reshape((k, n, 8)).transpose(0, 1).flatten(0, 1).reshape((n, k, 8))
    tt.ones((4, 6, 5)).flatten(0, 1).exp().reshape((3, 8, 5))
    nn.Linear(6, 6)(tt.ones((5, 2, 3)).flatten(1)).reshape((5, 3, 2))
    x.flatten().reshape((k, n, 8))
    everything = x.flatten()
    everything.reshape((8, k, n))


# lost-write


def lost_write(
    cache: Tensor[Rank2[N, D], f32], index: Tensor[Rank1[K], i64], new: Tensor[Rank2[K, D], f32]
) -> Tensor[Rank2[N, D], f32]:
    cache.gather(index).write(new)  # error: write: gather gives a copy, and nothing reads that copy afterwards
    cache.select(index[0]).clear()  # error: did you mean to write the result of scatter or index_copy
    cache.gather(index)[0].detach().clear()  # error: [lost-write]
    cache.clone().write_at(0, 0, new)  # error: write_at: clone gives a copy
    (cache * 2).clear()  # error: did you mean to write to its source, or to keep the copy?
    cache.astype(tt.f64).clear()  # error: [lost-write]
    cache.copy_slice_to(slice(0, 1), cache.copy_slice(slice(0, 2)), slice(0, 1))  # error: [lost-write]
    rows = cache.gather(index)
    updated = rows + new
    rows.write(updated * rows)  # error: [lost-write]
    for step in range(3):
        slot = cache.gather(index)
        slot[step].clear()  # error: [lost-write]
    return cache


class Holder:
    def __init__(self, cache: Tensor[Rank2[N, D], f32], keep: Tensor[Rank1[N], bool_]) -> None:
        cache.compress(keep).clear()  # error: [lost-write]
        stored = cache.clone()
        self.stored = stored
        stored.clear()


def kept_writes(x: Tensor[Rank2[N, D], f32], index: Tensor[Rank1[K], i64], kept: list[object], flag: bool) -> object:
    x[0].clear()
    x.transpose(0, 1).narrow(0, 0, 1).detach().clear()
    x.astype(f32).clear()
    x.to("cpu").clear()
    nn.Dropout(0.0)(x).clear()
    returned = x.gather(index)
    returned[0].clear()
    listed = x.clone()
    kept.append(listed)
    listed.clear()
    whole = x.clone()
    part = whole[0]
    whole.clear()
    parent = x.clone()
    child = parent[0]
    child.clear()
    state = x.clone()
    for _ in range(3):
        kept.append(state + 1)
        state.write(state * 2)
    watched = x.clone()

    def later() -> Scalar:
        return watched.sum()

    watched.clear()
    either = x.clone() if flag else x
    either.clear()
    rebound = x.clone()
    rebound = x
    rebound.clear()
    one = twin = x.clone()
    one.clear()
    kept.append(named := x.clone())
    named.clear()
    return returned, part, parent, later, twin
