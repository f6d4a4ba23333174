"""What a rule says of its op, beyond shapes. The checker reads these, and so keeps no list of op names."""

from enum import Flag, auto


class Trait(Flag):
    __hash__ = object.__hash__  # The checker looks dozens up for each op, and an enum's own is slow.

    NONE = 0

    # Where the axes of the first tensor go. An op has at most one of these.
    ELEMENTWISE = auto()  # Those of all its operands line up from the last.
    KEEPS_AXES = auto()
    KEEPS_ALL_BUT_LAST = auto()
    KEEPS_FIRST = auto()
    MOVES_AXES = auto()  # Whole or merged, and the rule shows where.
    RESHAPES = auto()
    REDUCES = auto()  # Along `axis`, with `keepdims`.
    TILES = auto()  # It repeats the whole of `axis`, as often as its second argument says.
    INTERLEAVES = auto()  # It repeats each element.
    CONCATENATES = auto()
    REARRANGES = auto()  # By an einops `pattern`.

    # How it treats sizes.
    STRETCHES = auto()  # A 1 may give way to another size.
    DIVIDES_EXACTLY = auto()  # `a // b` in its arguments leaves no remainder, or it would fail.
    COUNTS_MASK = auto()  # It has a row for each true element of its mask.

    # What a result depends on.
    MIXES_ALONG_AXIS = auto()
    MIXES_SEQUENCE = auto()  # Along the axis before the last, of its keys or else of its first tensor.
    NORMALIZES = auto()  # Along `axis`, or else the last. Along a 1, next to nothing is left of its input.
    CONTRACTS = auto()  # It folds the axes that its result lacks.
    TOTALS = auto()  # Its fold is a sum or a mean.
    LINEAR = auto()  # In each operand.
    LINEAR_IN_FIRST = auto()

    # Memory.
    VIEWS = auto()
    COPIES = auto()
    PICKS = auto()  # It copies chosen elements.
    WRITES = auto()  # Into `dest`, or else into its first tensor.

    POINTWISE = ELEMENTWISE | STRETCHES | COPIES
    REDUCTION = REDUCES | COPIES
    MOVING_VIEW = MOVES_AXES | VIEWS
