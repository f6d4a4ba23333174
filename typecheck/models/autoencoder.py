"""A conditional variational autoencoder of images. Its methods leave the sizes that come from the config as `Any`."""

from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Rank4, Tensor, f32, i64, nn

B = TypeVar("B", bound=Dim)
Images: TypeAlias = Tensor[Rank4[B, Any, Any, Any], f32]
Rows: TypeAlias = Tensor[Rank2[B, Any], f32]


@dataclass(frozen=True)
class Config:
    colours: int = 3
    side: int = 16
    base: int = 5
    latent: int = 7
    classes: int = 11
    embedding: int = 13
    batch: int = 2


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride=stride, padding=1)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.first = convolution(inputs, outputs)
        self.norm = nn.BatchNorm2d(outputs)
        self.second = convolution(outputs, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def __call__(self, x: Images[B]) -> Images[B]:
        h = self.second(self.norm(self.first(x)).relu())
        return h + self.shortcut(x)


class Encoder(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.stem = nn.Conv2d(cfg.colours, cfg.base, 4, stride=2, padding=1)
        self.block = ResidualBlock(cfg.base, 2 * cfg.base)
        self.down = nn.Conv2d(2 * cfg.base, 4 * cfg.base, 4, stride=2, padding=1)
        cells = (cfg.side // 4) ** 2
        self.moments = nn.Linear(4 * cfg.base * cells + cfg.embedding, 2 * cfg.latent)

    def __call__(self, images: Images[B], label: Rows[B]) -> tuple[Rows[B], Rows[B]]:
        h = self.down(self.block(self.stem(images).relu())).flatten(1)
        mean, log_variance = self.moments(tt.concat((h, label), 1)).split(2, 1)
        return mean, log_variance


class Decoder(nn.Module):
    def __init__(self, cfg: Config) -> None:
        assert cfg.side % 4 == 0
        self.small = cfg.side // 4
        self.channels = 4 * cfg.base
        self.expand = nn.Linear(cfg.latent + cfg.embedding, self.channels * self.small * self.small)
        self.layers = nn.Sequential(
            nn.ConvTranspose2d(self.channels, 2 * cfg.base, 2, stride=2),
            nn.ReLU(),
            ResidualBlock(2 * cfg.base, cfg.base),
            nn.Upsample(2),
            convolution(cfg.base, cfg.colours),
        )

    def __call__(self, code: Rows[B], label: Rows[B]) -> Images[B]:
        h = self.expand(tt.concat((code, label), 1))
        return self.layers(h.reshape((h.shape[0], self.channels, self.small, self.small)))


class Autoencoder(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.labels = nn.Embedding(cfg.classes, cfg.embedding)
        self.encoder = Encoder(cfg)
        self.decoder = Decoder(cfg)
        self.prior = nn.parameter(tt.zeros((cfg.latent,)))

    def loss(self, images: Images[B], classes: Tensor[Rank1[B], i64]) -> Tensor[Rank0, f32]:
        assert images.shape[2] == images.shape[3]
        label = self.labels(classes)
        mean, log_variance = self.encoder(images, label)
        code = mean + tt.randn(mean.shape) * (0.5 * log_variance).exp()
        divergence = ((mean - self.prior).square() + log_variance.exp() - log_variance - 1).sum(1).mean()
        return nn.mse_loss(self.decoder(code, label), images) + divergence


def main(cfg: Config) -> None:
    assert cfg.side % 4 == 0
    model = Autoencoder(cfg)
    images = tt.rand((cfg.batch, cfg.colours, cfg.side, cfg.side))
    model.loss(images, tt.zeros((cfg.batch,), i64)).backward()
    wanted = model.labels(tt.arange(cfg.classes))
    samples = model.decoder(tt.randn((cfg.classes, cfg.latent)), wanted)
    samples.permute(0, 2, 3, 1).reshape((cfg.classes * cfg.side, cfg.side, cfg.colours))


if __name__ == "__main__":
    main(Config())
