"""Loop descriptions as CUDA C.

A team of threads takes an item: a warp, or a whole block for a long row. Where a vector has more lanes than the team
has threads, each thread holds several, so that several loads are on their way at once.
"""

from collections.abc import Iterator, Sequence

from typedtensor.codegen.cuda.expressions import C_TYPES, expression, includes
from typedtensor.codegen.ir.loops import Kernel, Statement, varies
from typedtensor.expr.nodes import Expr, as_expr, build, intern, variable

WARP = 32
_WARPS_TO_A_BLOCK = 8


def block_size(kernel: Kernel) -> int:
    return kernel.target.team if kernel.target.team > WARP else _WARPS_TO_A_BLOCK * WARP


def _own(parameter: str) -> str:
    """A description may call a parameter anything, even a word that C or this printer uses."""
    return f"{parameter}_"


class _Printer:
    """Lanes past a vector's end compute, but read zeros and write nothing. With no branch, loads can move ahead."""

    def __init__(self, kernel: Kernel) -> None:
        self.team, self.held = kernel.target.team, kernel.target.lanes // kernel.target.team
        self.parameters = {parameter.name for parameter in kernel.parameters}
        self.lane = "(lane + e * TEAM)" if self.held > 1 else "lane"

    def text(self, node: Expr) -> str:
        return expression(node, self.name)

    def name(self, value: Expr) -> str:
        if value.value in self.parameters:
            return _own(value.value)
        return f"{value.value}[e]" if varies(value) and self.held > 1 else str(value.value)

    def each(self, line: str, varying: bool = True) -> str:
        return f"EACH {line}" if varying and self.held > 1 else line

    def define(self, target: Expr, value: str) -> str:
        kind = C_TYPES[target.dtype]
        if varies(target) and self.held > 1:
            return f"{kind} {target.value}[{self.held}]; EACH {self.text(target)} = {value};"
        return f"{kind} {target.value} = {value};"

    def block(self, statements: Sequence[Statement], live: str | None) -> Iterator[str]:
        for statement in statements:
            yield from (f"    {line}" for line in self.lines(statement, live))

    def lines(self, statement: Statement, live: str | None) -> Iterator[str]:
        """`live` is the condition that a lane is before the end of the enclosing vector, if that can be false."""
        kind, target, operands, detail, body = statement
        names = list(map(self.text, operands))
        if_live = f"if ({live}) " if live else ""
        match kind:
            case "compute":
                formula = intern(detail, operands, None, target.dtype, target.level)
                yield self.define(target, self.text(formula))
            case "load" | "store" | "atomic_add":
                yield self.access(statement, names, live)
            case "declare":
                yield self.define(target, names[0])
            case "assign":
                yield self.each(f"{if_live * varies(target)}{self.text(target)} = {names[0]};", varies(target))
            case "across":
                yield from self.across(target, detail, operands[0])
            case "fail":
                yield self.each(f"{if_live}if ({names[0]}) *flag = 1;")
            case "vector":
                yield self.define(target, f"{names[0]} + {self.lane}")
                for inner in body:
                    yield from self.lines(inner, f"{self.text(target)} < {names[1]}" if names[1:] else None)
            case "if":
                yield from (f"if ({names[0]}) {{", *self.block(body, live), "}")
            case "items" | "range":
                (start, stop, step), at = names or ("first_team", "items", "teams"), target.value
                if kind == "range" and self.held == 1 and _only_reads(body):
                    yield "#pragma unroll 8"
                yield f"for (long long {at} = {start}; {at} < {stop}; {at} += {step}) {{"
                yield from (*self.block(body, live), "}")
            case _:
                raise NotImplementedError(f"a GPU has no statement {kind!r}")

    def access(self, statement: Statement, names: Sequence[str], live: str | None) -> str:
        kind, target, _, detail, _ = statement
        is_one = detail == "one"
        element = f"{names[0]}[{names[1]} + {self.lane}]" if detail == "run" else f"{names[0]}[{names[1]}]"
        if kind == "load":
            masked = f"{live} ? {element} : {self.text(as_expr(0, target.dtype))}"
            return self.define(target, masked if live and not is_one else element)
        action = f"{element} = {names[2]};" if kind == "store" else f"atomicAdd(&{element}, {names[2]});"
        return f"if (lane == 0) {action}" if is_one else self.each(f"if ({live}) {action}" if live else action)

    def across(self, target: Expr, op: str, total: Expr) -> Iterator[str]:
        """Fold a thread's own lanes, then its warp's by shuffles, and then the team's warps through shared memory."""
        kind, result = C_TYPES[target.dtype], target.value
        folded = self.text(build(op, target, variable("other", target.dtype, target.level)))

        def fold_in(value: str) -> str:
            return f"{{ const {kind} other = {value}; {result} = {folded}; }}"

        yield f"{kind} {result} = {total.value}{'[0]' * (self.held > 1)};"
        yield from (fold_in(f"{total.value}[{at}]") for at in range(1, self.held))
        shuffled = fold_in(f"__shfl_xor_sync(0xFFFFFFFFu, {result}, gap)")
        yield f"for (int gap = {WARP // 2}; gap; gap /= 2) {shuffled}"
        if (warps := self.team // WARP) > 1:
            yield f"__shared__ {kind} {result}_of[{warps}];"
            yield f"if (lane % {WARP} == 0) {result}_of[lane / {WARP}] = {result};"
            yield f"__syncthreads(); {result} = {result}_of[lane % {warps}]; __syncthreads();"
            yield f"for (int gap = {warps // 2}; gap; gap /= 2) {shuffled}"


def _only_reads(body: Sequence[Statement]) -> bool:
    """Whether a loop's turns are short and only gather values, so that unrolling lets their loads overlap."""
    inner = [each for statement in body for each in (statement, *statement.body)]
    return len(inner) <= 48 and all(each.kind in ("compute", "load", "assign", "vector") for each in inner)


def words_in_a_row(kernel: Kernel) -> int:
    """The item count, and then each size, each number's slot, and each array's slot and byte offset."""
    return 1 + sum(1 + (parameter.kind == "array") for parameter in kernel.parameters)


def _direct_entry(kernel: Kernel) -> tuple[str, list[str]]:
    """Every parameter is a word: the item count, the flag's address, and then each size, address or number's bits."""
    words, lines = ["items", "flag_word"], ["long long* flag = (long long*)flag_word;"]
    for name, kind, dtype in kernel.parameters:
        words.append(_own(name) if kind == "size" else f"{name}_word")
        if kind == "array":
            lines.append(f"{C_TYPES[dtype]}* {_own(name)} = global<{C_TYPES[dtype]}>({name}_word);")
        elif kind == "number":
            lines.append(f"const {C_TYPES[dtype]} {_own(name)} = *(const {C_TYPES[dtype]}*)&{name}_word;")
    return ", ".join(f"const long long {word}" for word in words), lines


def _tabled_entry(kernel: Kernel) -> tuple[str, list[str]]:
    """Arguments come from a row of a table, and addresses from `bases`, whose first word is the flag.

    So a graph that holds the launch serves for other addresses, and one grid serves several rows.
    """
    lines = ["long long* flag = bases;", "if (waits_for_checks && *flag) return;"]
    lines += [
        f"const long long* row = rows + blockIdx.y * {words_in_a_row(kernel)};",
        "const long long items = row[0];",
    ]
    at = 1
    for name, kind, dtype in kernel.parameters:
        if kind == "array":
            lines.append(
                f"{C_TYPES[dtype]}* {_own(name)} = global<{C_TYPES[dtype]}>(bases[row[{at}]] + row[{at + 1}]);"
            )
        else:
            value = f"row[{at}]" if kind == "size" else f"*(const {C_TYPES[dtype]}*)(bases + row[{at}])"
            lines.append(f"const {C_TYPES[dtype]} {_own(name)} = {value};")
        at += 1 + (kind == "array")
    return "const long long* rows, long long* bases, const long long waits_for_checks", lines


# Told that an address is in global memory, the compiler uses the quicker instructions for it.
PRELUDE = """\
template <class T> __device__ __forceinline__ T* global(long long address) {
    T* pointer = (T*)address;
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}
"""


def cuda_source(kernel: Kernel, is_tabled: bool) -> str:
    printer = _Printer(kernel)
    parameters, entry = (_tabled_entry if is_tabled else _direct_entry)(kernel)
    entry += [
        "const int lane = threadIdx.x % TEAM;",
        "const long long first_team = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / TEAM;",
        "const long long teams = (long long)gridDim.x * blockDim.x / TEAM;",
    ]
    lines = [
        f"#define TEAM {printer.team}",
        f'#define EACH _Pragma("unroll") for (int e = 0; e < {printer.held}; e++)',
        f'extern "C" __global__ __launch_bounds__({block_size(kernel)}) void {kernel.name}({parameters}) {{',
        *(f"    {line}" for line in entry),
        *printer.block(kernel.body, None),
        "}\n#undef TEAM\n#undef EACH\n",
    ]
    text = "\n".join(lines)
    return includes(text) + PRELUDE + text
