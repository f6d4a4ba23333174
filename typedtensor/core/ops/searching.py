"""Finding values among others, and counting them. As in sorting, NaN is the largest."""

from typing import Any, Literal, overload

from typedtensor.core.dispatch import apply, is_tracing, run_rule
from typedtensor.core.methods.composing import spread
from typedtensor.core.methods.selection import where_true
from typedtensor.core.ops.functions import diff
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.addressing.order import SEARCH
from typedtensor.primitives.addressing.scattering import SEGMENT_SUMS
from typedtensor.shapes.dtypes import bool_, i64


def searchsorted(
    ordered: Tensor[Any, E], values: Tensor[Any, E] | float, side: Literal["left", "right"] = "left"
) -> Tensor[Any, i64]:
    """Where each value would go in a sorted vector: to the left of its equals, or to their right.

    >>> tt.searchsorted(tt.tensor([1, 3, 3, 7]), tt.tensor([0, 3, 9])).tolist()
    [0, 1, 4]
    """
    run_rule("searchsorted", ordered, values, side)
    sought = values if isinstance(values, Tensor) else spread("searchsorted", values, (), ordered)
    return apply(SEARCH, ordered, sought, params=(side,))


def isin(x: Tensor[S, E], members: Tensor[Any, E], *, invert: bool = False) -> Tensor[S, bool_]:
    """Whether each element equals one of `members`, or with `invert`, none of them.

    >>> tt.isin(tt.tensor([4, 5, 6]), tt.tensor([6, 4])).tolist()
    [True, False, True]
    >>> tt.isin(tt.tensor([4, 5, 6]), tt.tensor([6, 4]), invert=True).tolist()
    [False, True, False]
    """
    shape = run_rule("isin", x, members).shape
    ordered, sought = members.detach().flatten().sort(), x.detach().flatten()
    places = apply(SEARCH, ordered, sought, params=("left",))
    found = ordered.gather(places.clamp(hi=ordered.size - 1)) == sought if ordered.size else places > 0
    return (~found if invert else found).reshape(shape)


@overload
def unique(
    x: Tensor[Any, E],
    return_index: Literal[False] = False,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
) -> Tensor[tuple[Any], E]: ...
@overload
def unique(
    x: Tensor[Any, E], return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor[Any, Any], ...]: ...
def unique(x: AnyTensor, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """The distinct values, in order, with one NaN for all. It cannot run under `tt.jit`.

    The flags add each value's first position in `x.flatten()`, each element's position among the values, and how often
    each value occurs.

    >>> values, counts = tt.unique(tt.tensor([7, 2, 7]), return_counts=True)
    >>> values.tolist(), counts.tolist()
    ([2, 7], [1, 2])
    """
    run_rule("unique", x, return_index, return_inverse, return_counts)
    flat = x.flatten()._named((x.size,))
    order = flat.argsort()
    ordered = flat.detach().gather(order)
    is_new = ((ordered[1:] != ordered[:-1]) & ~ordered[:-1].isnan()).pad(0, min(x.size, 1), 0, True)
    starts = where_true("unique", is_new)[:, 0]
    firsts = order.gather(starts)
    extras = [firsts] if return_index else []
    if return_inverse:
        extras.append(order.scatter(order, is_new.cumsum(0) - 1).reshape(x.shape))
    if return_counts:
        extras.append(diff(starts.pad(0, 0, 1, x.size)))
    return (flat.gather(firsts), *extras) if extras else flat.gather(firsts)


def bincount(x: AnyTensor, weights: AnyTensor | None = None, minlength: int = 0) -> Tensor[tuple[Any], Any]:
    """How often each number from 0 occurs in a vector, or the sum of its weights, up to the largest or to `minlength`.

    Under `tt.jit` and on `"meta"` the length is `minlength`, and a number that needs more is an `IndexError`.

    >>> tt.bincount(tt.tensor([3, 0, 3])).tolist()
    [1, 0, 0, 2]
    """
    op, dtype = "bincount", run_rule("bincount", x, weights, minlength).dtype
    length = minlength
    if not is_tracing() and x.device != "meta":
        length = max(minlength, x.max().item() + 1 if x.size else 0)
    elif not minlength:
        raise RuntimeError(f'{op}: its length depends on values, which tt.jit and "meta" do not have; give minlength')
    terms = spread(op, 1, x.shape, x.astype(i64)) if weights is None else weights.astype(dtype)
    return apply(SEGMENT_SUMS[op], spread(op, 0, (length,), terms), x, terms)
