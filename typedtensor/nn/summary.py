"""The table that `print(model)` shows."""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import TYPE_CHECKING, Any

from typedtensor.core.parameters import is_frozen
from typedtensor.core.state_dicts import AnyTensor

if TYPE_CHECKING:
    from typedtensor.nn.module import Module


def shapes_in(value: Any) -> Any:
    """`value` with each tensor in it replaced by its shape."""
    if isinstance(value, tuple):
        return tuple(map(shapes_in, value))
    if isinstance(value, list):
        return list(map(shapes_in, value))
    if isinstance(value, dict):
        return {key: shapes_in(item) for key, item in value.items()}
    return getattr(value, "shape", value)


def _outputs_during(run: Callable[[], object]) -> dict[int, list[Any]]:
    """The shapes that each object's `__call__` returned, by the object's id.

    Modules are called directly, with no wrapper to hook, so this thread's returns are watched instead.
    """
    outputs: dict[int, list[Any]] = {}

    def watch(frame: FrameType, event: str, result: object) -> None:
        code = frame.f_code
        if event == "return" and code.co_name == "__call__" and code.co_argcount:
            outputs.setdefault(id(frame.f_locals.get(code.co_varnames[0])), []).append(shapes_in(result))

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        run()
    finally:
        sys.setprofile(previous if callable(previous) else None)
    return outputs


def _shown(shapes: Any, batch: int | None) -> str:
    if isinstance(shapes, tuple | list):
        inner = ", ".join(_shown(each, batch) for each in shapes)
        return f"({inner})" if isinstance(shapes, tuple) else f"[{inner}]"
    if batch and isinstance(shapes, int) and shapes and shapes % batch == 0:
        return "BATCH" if shapes == batch else f"{shapes // batch}*BATCH"
    return str(shapes)


def _count(parameters: Iterable[AnyTensor]) -> int:
    return sum(weight.size for weight in parameters)


def summarize(model: "Module", run: Callable[[], object] | None, batch: int | None = None) -> str:
    """One row for each module, with the output shapes seen during `run`. Dims of `batch` print as BATCH."""
    outputs = _outputs_during(run) if run else {}
    modules = model.named_modules()
    rows = [("Name", "Layer", "Output" if run else "", "Parameters")]
    first_names: dict[int, str] = {}
    for position, (name, module) in enumerate(modules):
        seen = outputs.get(id(module), [])
        places = [at for at, (_, other) in enumerate(modules) if other is module]
        if len(places) == len(seen):  # One module in several places shows the call that each place made.
            seen = [seen[places.index(position)]]
        shapes = " / ".join(dict.fromkeys(_shown(each, batch) for each in seen))
        first_name = first_names.setdefault(id(module), name)
        count = _count(module.parameters())
        label = f"shared with {first_name}" if count and first_name != name else f"{count:,}"
        rows.append((name, module._describe(), shapes, label))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = [
        "  ".join(
            [
                *(cell.ljust(width) for cell, width in zip(row[:3], widths, strict=False) if width),
                row[3].rjust(widths[3]),
            ]
        )
        for row in rows
    ]
    frozen = _count(filter(is_frozen, model.parameters()))
    total = f"{_count(model.parameters()):,} parameters" + (f", {frozen:,} of them frozen" if frozen else "")
    return "\n".join([*lines, total])
