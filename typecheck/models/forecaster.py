"""A recurrent forecaster with a cell of its own, lists that grow, and layers that are built in a loop."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank2, Rank3, Tensor, f32, nn

B = TypeVar("B", bound=Dim)
In = TypeVar("In", bound=Dim)
State = TypeVar("State", bound=Dim)
T = TypeVar("T", bound=Dim)


@dataclass
class Config:
    sensors: int = 5
    filters: int = 7
    state: int = 11
    bottleneck: int = 3
    window: int = 13
    horizon: int = 4
    quantiles: int = 9
    rows: int = 16
    batch: int = 8


class Cell(nn.Module, Generic[In, State]):
    def __init__(self, inputs: In, state: State) -> None:
        self.gates = nn.Linear(inputs + state, 2 * state)
        self.candidate = nn.Linear(inputs + state, state)

    def __call__(self, x: Tensor[Rank2[B, In], f32], h: Tensor[Rank2[B, State], f32]) -> Tensor[Rank2[B, State], f32]:
        keep, reset = self.gates(tt.concat((x, h), 1)).sigmoid().split(2, 1)
        return keep * h + (1 - keep) * self.candidate(tt.concat((x, reset * h), 1)).tanh()


def perceptron(widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for at in range(len(widths) - 1):
        layers.append(nn.Linear(widths[at], widths[at + 1]))
        layers.append(nn.GELU())
    return nn.Sequential(*layers)


class Forecaster(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.smooth = nn.Conv1d(cfg.sensors, cfg.filters, 3, padding=1)
        self.reader = Cell(cfg.filters, cfg.state)
        self.writer = Cell(cfg.sensors, cfg.state)
        self.score = nn.Sequential(nn.Linear(2 * cfg.state, cfg.bottleneck), nn.Tanh(), nn.Linear(cfg.bottleneck, 1))
        self.refine = nn.Residual(perceptron([cfg.state, 2 * cfg.state, cfg.state]))
        self.out = nn.Linear(2 * cfg.state, cfg.sensors * cfg.quantiles)

    def read(self, series: Tensor[Rank3[B, T, Any], f32]) -> Tensor[Rank3[B, T, Any], f32]:
        features = self.smooth(series.transpose(1, 2)).transpose(1, 2)
        h = tt.zeros((series.shape[0], self.cfg.state))
        states = []
        for step in range(series.shape[1]):
            h = self.reader(features[:, step], h)
            states.append(h)
        return tt.stack(states, 1)

    def loss(
        self, series: Tensor[Rank3[B, T, Any], f32], future: Tensor[Rank3[B, Any, Any], f32]
    ) -> Tensor[Rank0, f32]:
        cfg, (b, t, _) = self.cfg, series.shape
        states = self.read(series)
        h, last = states[:, -1], series[:, -1]
        forecasts = []
        for _ in range(cfg.horizon):
            h = self.refine(self.writer(last, h))
            pairs = tt.concat((states, h[:, None].broadcast_to((b, t, cfg.state))), 2)
            context = (self.score(pairs).softmax(1) * states).sum(1)
            spread = self.out(tt.concat((h, context), 1)).reshape((b, cfg.sensors, cfg.quantiles))
            last = spread.mean(2)
            forecasts.append(spread)
        errors = future[..., None] - tt.stack(forecasts, 1)
        levels = (tt.arange(cfg.quantiles, f32) + 0.5) / cfg.quantiles
        return tt.maximum(errors * levels, errors * (levels - 1)).mean()


def main() -> None:
    cfg = Config()
    model = Forecaster(cfg)
    series = tt.randn((cfg.rows, cfg.window, cfg.sensors))
    future = tt.randn((cfg.rows, cfg.horizon, cfg.sensors))
    for past, wanted in tt.batches(series, future, size=cfg.batch):
        model.loss(past, wanted).backward()


if __name__ == "__main__":
    main()
