"""Starting to record, and starting a backward pass."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import matching
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


@rule("Tensor.trace", traits=Trait.KEEPS_AXES)
def trace(op: str, x: Spec) -> Spec:
    checks.require_inexact(op, x.dtype)
    return x


@rule("Tensor.backward")
def backward(op: str, output: Spec, seed: Spec | None = None) -> None:
    (checks.require_floating if seed is None else checks.require_inexact)(op, output.dtype)
    if seed is not None:
        matching(op, output, seed)
    elif output.shape:
        raise ShapeError(
            f"{op}: a result of shape {show(output.shape)} needs a seed; "
            "reduce it to a scalar, or call y.backward(tt.ones_like(y))"
        )
