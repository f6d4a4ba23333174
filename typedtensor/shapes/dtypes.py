"""Element types. They are marker classes, so that they can stand in annotations."""

import copyreg
from typing import ClassVar, TypeAlias

from typedtensor.pickling import restore

# Added one after another, more terms than this could cost an `f32` total its fifth digit.
MOST_TERMS_IN_TURN = 1024


class _Marker(type):
    def __str__(cls) -> str:
        return cls.__name__

    def __repr__(cls) -> str:
        # beartype refuses a class whose repr is not what `typing` would print.
        return f"{cls.__module__}.{cls.__name__}"


class DType(metaclass=_Marker):
    """The base of every element type, and the bound for a dtype `TypeVar`.

    >>> from typing import TypeVar
    >>> E = TypeVar("E", bound=DType)
    >>> def first(x: Tensor[Rank1[L[2]], E]) -> Tensor[Rank0, E]:
    ...     return x[0]
    >>> first(tt.tensor([True, False])).item()
    True
    """

    numpy_name: ClassVar[str]
    itemsize: ClassVar[int]
    working: ClassVar["ElementType"]  # What formulas on it are computed in, and a float's sums accumulated in.
    is_narrow: ClassVar[bool]  # Whether it is only stored, and its working type is another.
    real: ClassVar["ElementType"]  # The type of a complex number's parts. For any other, itself.

    def __init_subclass__(cls, working: "ElementType | None" = None, real: "ElementType | None" = None) -> None:
        cls.working, cls.is_narrow, cls.real = working or cls, working is not None, real or cls

    @classmethod
    def accumulator(cls, terms: int) -> "ElementType":
        """What to keep a running total of this many terms in."""
        if cls.working.real is f32 and terms > MOST_TERMS_IN_TURN:
            return c128 if cls is c64 else f64
        return cls.working


class Inexact(DType):
    """The base of the dtypes that have gradients: the real floats, and the complex numbers.

    >>> issubclass(f32, Inexact), issubclass(c64, Inexact), issubclass(i64, Inexact)
    (True, True, False)
    """


class Floating(Inexact):
    """The base of `f16`, `bf16`, `f32` and `f64`.

    >>> issubclass(bf16, Floating), issubclass(i64, Floating)
    (True, False)
    """

    significand_bits: ClassVar[int]  # With the leading 1, so its machine epsilon is 2 ** (1 - significand_bits).


class Complex(Inexact):
    """The base of `c64` and `c128`.

    >>> issubclass(c64, Complex), issubclass(c64, Floating)
    (True, False)
    """


class Integer(DType):
    """The base of `i8`, `i16`, `i32`, `i64` and `u8`.

    >>> issubclass(u8, Integer), issubclass(bool_, Integer)
    (True, False)
    """


class f32(Floating):
    """32-bit floats, the default.

    >>> tt.tensor(0.1).astype(f32).item()
    0.10000000149011612
    """

    numpy_name, itemsize = "float32", 4
    significand_bits = 24


class f64(Floating):
    """64-bit floats.

    >>> tt.full((), 0.1, f64).item()
    0.1
    """

    numpy_name, itemsize = "float64", 8
    significand_bits = 53


class f16(Floating, working=f32):
    """16-bit floats. They are computed and accumulated in `f32`.

    >>> tt.tensor(0.1).astype(f16).item()
    0.0999755859375
    """

    numpy_name, itemsize = "float16", 2
    significand_bits = 11


class bf16(Floating, working=f32):
    """The top 16 bits of an `f32`: all its range, with under three digits. Computed and accumulated in `f32`.

    >>> tt.tensor(0.1).astype(bf16).item()
    0.10009765625
    """

    numpy_name, itemsize = "bfloat16", 2
    significand_bits = 8


class c64(Complex, real=f32):
    """Complex numbers of two `f32`s, the default.

    >>> tt.tensor(1 + 2j).dtype == c64
    True
    """

    numpy_name, itemsize = "complex64", 8


class c128(Complex, real=f64):
    """Complex numbers of two `f64`s.

    >>> tt.tensor(0.1j, c128).item()
    0.1j
    """

    numpy_name, itemsize = "complex128", 16


class i8(Integer):
    """8-bit signed integers.

    >>> tt.tensor([127, 128]).astype(i8).tolist()
    [127, -128]
    """

    numpy_name, itemsize = "int8", 1


class i16(Integer):
    """16-bit signed integers.

    >>> tt.tensor([2**15 - 1, 2**15]).astype(i16).tolist()
    [32767, -32768]
    """

    numpy_name, itemsize = "int16", 2


class i32(Integer):
    """32-bit signed integers.

    >>> tt.tensor([2**31 - 1, 2**31]).astype(i32).tolist()
    [2147483647, -2147483648]
    """

    numpy_name, itemsize = "int32", 4


class i64(Integer):
    """64-bit signed integers, the default for whole numbers.

    >>> tt.arange(3).dtype == i64
    True
    """

    numpy_name, itemsize = "int64", 8


class u8(Integer):
    """8-bit unsigned integers.

    >>> tt.tensor([255, 256]).astype(u8).tolist()
    [255, 0]
    """

    numpy_name, itemsize = "uint8", 1


class bool_(DType):
    """Booleans.

    >>> tt.tensor([0, 2]).astype(bool_).tolist()
    [False, True]
    """

    numpy_name, itemsize = "bool", 1


ElementType: TypeAlias = type[DType]

DTYPES: tuple[ElementType, ...] = (f16, f32, f64, i8, i16, i32, i64, u8, bool_, bf16, c64, c128)


def complex_of(real: ElementType) -> ElementType:
    return c128 if real is f64 else c64


def dtype_named(name: str) -> ElementType:
    return {str(dtype): dtype for dtype in DTYPES}[name]


copyreg.pickle(_Marker, lambda dtype: (restore, ("dtype", str(dtype))) if dtype in DTYPES else dtype.__qualname__)
