"""A loop over time, each step of which is one matrix product and then element-wise formulas.

On a CPU the matrix is packed once, and each thread takes some rows of the batch through every step without waiting
for another. Otherwise each step is two launches.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.matmul.products import matrix_product
from typedtensor.codegen.kernels.packing import packed
from typedtensor.codegen.kernels.tiles import PLAIN, UNFUSED, Grid, choose_tile, tile_product
from typedtensor.codegen.program.steps import MOST_CHUNKS, chunks_for
from typedtensor.expr.exact import exactly
from typedtensor.expr.nodes import Expr, variable
from typedtensor.expr.rewrite import substitute
from typedtensor.shapes.dtypes import ElementType

_FEWEST_STEPS = 4  # That pay for packing the matrix.
_FEWEST_ROWS = 4  # For each thread, that pay for its reading all of a matrix that its cache does not hold.
_MOST_TILES = 4  # Of unequal heights. Each is code of its own.
_CHUNK_ROWS = 32  # More would push the matrix out of the cache.


class Formulas:
    """One step for one unit. Its variables are what it reads, what was carried to it, and its parts of the product.

    `factors`, side by side, are the rows that the next step multiplies the matrix by. If it `is_exact`, that product
    is summed in order, and each term is rounded.
    """

    def __init__(
        self,
        count: int,
        written: Sequence[Expr],
        carried: Sequence[Expr],
        factors: Sequence[Expr],
        is_exact: bool = False,
    ) -> None:
        self.is_exact = is_exact
        self.written, self.carried, self.factors = written, carried, factors
        self.roots = [*written, *carried, *factors]
        self.dtype = self.roots[0].dtype
        self.variables = [variable(at, self.dtype) for at in range(count)]

    @cached_property
    def exact(self) -> "Formulas | None":
        """The same step in a form that NumPy computes to the same bits, if there is one."""
        groups = [list(map(exactly, group)) for group in (self.written, self.carried, self.factors)]
        written, carried, factors = ([root for root in group if root is not None] for group in groups)
        is_whole = len(written + carried + factors) == len(self.roots)
        return Formulas(len(self.variables), written, carried, factors, is_exact=True) if is_whole else None

    def of(self, values: Sequence[Expr]) -> list[Expr]:
        return substitute(self.roots, dict(zip(self.variables, values, strict=True)))


class Recurrence(NamedTuple):
    formulas: Formulas
    reads: Sequence[View]  # Each (batch, time, units), with its units side by side.
    writes: Sequence[View]  # Likewise.
    initial: View  # (carried, batch, units)
    final: View  # Likewise, and dense.
    factors: View  # The first step's: (batch, depth).
    matrix: View  # (depth, a multiple of units)
    reverse: bool


def parts(view: View, width: int) -> list[View]:
    """The last axis in runs of `width`."""
    lead = [slice(None)] * (len(view.shape) - 1)
    return [view.sliced([*lead, slice(at, at + width)]) for at in range(0, view.shape[-1], width)]


def members(view: View) -> list[View]:
    """The views along the first axis."""
    return [view.sliced([at, *[slice(None)] * (len(view.shape) - 1)]) for at in range(view.shape[0])]


@cache
def _describe(target: Target, formulas: Formulas, reads: int, heights: tuple[int, ...], tile_columns: int) -> Kernel:
    """An item is some rows of the batch, which make tiles of these heights."""
    loops, dtype = Loops("recurrence", target), formulas.dtype
    size = loops.size
    factors, panels, product, carry = (loops.array(name, dtype) for name in ("factors", "panels", "product", "carry"))
    steps, units, depth, count = map(size, ("steps", "units", "depth", "panel_count"))
    top, bottom = loops.first_item * sum(heights), (loops.last_item * sum(heights)).minimum(size("batch"))
    vectors, arithmetic = range(0, tile_columns, target.lanes), UNFUSED if formulas.is_exact else PLAIN

    def multiply(panel: Expr, first: Expr, height: int) -> None:
        # A short tile repeats its last row.
        rows = [loops.value((first + at).minimum(bottom - 1)) for at in range(height)]
        a = Grid(factors, index(0), size("factors_line"), index(1))
        b = Grid(panels, panel * size("height") * tile_columns, index(tile_columns), index(1))
        found = tile_product(loops, list(map(a.starting_at, rows)), b, depth, len(vectors), arithmetic)
        for row, totals in zip(rows, found, strict=True):
            for at, total in zip(vectors, totals, strict=True):
                loops.store_run(product, row * size("product_line") + panel * tile_columns + at, total)

    def advance(time: Expr, row: Expr) -> None:
        def streams(kind: str, number: int) -> list[tuple[Expr, Expr]]:
            names = [f"{kind}{at}" for at in range(number)]
            return [(loops.array(x, dtype), row * size(f"{x}_row") + time * size(f"{x}_time")) for x in names]

        carried = [(carry, (at * size("batch") + row) * units) for at in range(len(formulas.carried))]
        sources = streams("read", reads) + carried
        gates = range(len(formulas.variables) - len(sources))
        sources += [(product, row * size("product_line") + at * units) for at in gates]
        places = streams("write", len(formulas.written)) + carried
        places += [(factors, row * size("factors_line") + at * units) for at in range(len(formulas.factors))]
        sources, places = ([(array, loops.value(start)) for array, start in each] for each in (sources, places))
        with loops.lanes(0, units) as lane:
            values = formulas.of([loops.load(array, start + lane) for array, start in sources])
            for (array, start), value in zip(places, values, strict=True):
                loops.store(array, start + lane, value)

    with loops.range(0, steps) as step:
        with loops.range(0, count) as turn, loops.range(top, bottom, sum(heights)) as first:
            # Back and forth, so that a matrix a little larger than the cache is mostly found there.
            panel = loops.value((step & 1).where(count - 1 - turn, turn))
            for at, height in enumerate(heights):
                multiply(panel, first + sum(heights[:at]), height)
        with loops.range(top, bottom) as row:
            advance(size("reverse").where(steps - 1 - step, step), row)
    return loops.finish()


def _tiles(target: Target, dtype: ElementType, rows: int) -> tuple[tuple[int, ...], int]:
    """The heights of the tiles that cover a chunk's rows of the batch, and their width."""
    count = -(-rows // choose_tile(target, dtype, widths=(1,)).rows)
    heights = tuple((rows + at) // count for at in range(count))
    tile = choose_tile(target, dtype, height=heights[-1], widths=(8, 4, 2) if heights[-1] == 1 else (4, 2))
    return heights if count <= _MOST_TILES and rows % count else heights[-1:], tile.columns


def _in_one_launch(builder: Builder, recurrence: Recurrence) -> None:
    formulas, reads, writes, initial, final, first_factors, matrix, reverse = recurrence
    (batch, steps, units), depth, target = reads[0].shape, matrix.shape[0], builder.target
    threads = chunks_for(batch * steps * matrix.size // 32, batch, thread_count())
    chunks = min(threads * -(-batch // (threads * _CHUNK_ROWS)), MOST_CHUNKS)
    heights, tile_columns = _tiles(target, formulas.dtype, -(-batch // chunks))
    panels = packed(builder, PLAIN, matrix, tile_columns, depth + -depth % target.lanes)
    _, count, height, _ = panels.shape
    # A vector between rows keeps them out of one another's sets of the cache.
    factors_line, product_line = height + target.lanes, count * tile_columns + target.lanes
    factors, product = (builder.temporary((batch, line), formulas.dtype) for line in (factors_line, product_line))
    builder.copy(first_factors, parts(factors, depth)[0])
    builder.copy(initial, final)
    arguments = {"factors": factors, "panels": panels, "product": product, "carry": final, "reverse": reverse}
    arguments |= {
        "batch": batch,
        "steps": steps,
        "units": units,
        "depth": depth,
        "panel_count": count,
        "height": height,
    }
    arguments |= {"factors_line": factors_line, "product_line": product_line}
    for kind, views in (("read", reads), ("write", writes)):
        for at, view in enumerate(views):
            arguments |= {f"{kind}{at}": view, f"{kind}{at}_row": view.strides[0], f"{kind}{at}_time": view.strides[1]}
    kernel, items = _describe(target, formulas, len(reads), heights, tile_columns), -(-batch // sum(heights))
    builder.launch(kernel, items, min(chunks, items), **arguments)


def _step_by_step(builder: Builder, recurrence: Recurrence) -> None:
    formulas, reads, writes, carry, final, first_factors, matrix, reverse = recurrence
    batch, steps, units = reads[0].shape
    factors, product = (builder.temporary((batch, width), formulas.dtype) for width in matrix.shape)
    spare = builder.temporary(final.shape, final.dtype)
    builder.copy(first_factors, factors)
    for step in range(steps):
        now = (slice(None), steps - 1 - step if reverse else step, slice(None))
        carried = final if (steps - step) % 2 else spare
        matrix_product(builder, factors, matrix, product)
        sources = [*(view.sliced(now) for view in reads), *members(carry), *parts(product, units)]
        places = [*(view.sliced(now) for view in writes), *members(carried), *parts(factors, units)]
        builder.fuse((batch, units), sources, [(x, at, None) for x, at in zip(formulas.roots, places, strict=True)])
        carry = carried


def recur(builder: Builder, recurrence: Recurrence) -> None:
    (batch, steps, _), matrix, target = recurrence.reads[0].shape, recurrence.matrix, builder.target
    is_large = matrix.size * matrix.dtype.itemsize > 2 * target.second_cache
    # With few rows, threads do better to share out a large matrix, and meet after every step.
    shares_matrix = is_large and thread_count() > 1 and batch < _FEWEST_ROWS * thread_count()
    is_one_launch = recurrence.formulas.is_exact or (target.is_cpu and steps >= _FEWEST_STEPS and not shares_matrix)
    (_in_one_launch if is_one_launch else _step_by_step)(builder, recurrence)
