"""The vocabulary of the printed source, as Numba intrinsics.

LLVM's loop vectoriser gives up on calls, gathers, short rows and too many pointers. So vectors are a Numba type
of our own, and each op on them is exactly the instruction that it names.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from typedtensor.codegen.cpu.instructions import INT32, INT64, POINTER, Instructions, Value, llvm_type
from typedtensor.expr.nodes import COMPARISONS
from typedtensor.shapes.dtypes import DTYPES, ElementType, bool_, f64, i64


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: ElementType, lanes: int) -> None:
        self.element, self.lanes = dtype, lanes
        super().__init__(f"vector{lanes}_{dtype}" if lanes else f"one_{dtype}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, llvm_type(kind.element, kind.lanes))


# Loops and branches need Numba's own types.
_NATIVE: dict[ElementType, Any] = {i64: types.int64, bool_: types.boolean, f64: types.float64}
_DTYPES = {str(dtype): dtype for dtype in DTYPES}


def _numba_type(dtype: ElementType, lanes: int) -> Any:
    return _NATIVE[dtype] if dtype in _NATIVE and not lanes else Lanes(dtype, lanes)


def _element(kind: Any) -> ElementType:
    if isinstance(kind, Lanes):
        return kind.element
    return bool_ if isinstance(kind, types.Boolean) else f64 if isinstance(kind, types.Float) else i64


# An intrinsic: its result's dtype and variance given its operands', and its instructions.
Definition = tuple[Callable[..., tuple[ElementType, bool] | None], Callable[..., Any]]


def _define(definition: Definition, lanes: int) -> Any:
    result, generate = definition

    def typed(context: Any, *kinds: Any) -> Any:
        kinds = tuple(_numba_type(_element(kind), getattr(kind, "lanes", 0)) for kind in kinds)
        outcome = result(list(map(_element, kinds)), any(getattr(kind, "lanes", 0) for kind in kinds))

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            codes = cgutils.unpack_tuple(builder, arguments[0], len(kinds))
            code = generate(Instructions(builder, lanes), *map(Value, codes, map(_element, kinds)))
            return context.get_dummy_value() if outcome is None else code

        returned = types.void if outcome is None else _numba_type(outcome[0], lanes * outcome[1])
        return returned(types.StarArgTuple.from_types(kinds)), lower

    return intrinsic(typed)


def _compute(op: str, to: ElementType | None = None) -> Definition:
    def dtype_of(dtypes: list[ElementType]) -> ElementType:
        return to or (bool_ if op in COMPARISONS else dtypes[-1])

    return (
        lambda dtypes, varying: (dtype_of(dtypes), varying),
        lambda code, *values: code.compute(op, values, dtype_of([value.dtype for value in values])).code,
    )


def _load(dtype: ElementType, varying: bool) -> Definition:
    def load(code: Instructions, array: Value, offset: Value, count: Value | None = None) -> Any:
        return code.access(code.address(array.code, offset.code, dtype), dtype, count and count.code, None)

    return lambda *_: (dtype, varying), load


def _store(code: Instructions, array: Value, offset: Value, value: Value, count: Value | None = None) -> None:
    code.access(code.address(array.code, offset.code, value.dtype), value.dtype, count and count.code, value)


def _stream(code: Instructions, array: Value, offset: Value, value: Value, count: Value) -> None:
    code.stream(code.address(array.code, offset.code, value.dtype), count.code, value)


def _prefetch(code: Instructions, address: Value) -> None:
    for_reading, every_cache, of_data = INT32(0), INT32(3), INT32(1)
    pointer = code.builder.inttoptr(address.code, POINTER)
    code.call("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, every_cache, of_data)


def _fail(code: Instructions, flag: Value, bad: Value, count: Value | None = None) -> None:
    builder, condition = code.builder, bad.code
    if count is not None:
        lanes = builder.and_(code.spread(condition), code.mask(count.code))
        condition = code.call(f"llvm.vector.reduce.or.v{code.lanes}i1", ir.IntType(1), lanes)
    with builder.if_then(condition, likely=False):
        builder.store(INT64(1), builder.inttoptr(flag.code, POINTER))


def _call(code: Instructions, result: Any, address: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return code.builder.call(code.builder.inttoptr(address, signature.as_pointer()), arguments)


def _gemm(dtype: ElementType) -> Definition:
    def gemm(code: Instructions, *values: Value) -> None:
        builder = code.builder
        routine, rows, columns, depth, *matrices, add = (value.code for value in values)
        a, b, c = (matrices[start : start + 4] for start in (0, 4, 8))

        def cell(value: Any) -> Any:
            return cgutils.alloca_once_value(builder, builder.trunc(value, INT32) if value.type == INT64 else value)

        def letter(matrix: list[Any]) -> Any:
            return cell(builder.select(builder.trunc(matrix[3], ir.IntType(1)), INT32(ord("T")), INT32(ord("N"))))

        def place(matrix: list[Any]) -> tuple[Any, Any]:
            return code.address(matrix[0], matrix[1], dtype), cell(matrix[2])

        real = llvm_type(dtype)
        # Fortran's matrices are ours transposed, so it is asked for cᵀ = bᵀ aᵀ.
        head = (letter(b), letter(a), cell(columns), cell(rows), cell(depth), cell(real(1)))
        _call(code, ir.VoidType(), routine, *head, *place(b), *place(a), cell(builder.sitofp(add, real)), *place(c))

    return _nothing, gemm


def _cell(code: Instructions, array: Value, offset: Value) -> Any:
    return code.address(array.code, offset.code, i64)


def _increment(code: Instructions, array: Value, offset: Value) -> Any:
    return code.builder.atomic_rmw("add", _cell(code, array, offset), INT64(1), "acq_rel")


def _nothing(*_: object) -> None:
    return None


_SPECIAL: dict[str, Definition] = {
    "store": (_nothing, _store),
    "stream": (_nothing, _stream),
    "prefetch": (_nothing, _prefetch),
    "fail_if": (_nothing, _fail),
    "spread": (lambda dtypes, _: (dtypes[0], True), lambda code, value: code.spread(value.code)),
    "lanes_from": (
        lambda *_: (i64, True),
        lambda code, first: code.builder.add(code.spread(first.code), code.lane_numbers(INT64)),
    ),
    "first_lanes": (
        lambda dtypes, _: (dtypes[1], True),
        lambda code, count, new, old: code.builder.select(code.mask(count.code), code.spread(new.code), old.code),
    ),
    "increment": (lambda *_: (i64, False), _increment),
    "observe": (
        lambda *_: (i64, False),
        lambda code, *place: code.builder.load_atomic(_cell(code, *place), "acquire", 8, typ=INT64),
    ),
    "give_way": (_nothing, lambda code: code.call("sched_yield", INT32)),
    "call_kernel": (_nothing, lambda code, *values: _call(code, POINTER, *(value.code for value in values))),
}


def _definition(name: str) -> Definition | None:
    """`load_f32`, `loads_f32` (a vector), `to_f32`, `gemm_f32`, `across_add`, `op_add`, or one of the special ones."""
    if name in _SPECIAL:
        return _SPECIAL[name]
    family, _, rest = name.partition("_")
    match family:
        case "op":
            return _compute(rest)
        case "to":
            return _compute("cast", _DTYPES[rest])
        case "load" | "loads":
            return _load(_DTYPES[rest], family == "loads")
        case "gemm":
            return _gemm(_DTYPES[rest])
        case "across":
            return lambda dtypes, _: (dtypes[0], False), lambda code, value: code.across(rest, value).code
    return None


@cache
def intrinsic_named(name: str, lanes: int) -> Any:
    definition = _definition(name)
    return definition and _define(definition, lanes)
