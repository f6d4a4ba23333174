"""A Fourier neural operator learns to solve Burgers' equation on a coarse grid, and is tested on a finer one."""

from typing import Final, TypeVar
from typing import Literal as L

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank2, Rank3, Tensor, c64, f32, fft, nn, optim

B = TypeVar("B", bound=Dim)
N = TypeVar("N", bound=Dim)

WIDTH: Final = 24
MODES: Final = 16
VISCOSITY, TIME, EPOCHS = 0.1, 1.0, 30


def burgers(count: B, points: N) -> tuple[Tensor[Rank2[B, N], f32], Tensor[Rank2[B, N], f32]]:
    """Random flows round a circle, and each some time later. Cole and Hopf's substitution makes that a diffusion."""
    waves = tt.arange(points // 2 + 1, f32).astype(c64)
    spectrum = tt.randn((count, points // 2 + 1), c64) * tt.exp(-(waves**2) / 8)
    heat = fft.rfft(tt.exp(fft.irfft(spectrum, points, norm="forward")))

    def flow(time: float) -> Tensor[Rank2[B, N], f32]:
        spread = heat * tt.exp(-VISCOSITY * time * waves**2)
        return -2 * VISCOSITY * fft.irfft(1j * waves * spread, points) / fft.irfft(spread, points)

    return flow(0), flow(TIME)


class FourierLayer(nn.Module):
    """It mixes the channels of each of the lowest frequencies, which mean the same on any grid."""

    def __init__(self) -> None:
        self.weight = nn.parameter(tt.randn((MODES, WIDTH, WIDTH), c64) / WIDTH)
        self.local = nn.Linear(WIDTH, WIDTH)

    def __call__(self, x: Tensor[Rank3[B, N, L[24]], f32]) -> Tensor[Rank3[B, N, L[24]], f32]:
        spectrum = fft.rfft(x, axis=1)
        mixed = tt.einsum("bmi,mio->bmo", spectrum.narrow(1, 0, MODES), self.weight)
        smooth = fft.irfft(mixed.pad(1, 0, spectrum.shape[1] - MODES), x.shape[1], axis=1)
        return (smooth + self.local(x)).gelu()


class Operator(nn.Module):
    def __init__(self) -> None:
        self.lift = nn.Linear(1, WIDTH)
        self.layers = [FourierLayer() for _ in range(3)]
        self.project = nn.Linear(WIDTH, 1)

    def __call__(self, flow: Tensor[Rank2[B, N], f32]) -> Tensor[Rank2[B, N], f32]:
        x = self.lift(flow[..., None])
        for layer in self.layers:
            x = layer(x)
        return self.project(x)[..., 0]


def relative_error(found: Tensor[Rank2[B, N], f32], wanted: Tensor[Rank2[B, N], f32]) -> Tensor[Rank0, f32]:
    return ((found - wanted).norm(axis=1) / wanted.norm(axis=1)).mean()


def main() -> None:
    tt.seed(0)
    starts, ends = burgers(512, 64)
    model = Operator()
    optimizer, schedule = optim.AdamW(model.parameters()), optim.cosine_schedule(1e-2, EPOCHS)

    @tt.jit
    def step(start: Tensor[Rank2[B, L[64]], f32], end: Tensor[Rank2[B, L[64]], f32]) -> None:
        optimizer.step(relative_error(model(start), end).backward())

    for epoch in range(EPOCHS):
        optimizer.lr = schedule(epoch)
        for start, end in tt.batches(starts, ends, size=32):
            step(start, end)

    fine_starts, fine_ends = burgers(128, 256)
    error = relative_error(model.evaluate(fine_starts), fine_ends)
    print(f"Error on a grid four times as fine: {error:.1%}")
    print(f"Error of taking the flow to stay as it is: {relative_error(fine_starts, fine_ends):.1%}")


if __name__ == "__main__":
    main()
