"""Clipping gradients by their joint norm."""

from collections.abc import Iterable
from typing import Any

from typedtensor.core.arguments import nonnegative
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops.makers import zeros
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.optim.arguments import Gated, GradientSource, distinct_tensors, gradient_of, require_gradients
from typedtensor.shapes.aliases import Rank0
from typedtensor.shapes.dtypes import f32, f64


def _reached(op: str, grads: GradientSource, parameters: Iterable[AnyTensor]) -> dict[AnyTensor, AnyTensor]:
    require_gradients(op, grads)
    return {weight: gradient_of(op, grads, weight) for weight in distinct_tensors(op, parameters) if weight in grads}


def _norm(gradients: list[AnyTensor]) -> AnyTensor:
    if not gradients:
        return zeros(())
    gradients = [gradient.abs() if gradient.dtype.kind == "c" else gradient for gradient in gradients]
    # Squares overflow f16 long before a gradient does.
    dtype: Any = f64 if any(gradient.dtype == f64 for gradient in gradients) else f32
    first, *others = (gradient.astype(dtype).square().sum().to(gradients[0].device) for gradient in gradients)
    return sum(others, first).sqrt()


def _scaled(gradient: AnyTensor, scale: AnyTensor) -> AnyTensor:
    wide = widen(gradient)  # The scale of a huge gradient may be too small for its own dtype.
    return (wide * scale.astype(wide.dtype).to(wide.device)).astype(gradient.dtype)


def gradient_norm(grads: GradientSource, parameters: Iterable[AnyTensor]) -> Tensor[Rank0, Any]:
    """The Euclidean norm of the gradients of `parameters`, taken as one vector.

    >>> w = tt.nn.parameter(tt.tensor([1.5, 2.0]))
    >>> tt.optim.gradient_norm(w.square().sum().backward(), [w]).item()
    5.0
    """
    return _norm(list(_reached("gradient_norm", grads, parameters).values()))


def clip_gradient_norm(
    grads: GradientSource, parameters: Iterable[AnyTensor], max_norm: float
) -> dict[AnyTensor, AnyTensor]:
    """The gradients of `parameters`, scaled down together if their norm is above `max_norm`. Pass them to `step`.

    >>> w = tt.nn.parameter(tt.tensor([1.5, 2.0]))
    >>> clipped = tt.optim.clip_gradient_norm(w.square().sum().backward(), [w], 1.0)
    >>> [round(each, 3) for each in clipped[w].tolist()]
    [0.6, 0.8]
    """
    max_norm = nonnegative("clip_gradient_norm", "max_norm", max_norm)
    reached = _reached("clip_gradient_norm", grads, parameters)
    scale = (max_norm / (_norm(list(reached.values())) + 1e-6)).clamp(None, 1.0)
    clipped = {weight: _scaled(each, scale) for weight, each in reached.items()}
    return Gated(clipped, grads.gates) if isinstance(grads, Gated) else clipped
