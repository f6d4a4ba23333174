"""Gaussian process regression. The kernel's settings are fitted by the gradient of the marginal likelihood."""

import math
from typing import TypeVar

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Tensor, f64, linalg, nn, optim

N = TypeVar("N", bound=Dim)
M = TypeVar("M", bound=Dim)

NOISE, STEPS = 0.2, 150


class GaussianProcess(nn.Module):
    """With a squared exponential kernel. Its settings are kept as logarithms, so that they stay positive."""

    def __init__(self) -> None:
        self.log_length = nn.parameter(tt.zeros((), f64))
        self.log_scale = nn.parameter(tt.zeros((), f64))
        self.log_noise = nn.parameter(tt.zeros((), f64))

    def kernel(self, a: Tensor[Rank1[N], f64], b: Tensor[Rank1[M], f64]) -> Tensor[Rank2[N, M], f64]:
        distances = (a[:, None] - b[None]) / self.log_length.exp()
        return tt.exp(2 * self.log_scale - distances**2 / 2)

    def factor(self, x: Tensor[Rank1[N], f64]) -> Tensor[Rank2[N, N], f64]:
        return linalg.cholesky(self.kernel(x, x) + tt.exp(2 * self.log_noise) * tt.eye(len(x), f64))

    def surprise(self, x: Tensor[Rank1[N], f64], y: Tensor[Rank1[N], f64]) -> Tensor[Rank0, f64]:
        """The negative logarithm of the marginal likelihood, for each point."""
        factor = self.factor(x)
        whitened = linalg.solve_triangular(factor, y, lower=True)
        return (whitened**2 / 2 + factor.diagonal().log()).mean() + math.log(2 * math.pi) / 2

    def __call__(
        self, x: Tensor[Rank1[N], f64], y: Tensor[Rank1[N], f64], new: Tensor[Rank1[M], f64]
    ) -> tuple[Tensor[Rank1[M], f64], Tensor[Rank1[M], f64]]:
        """The mean and the standard deviation of the function at new points."""
        factor = self.factor(x)
        weights = linalg.solve_triangular(factor, self.kernel(x, new), lower=True)
        mean = linalg.solve_triangular(factor, y, lower=True) @ weights
        return mean, tt.sqrt(tt.exp(2 * self.log_scale) - weights.square().sum(0))


def truth(x: Tensor[Rank1[N], f64]) -> Tensor[Rank1[N], f64]:
    return tt.sin(2 * x) + x / 3


def main() -> None:
    tt.seed(0)
    x = 10 * tt.rand((200,), f64)
    y = truth(x) + NOISE * tt.randn_like(x)

    model = GaussianProcess()
    optimizer = optim.Adam(model.parameters(), lr=0.05)
    for _ in range(STEPS):
        optimizer.step(model.surprise(x, y).backward())

    new = tt.linspace(0, 10, 500, f64)
    mean, deviation = model.evaluate(x, y, new)
    errors = (mean - truth(new)).abs()
    print(f"Noise of {model.log_noise.exp():.3f}, where the data has {NOISE}. Mean error {errors.mean():.3f}.")
    print(f"Within two deviations of the truth at {(errors < 2 * deviation).astype(f64).mean():.1%} of new points")


if __name__ == "__main__":
    main()
