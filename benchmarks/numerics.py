"""Resizing, sampling, spectrograms and linear algebra, forward and backward, run eagerly on our side."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import typedtensor as tt
from benchmarks.harness import HAS_JAX, Case
from benchmarks.ops import both_ways, normal
from typedtensor import linalg, nn

if HAS_JAX:
    import jax
    import jax.numpy as jnp


def interpolate(mode: str, shape: tuple[int, ...], size: tuple[int, int], device: str) -> Case:
    def with_jax(x: Any, _: Any) -> Any:
        return jax.image.resize(x, (*shape[:2], *size), "linear", antialias=False)

    return both_ways(
        f"bi{mode} interpolate of {shape} to {size}",
        device,
        [normal(*shape)],
        0,
        lambda x, _: nn.interpolate(x, size, mode),
        lambda x, _: F.interpolate(x, size, mode=f"bi{mode}"),
        with_jax if mode == "linear" else None,  # Its cubic is another one.
    )


def grid_sample(shape: tuple[int, ...], device: str) -> Case:
    """Each pixel is displaced by a pixel or two, as in warping by optical flow."""
    batch, _, height, width = shape
    even = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), -1)
    # No point is near a pixel's centre, where the slope jumps and rounding would decide between two.
    pixels = np.floor((even + 1) / 2 * (width, height) + 2 * normal(batch, height, width, 2))
    pixels += 0.5 + 0.4 * np.tanh(normal(batch, height, width, 2))

    def with_jax(x: Any, grid: Any, _: Any) -> Any:
        def read(plane: Any, points: Any) -> Any:
            places = ((points + 1) * jnp.array([width, height]) - 1) / 2
            return jax.scipy.ndimage.map_coordinates(plane, [places[..., 1], places[..., 0]], order=1)

        return jax.vmap(jax.vmap(read, (0, None)))(x, grid)

    return both_ways(
        f"grid_sample of {shape}",
        device,
        [normal(*shape), ((2 * pixels + 1) / (width, height) - 1).astype(np.float32)],
        0,
        lambda x, grid, _: nn.grid_sample(x, grid),
        lambda x, grid, _: F.grid_sample(x, grid, align_corners=False),
        with_jax,
    )


def stft(seconds: int, rate: int, size: int, hop: int, device: str) -> Case:
    def with_jax(x: Any, window: Any) -> Any:
        return jnp.abs(jnp.fft.rfft(x[np.arange(0, len(x) - size + 1, hop)[:, None] + np.arange(size)] * window))

    return both_ways(
        f"magnitudes of the stft of {seconds} s at {rate:,} Hz, in frames of {size}",
        device,
        [normal(seconds * rate)],
        np.hanning(size).astype(np.float32),
        lambda x, window: tt.fft.stft(x, size, hop, window).abs(),
        lambda x, window: x.stft(size, hop, window=window, center=False, return_complex=True).mT.abs(),
        with_jax,
    )


def _system(size: int, columns: int) -> list[Any]:
    roots = normal(size, size) / np.float32(size**0.5)
    return [roots @ roots.T + np.eye(size, dtype=np.float32), normal(size, columns)]


def cholesky(size: int, columns: int, device: str) -> Case:
    def ours(a: Any, b: Any, _: Any) -> Any:
        factor = linalg.cholesky(a)
        return linalg.solve_triangular(factor.mT, linalg.solve_triangular(factor, b, lower=True), lower=False)

    return both_ways(
        f"cholesky of {size:,} × {size:,}, and a solve by it of {columns} columns",
        device,
        _system(size, columns),
        0,
        ours,
        lambda a, b, _: torch.cholesky_solve(b, torch.linalg.cholesky(a)),
        lambda a, b, _: jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(a), True), b),
    )


def solve(size: int, columns: int, device: str) -> Case:
    return both_ways(
        f"solve of {size:,} × {size:,} for {columns} columns",
        device,
        _system(size, columns),
        0,
        lambda a, b, _: linalg.solve(a, b),
        lambda a, b, _: torch.linalg.solve(a, b),
        lambda a, b, _: jnp.linalg.solve(a, b),
    )


CASES: dict[str, Callable[[str], Case]] = {
    "bilinear": partial(interpolate, "linear", (8, 32, 64, 64), (128, 128)),
    "bilinear_down": partial(interpolate, "linear", (8, 3, 500, 375), (224, 224)),
    "bicubic": partial(interpolate, "cubic", (8, 3, 224, 224), (384, 384)),
    "grid_sample": partial(grid_sample, (8, 3, 256, 256)),
    "grid_sample_features": partial(grid_sample, (8, 64, 64, 64)),
    "stft": partial(stft, 30, 16_000, 400, 160),
    "cholesky": partial(cholesky, 1000, 8),
    "solve": partial(solve, 1000, 8),
}
