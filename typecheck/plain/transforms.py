"""What every checker must know of the transforms from their signatures, and what none may report."""

from dataclasses import dataclass
from typing import Any, TypeVar, assert_type
from typing import Literal as L

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Tensor, f32, nn

B = TypeVar("B", bound=Dim)
N = TypeVar("N", bound=Dim)
Scalar = Tensor[Rank0, f32]
Point = Tensor[Rank1[L[3]], f32]
Pair = Tensor[Rank1[L[2]], f32]


@dataclass
class Weights:
    slope: Point


def energy(x: Point) -> Scalar:
    raise NotImplementedError


def project(x: Point) -> Pair:
    raise NotImplementedError


def distance(x: Point, y: Pair) -> Scalar:
    raise NotImplementedError


def loss(weights: Weights, x: Point) -> Scalar:
    raise NotImplementedError


def loss_and_name(weights: Weights) -> tuple[Scalar, str]:
    raise NotImplementedError


def step(carry: Pair, x: Point) -> tuple[Pair, Scalar]:
    raise NotImplementedError


def any_length(x: Tensor[Rank1[N], f32]) -> Scalar:
    raise NotImplementedError


def shapes_are_kept(weights: Weights, x: Point, y: Pair, xs: Tensor[Rank2[B, L[3]], f32]) -> None:
    assert_type(tt.grad(energy)(x), Point)
    assert_type(tt.grad(any_length)(y), Pair)
    assert_type(tt.grad(loss)(weights, x), Weights)
    assert_type(tt.value_and_grad(loss)(weights, x), tuple[Scalar, Weights])
    assert_type(tt.value_and_grad(loss_and_name, has_aux=True)(weights), tuple[tuple[Scalar, str], Weights])
    assert_type(tt.jvp(project, (x,), (x,)), tuple[Pair, Pair])
    assert_type(tt.jacobian(project)(x), Tensor[Rank2[L[2], L[3]], f32])
    assert_type(tt.vmap(project)(xs), Tensor[Rank2[B, L[2]], f32])
    assert_type(tt.vmap(distance)(xs, tt.vmap(project)(xs)), Tensor[Rank1[B], f32])
    # Through two transforms pyright knows the rank, and not every dim.
    _hessian: Tensor[Rank2[L[3], L[3]], f32] = tt.jacobian(tt.grad(energy))(x)
    _slopes: Tensor[Rank2[B, L[3]], f32] = tt.vmap(tt.grad(energy))(xs)
    assert_type(tt.scan(step, y, xs), tuple[Pair, Tensor[Rank1[B], f32]])
    assert_type(tt.recompute(project)(x), Pair)
    assert_type(tt.tree_map(lambda p, g: p - g, weights, weights), Weights)


def no_false_alarms(
    x: Point,
    xs: Tensor[Rank2[B, L[3]], f32],
    loose: Tensor[Any, f32],
    tangent: Tensor[Any, f32],
    model: nn.Linear[L[3], L[2]],
) -> None:
    def loosely(x: Tensor) -> Tensor:
        return x.sum()

    tt.jvp(lambda x, y: x * y, (x, x), (x, tangent))
    tt.jvp(tt.grad(any_length), (x,), (x,))
    tt.jacobian(lambda x: x.sin())(xs)
    tt.jacobian(loosely)(xs)
    tt.jacobian(model)(xs)
    tt.vmap(lambda x: x * 2)(xs)
    tt.vmap(lambda x: (x, x.sum()))(xs)[0].sum()
    tt.vmap(lambda pair: pair[0] * pair[1])((xs, xs))
    tt.vmap(lambda x, y: x @ y)(xs, xs)
    tt.vmap(lambda x, scale=2: x * scale)(xs, scale=3)
    tt.vmap(loosely)(xs)
    tt.vmap(any_length)(xs)
    tt.vmap(tt.grad(any_length))(xs)
    tt.vmap(tt.vmap(energy))(tt.stack([xs, xs]))
    tt.vmap(model)(xs)
    tt.vmap(tt.grad(loss), in_axes=(None, 0))(Weights(x), xs)
    tt.scan(lambda carry, x: (carry + x, None), x, xs)
    tt.scan(lambda carry, x: (carry + x, x.sum()), tt.zeros((3,)), xs)
    tt.scan(lambda carry, xy: ((carry[1], xy[0]), xy[1]), (x, x), (xs, xs))
