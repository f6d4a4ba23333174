"""`einsum`, as a series of matrix products. Gradients, devices and `tt.jit` come with those."""

import sys
from collections.abc import Collection, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from typedtensor.core.dispatch import run_rule
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops.functions import gemm
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.patterns import ELLIPSIS, Term
from typedtensor.shapes.rules.patterns import indices
from typedtensor.shapes.varying import at_present

# Up to this many operands, every order of products is tried.
_MOST_FOR_SEARCH = 5


class _Operand(NamedTuple):
    """A tensor, and the index of each of its axes."""

    tensor: Tensor[Any, Any]
    names: Term

    def size(self, name: str) -> int:
        size: int = self.tensor.shape[self.names.index(name)]
        return size

    def arranged(self, *groups: Sequence[str]) -> Tensor[Any, Any]:
        """One axis for each group of indices, which is 1 for an empty group. It copies only if strides cannot serve."""
        x, order = self.tensor, [self.names.index(name) for group in groups for name in group]
        if order != sorted(order):
            x = x.permute(*order)
        if all(len(group) == 1 for group in groups):
            return x
        return x.reshape(tuple(prod(map(self.size, group)) for group in groups))

    def summed(self, kept: Collection[str]) -> "_Operand":
        axes = tuple(axis for axis, name in enumerate(self.names) if name not in kept)
        if not axes:
            return self
        total = self.tensor.sum(axes).astype(self.tensor.dtype)
        return _Operand(total, tuple(name for name in self.names if name in kept))


def _apart(names: Sequence[str]) -> list[Term]:
    return [(name,) for name in names]


def _spelt_out(term: Term, stack: Term) -> Term:
    return tuple(name for index in term for name in (stack if index == ELLIPSIS else (index,)))


def _operand(x: Tensor[Any, Any], term: Term, stack: dict[str, int]) -> _Operand:
    """`x` with each index once: without the axes that would stretch, and with a diagonal for a repeated index."""
    names = _spelt_out(term, tuple(stack)[len(stack) + len(term) - 1 - x.ndim :] if ELLIPSIS in term else ())
    for axis, name in reversed(list(enumerate(names))):
        if name in stack and x.shape[axis] != stack[name]:
            x, names = x.squeeze(axis), names[:axis] + names[axis + 1 :]
    while repeated := next((name for name in names if names.count(name) > 1), None):
        pair = [axis for axis, name in enumerate(names) if name == repeated][:2]
        others = [axis for axis in range(len(names)) if axis not in pair]
        x, names = x.permute(*others, *pair).diagonal(), (*(names[axis] for axis in others), repeated)
    return _Operand(x, names)


def _product(a: _Operand, b: _Operand, kept: Term) -> _Operand:
    """The product of two operands, summed over the indices that are not `kept`, and as far as is free in its order."""
    a, b = a.summed((*kept, *b.names)), b.summed((*kept, *a.names))
    names = tuple(name for name in kept if name in a.names or name in b.names)
    if names and names[-1] not in b.names:
        a, b = b, a
    stack = [name for name in names if name in a.names and name in b.names]
    rows = [name for name in a.names if name not in b.names]
    columns = [name for name in b.names if name not in a.names]
    inner = [name for name in (a if a.tensor.size > b.tensor.size else b).names if name not in kept]
    if not inner or (stack and not rows and not columns):  # There is no matrix to speak of.
        every = (*names, *inner)
        left, right = (widen(x.arranged(*[[name] * (name in x.names) for name in every])) for x in (a, b))
        return _Operand(_Operand(left * right, every).summed(kept).tensor.astype(a.tensor.dtype), names)
    # Each factor is read, and its gradient written, in the order in which it lies.
    flip_a, flip_b = a.names[-1] in rows, b.names[-1] in inner
    left = a.arranged(*_apart(stack), *((inner, rows) if flip_a else (rows, inner)))
    right = b.arranged(*_apart(stack), *((columns, inner) if flip_b else (inner, columns)))
    result = gemm(left, right, flip_a, flip_b)
    if (len(rows), len(columns)) != (1, 1):
        result = result.reshape((*map(a.size, (*stack, *rows)), *map(b.size, columns)))
    return _Operand(result, (*stack, *rows, *columns))


@lru_cache(maxsize=1024)
def _order(terms: tuple[Term, ...], shapes: tuple[Dims, ...], result: Term) -> list[tuple[int, ...]]:
    """Which operands to multiply at each step. They leave the list, and their product joins its end."""
    numbers = {name: at for at, name in enumerate(dict.fromkeys(name for term in terms for name in term))}
    arguments: list[Any] = []
    for term, shape in zip(terms, shapes, strict=True):
        arguments += [np.broadcast_to(0, [max(size, 1) for size in shape]), [numbers[name] for name in term]]
    search = "optimal" if len(terms) <= _MOST_FOR_SEARCH else "greedy"
    path, _ = np.einsum_path(*arguments, [numbers[name] for name in result], optimize=(search, sys.maxsize))
    return path[1:]


def _contracted(operands: list[_Operand], result: Term) -> _Operand:
    path = [tuple(range(len(operands)))]
    if len(operands) > 2:
        shapes = tuple(tuple(map(at_present, x.tensor.shape)) for x in operands)  # Any order is right at any size.
        path = _order(tuple(x.names for x in operands), shapes, result)
    for step in path:
        product, *factors = [operands[at] for at in step]
        operands = [x for at, x in enumerate(operands) if at not in step]
        for at, factor in enumerate(factors, 1):
            later = [name for x in (*factors[at:], *operands) for name in x.names]
            product = _product(product, factor, tuple(dict.fromkeys((*result, *later))))
        operands.append(product)
    return operands[0].summed(result)


def einsum(pattern: str, *operands: Tensor[Any, E]) -> Tensor[Any, E]:
    """The product of the operands, summed over the indices that the result leaves out.

    Indices are letters, or words if a term has a space in it. `...` stands for any other axes, which broadcast.
    With two or more operands, an index that occurs once and is not in the result is refused as a typo.

    >>> a, b = tt.ones((5, 2, 3)), tt.ones((5, 4, 3))
    >>> tt.einsum("bqd,bkd->bqk", a, b).shape
    (5, 2, 4)
    >>> tt.einsum("... query width, ... key width -> ... key query", a, b).shape
    (5, 4, 2)
    """
    shape = run_rule("einsum", pattern, *operands).shape
    contraction, _, stack_shape = indices("einsum", pattern, [x.shape for x in operands])
    stack = {f"{ELLIPSIS}{axis}": size for axis, size in enumerate(stack_shape)}
    factors = list(map(widen, operands)) if len(operands) > 2 else operands
    result = _spelt_out(contraction.result, tuple(stack))
    named = [_operand(x, term, stack) for x, term in zip(factors, contraction.operands, strict=True)]
    return _contracted(named, result).arranged(*_apart(result)).astype(operands[0].dtype)._named(shape)
