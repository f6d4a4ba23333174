"""The instructions that multiply narrow numbers packed in 32-bit lanes, and the same sums in plain vector code."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from typedtensor.codegen.ir.targets import Dot
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dtypes import bf16, f32, i8, i16, i32, u8

_BYTE, _SHORT = ir.IntType(8), ir.IntType(16)
_LOOK_UPS = {64: "llvm.x86.avx512.pshuf.b.512", 32: "llvm.x86.avx2.pshuf.b", 16: "llvm.aarch64.neon.tbl1.v16i8"}


class _BFloat(ir.Type):  # type: ignore[misc]
    """llvmlite has no name for it."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


def spelt_pairs(a: Expr, b: Expr, total: Expr) -> Expr:
    def half(word: Expr, shift: int) -> Expr:
        return word._reinterpreted(i32)._call("shift_right", shift).astype(i16)._reinterpreted(bf16).astype(f32)

    return total + half(a, 16) * half(b, 16) + half(a, 0) * half(b, 0)


def spelt_bytes(dot: Dot, a: Expr, b: Expr, total: Expr) -> Expr:
    def byte(word: Expr, shift: int, is_unsigned: bool) -> Expr:
        return word._call("shift_right", shift).astype(u8 if is_unsigned else i8).astype(i32)

    return sum((byte(a, shift, False) * byte(b, shift, dot.takes_unsigned) for shift in range(0, 32, 8)), total)


def spelt_look_up(table: Sequence[int], word: Expr) -> Expr:
    result = word._like(0)
    for shift in (24, 16, 8, 0):
        code = word._call("shift_right", shift) & 15
        result = result * 256 + sum((code == at) * entry for at, entry in enumerate(table))
    return result


def spelt_pair(low: Expr, high: Expr) -> Expr:
    first, second = (x.astype(bf16)._reinterpreted(i16).astype(i32) for x in (low, high))
    return ((first & 0xFFFF) | second * (1 << 16))._reinterpreted(f32)


class Dots:
    """`call` calls an intrinsic, and `shuffle` picks lanes from two vectors."""

    def __init__(self, builder: Any, call: Callable[..., Any], shuffle: Callable[[Any, Any, Sequence[int]], Any]):
        self._builder, self._call, self._shuffle = builder, call, shuffle

    def _as(self, element: Any, bits: int, words: Any) -> Any:
        return self._builder.bitcast(words, ir.VectorType(element, words.type.count * 32 // bits))

    def _by_registers(self, dot: Dot, function: Callable[..., Any], *operands: Any) -> Any:
        """Vectors that are longer than the instruction's are taken by halves."""
        lanes = operands[0].type.count
        if 4 * lanes <= dot.register_bytes:
            return function(*operands)
        spans = range(lanes // 2), range(lanes // 2, lanes)
        halves = [[self._shuffle(x, x, span) for x in operands] for span in spans]
        low, high = (self._by_registers(dot, function, *half) for half in halves)
        return self._shuffle(low, high, range(lanes))

    def multiply_add(self, dot: Dot, *operands: Any) -> Any:
        """Of a, b and the total."""
        return self._by_registers(dot, getattr(self, f"_{dot.name}"), *operands)

    def look_up(self, dot: Dot, table: list[int], words: Any) -> Any:
        def in_one_register(words: Any) -> Any:
            codes = self._as(_BYTE, 8, words)
            entries = codes.type(table * (dot.register_bytes // len(table)))
            found = self._call(_LOOK_UPS[dot.register_bytes], codes.type, entries, codes)
            return self._builder.bitcast(found, words.type)

        return self._by_registers(dot, in_one_register, words)

    def _vdpbf16ps(self, a: Any, b: Any, total: Any) -> Any:
        factors = (self._as(_BFLOAT, 16, x) for x in (b, a))
        return self._call("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *factors)

    def _bfdot(self, a: Any, b: Any, total: Any) -> Any:
        factors = (self._as(_BFLOAT, 16, x) for x in (b, a))
        return self._call("llvm.aarch64.neon.bfdot.v4f32.v8bf16", total.type, total, *factors)

    def _vpdpbusd(self, a: Any, b: Any, total: Any) -> Any:
        return self._call(f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}", total.type, total, b, a)

    def _sdot(self, a: Any, b: Any, total: Any) -> Any:
        factors = (self._as(_BYTE, 8, x) for x in (b, a))
        return self._call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, *factors)

    def _vpmaddubsw(self, a: Any, b: Any, total: Any) -> Any:
        """It saturates at 16 bits, which a whole unsigned byte could pass. So b's sign moves over to a."""
        a, b = (self._as(_BYTE, 8, x) for x in (a, b))
        shorts = ir.VectorType(_SHORT, 16)
        factors = (self._call("llvm.x86.avx2.psign.b", b.type, x, b) for x in (b, a))
        pairs = self._call("llvm.x86.avx2.pmadd.ub.sw", shorts, *factors)
        return self._builder.add(total, self._call("llvm.x86.avx2.pmadd.wd", total.type, pairs, shorts([1] * 16)))

    def rounded(self, low: Any, high: Any, order: Sequence[int]) -> Any:
        """Two vectors of `f32` as `bf16`, end to end and then in `order`, by AVX-512's own instruction."""
        halves = self._call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", ir.VectorType(_BFLOAT, 32), high, low)
        halves = self._builder.bitcast(halves, ir.VectorType(_SHORT, 32))
        return self._builder.bitcast(self._shuffle(halves, halves, order), low.type)
