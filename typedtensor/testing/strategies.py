"""Hypothesis strategies for shapes, tensors and valid indices."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from typedtensor.core.ops.makers import tensor
from typedtensor.core.tensor import Tensor
from typedtensor.expr.nodes import integer_range
from typedtensor.runtime.dtypes import NUMPY_DTYPES, marker
from typedtensor.shapes.dims import Dims, show
from typedtensor.shapes.dtypes import bf16, f32, i64
from typedtensor.shapes.errors import ShapeError

__all__ = ["gather_indices", "select_indices", "shapes", "tensors"]

_Value = TypeVar("_Value")


def _drawn(value: _Value | st.SearchStrategy[_Value]) -> st.SearchStrategy[_Value]:
    return value if isinstance(value, st.SearchStrategy) else st.just(value)


def shapes(min_rank: int = 0, max_rank: int = 4, min_size: int = 0, max_size: int = 5) -> st.SearchStrategy[Dims]:
    """Shapes, empty ones included unless `min_size` says otherwise.

    >>> from hypothesis import find
    >>> from typedtensor.testing import strategies
    >>> find(strategies.shapes(min_rank=2, min_size=1), lambda shape: True)
    (1, 1)
    """
    return st.lists(st.integers(min_size, max_size), min_size=min_rank, max_size=max_rank).map(tuple)


def _scrambled(values: np.ndarray[Any, Any], order: Sequence[int], steps: Sequence[int], device: str) -> Any:
    """A tensor of `values` whose axes lie in memory in `order`, each with its step."""
    stored = values.transpose(order)
    key = tuple(slice(None, None, step) for step in steps)
    roomy = np.zeros([size * abs(step) for size, step in zip(stored.shape, steps, strict=True)], values.dtype)
    roomy[key] = stored
    return tensor(roomy, device=device)[key].permute(*map(int, np.argsort(order)))


def tensors(
    shape: Dims | st.SearchStrategy[Dims] | None = None,
    dtype: Any = f32,
    *,
    elements: st.SearchStrategy[Any] | None = None,
    strided: bool = True,
    device: str = "cpu",
) -> st.SearchStrategy[Tensor[Any, Any]]:
    """Tensors of a shape and a dtype, each given or drawn from a strategy.

    Elements are within ±10 by default. With `strided`, some tensors are transposed, stepped or reversed in memory.

    >>> from hypothesis import find
    >>> from typedtensor.testing import strategies
    >>> find(strategies.tensors((2,), i64, strided=False), lambda x: True).tolist()
    [0, 0]
    """

    @st.composite
    def build(draw: st.DrawFn) -> Any:
        sizes = draw(shapes() if shape is None else _drawn(shape))
        wanted = marker(draw(_drawn(dtype)), "tensors")
        kind = NUMPY_DTYPES[wanted.working if wanted is bf16 else wanted]  # Hypothesis has no bf16.
        usual = {"f": {"min_value": -10, "max_value": 10}, "i": {"min_value": -10, "max_value": 10}}
        bounds = usual.get(kind.kind, {"max_value": 10} if kind.kind == "u" else None)
        values = draw(arrays.arrays(kind, sizes, elements=bounds if elements is None else elements)).astype(wanted)
        if not (strided and sizes and draw(st.booleans())):
            return tensor(values, device=device)
        steps = [draw(st.sampled_from([1, 2, -1])) for _ in sizes]
        return _scrambled(values, draw(st.permutations(range(len(sizes)))), steps, device)

    return build()


def _indices(
    op: str, source: Dims, axis: int | None, dtype: Any, device: str, extra: st.SearchStrategy[Dims]
) -> st.SearchStrategy[Tensor[Any, Any]]:
    # An empty axis has no valid position, unless the index is empty too.
    axes = [at for at, size in enumerate(source) if size or 0 in source[:at] or op == "gather_indices"]
    if axis is not None:
        axes = [at for at in axes if axis in (at, at - len(source))]
    if not axes:
        where = "any axis" if axis is None else f"axis {axis}"
        raise ShapeError(f"{op}: there is no valid index into {where} of shape {show(source)}")

    @st.composite
    def build(draw: st.DrawFn) -> Any:
        at, kind, tail = draw(st.sampled_from(axes)), marker(draw(_drawn(dtype)), op), draw(extra)
        last = min(max(source[at] - 1, 0), integer_range(kind)[1])
        shape = (*source[:at], *(size if source[at] else 0 for size in tail))
        return draw(tensors(shape, kind, elements=st.integers(0, last), device=device))

    return build()


def select_indices(
    source: Dims, axis: int | None = None, dtype: Any = i64, *, device: str = "cpu"
) -> st.SearchStrategy[Tensor[Any, Any]]:
    """Indices that `select` accepts for a tensor of shape `source`, along `axis` or any axis.

    >>> from hypothesis import find
    >>> from typedtensor.testing import strategies
    >>> find(strategies.select_indices((2, 3), axis=1), lambda index: True).shape
    (2,)
    """
    return _indices("select_indices", source, axis, dtype, device, st.just(()))


def gather_indices(
    source: Dims, axis: int | None = None, dtype: Any = i64, *, max_size: int = 5, device: str = "cpu"
) -> st.SearchStrategy[Tensor[Any, Any]]:
    """Indices that `gather` accepts for a tensor of shape `source`. The new axis has at most `max_size`.

    >>> from hypothesis import find
    >>> from typedtensor.testing import strategies
    >>> find(strategies.gather_indices((2, 3), axis=1), lambda index: index.size > 0).shape
    (2, 1)
    """
    return _indices("gather_indices", source, axis, dtype, device, st.tuples(st.integers(0, max_size)))
