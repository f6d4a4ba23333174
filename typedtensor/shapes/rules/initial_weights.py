"""The functions of `nn.init`, each of which gives back the tensor that it fills."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.spec import Spec


@rule("nn.init.normal", "nn.init.uniform")
def any_weight(op: str, tensor: Spec) -> Spec:
    checks.require_tensors(op, tensor)
    checks.require_floating(op, tensor.dtype)
    return tensor


@rule("nn.init.xavier_uniform", "nn.init.kaiming_normal", "nn.init.orthogonal")
def weight_matrix(op: str, tensor: Spec) -> Spec:
    if len(any_weight(op, tensor).shape) < 2:
        raise ShapeError(f"{op}: needs a weight of (out, in, ...), with rank 2 or more, got {show(tensor.shape)}")
    return tensor
