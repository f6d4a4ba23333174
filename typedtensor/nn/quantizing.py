"""Rounding a matrix to codes and scales, and keeping a module's matrices so."""

import math
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from typedtensor.core.base import wrap
from typedtensor.core.dispatch import apply, no_grad, require_data
from typedtensor.core.methods.formulas import apply_formula
from typedtensor.core.state.parameters import become, convert, is_frozen
from typedtensor.core.state.state_dicts import State
from typedtensor.core.state.unloaded import Unloaded, unloaded
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.expr.nodes import Expr, row_max, row_sum
from typedtensor.nn.members import Member
from typedtensor.primitives.layers.quantized import DECODE
from typedtensor.runtime.devices import CPU, META, placed
from typedtensor.runtime.quantized import BLOCK, GROUP, LINE_BYTES, PANEL, Quantized
from typedtensor.shapes.dims import Dims, show
from typedtensor.shapes.dtypes import ElementType, Floating, bf16, f32, u8
from typedtensor.shapes.errors import DTypeError, ShapeError

BITS = (8, 4)
_AT_ONCE = 1 << 20  # Elements of a matrix that are wide at a time.
# The levels that a block's largest element is tried at, by bits. Past the last level it is clipped.
_TRIED = {8: (127, 126, 125, 124, 123), 4: (-128, -122, -134, -116, -140, 105)}


def _code(bits: int, level: Expr) -> Expr:
    """The code whose level is nearest. At 4 bits, half way from step k to k + 1 lies at (k + 4.5)² - 15.75."""
    zero = Quantized(bits, 0, 0).zero
    steps = level.abs() if bits == 8 else (level.abs() + 15.75).sqrt() - 4
    return (level < 0).where(-steps, steps).round().maximum(-zero).minimum(zero - 1) + zero


def _over(x: Expr, scale: Expr) -> Expr:
    return (scale == 0).where(0, x / scale)


def _best_scale(bits: int, x: Expr) -> Expr:
    """Of a few scales, the one with the least squared error, in which an element counts by its size."""
    high, low, level_of = row_max(x), row_max(-x), Quantized(bits, 0, 0).level
    extreme = (high > low).where(high, -low)
    unit, least_error, best = _over(x, extreme), x._like(math.inf), x._like(0)
    for tried in _TRIED[bits]:
        scale = x._like(1 / tried)
        if bits == 4:  # So few levels are worth a least-squares fit.
            levels = level_of(_code(bits, unit * tried))
            scale = _over(row_sum(unit.abs() * unit * levels), row_sum(unit.abs() * levels * levels))
        stored = (scale * extreme).astype(bf16).astype(f32)
        scale = _over(stored, extreme)
        error = row_sum(unit.abs() * (level_of(_code(bits, _over(unit, scale))) * scale - unit) ** 2)
        least_error, best = error.minimum(least_error), (error < least_error).where(stored, best)
    return best


def _codes(bits: int, x: Expr, scale: Expr) -> Expr:
    return _code(bits, _over(x, scale)).astype(u8)


_FORMULAS = {bits: (partial(_best_scale, bits), partial(_codes, bits)) for bits in BITS}


def _lines(layout: Quantized, rows: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    padded = np.pad(rows, [(0, -len(rows) % PANEL), (0, -layout.columns % GROUP)]).reshape(-1, BLOCK)
    blocks = wrap(padded, placed(padded.shape, f32, CPU))
    best_scale, codes_for = _FORMULAS[layout.bits]
    scales = apply_formula("quantize", best_scale, blocks)
    codes = apply_formula("quantize", codes_for, blocks, scales)
    return layout.laid_out(codes._data, scales._data)


def quantized(op: str, name: str, matrix: AnyTensor, bits: int) -> AnyTensor:
    """The stored form of a matrix of floats, on its device. One with no values yet gives one with none."""
    layout, device = Quantized(bits, *map(int, matrix.shape)), matrix._spec.device
    spec = placed(layout.shape, u8, device)
    if isinstance(matrix, Unloaded) or device is META:
        return unloaded(spec)
    data, filled = np.empty(layout.shape, np.uint8), 1
    data[0], height = layout.header(), max(_AT_ONCE // layout.columns // PANEL, 1) * PANEL
    with no_grad():
        for top in range(0, layout.rows, height):
            rows = device.download(matrix._data[top : top + height]).astype(np.float32)
            if not np.isfinite(rows).all():
                raise ValueError(f"{op}: {name} holds NaN or infinity, which no integer can, so nothing was changed")
            lines = _lines(layout, rows)
            data[filled : filled + len(lines)], filled = lines, filled + len(lines)
    return wrap(device.upload(data), spec)


def nothing_to_store(storable: Mapping[AnyTensor, Quantized | None]) -> str:
    advice = "call freeze() first" if storable else "a model of another dtype needs astype(f32)"
    return f"no f32 Linear or Embedding is frozen; {advice}"


def quantized_matrices(
    storable: Mapping[AnyTensor, Quantized | None], members: list[Member], bits: object
) -> dict[AnyTensor, AnyTensor]:
    """The stored form of each frozen matrix that has none yet, or else an error."""
    if not isinstance(bits, Integral) or int(bits) not in BITS:
        raise ValueError(f"quantize: bits must be 8 or 4, got {bits!r}")
    name_of = {value: name for name, value, role in reversed(members) if role != "module"}
    frozen = {matrix: layout for matrix, layout in storable.items() if is_frozen(matrix) and matrix.size}
    if not frozen:
        raise ValueError(f"quantize: {nothing_to_store(storable)}")
    plain = [matrix for matrix, layout in frozen.items() if layout is None]
    others = [matrix for matrix, layout in frozen.items() if layout and layout.bits != bits]
    if others and not plain:
        raise ValueError(f"quantize: {name_of[others[0]]} has other bits already; quantise the original weights")
    return {matrix: quantized("quantize", name_of[matrix], matrix, int(bits)) for matrix in plain}


def layout_of(matrix: AnyTensor, shape: Dims) -> Quantized | None:
    """How a layer's matrix, which stands for one of `shape`, is quantised, if it is."""
    if matrix._spec.dtype is not u8:
        return None
    layouts = (Quantized(bits, *map(int, shape)) for bits in BITS)
    return next((layout for layout in layouts if layout.shape == matrix.shape), None)


def decoded(matrix: AnyTensor, layout: Quantized) -> AnyTensor:
    if isinstance(matrix, Unloaded):
        return unloaded(placed(layout[1:], f32, matrix._spec.device))
    return apply(DECODE, matrix, params=(layout,))


def store_as_floats(matrix: AnyTensor, layout: Quantized | None, dtype: ElementType) -> None:
    if layout is not None:
        become(matrix, decoded(matrix, Quantized(*map(int, layout)))._named(layout[1:]))
    convert(matrix, dtype)


def _described(header: np.ndarray[Any, Any]) -> str:
    version, bits, *shape = header.view("<u4")[:4].tolist()
    return f"{show(tuple(shape))} in {bits} bits (layout {version})"


def _header_of(value: AnyTensor) -> np.ndarray[Any, Any] | None:
    if value._spec.dtype is not u8 or value.shape[1:] != (LINE_BYTES,) or not value.size or value.device == "meta":
        return None
    return np.ascontiguousarray(value._spec.device.download(value._data[0]))


def _as_stored(op: str, name: str, value: AnyTensor, layout: Quantized | None) -> AnyTensor:
    header = _header_of(value)
    if layout is None:
        if header is not None:
            raise DTypeError(f"{op}: {name} is {_described(header)}; freeze and quantize the model alike first")
        return value
    is_float, wanted = issubclass(value._spec.dtype, Floating), layout.header()
    given = show(value.shape) if is_float and value.shape != layout[1:] else None
    if header is not None and not np.array_equal(header, wanted):
        given = _described(header)
    if given is not None:
        raise ShapeError(f"{op}: {name} is {given}, not {_described(wanted)}, so nothing was changed")
    return quantized(op, name, value, layout.bits) if is_float else value


def as_stored(op: str, state: State, layouts: Mapping[str, Quantized | None]) -> State:
    """A state for a model with these matrices. Floats are quantised one by one, as the mapping gives them."""
    if not isinstance(state, Mapping):
        return state
    if any(layouts.values()):
        require_data(op)
    return {
        name: _as_stored(op, name, value, layouts[name]) if name in layouts and isinstance(value, Tensor) else value
        for name, value in state.items()
    }
