"""The loop description that both printers read.

A kernel works through independent *items*, and within an item through vectors of *lanes*. On the CPU a thread
takes a run of items and a vector is one SIMD register or a few; on a GPU a warp takes an item and each of its threads
is a lane. So a value is either uniform or varies by lane, and neighbouring lanes touch neighbouring memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from typedtensor.codegen.ir.targets import Target
from typedtensor.expr.evaluate import identity_of
from typedtensor.expr.integers import may_divide_by_zero
from typedtensor.expr.nodes import ELEMENT, UNIFORM, Expr, ExprLike, as_expr, build, variable
from typedtensor.expr.rewrite import walk
from typedtensor.runtime.pool import CACHE_LINE
from typedtensor.shapes.dtypes import ElementType, bool_, i64


class Parameter(NamedTuple):
    name: str
    kind: Literal["array", "number", "size"]
    dtype: ElementType


class Statement(NamedTuple):
    """Operands are variables and constants. By kind:

    - `compute`: target = the `Expr` op named by `detail`, of the operands
    - `load`, `store`, `atomic_add`: operands are an array, an offset and any value; `detail` is the access:
      `one` element, a `run` from the offset, `scattered` by an offset for each lane, or on the CPU `strided`
      from the offset by a last operand
    - `stream`: a `store` that need not pass through the cache
    - `declare`, `assign`: target = operand, for a variable that changes
    - `across`: target = the operand's lanes folded by `detail`
    - `items`, `range` (start, stop, step), `vector` (start, and a stop unless it is full), `if`: blocks
    - `fail`: flags a bad index or divisor if the operand is true in any lane
    - `prefetch`, `gemm`: on the CPU only; see the methods of `Loops`
    """

    kind: str
    target: Any
    operands: tuple[Expr, ...]
    detail: Any
    body: list[Statement]


class Matrix(NamedTuple):
    """Its lines are `line` elements apart, and are its columns if it is `transposed`."""

    array: Expr
    offset: Expr
    line: Expr
    transposed: bool = False


class Kernel:
    """A finished description."""

    def __init__(self, name: str, target: Target, parameters: list[Parameter], body: list[Statement]) -> None:
        self.name = name
        self.target = target
        self.parameters = parameters
        self.body = body
        kinds = {statement.kind for _, statement in _nested(body)}
        self.checks_indices = "fail" in kinds
        self.calls_blas = "gemm" in kinds
        stores = [statement for _, statement in _nested(body) if statement.kind in ("store", "stream", "atomic_add")]
        self.written = {statement.operands[0].value for statement in stores}  # The names of those arrays.

    def text(self) -> str:
        """The whole description, a statement to a line. Two kernels with one text do the same."""
        lines = [
            f"{self.name} for {self.target}",
            *(f"{kind} {name}: {dtype}" for name, kind, dtype in self.parameters),
        ]
        for depth, (kind, target, operands, detail, _) in _nested(self.body):
            values = [f"{value.value}:{value.dtype}" for value in (target, *operands) if value is not None]
            lines.append(f"{'  ' * depth}{kind} {detail or ''} {' '.join(values)}")
        return "\n".join(lines)


def _nested(statements: list[Statement], depth: int = 0) -> Iterator[tuple[int, Statement]]:
    for statement in statements:
        yield depth, statement
        yield from _nested(statement.body, depth + 1)


def varies(value: Expr) -> bool:
    return value.level == ELEMENT


def index(term: ExprLike) -> Expr:
    return as_expr(term, i64)


def unsigned_divide(a: Expr, b: ExprLike) -> Expr:
    """`a // b` for numbers that are not negative, without the corrections that the general case needs."""
    return build("truncated_divide", a, index(b))


def divided(number: Expr, divisor: ExprLike) -> tuple[Expr, Expr]:
    """`divmod`, for numbers that are not negative."""
    whole = unsigned_divide(number, divisor)
    return whole, number - whole * divisor


class Loops:
    """Builds a `Kernel`. Formulas are plain `Expr`s, computed once in each block where they are needed."""

    # The CPU's run of items, and which of the launch's runs it is.
    first_item = variable("first_item", i64, UNIFORM)
    last_item = variable("last_item", i64, UNIFORM)
    chunk = variable("chunk", i64, UNIFORM)

    def __init__(self, name: str, target: Target) -> None:
        self.name = name
        self.target = target
        self._parameters: dict[str, Parameter] = {}
        self._blocks: list[list[Statement]] = [[]]
        self._known: list[dict[Expr, Expr]] = [{}]
        self._count = 0
        self._lane: tuple[Expr, Expr] | None = None

    def finish(self) -> Kernel:
        return Kernel(self.name, self.target, list(self._parameters.values()), self._blocks[0])

    def _parameter(self, parameter: Parameter) -> Expr:
        self._parameters[parameter.name] = parameter
        return variable(parameter.name, parameter.dtype, UNIFORM)

    def array(self, name: str, dtype: ElementType) -> Expr:
        return self._parameter(Parameter(name, "array", dtype))

    def number(self, name: str, dtype: ElementType) -> Expr:
        return self._parameter(Parameter(name, "number", dtype))

    def size(self, name: str) -> Expr:
        return self._parameter(Parameter(name, "size", i64))

    def _fresh(self, dtype: ElementType, varying: bool) -> Expr:
        self._count += 1
        return variable(f"v{self._count}", dtype, ELEMENT if varying else UNIFORM)

    def _add(self, kind: str, target: Expr | None, operands: tuple[Expr, ...], detail: Any = None) -> Statement:
        statement = Statement(kind, target, tuple(map(self.value, operands)), detail, [])
        self._blocks[-1].append(statement)
        return statement

    def value(self, formula: Expr) -> Expr:
        """A variable or constant that holds `formula` from here to the end of the block."""
        known = self._known[-1]
        for node in walk([formula], stop=known.__contains__) if formula.operands else ():
            if node.op == "detach":
                known[node] = known.get(node.operands[0], node.operands[0])
            elif node.operands and node not in known:
                operands = tuple(known.get(operand, operand) for operand in node.operands)
                known[node] = self._fresh(node.dtype, any(map(varies, operands)))
                self._add("compute", known[node], operands, node.op)
                if may_divide_by_zero(node):
                    self.fail_if(operands[1] == 0)
        return known.get(formula, formula)

    @contextmanager
    def _block(self, kind: str, target: Expr | None, *operands: Expr) -> Iterator[Any]:
        self._blocks.append(self._add(kind, target, operands).body)
        self._known.append(dict(self._known[-1]))
        yield target
        self._blocks.pop()
        self._known.pop()

    @contextmanager
    def items(self) -> Iterator[Expr]:
        with self._block("items", self._fresh(i64, False)) as item:
            yield item

    @contextmanager
    def range(self, start: ExprLike, stop: ExprLike, step: ExprLike = 1) -> Iterator[Expr]:
        with self._block("range", self._fresh(i64, False), index(start), index(stop), index(step)) as position:
            yield position

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """A block that runs if a uniform condition holds."""
        with self._block("if", None, condition.astype(bool_)):
            yield

    @contextmanager
    def vector(self, start: ExprLike, stop: ExprLike | None) -> Iterator[Expr]:
        """One vector of positions from `start`. Lanes at `stop` or past it do nothing."""
        first = self.value(index(start))
        with self._block("vector", self._fresh(i64, True), first, *([] if stop is None else [index(stop)])) as lane:
            self._lane = lane, first
            yield lane
            self._lane = None

    @contextmanager
    def lanes(self, start: ExprLike, stop: ExprLike) -> Iterator[Expr]:
        """Every position from `start` to `stop`, a vector at a time."""
        with self.range(start, stop, self.target.lanes) as first, self.vector(first, stop) as lane:
            yield lane

    def _access(self, offset: ExprLike) -> tuple[str, Expr, tuple[Expr, ...]]:
        """Its kind, its offset, and any stride."""
        offset = index(offset)
        if not varies(offset) or self._lane is None:
            return "one", offset, ()
        lane, first = self._lane
        if offset is lane:
            return "run", first, ()
        if offset.op == "add" and not varies(base := offset.operands[0]):
            term = offset.operands[1]
            if term is lane:
                return "run", base + first, ()
            is_multiple = term.op == "multiply" and term.operands[0] is lane and not varies(term.operands[1])
            if is_multiple and self.target.is_cpu:
                return "strided", base + first * term.operands[1], term.operands[1:]
        return "scattered", offset, ()

    def load(self, array: Expr, offset: ExprLike) -> Expr:
        """An offset written as `uniform + lane` is one contiguous access."""
        access, offset, stride = self._access(offset)
        result = self._fresh(array.dtype, access != "one")
        self._add("load", result, (array, offset, *stride), access)
        return result

    def store(self, array: Expr, offset: ExprLike, value: ExprLike, streams: bool = False) -> None:
        access, offset, stride = self._access(offset)
        value = value.astype(array.dtype) if isinstance(value, Expr) else as_expr(value, array.dtype)
        if access == "one" and varies(value) and self.target.is_cpu:
            raise ValueError(f"{self.name}: a vector does not fit one element of {array.value}")
        kind = "stream" if streams and access == "run" else "store"
        self._add(kind, None, (array, offset, value, *stride), access)

    def load_run(self, array: Expr, start: Expr, count: Expr | None = None) -> Expr:
        """One vector of neighbouring elements, with zeros after the first `count`. On the CPU only."""
        result = self._fresh(array.dtype, True)
        self._add("load", result, (array, start, index(self.target.lanes if count is None else count)), "run")
        return result

    def store_run(self, array: Expr, start: Expr, value: Expr, count: Expr | None = None) -> None:
        self._add("store", None, (array, start, value, index(self.target.lanes if count is None else count)), "run")

    def prefetch(self, array: Expr, start: Expr, count: Expr, lines: int = 4) -> None:
        """Ask for the first few cache lines of `count` elements. It reads nothing, so any address is safe."""
        line = CACHE_LINE // array.dtype.itemsize
        for at in range(0, lines * line, line):
            self._add("prefetch", None, (array, (start + (count - 1).minimum(at)) * array.dtype.itemsize))

    def add_to(self, array: Expr, offset: ExprLike, value: Expr) -> None:
        """Atomic on a GPU. On the CPU, no other chunk may touch the element."""
        if not self.target.is_cpu:
            access, offset, _ = self._access(offset)
            self._add("atomic_add", None, (array, offset, value.astype(array.dtype)), access)
        else:
            self.store(array, offset, self.load(array, offset) + value.astype(array.dtype))

    def declare(self, initial: Expr, varying: bool = True) -> Expr:
        """A value for each lane, or else one for all, which `assign` changes. Read it elsewhere only after that.

        A formula of it that an outer block has computed keeps that old value inside.
        """
        total = self._fresh(initial.dtype, varying)
        self._add("declare", total, (initial,))
        return total

    def assign(self, total: Expr, value: Expr) -> None:
        self._add("assign", total, (value,))
        self._known[-1].pop(value, None)

    def accumulator(self, op: str, dtype: ElementType) -> Expr:
        return self.declare(as_expr(identity_of(op, dtype), dtype))

    def accumulate(self, total: Expr, op: str, value: Expr) -> None:
        self.assign(total, build(op, total, value))

    def across(self, op: str, total: Expr) -> Expr:
        result = self._fresh(total.dtype, False)
        self._add("across", result, (total,), op)
        return result

    def fail_if(self, condition: Expr) -> None:
        self._add("fail", None, (condition.astype(bool_),))

    def gemm(self, sizes: tuple[Expr, Expr, Expr], a: Matrix, b: Matrix, c: Matrix, add: bool = False) -> None:
        """c = a @ b, or with `add` c += a @ b. `sizes` are the rows, the columns and the depth."""
        parts = [part for x in (a, b, c) for part in (x.array, x.offset, x.line, index(int(x.transposed)))]
        self._add("gemm", None, (self.size("blas"), *sizes, *parts, index(int(add))), c.array.dtype)
