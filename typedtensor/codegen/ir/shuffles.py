"""Moving lanes between a CPU's vectors.

Moves within a group of four lanes, and of whole groups, are one instruction on every processor. Others are not.
"""

from typedtensor.expr.nodes import Expr, build

_GROUP = 4


def _zipped(a: Expr, b: Expr, lanes: int, unit: int) -> tuple[Expr, Expr]:
    """Runs of `unit` lanes from each in turn: out of the first half of each group or pair of runs, then the second."""
    span = max(2 * unit, _GROUP)

    def half(side: int) -> Expr:
        runs = [start + side + at for start in range(0, lanes, span) for at in range(0, span // 2, unit)]
        order = [source + run + lane for run in runs for source in (0, lanes) for lane in range(unit)]
        return build(f"shuffle {' '.join(map(str, order))}", a, b)

    return half(0), half(span // 2)


def transposed(vectors: list[Expr]) -> list[Expr]:
    """A square's columns from its rows."""
    lanes, vectors = len(vectors), list(vectors)
    unit = lanes // 2
    while unit >= _GROUP:
        for at in range(lanes):
            if not at & unit:
                vectors[at], vectors[at + unit] = _zipped(vectors[at], vectors[at + unit], lanes, unit)
        unit //= 2
    for _ in range(2):
        firsts = [group + at for group in range(0, lanes, _GROUP) for at in range(2)]
        vectors = [half for at in firsts for half in _zipped(vectors[at], vectors[at + 2], lanes, 1)]
    return vectors


def lane_sums(vectors: list[Expr]) -> Expr:
    """A vector of the sums of as many vectors as it has lanes."""
    lanes = len(vectors)
    while half := len(vectors) // 2:
        pairs = [_zipped(vectors[at], vectors[at + half], lanes, half if half >= _GROUP else 1) for at in range(half)]
        vectors = [low + high for low, high in pairs]
    return vectors[0]
