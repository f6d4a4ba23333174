"""Linear algebra, complex numbers, signals and searching, on sizes that are only names."""

from typing import Literal as L
from typing import TypeVar, assert_type

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Rank3, Rank4, Sub, Tensor, bool_, c64, f32, fft, i64, linalg, nn

B = TypeVar("B", bound=Dim)
N = TypeVar("N", bound=Dim)
K = TypeVar("K", bound=Dim)
H = TypeVar("H", bound=Dim)
W = TypeVar("W", bound=Dim)


def systems(a: Tensor[Rank3[B, N, N], f32], b: Tensor[Rank2[N, K], f32], v: Tensor[Rank1[N], f32]) -> None:
    assert_type(linalg.solve(a, b), Tensor[Rank3[B, N, K], f32])
    assert_type(linalg.solve_triangular(linalg.cholesky(a), v, lower=True), Tensor[Rank2[B, N], f32])
    assert_type(linalg.slogdet(a)[1], Tensor[Rank1[B], f32])
    assert_type(linalg.eigh(a)[0], Tensor[Rank2[B, N], f32])
    assert_type(linalg.det(b.T @ b), Tensor[Rank0, f32])
    u, s, vh = linalg.svd(b)
    assert_type(u * s @ vh, Tensor[Rank2[N, K], f32])
    q, r = linalg.qr(b)
    assert_type(q @ r, Tensor[Rank2[N, K], f32])
    linalg.inv(b)  # error: inv: the matrix must be square, got shape (N, K)
    linalg.solve(a, b.T)  # error: needs a right-hand side of N rows, got (K, N)


def spectra(x: Tensor[Rank2[B, N], f32], image: Tensor[Rank3[B, H, W], f32]) -> None:
    spectrum = fft.rfft(x)
    assert_type(fft.irfft(spectrum * spectrum.conj(), x.shape[1]), Tensor[Rank2[B, N], f32])
    assert_type(fft.fft(x) * 1j, Tensor[Rank2[B, N], c64])
    assert_type(fft.ifft(fft.fft(x, 2 * x.shape[1])).real[:, : x.shape[1]], Tensor[Rank2[B, N], f32])
    assert_type(tt.abs(fft.fftshift(fft.fft2(image), (1, 2))), Tensor[Rank3[B, H, W], f32])
    assert_type(fft.irfft2(fft.rfft2(image), image.shape[1:]), Tensor[Rank3[B, H, W], f32])
    assert_type(fft.stft(x, 400, 160).abs().mean(1), Tensor[Rank2[B, L[201]], f32])
    fft.irfft(spectrum, spectrum.shape[1])  # error: samples have
    fft.irfft(spectrum, x.shape[0])  # error: samples have
    fft.stft(x, 400, 160, tt.ones((512,)))  # error: frames of 400 need a window of (400), got (512)
    spectrum.max()  # error: max: needs real numbers, got c64
    fft.fft(x) * x  # error: dtypes c64 and f32 differ


def images(x: Tensor[Rank4[B, L[3], H, W], f32], flow: Tensor[Rank4[B, L[2], H, W], f32]) -> None:
    small = nn.interpolate(x, (x.shape[2] // 2, x.shape[3] // 2), "linear")
    assert_type(nn.interpolate(small, x.shape[2:], "cubic"), Tensor[Rank4[B, L[3], H, W], f32])
    assert_type(nn.grid_sample(x, flow.permute(0, 2, 3, 1)), Tensor[Rank4[B, L[3], H, W], f32])
    padded = x.pad(2, 1, 1, mode="reflect").pad(3, 1, 1, mode="reflect")
    assert_type(nn.conv2d(padded, tt.ones((3, 1, 3, 3)), groups=3), Tensor[Rank4[B, L[3], H, W], f32])
    assert_type(nn.AdaptiveAvgPool2d(7)(x), Tensor[Rank4[B, L[3], L[7], L[7]], f32])
    nn.grid_sample(x, flow)  # error: needs a grid of (B, height, width, 2), got (B, 2, H, W)
    nn.conv2d(x, tt.ones((8, 1, 3, 3)))  # error: must have 1 channels at axis 1


def sequences(x: Tensor[Rank3[B, N, L[3]], f32], times: Tensor[Rank1[N], f32], edges: Tensor[Rank1[K], f32]) -> None:
    cell = nn.LSTMCell(3, 8)
    hidden, _ = cell(x[:, 1], cell(x[:, 0]))
    assert_type(hidden, Tensor[Rank2[B, L[8]], f32])
    assert_type(tt.diff(times), Tensor[Rank1[Sub[N, L[1]]], f32])
    assert_type(times.pad(0, 2, 2).windows(5), Tensor[Rank2[N, L[5]], f32])
    assert_type(tt.searchsorted(edges, times), Tensor[Rank1[N], i64])
    assert_type(tt.isin(times, edges), Tensor[Rank1[N], bool_])
    assert_type(tt.meshgrid(times, edges, indexing="xy")[0], Tensor[Rank2[K, N], f32])
    values, counts = tt.unique(times, return_counts=True)
    assert_type((values * counts.astype(f32)).sum(), Tensor[Rank0, f32])
    tt.diff(times) * times  # error: do not broadcast
    nn.GRUCell(3, 8)(x[:, 0], hidden[:, :4])  # error: needs a state of (B, 8), got (B, 4)
