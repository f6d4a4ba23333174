"""Solve Poisson's equation on the unit square with a net that is trained on the equation alone.

-Δu = 2π² sin(πx) sin(πy) inside, and u = 0 on the edge. The solution is sin(πx) sin(πy).
"""

import argparse
import math
from typing import Literal as L
from typing import TypeAlias

import typedtensor as tt
from typedtensor import Rank0, Rank1, Tensor, f32, nn, optim

Point: TypeAlias = Tensor[Rank1[L[2]], f32]
Scalar: TypeAlias = Tensor[Rank0, f32]


class Field(nn.Module):
    def __init__(self) -> None:
        self.first, self.second, self.last = nn.Linear(2, 32), nn.Linear(32, 32), nn.Linear(32, 1)

    def __call__(self, point: Point) -> Scalar:
        hidden = self.second(self.first(4 * point - 2).tanh()).tanh()
        bump = 4 * point * (1 - point)  # Zero on the edge, so the boundary needs no loss of its own.
        return bump[0] * bump[1] * self.last(hidden)[0]


def solution(point: Point) -> Scalar:
    wave = (math.pi * point).sin()
    return wave[0] * wave[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    steps: int = parser.parse_args().steps
    tt.seed(0)
    field = Field()
    optimizer = optim.Adam(field.parameters(), lr=3e-3)

    def residual(point: Point) -> Scalar:
        hessian = tt.jacobian(tt.grad(field))(point)
        return hessian[0, 0] + hessian[1, 1] + 2 * math.pi**2 * solution(point)

    @tt.jit
    def step() -> None:
        optimizer.step(tt.vmap(residual)(tt.rand((128, 2))).square().mean().backward())

    for _ in range(steps):
        step()

    points = tt.rand((1000, 2))
    with tt.no_grad():
        exact = tt.vmap(solution)(points)
        error = (tt.vmap(field)(points) - exact).norm() / exact.norm()
    print(f"relative error at 1,000 points: {error.item():.2%}")


if __name__ == "__main__":
    main()
