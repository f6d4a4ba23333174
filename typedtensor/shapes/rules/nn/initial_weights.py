"""The functions of `nn.init`, each of which gives back the tensor that it fills."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.makers import full_like
from typedtensor.shapes.spec import Spec


@rule("nn.init.normal", "nn.init.uniform", "nn.init.trunc_normal")
def any_weight(op: str, tensor: Spec) -> Spec:
    checks.require_tensors(op, tensor)
    checks.require_floating(op, tensor.dtype)
    return tensor


@rule("nn.init.constant", "nn.init.zeros", "nn.init.ones")
def constant(op: str, tensor: Spec, value: float = 0) -> Spec:
    return full_like(op, tensor, value)


@rule("nn.init.xavier_uniform", "nn.init.xavier_normal", "nn.init.orthogonal")
@rule("nn.init.kaiming_normal", "nn.init.kaiming_uniform")
def weight_matrix(op: str, tensor: Spec) -> Spec:
    if len(any_weight(op, tensor).shape) < 2:
        raise ShapeError(f"{op}: needs a weight of (out, in, ...), with rank 2 or more, got {show(tensor.shape)}")
    return tensor
