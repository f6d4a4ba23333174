"""`tt.batches`, of any number of tensors or of a dataclass of them."""

from collections.abc import Iterator
from typing import Any

from mypy.types import CallableType, Instance, TupleType, Type, TypeVarType, get_proper_type

from typedtensor.mypy_plugin.calls.sites import Call
from typedtensor.mypy_plugin.types.reading import GenericShape
from typedtensor.mypy_plugin.types.trees import (
    is_tensor,
    present,
)
from typedtensor.shapes.dims import UNKNOWN, has_rank, show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.spec import Spec


def signature(call: Call) -> CallableType | None:
    expressions, kinds, keywords = call.as_written()
    if any(kind.is_star() for kind in kinds) or "size" not in keywords:
        return None
    options = {name: call.arguments.value(each) for name, each in zip(keywords, expressions, strict=True) if name}
    keep_last = options.get("keep_last")
    is_exact = keep_last is False or (keep_last is None and options.get("shuffle", True) is True)
    size = options["size"] if is_exact else UNKNOWN
    given = [get_proper_type(call.type_of(each)) for name, each in zip(keywords, expressions, strict=True) if not name]
    specs = [spec for typ in given if is_tensor(typ) and isinstance(spec := call.reader.value(typ), Spec)]
    if given and len(specs) == len(given):
        _require_equal_rows(call, specs)
        batch = call.writer.type_of(tuple(_cut(spec, size) for spec in specs))
    elif len(given) == 1 and isinstance(record := given[0], Instance) and _is_record(record):
        batch = _of_record(call, record, size)
    else:
        return None
    parameters = [
        each if name in options else call.settled(batch).arg_types[0]
        for name, each in zip(call.signature.arg_names, call.signature.arg_types, strict=True)
    ]
    declared = get_proper_type(call.signature.ret_type)
    settled = call.settled(declared.copy_modified(args=[batch]) if isinstance(declared, Instance) else declared)
    return settled.copy_modified(
        arg_types=[
            call.names.instance("builtins.int") if isinstance(each, TypeVarType) else each for each in parameters
        ]
    )


def _is_record(typ: Instance) -> bool:
    """A dataclass that can be indexed is a dataset."""
    return "dataclass" in typ.type.metadata and not typ.type.has_readable_member("__getitem__")


def _cut(spec: Spec, size: Any) -> Spec:
    shape: Any = spec.shape
    if isinstance(shape, GenericShape):
        shape = GenericShape(shape.source, (size, *shape.first[1:]), shape.last) if shape.first else UNKNOWN
    return Spec((size, *shape[1:]) if has_rank(shape) else shape, spec.dtype)


def _require_equal_rows(call: Call, specs: list[Spec]) -> None:
    shapes = [spec.shape for spec in specs if has_rank(spec.shape)]
    if not (all(shapes) and all(shape[0] == shapes[0][0] for shape in shapes)):
        given = " and ".join(map(show, shapes))
        call.report(ShapeError(f"batches: needs tensors with the same number of rows, got {given}"))


def _of_record(call: Call, record: Instance, size: Any) -> Type:
    """The record, with the size for each of its type variables that is the first dim of a field."""
    rows = set(_row_variables(record))
    arguments = [
        call.writer.type_of(size) if variable.id in rows else typ
        for variable, typ in zip(record.type.defn.type_vars, record.args, strict=False)
    ]
    return record.copy_modified(args=arguments)


def _row_variables(record: Instance) -> Iterator[object]:
    for symbol in record.type.names.values():
        field = get_proper_type(present(symbol.type)) if symbol.type else None
        shape = get_proper_type(field.args[0]) if isinstance(field, Instance) and is_tensor(field) else None
        if (
            isinstance(shape, TupleType)
            and shape.items
            and isinstance(first := get_proper_type(shape.items[0]), TypeVarType)
        ):
            yield first.id
