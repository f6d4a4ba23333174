"""Sparse matrices with a fixed number of slots in each row."""

from typing import Any, Generic

from typedtensor.core.autograd.backward import constant
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.pickling import Restorable
from typedtensor.primitives.addressing.indexing import CHECK_RANGE
from typedtensor.primitives.addressing.sparse import PADDING, SPARSE_AFFINE, Affine
from typedtensor.runtime.devices import placed
from typedtensor.shapes.axes import for_users
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.rules.addressing.sparse import Activation
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.varying import bare


class Sparse(Restorable, Generic[S, E]):
    """A (B, F) matrix given by the (B, K) positions of its entries.

    -1 is padding, and repeated positions add up. Without `values` the entries are 1, in the dtype of
    whatever they multiply.

    >>> tt.Sparse(tt.tensor([[0, 2, 2], [1, -1, -1]]), 3).to_dense().tolist()
    [[1.0, 0.0, 2.0], [0.0, 1.0, 0.0]]
    """

    __slots__ = ("_matrix", "indices", "values")
    __array_ufunc__ = None

    def __init__(self, indices: Tensor[Any, Any], size: int, values: Tensor[Any, E] | None = None) -> None:
        self._matrix: Spec = run_rule("Sparse", indices, size, values)
        apply(CHECK_RANGE, indices, params=("Sparse", PADDING, self._matrix.shape[1]))
        self.indices = indices
        self.values = values

    @staticmethod
    def _unchecked(indices: Tensor[Any, Any], size: int, values: Tensor[Any, Any] | None) -> "Sparse[Any, Any]":
        """A matrix over positions that have been checked before."""
        matrix: Sparse[Any, Any] = object.__new__(Sparse)
        matrix._matrix, matrix.indices, matrix.values = run_rule("Sparse", indices, size, values), indices, values
        return matrix

    @property
    def shape(self) -> S:
        """(B, F)."""
        return for_users(self._matrix.shape)  # type: ignore[return-value]

    @property
    def device(self) -> str:
        """Where the positions and values are."""
        return self.indices.device

    def __repr__(self) -> str:
        return f"Sparse(shape={self.shape}, slots={self.indices.shape[1]}, device={self.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Sparse, (self.indices, self._matrix.shape[1], self.values)

    def to(self, device: str) -> "Sparse[S, E]":
        """The matrix on `device`."""
        values = None if self.values is None else self.values.to(device)
        return self._unchecked(self.indices.to(device), self._matrix.shape[1], values)

    def to_dense(self) -> Tensor[S, E]:
        """The whole matrix: `f32`, unless there are values.

        >>> tt.Sparse(tt.tensor([[1]]), 2, tt.tensor([[0.5]])).to_dense().tolist()
        [[0.0, 0.5]]
        """
        spec, device = run_rule("Sparse.to_dense", self._matrix), self.indices._spec.device
        rows, width = spec.shape
        apply(CHECK_RANGE, self.indices, params=("Sparse", PADDING, width))  # They may have been written since.
        # Padding goes to a first column, which is then dropped.
        wider = constant(placed((bare(rows), bare(width) + 1), spec.dtype, device), 0)
        places = self.indices._named(self.indices._spec.bare.shape)
        values = 1 if self.values is None else self.values._named(places.shape)
        dense: Tensor[S, E] = wider.scatter_add(places.astype(i64) - PADDING, values)
        return dense[:, 1:].clone()._named(spec.shape)

    def _affine(
        self, rule_name: str, w: Tensor[Any, E], bias: Tensor[Any, E] | None, activation: str | None
    ) -> Tensor[Any, E]:
        run_rule(rule_name, self._matrix, w, bias, activation)
        optional = [operand for operand in (self.values, bias) if operand is not None]
        affine = Affine(self.values is not None, bias is not None, activation)
        return apply(SPARSE_AFFINE, self.indices, w, *optional, params=(affine,))

    def __matmul__(self, w: Tensor[Any, E]) -> Tensor[Any, E]:
        """(B, F) @ (F, H) -> (B, H), without making the dense matrix.

        >>> (tt.Sparse(tt.tensor([[0, 2]]), 3) @ tt.tensor([[1.0], [2.0], [4.0]])).tolist()
        [[5.0]]
        """
        return self._affine("Sparse.__matmul__", w, None, None)

    def affine(
        self, w: Tensor[Any, E], bias: Tensor[Any, E] | None = None, activation: Activation | None = None
    ) -> Tensor[Any, E]:
        """`activation(self @ w + bias)` in one kernel. The pre-activation is never stored.

        >>> tt.Sparse(tt.tensor([[0, 1]]), 2).affine(tt.full((2, 1), 0.25), activation="screlu").tolist()
        [[0.25]]
        """
        return self._affine("Sparse.affine", w, bias, activation)
