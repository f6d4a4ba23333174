"""`tt.batches`, of any number of tensors or of a dataclass of them."""

from collections.abc import Iterator
from typing import Any

from mypy.types import CallableType, Instance, TupleType, Type, TypeVarType, get_proper_type

from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.dim_trees import carried, carrying
from typedtensor.mypy_plugin.from_types import GenericShape
from typedtensor.mypy_plugin.instances import NAME
from typedtensor.mypy_plugin.reporting import SHAPE
from typedtensor.mypy_plugin.type_trees import is_tensor, present
from typedtensor.shapes.dims import UNKNOWN, VARYING, has_rank, show
from typedtensor.shapes.spec import Spec


def signature(call: CallSite) -> CallableType | None:
    expressions, kinds, keywords = call.as_written()
    if any(kind.is_star() for kind in kinds) or "size" not in keywords:
        return None
    options = {
        name: call.arguments.value(each, is_size=name == "size")
        for name, each in zip(keywords, expressions, strict=True)
        if name
    }
    size = options["size"] if options.get("keep_last", False) is False else VARYING
    given = [get_proper_type(call.type_of(each)) for name, each in zip(keywords, expressions, strict=True) if not name]
    specs = [spec for typ in given if is_tensor(typ) and isinstance(spec := call.reader.value(typ), Spec)]
    if given and len(specs) == len(given):
        _require_equal_rows(call, specs)
        batch = call.writer.type_of(tuple(_cut(spec, size) for spec in specs))
    elif len(given) == 1 and isinstance(record := given[0], Instance) and "dataclass" in record.type.metadata:
        batch = _of_record(call, record, size)
    else:
        return None
    parameters = [
        each if name in options else call.settled(batch).arg_types[0]
        for name, each in zip(call.signature.arg_names, call.signature.arg_types, strict=True)
    ]
    settled = call.settled(call.names.instance("typing.Iterator", batch))
    return settled.copy_modified(
        arg_types=[
            call.names.instance("builtins.int") if isinstance(each, TypeVarType) else each for each in parameters
        ]
    )


def _cut(spec: Spec, size: Any) -> Spec:
    shape: Any = spec.shape
    if isinstance(shape, GenericShape):
        shape = shape.between((size, *shape.first[1:]), shape.last) if shape.first else UNKNOWN
    return Spec((size, *shape[1:]) if has_rank(shape) else shape, spec.dtype)


def _require_equal_rows(call: CallSite, specs: list[Spec]) -> None:
    shapes = [spec.shape for spec in specs if has_rank(spec.shape)]
    with call.comparing("batches"):
        are_equal = all(shapes) and all(shape[0] == shapes[0][0] for shape in shapes)
    if not are_equal:
        call.report(
            f"batches: needs tensors with the same number of rows, got {' and '.join(map(show, shapes))}", SHAPE
        )


def _of_record(call: CallSite, record: Instance, size: Any) -> Type:
    """The record, with the size for each of its type variables that is the first dim of a field."""
    rows = set(_row_variables(record))
    arguments = [
        call.writer.type_of(size) if variable.id in rows else typ
        for variable, typ in zip(record.type.defn.type_vars, record.args, strict=False)
    ]
    fields = {name: call.reader.value(typ) for name, typ in carried(record).items() if name != NAME}
    held = {name: call.writer.type_of(_cut(spec, size)) for name, spec in fields.items() if isinstance(spec, Spec)}
    return carrying(record.copy_modified(args=arguments), held, only=True)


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
