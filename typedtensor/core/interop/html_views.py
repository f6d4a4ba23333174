"""What a notebook shows. All text goes through `table` or `paragraph`, which escape it."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from typedtensor.core.dispatch import is_tracing

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor

# A longer axis shows this many positions at each end.
_EDGE = 5
_GAP = "…"


def _code(text: str) -> str:
    """Jupyter typesets what stands between dollar signs, except in code."""
    return f"<code>{escape(text)}</code>" if text else ""


def paragraph(text: str) -> str:
    return f"<p>{_code(text)}</p>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 0) -> str:
    """A table whose first column names the rows. Those after the `text_columns` hold numbers."""

    def line(cells: Sequence[str], tag: str) -> Iterable[str]:
        for position, cell in enumerate(cells):
            own, side = tag if position else "th", "left" if position < text_columns else "right"
            yield f'<{own} style="text-align: {side}">{_code(cell)}</{own}>'

    body = "".join(f"<tr>{''.join(line(row, 'td'))}</tr>" for row in rows)
    return f"<table><thead><tr>{''.join(line(header, 'th'))}</tr></thead><tbody>{body}</tbody></table>"


def tensor_view(tensor: "Tensor[Any, Any]") -> str:
    """A tensor's shape, dtype and device, over the corners of its first matrix."""
    facts = f"Tensor {tensor.shape} {tensor._spec.dtype} on {tensor.device}"
    if is_tracing() or not hasattr(type(tensor._data), "ndim") or not tensor.size:
        return paragraph(facts)
    leading = max(tensor.ndim - 2, 0)
    matrix = tensor._array("display")[(*[0] * leading, ...)][(None,) * (2 - tensor.ndim + leading)]
    rows, columns = map(_positions, matrix.shape)
    device = tensor._spec.device
    with device.current():  # Only what is shown leaves the device.
        corners = matrix[[[row or 0] for row in rows], [[column or 0 for column in columns]]]
    cells = [
        [
            _label(row),
            *(_GAP if None in (row, column) else _number(x) for column, x in zip(columns, values, strict=True)),
        ]
        for row, values in zip(rows, device.download(corners).tolist(), strict=True)
    ]
    part = f", at [{'0, ' * leading}:, :]" if leading else ""
    return paragraph(facts + part) + table(["", *map(_label, columns)], cells)


def _positions(size: int) -> list[int | None]:
    return [*range(size)] if size <= 2 * _EDGE + 1 else [*range(_EDGE), None, *range(size - _EDGE, size)]


def _label(position: int | None) -> str:
    return _GAP if position is None else str(position)


def _number(value: float) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)
