"""How a quantised matrix lies in memory and in files. This is stored data: docs/narrow.md describes it for users.

It is lines of 64 bytes, each of 16 little-endian words. The first is a header. Then, for each *panel* of 16 rows and
each *group* of 64 columns in it, comes a line of scales and the lines of codes. In each, word r belongs to row r, so
a vector holds the same columns of 16 rows, which is what a processor's byte products take.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from typedtensor.runtime.devices import Array

VERSION = 1
PANEL, GROUP, LINE_BYTES = 16, 64, 64
BLOCK = 32  # The columns of a row that share a scale. A word holds a group's two scales, in `bf16`.

_Whole = TypeVar("_Whole", bound=Any)  # An int, an array or a formula.


class Quantized(NamedTuple):
    """An element is its code's `level` times the scale of its row's block. Padding has a value of 0."""

    bits: int
    rows: int
    columns: int

    @property
    def size(self) -> int:
        """The number of weights that it stands for."""
        return self.rows * self.columns

    @property
    def zero(self) -> int:
        return 1 << self.bits - 1

    def level(self, code: _Whole) -> _Whole:
        """From -128 to 127. The 16 levels of 4 bits lie closer together near 0, as weights do."""
        step = code - self.zero
        level: _Whole = step if self.bits == 8 else step * (8 + abs(step))
        return level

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
        """The lines of some whole panels, from their `u8` codes and their scales as `f32`, row by row."""
        codes = codes.reshape(-1, self.groups, GROUP // 4, 4)
        scale_bytes = (scales.view(np.uint32) >> 16).astype("<u2").view(np.uint8).reshape(len(codes), -1, 1, 4)
        if self.bits == 4:
            codes = codes[:, :, 0::2] | codes[:, :, 1::2] << 4
        words = np.concatenate([scale_bytes, codes], 2).view(np.uint32).reshape(-1, PANEL, self.groups * self.lines)
        return np.ascontiguousarray(words.swapaxes(1, 2)).view(np.uint8).reshape(-1, LINE_BYTES)

    def decoded(self, xp: Any, data: Array, rows: Array) -> Array:
        """Some rows as `f32`. `rows` is a vector of `i64`."""
        shape = (len(rows), self.groups, GROUP // BLOCK)
        words = data[1:].reshape(-1, self.groups, self.lines, PANEL, 4)[rows // PANEL, :, :, rows % PANEL]
        codes, scales = words[:, :, 1:], xp.ascontiguousarray(words[:, :, 0]).view("uint16").astype("uint32") << 16
        if self.bits == 4:
            codes = xp.concatenate([codes & 15, codes >> 4], 3)
        values = self.level(codes.reshape(*shape, BLOCK).astype("int16")).astype("float32")
        values *= scales.view("float32").reshape(*shape, 1)
        return xp.ascontiguousarray(values.reshape(len(rows), self.groups * GROUP)[:, : self.columns])
