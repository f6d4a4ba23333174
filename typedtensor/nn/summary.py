"""The table that `print(model)` shows."""

from collections.abc import Iterable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any

from typedtensor.core.dispatch import no_grad
from typedtensor.core.interop.html_views import paragraph, table
from typedtensor.core.shapes_only import shapes_only
from typedtensor.core.state.parameters import is_frozen
from typedtensor.core.state.tree import ATOMS, Stateful, Wrapper, flatten, tree_node_of
from typedtensor.core.tensor import AnyTensor
from typedtensor.nn.members import members_of

if TYPE_CHECKING:
    from typedtensor.nn.module import Module


def shapes_in(value: Any) -> Any:
    """`value` with each tensor in it replaced by its shape."""
    flat = flatten(value, lambda x: hasattr(x, "shape"), enters=lambda x: not isinstance(x, Stateful))
    return flat.structure.unflatten([each.shape for each in flat.leaves])


class _Reporting(Wrapper):
    """A module that notes the shapes that it returns."""

    __slots__ = ("_outputs",)
    _outputs: list[Any]

    def __init__(self, module: object, outputs: list[Any]) -> None:
        super().__init__(module)
        object.__setattr__(self, "_outputs", outputs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self.__wrapped__(*args, **kwargs)
        self._outputs.append(shapes_in(result))
        return result


def dry_run(model: "Module", args: Any, kwargs: dict[str, Any], outputs: dict[int, list[Any]] | None = None) -> Any:
    """The shapes that a call gives. It runs on a copy of the model that shares its tensors, so nothing changes.

    `outputs` gains the shapes that each module returned, by the module's id.
    """
    copies: dict[int, Any] = {}

    def stand_in(value: Any, twin: Any) -> Any:
        is_module = isinstance(value, Stateful) and callable(value)
        return _Reporting(twin, outputs.setdefault(id(value), [])) if outputs is not None and is_module else twin

    def copy(value: Any) -> Any:
        if type(value) in ATOMS or (type(value) is tuple and ATOMS.issuperset(map(type, value))):
            return value
        if issubclass(type(value), Wrapper):
            return copy(value.__wrapped__)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, copy(value.__self__))
        holder = tree_node_of(type(value))
        if holder is None or hasattr(type(value), "__del__"):
            return value
        if id(value) not in copies:
            holder.made(
                lambda: holder.contents(value).mapped(copy),
                lambda twin: copies.setdefault(id(value), stand_in(value, twin)),
            )
        return copies[id(value)]

    with no_grad(), shapes_only():
        return shapes_in(copy(model)(*copy(args), **copy(kwargs)))


def _shown(shapes: Any, batch: int | None) -> str:
    if isinstance(shapes, tuple | list):
        inner = ", ".join(_shown(each, batch) for each in shapes)
        return f"({inner})" if isinstance(shapes, tuple) else f"[{inner}]"
    if batch and isinstance(shapes, int) and shapes and shapes % batch == 0:
        return "BATCH" if shapes == batch else f"{shapes // batch}*BATCH"
    return repr(shapes) if isinstance(shapes, int) else str(shapes)


def _parameters(module: "Module") -> set[AnyTensor]:
    return {value for _, value, role in members_of(module) if role == "parameter"}


class Summary(str):
    """A table as text, which a notebook shows as a table."""

    html = ""

    def _repr_html_(self) -> str:
        return self.html


def summarize(
    model: "Module", arguments: tuple[Any, dict[str, Any]] | None, batch: int | None = None, remarks: Sequence[str] = ()
) -> Summary:
    """One row for each module, with its output shapes in a call on `arguments`. Dims of `batch` print as BATCH."""
    outputs: dict[int, list[Any]] = {}
    if arguments:
        dry_run(model, *arguments, outputs)
    modules, layouts = model.named_modules(), model._storable()

    def count_of(parameters: Iterable[AnyTensor]) -> int:
        return sum(each.size if (held := layouts.get(each)) is None else held.size for each in parameters)

    rows = [("Name", "Layer", "Output" if arguments else "", "Parameters")]
    first_names: dict[int, str] = {}
    for position, (name, module) in enumerate(modules):
        seen = outputs.get(id(module), [])
        places = [at for at, (_, other) in enumerate(modules) if other is module]
        if len(places) == len(seen):  # One module in several places shows the call that each place made.
            seen = [seen[places.index(position)]]
        shapes = " / ".join(dict.fromkeys(_shown(each, batch) for each in seen))
        first_name = first_names.setdefault(id(module), name)
        count = count_of(_parameters(module))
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
    frozen = count_of(filter(is_frozen, _parameters(model)))
    total = f"{count_of(_parameters(model)):,} parameters" + (f", {frozen:,} of them frozen" if frozen else "")
    summary = Summary("\n".join([*lines, total, *remarks]))
    header, *body = rows if arguments else [row[:2] + row[3:] for row in rows]
    summary.html = table(header, body, text_columns=len(header) - 1) + "".join(map(paragraph, (total, *remarks)))
    return summary
