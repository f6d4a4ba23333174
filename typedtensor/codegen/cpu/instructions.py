"""The LLVM instructions behind each op of a loop description, for one value or a vector of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

from typedtensor.codegen.cpu.dots import Dots, spelt_bytes, spelt_look_up, spelt_pair, spelt_pairs
from typedtensor.codegen.ir.targets import AVX512, AVX512_BF16, Target
from typedtensor.expr.integers import saturated
from typedtensor.expr.nodes import COMPARISONS, Expr, variable
from typedtensor.expr.rewrite import walk
from typedtensor.expr.scalars import FUNCTIONS, Spelling
from typedtensor.shapes.dtypes import ElementType, Floating, bf16, bool_, f16, f32, f64, i16, i32, u8

INT32, INT64, POINTER = ir.IntType(32), ir.IntType(64), ir.PointerType()

_FLOATS: dict[ElementType, Any] = {f16: ir.HalfType(), f32: ir.FloatType(), f64: ir.DoubleType()}
_FLOAT_METHODS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg"}
_FLOAT_METHODS |= {"truncated_remainder": "frem"}
_INTEGER_METHODS = {"add": "add", "subtract": "sub", "multiply": "mul", "invert": "not_", "shift_right": "lshr"}
_INTEGER_METHODS |= {"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor", "shift_right_signed": "ashr"}
_INTEGER_METHODS |= {"shift_left": "shl"}
_SIGNED_METHODS = {"truncated_divide": ("sdiv", "udiv"), "truncated_remainder": ("srem", "urem")}
_SIGNS = dict(zip(COMPARISONS, ("<", "<=", "==", "!="), strict=True))


class Register(NamedTuple):
    """An LLVM value, one element or a vector, and the dtype that it stands for."""

    code: Any
    dtype: ElementType

    @property
    def varies(self) -> bool:
        return isinstance(self.code.type, ir.VectorType)


def llvm_type(dtype: ElementType, lanes: int = 0, in_memory: bool = False) -> Any:
    """With no lanes, one value."""
    element = _FLOATS.get(dtype) or ir.IntType(1 if dtype is bool_ and not in_memory else 8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def _suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_suffix(kind.element)}"
    return {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}.get(str(kind), str(kind))


def _from_bf16(x: Expr) -> Expr:
    return (x._reinterpreted(i16).astype(i32) * (1 << 16))._reinterpreted(f32)


def _to_bf16(x: Expr) -> Expr:
    """The top 16 bits, rounded to the nearest and to even. A NaN could carry over into an infinity, or a zero."""
    bits = x._reinterpreted(i32)
    rounded = (bits + 0x7FFF + (bits._call("shift_right", 16) & 1))._call("shift_right", 16)
    return (x != x).where(bits._like(0x7FC0), rounded).astype(i16)._reinterpreted(bf16)


class Instructions:
    def __init__(self, builder: Any, target: Target) -> None:
        self.builder = builder
        self.target = target
        self.lanes = target.lanes
        self._dots = Dots(builder, self.call, self.shuffle)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        module = self.builder.module
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)

    def spread(self, code: Any) -> Any:
        """The same value in every lane."""
        if isinstance(code.type, ir.VectorType):
            return code
        empty = ir.Constant(ir.VectorType(code.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(empty, code, INT32(0))
        return self.shuffle(first, empty, [0] * self.lanes)

    def compute(self, op: str, operands: Sequence[Register], dtype: ElementType) -> Register:
        """`op` of the operands, whose result has `dtype`."""
        source = operands[-1].dtype
        varying = any(operand.varies for operand in operands)
        if op in ("scale", "scale_in_range") and varying and self.target.name == AVX512.name:
            return Register(self._scale(*(self.spread(operand.code) for operand in operands)), dtype)
        if op in ("dot_pairs", "dot_bytes") or op.startswith("look_up "):
            return self._dot(op, operands)
        if op in ("pair", "adjacent_pairs"):
            return self._pairs(operands, are_adjacent=op != "pair")
        # To LLVM `bf16` is only 16 bits to store, and no function is written for `f16`.
        if (source is bf16 or (source is f16 and op in FUNCTIONS)) and op not in ("cast", "where", "reinterpret"):
            wide = [self.compute("cast", [operand], f32) for operand in operands]
            return self.compute("cast", [self.compute(op, wide, dtype.working)], dtype)
        if op in FUNCTIONS and callable(spelling := FUNCTIONS[op].on_cpu(source)):
            return self._spelt(spelling, operands)
        codes = [self.spread(operand.code) if varying else operand.code for operand in operands]
        if source is f64 and op in FUNCTIONS and (usually := FUNCTIONS[op].usually):
            return Register(self._usually(op, *usually, operands, codes), dtype)
        if op == "where":
            chosen = self.builder.select(*codes)
            chosen.set_metadata("unpredictable", self.builder.module.add_metadata([]))  # Or it may become a branch.
            return Register(chosen, dtype)
        if op == "cast":
            return Register(self._cast(codes[0], source, dtype, varying), dtype)
        if op == "truncate":
            convert = self.builder.fptoui if dtype is u8 else self.builder.fptosi
            return Register(convert(codes[0], llvm_type(dtype, self.lanes * varying)), dtype)
        if op.startswith("shuffle "):  # Followed by each lane's place in the two operands, end to end.
            return Register(self.shuffle(codes[0], codes[1], list(map(int, op.split()[1:]))), dtype)
        if op == "reinterpret":
            return Register(self.builder.bitcast(codes[0], llvm_type(dtype, self.lanes * varying)), dtype)
        return Register(
            self._floating(op, codes) if issubclass(source, Floating) else self._integer(op, codes, source), dtype
        )

    def _usually(
        self, op: str, test: Spelling, spelling: Spelling, operands: Sequence[Register], codes: list[Any]
    ) -> Any:
        """The C library is called only for a vector that has a lane which fails the test, and serves only those."""
        builder, quick = self.builder, self._spelt(spelling, operands).code
        holds = everywhere = self.compute("cast", [self._spelt(test, operands)], bool_).code
        if isinstance(holds.type, ir.VectorType):
            everywhere = self.call(f"llvm.vector.reduce.and.v{self.lanes}i1", ir.IntType(1), holds)
        before = builder.block
        with builder.if_then(builder.not_(everywhere), likely=False):
            mixed, inside = builder.select(holds, quick, self._floating(op, codes)), builder.block
        result = builder.phi(quick.type)
        result.add_incoming(quick, before)
        result.add_incoming(mixed, inside)
        return result

    def _dot(self, op: str, operands: Sequence[Register]) -> Register:
        dot = self.target.pair_dot if op == "dot_pairs" else self.target.byte_dot
        if dot is None:
            raise NotImplementedError(f"{self.target.name} has no instruction for {op}")
        if table := list(map(int, op.split()[1:])):  # Each byte, from 0 to 15, becomes that entry.
            if dot.is_spelt_out:
                return self._spelt(partial(spelt_look_up, table), operands)
            return Register(self._dots.look_up(dot, table, operands[0].code), i32)
        if dot.is_spelt_out:
            return self._spelt(spelt_pairs if op == "dot_pairs" else partial(spelt_bytes, dot), operands)
        return Register(self._dots.multiply_add(dot, *(self.spread(x.code) for x in operands)), operands[-1].dtype)

    def _pairs(self, operands: Sequence[Register], are_adjacent: bool) -> Register:
        """Words of two `bf16`: a lane of each operand, or else neighbouring lanes of the two, end to end."""
        lanes, codes = self.lanes, [operand.code for operand in operands]
        if self.target.pair_dot == AVX512_BF16 and lanes == AVX512.lanes and any(x.varies for x in operands):
            zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]
            order = range(2 * lanes) if are_adjacent else zipped
            return Register(self._dots.rounded(self.spread(codes[0]), self.spread(codes[1]), order), f32)
        if are_adjacent:
            operands = [Register(self.shuffle(codes[0], codes[1], range(side, 2 * lanes, 2)), f32) for side in (0, 1)]
        return self._spelt(spelt_pair, operands)

    def _spelt(self, spelling: Spelling, operands: Sequence[Register]) -> Register:
        inputs = [variable(at, operand.dtype) for at, operand in enumerate(operands)]
        values = dict(zip(inputs, operands, strict=True))
        root = spelling(*inputs)
        for node in walk([root]):
            if node.op == "constant":
                values[node] = Register(llvm_type(node.dtype)(node.value), node.dtype)
            elif node.operands:
                values[node] = self.compute(node.op, [values[operand] for operand in node.operands], node.dtype)
        return values[root]

    def shuffle(self, first: Any, second: Any, order: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(order)), list(order)))

    def _scale(self, x: Any, n: Any) -> Any:
        """x · 2ⁿ, by AVX-512's own instruction."""
        if (half := x.type.count // 2) >= AVX512.lanes:
            spans = range(half), range(half, 2 * half)
            halves = [self._scale(self.shuffle(x, x, span), self.shuffle(n, n, span)) for span in spans]
            return self.shuffle(halves[0], halves[1], range(2 * half))
        every_lane, usual_rounding = ir.IntType(AVX512.lanes)(-1), INT32(4)
        return self.call("llvm.x86.avx512.mask.scalef.ps.512", x.type, x, n, x, every_lane, usual_rounding)

    def _floating(self, op: str, codes: list[Any]) -> Any:
        builder, kind = self.builder, codes[0].type
        if op in _SIGNS:
            return (builder.fcmp_unordered if op == "not_equal" else builder.fcmp_ordered)(_SIGNS[op], *codes)
        if op in _FLOAT_METHODS:
            return getattr(builder, _FLOAT_METHODS[op])(*codes)
        record = FUNCTIONS[op]
        if record.vector is not None:
            return self.call(f"llvm.{record.vector}.{_suffix(kind)}", kind, *codes)
        if not isinstance(kind, ir.VectorType):
            return self.call(str(record.cuda), kind, *codes)
        result = ir.Constant(kind, ir.Undefined)
        for lane in map(INT32, range(self.lanes)):  # The C library takes one element at a time.
            one = self._floating(op, [builder.extract_element(code, lane) for code in codes])
            result = builder.insert_element(result, one, lane)
        return result

    def _integer(self, op: str, codes: list[Any], dtype: ElementType) -> Any:
        builder, unsigned = self.builder, dtype in (u8, bool_)
        zero = ir.Constant(codes[0].type, None)
        if op in _SIGNS:
            return (builder.icmp_unsigned if unsigned else builder.icmp_signed)(_SIGNS[op], *codes)
        if op == "negative":
            return builder.sub(zero, codes[0])
        if op == "abs":
            negative = self._integer("less", [codes[0], zero], dtype)
            return builder.select(negative, builder.sub(zero, codes[0]), codes[0])
        return getattr(builder, _SIGNED_METHODS[op][unsigned] if op in _SIGNED_METHODS else _INTEGER_METHODS[op])(
            *codes
        )

    def _cast(self, code: Any, source: ElementType, dtype: ElementType, varying: bool) -> Any:
        builder, kind = self.builder, llvm_type(dtype, self.lanes * varying)
        unsigned, from_float, to_float = source in (u8, bool_), source in _FLOATS, dtype in _FLOATS
        if source is dtype:
            return code
        if dtype is bool_:
            zero = Register(ir.Constant(code.type, None), source)
            return self.compute("not_equal", [Register(code, source), zero], bool_).code
        if (source.is_narrow or dtype.is_narrow) and f32 not in (source, dtype):  # Processors convert only via f32.
            return self._cast(self._cast(code, source, f32, varying), f32, dtype, varying)
        if bf16 in (source, dtype):
            return self._spelt(_to_bf16 if dtype is bf16 else _from_bf16, [Register(code, source)]).code
        if from_float and to_float:
            code = (builder.fpext if dtype.itemsize > source.itemsize else builder.fptrunc)(code, kind)
            # Without the fence LLVM would move some functions back into `f16`, where they go a lane at a time.
            return self.call(f"llvm.arithmetic.fence.{_suffix(kind)}", kind, code) if source is f16 else code
        if to_float:
            return (builder.uitofp if unsigned else builder.sitofp)(code, kind)
        if from_float:
            return self._spelt(lambda x: saturated(x, dtype), [Register(code, source)]).code
        if code.type == kind:
            return code
        widens = source is bool_ or dtype.itemsize > source.itemsize
        return (builder.trunc if not widens else builder.zext if unsigned else builder.sext)(code, kind)

    def across(self, op: str, value: Register) -> Register:
        """Fold the lanes as a tree."""
        half = self.lanes // 2
        while half:
            partner = Register(
                self.shuffle(value.code, value.code, [lane ^ half for lane in range(self.lanes)]), value.dtype
            )
            value, half = self.compute(op, [value, partner], value.dtype), half // 2
        return Register(self.builder.extract_element(value.code, INT32(0)), value.dtype)

    def lane_numbers(self, kind: Any) -> Any:
        return ir.Constant(ir.VectorType(kind, self.lanes), list(range(self.lanes)))

    def mask(self, count: Any) -> Any:
        """True in the first `count` lanes."""
        builder = self.builder
        few = builder.select(builder.icmp_signed("<", count, INT64(self.lanes)), count, INT64(self.lanes))
        return builder.icmp_signed("<", self.lane_numbers(INT32), self.spread(builder.trunc(few, INT32)))

    def address(self, array: Any, offset: Any, dtype: ElementType) -> Any:
        builder = self.builder
        if isinstance(offset.type, ir.VectorType):
            places = builder.add(self.spread(array), builder.mul(offset, self.spread(INT64(dtype.itemsize))))
            return builder.inttoptr(places, ir.VectorType(POINTER, self.lanes))
        element = llvm_type(dtype, in_memory=True)
        return builder.gep(builder.inttoptr(array, POINTER), [offset], source_etype=element)

    def stream(self, address: Any, count: Any, stored: Register) -> None:
        """Store past the cache, which saves reading the old lines first. Only whole, aligned vectors can be."""
        builder = self.builder
        aligned = builder.icmp_signed("==", builder.and_(builder.ptrtoint(address, INT64), INT64(63)), INT64(0))
        whole = builder.and_(aligned, builder.icmp_signed(">=", count, INT64(self.lanes)))
        with builder.if_else(whole, likely=True) as (past_the_cache, as_usual):
            with past_the_cache:
                store = builder.store(self.spread(stored.code), address, align=64)
                store.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))
            with as_usual:
                self.access(address, stored.dtype, count, stored)

    def _by_fullness(self, count: Any, full: Callable[[], Any], short: Callable[[], Any]) -> Any:
        """One way for a vector whose lanes are all live, and another for the rest. Gives what the way does."""
        builder, outcomes = self.builder, []
        with builder.if_else(builder.icmp_signed(">=", count, INT64(self.lanes)), likely=True) as branches:
            for branch, way in zip(branches, (full, short), strict=True):
                with branch:
                    outcomes.append((way(), builder.block))
        return None if outcomes[0][0] is None else self._merged(outcomes)

    def _merged(self, outcomes: Sequence[tuple[Any, Any]]) -> Any:
        """The value that came from whichever block this one was entered from."""
        result = self.builder.phi(outcomes[0][0].type)
        for outcome in outcomes:
            result.add_incoming(*outcome)
        return result

    def strided(
        self, array: Any, start: Any, step: Any, dtype: ElementType, count: Any, stored: Register | None
    ) -> Any:
        """`access` of lanes that lie `step` apart. One at a time is quicker than a gather, and much than a scatter."""
        builder, lanes = self.builder, self.lanes
        vector = None if stored is None else self.spread(stored.code)

        def backwards() -> Any:
            address, order = self.address(array, builder.sub(start, INT64(lanes - 1)), dtype), range(lanes)[::-1]
            turned = None if vector is None else Register(self.shuffle(vector, vector, order), dtype)
            loaded = self.access(address, dtype, INT64(lanes), turned)
            return None if loaded is None else self.shuffle(loaded, loaded, order)

        def one_by_one() -> Any:
            loaded, offset, end = ir.Constant(llvm_type(dtype, lanes), None), start, builder.append_basic_block()
            exits = []
            for lane in range(lanes):
                exits.append((loaded, builder.block))
                builder.cbranch(builder.icmp_signed(">", count, INT64(lane)), live := builder.append_basic_block(), end)
                builder.position_at_end(live)
                one = None if vector is None else Register(builder.extract_element(vector, INT32(lane)), dtype)
                if (element := self.access(self.address(array, offset, dtype), dtype, None, one)) is not None:
                    loaded = builder.insert_element(loaded, element, INT32(lane))
                offset = builder.add(offset, step)
            exits.append((loaded, builder.block))
            builder.branch(end)
            builder.position_at_end(end)
            return self._merged(exits) if vector is None else None

        return self._by_fullness(count, backwards, one_by_one) if getattr(step, "constant", 0) == -1 else one_by_one()

    def access(self, address: Any, dtype: ElementType, count: Any, stored: Register | None) -> Any:
        """Load, or store `stored`: one element if `count` is `None`, or else the first `count` lanes."""
        builder, varying = self.builder, count is not None
        kind = llvm_type(dtype, self.lanes * varying, in_memory=True)
        code = None if stored is None else self.spread(stored.code) if varying else stored.code
        if code is not None and dtype is bool_:
            code = builder.zext(code, kind)

        def plain() -> Any:
            if code is None:
                return builder.load(address, typ=kind, align=1)
            builder.store(code, address, align=1)
            return None

        def masked() -> Any:
            scattered = isinstance(address.type, ir.VectorType)
            name = (("load", "store"), ("gather", "scatter"))[scattered][code is not None]
            name = f"llvm.masked.{name}.{_suffix(kind)}.{_suffix(address.type)}"
            if code is None:
                return self.call(name, kind, address, INT32(1), self.mask(count), ir.Constant(kind, None))
            self.call(name, ir.VoidType(), code, address, INT32(1), self.mask(count))
            return None

        if not varying:
            result = plain()
        elif self.target.has_masks or isinstance(address.type, ir.VectorType):
            result = masked()
        else:  # Here a masked access is slow, so full vectors branch round it.
            result = self._by_fullness(count, plain, masked)
        if code is not None:
            return None
        return builder.icmp_unsigned("!=", result, ir.Constant(kind, None)) if dtype is bool_ else result
