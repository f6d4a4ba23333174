"""How a quantised matrix lies in memory and in files. This is stored data: docs/narrow.md describes it for users.

It is lines of 64 bytes, each of 16 little-endian words. The first is a header. Then, for each *panel* of 16 rows and
each *group* of 64 columns in it, comes a line of scales and the lines of codes. In each, word r belongs to row r, so
a vector holds the same columns of 16 rows, which is what a processor's byte products take.
"""

from typing import Any, NamedTuple

import numpy as np

from typedtensor.runtime.devices import Array

VERSION = 1
PANEL, GROUP, LINE_BYTES = 16, 64, 64


class Quantized(NamedTuple):
    """An element is (its code - `zero`) times the scale of its row's block. Padding has a value of 0."""

    bits: int
    rows: int
    columns: int

    @property
    def zero(self) -> int:
        return 1 << self.bits - 1

    @property
    def block(self) -> int:
        """The columns that share a scale: one `f32` in a word at 8 bits, and two `bf16` at 4."""
        return 8 * self.bits

    @property
    def groups(self) -> int:
        return -(-self.columns // GROUP)

    @property
    def lines(self) -> int:
        """Of one group."""
        return 1 + 2 * self.bits

    @property
    def shape(self) -> tuple[int, int]:
        return 1 + -(-self.rows // PANEL) * self.groups * self.lines, LINE_BYTES

    def header(self) -> np.ndarray[Any, Any]:
        return np.array([VERSION, *self, *[0] * 12], "<u4").view(np.uint8)

    def laid_out(self, codes: np.ndarray[Any, Any], scales: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """The lines of some whole panels, from their `u8` codes and `f32` scales, row by row."""
        codes = codes.reshape(-1, self.groups, GROUP // 4, 4)
        scale_bytes = scales.astype("<f4").view(np.uint8).reshape(len(codes), self.groups, -1, 4)
        if self.bits == 4:
            codes = codes[:, :, 0::2] | codes[:, :, 1::2] << 4
            scale_bytes = scale_bytes[..., 2:].reshape(len(codes), self.groups, 1, 4)
        words = np.concatenate([scale_bytes, codes], 2).view(np.uint32).reshape(-1, PANEL, self.groups * self.lines)
        return np.ascontiguousarray(words.swapaxes(1, 2)).view(np.uint8).reshape(-1, LINE_BYTES)

    def decoded(self, xp: Any, data: Array, rows: Array) -> Array:
        """Some rows as `f32`. `rows` is a vector of `i64`."""
        shape = (len(rows), self.groups, GROUP // self.block)
        words = data[1:].reshape(-1, self.groups, self.lines, PANEL, 4)[rows // PANEL, :, :, rows % PANEL]
        codes, scales = words[:, :, 1:], xp.ascontiguousarray(words[:, :, 0])
        if self.bits == 4:
            codes = xp.concatenate([codes & 15, codes >> 4], 3)
            scales = scales.view("uint16").astype("uint32") << 16
        values = codes.reshape(*shape, self.block).astype("float32") - self.zero
        values *= scales.view("float32").reshape(*shape, 1)
        return xp.ascontiguousarray(values.reshape(len(rows), self.groups * GROUP)[:, : self.columns])
