"""Sparse matrices. A rule sees one as the `Spec` of the dense matrix that it stands for."""

from typing import Literal, TypeAlias, get_args

from typedtensor.shapes import checks
from typedtensor.shapes.dims import UNKNOWN, show
from typedtensor.shapes.dtypes import f32
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.products import matmul
from typedtensor.shapes.spec import Spec

Activation: TypeAlias = Literal["relu", "crelu", "screlu", "sqrrelu", "sigmoid"]
ACTIVATIONS = get_args(Activation)


def require_activation(op: str, activation: object) -> None:
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"{op}: activation must be None or one of {', '.join(ACTIVATIONS)}, got {activation!r}")


@rule("Sparse")
def sparse(op: str, indices: Spec, size: int, values: Spec | None = None) -> Spec:
    checks.require_tensors(op, indices)
    checks.require_integer(op, indices.dtype)
    checks.require_rank(op, indices, 2, role="index")
    shape = checks.within_limits(op, (indices.shape[0], checks.size(op, "size", size)))
    if values is None:
        return Spec(shape, UNKNOWN)  # The ones take the dtype of whatever they multiply.
    checks.require_tensors(op, values)
    checks.require_floating(op, values.dtype)
    checks.common_shape(op, indices.shape, values.shape)
    return Spec(shape, values.dtype)


@rule("Sparse.to_dense")
def to_dense(op: str, matrix: Spec) -> Spec:
    return Spec(matrix.shape, f32 if matrix.dtype is UNKNOWN else matrix.dtype)


@rule("Sparse.__matmul__", "Sparse.affine")
def affine(op: str, matrix: Spec, w: Spec, bias: Spec | None = None, activation: str | None = None) -> Spec:
    checks.require_tensors(op, w)
    checks.require_floating(op, w.dtype)
    checks.require_rank(op, w, 2, role="weight")
    result = matmul(op, matrix, w)
    if bias is not None:
        checks.require_tensors(op, bias)
        checks.common_dtype(op, result.dtype, bias.dtype)
        if len(bias.shape) != 1 or bias.shape[0] != w.shape[1]:
            raise ShapeError(
                f"{op}: weight {show(w.shape)} needs a bias of shape ({w.shape[1]}), got {show(bias.shape)}"
            )
    require_activation(op, activation)
    return result
