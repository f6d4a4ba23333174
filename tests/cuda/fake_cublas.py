"""cuBLAS's entry points for both stand-ins. They are real C functions, and refuse what cuBLAS's manual refuses."""

import ctypes
import threading
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import NamedTuple

NOT_INITIALIZED, INVALID_VALUE, NOT_SUPPORTED = 1, 7, 15
# The data types of the factors and of the result that each compute type takes.
F32, F64, F16, BF16 = 0, 1, 2, 14
SUPPORTED = {
    68: {(F32, F32), (F16, F16), (F16, F32), (BF16, BF16), (BF16, F32)},
    70: {(F64, F64)},
    75: {(F32, F32)},
    77: {(F32, F32)},
}

THREAD = threading.local()  # `setDevice` gives it a `context`.


class Operand(NamedTuple):
    address: int
    data_type: int
    line: int
    spacing: int
    transposed: int


class Product(NamedTuple):
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    c: Operand
    count: int
    compute_type: int


class FakeCublas:
    """Hands each valid product to `start`."""

    def __init__(self, start):
        self.start = start
        operand = [c_void_p, c_int, c_int, c_longlong]
        gemm = [c_void_p, *[c_int] * 5, c_void_p, *operand, *operand, c_void_p, *operand, c_int, c_int, c_int]
        for name, function, parameters in [
            ("cublasCreate_v2", lambda _: 0, [c_void_p]),
            ("cublasSetMathMode", lambda *_: 0, [c_void_p, c_int]),
            ("cublasSetStream_v2", lambda *_: 0, [c_void_p, c_void_p]),
            ("cublasSetWorkspace_v2", lambda *_: 0, [c_void_p, c_void_p, c_size_t]),
            ("cublasGemmStridedBatchedEx", self.gemm, gemm),
        ]:
            entry = ctypes.CFUNCTYPE(c_int, *parameters)(function)
            entry.__name__ = name
            setattr(self, name, entry)

    def gemm(self, handle, transposes_a, transposes_b, m, n, k, alpha, *rest):
        if not hasattr(THREAD, "context"):
            return NOT_INITIALIZED
        a, b, c = Operand(*rest[:4], transposes_a), Operand(*rest[4:8], transposes_b), Operand(*rest[9:13], 0)
        beta, count, compute_type = rest[8], rest[13], rest[14]
        scale = ctypes.c_double if compute_type == 70 else ctypes.c_float
        lines_fit = a.line >= (k if a.transposed else m) and b.line >= (n if b.transposed else k) and c.line >= m
        if not lines_fit or (scale.from_address(alpha).value, scale.from_address(beta).value) != (1, 0):
            return INVALID_VALUE
        if a.data_type != b.data_type or (a.data_type, c.data_type) not in SUPPORTED[compute_type]:
            return NOT_SUPPORTED
        self.start(Product(m, n, k, a, b, c, count, compute_type))
        return 0
