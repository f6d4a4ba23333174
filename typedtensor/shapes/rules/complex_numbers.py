"""Between real tensors and complex ones."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import UNKNOWN
from typedtensor.shapes.dtypes import DTYPES, Complex, ElementType, Floating, Integer, bool_, complex_of, f32, f64
from typedtensor.shapes.errors import DTypeError
from typedtensor.shapes.registry import methods_and_functions, rule
from typedtensor.shapes.rules.elementwise import combine, signed
from typedtensor.shapes.spec import Operand, Spec
from typedtensor.shapes.traits import Trait


def complex_dtype(op: str, dtype: ElementType) -> ElementType:
    """The complex dtype whose parts are like this one's."""
    if checks.is_kind(dtype, Integer, bool_) or (
        checks.is_kind(dtype, Floating) and getattr(dtype, "is_narrow", False)
    ):
        raise DTypeError(f"{op}: complex numbers are made of f32 or f64, got {dtype}; use astype(f32)")
    if checks.is_kind(dtype, Complex):
        return dtype
    known: ElementType = complex_of(dtype) if dtype is f32 or dtype is f64 else UNKNOWN
    return known


def real_dtype(dtype: ElementType) -> ElementType:
    """The dtype of the parts."""
    known: ElementType = dtype.real if any(dtype is each for each in DTYPES) else UNKNOWN
    return known


@rule("complex", traits=Trait.POINTWISE | Trait.LINEAR)
def joined(op: str, real: Operand, imag: Operand) -> Spec:
    parts = combine(op, real, imag)
    checks.require_real(op, parts.dtype)
    return Spec(parts.shape, complex_dtype(op, parts.dtype))


@rule(*methods_and_functions("real imag"), traits=Trait.POINTWISE | Trait.LINEAR)
def part(op: str, x: Spec) -> Spec:
    return Spec(signed(op, x).shape, real_dtype(x.dtype))


@rule(*methods_and_functions("angle"), traits=Trait.POINTWISE)
def angle(op: str, x: Spec) -> Spec:
    result = part(op, x)
    checks.require_floating(op, result.dtype)
    return result
