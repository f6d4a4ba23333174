"""Loop descriptions as LLVM modules.

LLVM's loop vectoriser gives up on calls, gathers, short rows and too many pointers. So a description's vectors are
LLVM's own from the start, and each op on them is exactly the instruction that it names.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from typedtensor.codegen.cpu.instructions import INT32, INT64, POINTER, Instructions, Register, llvm_type
from typedtensor.codegen.ir.loops import Kernel, Parameter, Statement, index, varies
from typedtensor.expr.nodes import Expr
from typedtensor.runtime.pool import CACHE_LINE
from typedtensor.shapes.dtypes import ElementType, Floating, f64, i64

_SIGNATURE = ir.FunctionType(ir.VoidType(), [INT64] * 6)
_MOST_PRINTED_TWICE = 40  # Statements. In a longer loop masks cost little, and a second copy is slow to compile.


def _is_short_run_of_vectors(loop: Statement, lanes: int) -> bool:
    """Whether `Loops.lanes` made it, with a short body."""
    if len(loop.body) != 1 or loop.body[0].kind != "vector" or loop.operands[2] is not index(lanes):
        return False
    vector = loop.body[0]
    is_run = list(map(id, vector.operands)) == [id(loop.target), id(loop.operands[1])]
    return is_run and len(vector.body) <= _MOST_PRINTED_TWICE and not any(each.body for each in vector.body)


class _Printer:
    """A function of (arguments, bases, flag, first item, last item, chunk), of which the first three are addresses."""

    def __init__(self, kernel: Kernel, module: Any, symbol: str) -> None:
        function = ir.Function(module, _SIGNATURE, symbol)
        function.attributes.add("nounwind")
        function.attributes.alignstack = CACHE_LINE  # Or a vector that is spilt may lie across two lines.
        self._stack = ir.IRBuilder(function.append_basic_block())
        start = function.append_basic_block()
        self._stack.position_before(self._stack.branch(start))
        self.builder = ir.IRBuilder(start)
        self.code = Instructions(self.builder, kernel.target)
        arguments, bases, self._flag, *run = function.args
        self._fixed: dict[str, Any] = dict(zip(("first_item", "last_item", "chunk"), run, strict=True))
        self._changing: dict[str, Any] = {}  # The cell of each variable that is assigned to.
        self._read_parameters(kernel.parameters, arguments, bases)
        self._block(kernel.body, None)
        self.builder.ret_void()

    def _read_parameters(self, parameters: Sequence[Parameter], arguments: Any, bases: Any) -> None:
        """`arguments` holds each size, and each array's slot in `bases` and byte offset. A number lies in its slot."""
        code, cells = self.code, iter(range(2 * len(parameters)))

        def next_word() -> Any:
            return code.access(code.address(arguments, INT64(next(cells)), i64), i64, None, None)

        for name, kind, dtype in parameters:
            word = next_word()
            if kind != "size":
                word = code.access(code.address(bases, word, i64), dtype if kind == "number" else i64, None, None)
            self._fixed[name] = self.builder.add(word, next_word()) if kind == "array" else word

    def _register(self, value: Expr) -> Register:
        if value.op != "variable":
            wide = f64 if issubclass(value.dtype, Floating) else i64
            number = llvm_type(wide)(float(value.value) if wide is f64 else int(value.value))
            return self.code.compute("cast", [Register(number, wide)], value.dtype)
        cell = self._changing.get(value.value)
        return Register(self._fixed[value.value] if cell is None else self.builder.load(cell), value.dtype)

    def _cell(self, value: Any) -> Any:
        cell = self._stack.alloca(value.type)
        self.builder.store(value, cell)
        return cell

    def _block(self, statements: Sequence[Statement], count: Any) -> None:
        for statement in statements:
            self._statement(statement, count)

    def _statement(self, statement: Statement, count: Any) -> None:
        """`count` is how many lanes of the enclosing vector are live, and `None` outside one."""
        kind, target, _, detail, body = statement
        builder, code = self.builder, self.code
        operands = list(map(self._register, statement.operands))
        words = [operand.code for operand in operands]
        match kind:
            case "compute":
                self._fixed[target.value] = code.compute(detail, operands, target.dtype).code
            case "load" if detail == "strided":
                self._fixed[target.value] = code.strided(words[0], words[1], words[2], target.dtype, count, None)
            case "store" if detail == "strided":
                code.strided(words[0], words[1], words[3], operands[2].dtype, count, operands[2])
            case "load":
                live = None if detail == "one" else words[2] if words[2:] else count
                address = code.address(words[0], words[1], target.dtype)
                self._fixed[target.value] = code.access(address, target.dtype, live, None)
            case "store":
                live = None if detail == "one" else words[3] if words[3:] else count
                code.access(code.address(words[0], words[1], operands[2].dtype), operands[2].dtype, live, operands[2])
            case "stream":
                code.stream(code.address(words[0], words[1], operands[2].dtype), count, operands[2])
            case "declare":
                self._changing[target.value] = self._cell(code.spread(words[0]) if varies(target) else words[0])
            case "assign":
                new = code.spread(words[0]) if varies(target) else words[0]
                if varies(target) and count is not None:
                    new = builder.select(code.mask(count), new, self._register(target).code)
                builder.store(new, self._changing[target.value])
            case "across":
                self._fixed[target.value] = code.across(detail, operands[0]).code
            case "prefetch":
                for_reading, every_cache, of_data = INT32(0), INT32(3), INT32(1)
                address = builder.inttoptr(builder.add(*words), POINTER)
                code.call("llvm.prefetch.p0", ir.VoidType(), address, for_reading, every_cache, of_data)
            case "fail":
                self._fail_if(words[0], count)
            case "gemm":
                self._gemm(detail, *words)
            case "vector":
                self._fixed[target.value] = builder.add(code.spread(words[0]), code.lane_numbers(INT64))
                self._block(body, builder.sub(words[1], words[0]) if words[1:] else INT64(code.lanes))
            case "if":
                with builder.if_then(words[0]):
                    self._block(body, count)
            case "range" if _is_short_run_of_vectors(statement, code.lanes):
                self._vectors(target, body[0], *words[:2])
            case "items" | "range":
                span = words or [self._fixed["first_item"], self._fixed["last_item"], INT64(1)]
                with self._loop(*span) as self._fixed[target.value]:
                    self._block(body, count)
            case _:
                raise NotImplementedError(f"the CPU has no statement {kind!r}")

    def _vectors(self, first: Expr, vector: Statement, start: Any, stop: Any) -> None:
        """The whole vectors of a run, which need no masks, and then the rest."""
        builder, lanes = self.builder, INT64(self.code.lanes)
        length = builder.sub(stop, start)
        whole = builder.sub(stop, builder.srem(length, lanes))
        with self._loop(start, whole, lanes) as self._fixed[first.value]:
            self._statement(vector._replace(operands=vector.operands[:1]), None)
        with builder.if_then(builder.icmp_signed("<", whole, stop)):
            self._fixed[first.value] = whole
            self._statement(vector, None)

    @contextmanager
    def _loop(self, start: Any, stop: Any, step: Any) -> Iterator[Any]:
        builder, before = self.builder, self.builder.block
        test, turn, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        position = builder.phi(INT64)
        position.add_incoming(start, before)
        builder.cbranch(builder.icmp_signed("<", position, stop), turn, after)
        builder.position_at_end(turn)
        yield position
        position.add_incoming(builder.add(position, step, flags=["nsw"]), builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def _fail_if(self, condition: Any, count: Any) -> None:
        builder, code = self.builder, self.code
        if count is not None:
            lanes = builder.and_(code.spread(condition), code.mask(count))
            condition = code.call(f"llvm.vector.reduce.or.v{code.lanes}i1", ir.IntType(1), lanes)
        with builder.if_then(condition, likely=False):
            builder.store(INT64(1), builder.inttoptr(self._flag, POINTER))

    def _gemm(self, dtype: ElementType, routine: Any, rows: Any, columns: Any, depth: Any, *rest: Any) -> None:
        """Fortran takes everything by address. Its matrices are ours transposed, so it is asked for cᵀ = bᵀ aᵀ."""
        builder, real = self.builder, llvm_type(dtype)
        a, b, c, add = rest[0:4], rest[4:8], rest[8:12], rest[12]

        def whole(value: Any) -> Any:
            return self._cell(value)  # The low half comes first, so it serves a BLAS of 32-bit integers as well.

        def letter(matrix: Sequence[Any]) -> Any:
            return self._cell(builder.select(builder.trunc(matrix[3], ir.IntType(1)), INT32(ord("T")), INT32(ord("N"))))

        def place(matrix: Sequence[Any]) -> tuple[Any, Any]:
            return self.code.address(matrix[0], matrix[1], dtype), whole(matrix[2])

        arguments = [letter(b), letter(a), whole(columns), whole(rows), whole(depth), self._cell(real(1))]
        arguments += [*place(b), *place(a), self._cell(builder.sitofp(add, real)), *place(c)]
        signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(routine, signature.as_pointer()), arguments)


def llvm_source(kernel: Kernel, symbol: str) -> str:
    """A module that defines the kernel as `symbol`. Only our own names, and numbers, are ever printed."""
    module = ir.Module()
    _Printer(kernel, module, symbol)
    return str(module)
