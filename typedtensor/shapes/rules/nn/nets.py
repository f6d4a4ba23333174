"""The input of a net."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.dims import better_known, has_rank, show
from typedtensor.shapes.dtypes import f32
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.nn.layers import TypeArguments
from typedtensor.shapes.spec import Spec

# The placeholder for the caller's batch dim is known by this name: it is an object at run time and a type in mypy.
BATCH_NAME = "BATCH"


def is_batch(dim: object) -> bool:
    return repr(dim) == BATCH_NAME


@rule("nn.Input")
def input_layer(op: str, shape: Any, dtype: Any = f32) -> TypeArguments:
    dims = checks.sizes(op, shape)
    if has_rank(dims):
        if any(map(is_batch, shape[1:])):
            raise ShapeError(f"{op}: only the first dimension of {show(tuple(shape))} may be {BATCH_NAME}")
        dims = tuple(given if is_batch(given) else dim for given, dim in zip(shape, dims, strict=True))
    return dims, checks.element_type(op, dtype)


@rule("nn.Input.__call__")
def net_input(op: str, layer: TypeArguments, x: Spec) -> Spec:
    shape, dtype = layer
    checks.require_tensors(op, x)
    if x.dtype != dtype:
        raise DTypeError(f"{op}: the net takes {dtype}, got {x.dtype}; use astype")
    wanted = tuple(own if is_batch(dim) else dim for dim, own in zip(shape, x.shape, strict=False))
    if len(shape) != len(x.shape) or wanted != x.shape:
        raise ShapeError(f"{op}: the net takes shape {show(shape)}, got {show(x.shape)}")
    return Spec(tuple(map(better_known, wanted, x.shape)), better_known(dtype, x.dtype))
