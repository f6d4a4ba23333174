"""Scalar formulas as CUDA C."""

import math
from collections.abc import Callable
from typing import NamedTuple

from typedtensor.expr.integers import saturated, saturates
from typedtensor.expr.nodes import Expr, build
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.shapes.dtypes import ElementType, Floating, bf16, bool_, f16, f32, f64, i8, i16, i32, i64, u8

C_TYPES: dict[ElementType, str] = {
    f16: "__half", f32: "float", f64: "double", i8: "signed char", i16: "short", i32: "int", i64: "long long",
    u8: "unsigned char", bool_: "bool", bf16: "__nv_bfloat16",
}  # fmt: skip


class _Conversions(NamedTuple):
    """The functions that widen and round a narrow float, which C has no casts for, and the header they are in."""

    header: str
    to_float: str
    from_float: str
    from_double: str


_NARROW: dict[ElementType, _Conversions] = {
    f16: _Conversions("cuda_fp16.h", "__half2float", "__float2half", "__double2half"),
    bf16: _Conversions("cuda_bf16.h", "__bfloat162float", "__float2bfloat16", "__double2bfloat16"),
}

_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "shift_left": "<<", "shift_right": ">>"}
_INFIX = _WRAPPING | {"divide": "/", "truncated_divide": "/", "truncated_remainder": "%"}
_INFIX |= {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_INFIX |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}


def _cast(text: str, source: ElementType, dtype: ElementType) -> str:
    if source.is_narrow:
        text = f"{_NARROW[source].to_float}({text})"
    if dtype.is_narrow:
        narrow = _NARROW[dtype]
        return f"{narrow.from_double}({text})" if source is f64 else f"{narrow.from_float}((float){text})"
    return f"(({C_TYPES[dtype]}){text})"


def _constant(value: float, dtype: ElementType) -> str:
    if not issubclass(dtype, Floating):
        return _cast(f"{int(value) % 2**64}ULL", i64, dtype)
    special = (
        "__longlong_as_double(0x7FF8000000000000LL)" if value != value else "__longlong_as_double(0x7FF0000000000000LL)"
    )
    return _cast(f"({value!r})" if math.isfinite(value) else f"({'-' * (value < 0)}{special})", f64, dtype)


def expression(node: Expr, name_of: Callable[[Expr], str]) -> str:
    """A C expression, in which `name_of` spells the variables."""

    def text(part: Expr) -> str:
        return expression(part, name_of)

    if not node.operands:
        return name_of(node) if node.op == "variable" else _constant(node.value, node.dtype)
    op, source = node.op, node.operands[-1].dtype
    if source.is_narrow and op not in ("cast", "where"):
        return text(build(op, *(operand.astype(source.working) for operand in node.operands)).astype(node.dtype))
    function = FUNCTIONS[op].cuda if op in FUNCTIONS else None
    if callable(function):
        return text(function(*node.operands))
    texts, kind, floating = list(map(text, node.operands)), C_TYPES[node.dtype], issubclass(source, Floating)
    match op:
        case "cast" if saturates(source, node.dtype):
            return text(saturated(node.operands[0], node.dtype))
        case "cast" | "truncate":
            return _cast(texts[0], source, node.dtype)
        case "reinterpret" if (source, node.dtype) == (i32, f32):
            return f"__int_as_float({texts[0]})"
        case "where":
            return "({} ? {} : {})".format(*texts)
        case "invert":
            return f"(!{texts[0]})" if source is bool_ else f"(({kind})~{texts[0]})"
        case "negative":
            return f"(-{texts[0]})" if floating else f"(({kind})(0ULL - (unsigned long long){texts[0]}))"
        case "abs" if not floating:
            return text((node.operands[0] < 0).where(-node.operands[0], node.operands[0]))
        case _ if op in _WRAPPING and not floating:  # Signed overflow is undefined in C, and wraps in NumPy.
            return f"(({kind})((unsigned long long){texts[0]} {_INFIX[op]} (unsigned long long){texts[1]}))"
        case _ if op in _INFIX and not (floating and function):
            return f"(({kind})({texts[0]} {_INFIX[op]} {texts[1]}))"
    return f"{function}{'f' * (source is f32)}({', '.join(texts)})"


def includes(source: str) -> str:
    """The headers that some source needs."""
    return "".join(f"#include <{narrow.header}>\n" for dtype, narrow in _NARROW.items() if C_TYPES[dtype] in source)
