"""Functions whose spelling here depends on what their arguments turn out to be."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.core.state.parameters import role_of
from typedtensor.core.tensor import AnyTensor
from typedtensor.nn.members import members_of

_PADDINGS: dict[str, Any] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_SAMPLINGS: dict[str, Any] = {"nearest": "nearest", "bicubic": "cubic"}
_SAMPLINGS |= dict.fromkeys(("linear", "bilinear", "trilinear"), "linear")


def _mode(op: str, modes: dict[str, Any], mode: str) -> Any:
    if mode not in modes:
        raise ValueError(f"{op}: mode must be one of {', '.join(modes)}, got {mode!r}")
    return modes[mode]


def _each(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value,) * count


def _dtypes(data: Any) -> set[np.dtype[Any]]:
    if isinstance(data, list | tuple):
        return set().union(*map(_dtypes, data))
    return {data.dtype if hasattr(data, "dtype") else tt.tensor(data).dtype}


def tensor(data: Any, *, device: str | None = None) -> AnyTensor:
    """NumPy's numbers keep their dtype in a list too. The widest of the highest kind is taken."""
    found = _dtypes(data)
    floats = {each for each in found if each.kind not in "iub"}
    dtype: Any = np.result_type(*(floats or found)) if found else None
    return tt.tensor(data, dtype, device)


def chunk(input: AnyTensor, chunks: int, dim: int = 0) -> tuple[AnyTensor, ...]:
    """The last part may be smaller, and there may be fewer than `chunks`."""
    if chunks < 1 or (length := input.shape[dim]) % chunks == 0:
        return tuple(input.split(chunks, axis=dim))
    size = -(-length // chunks)
    return tuple(input.narrow(dim, start, min(size, length - start)) for start in range(0, length, size))


def pad(input: AnyTensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> AnyTensor:
    """`pad` has a pair for each axis, from the last. A negative width cuts."""
    for at, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        input = input.pad(-at, max(before, 0), max(after, 0), value or 0, _mode("pad", _PADDINGS, mode))
        if before < 0 or after < 0:
            input = input.narrow(-at, max(-before, 0), input.shape[-at] + min(before, 0) + min(after, 0))
    return input


def interpolate(
    input: AnyTensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
) -> AnyTensor:
    lengths = input.shape[2:]
    if size is None:
        exact = [length * factor for length, factor in zip(lengths, _each(scale_factor, len(lengths)), strict=True)]
        size = [int(each) for each in exact]
        if size != exact and not align_corners:  # PyTorch then samples by the factor, and not by the sizes.
            raise ValueError(f"interpolate: {lengths} times {scale_factor} is not whole; give a size")
    sampling = _mode("interpolate", _SAMPLINGS, mode)
    return nn.interpolate(input, _each(size, len(lengths)), sampling, bool(align_corners), antialias)


def pixel_shuffle(input: AnyTensor, upscale_factor: int) -> AnyTensor:
    (batch, _, height, width), by = input.shape, upscale_factor
    cells = input.reshape((batch, -1, by, by, height, width)).permute(0, 1, 4, 2, 5, 3)
    return cells.reshape((batch, -1, height * by, width * by))


def diag(input: AnyTensor) -> AnyTensor:
    if input.ndim != 1:
        return input.diagonal().clone()
    return tt.where(tt.eye(len(input), tt.bool_, input.device), input[None], 0)


def pad_sequence(sequences: Sequence[AnyTensor], batch_first: bool = False, padding_value: float = 0) -> AnyTensor:
    longest = max(len(each) for each in sequences)
    value = int(padding_value) if sequences[0].dtype.kind in "iub" else padding_value
    return tt.stack([each.pad(0, 0, longest - len(each), value) for each in sequences], 0 if batch_first else 1)


def requires_grad_(x: Any, requires_grad: bool = True) -> Any:
    """Start or stop recording in place, for a module, a parameter or any other tensor."""
    if isinstance(x, nn.Module):
        return x.freeze(not requires_grad)
    if role_of(x) == "parameter":
        return nn.freeze(x, not requires_grad)
    x._node = x.trace()._node if requires_grad else None
    return x


def state_dict(owner: Any) -> dict[str, Any]:
    """A module's own tensors, so that a write to one changes it. Its `state_dict` gives copies."""
    state = dict(owner.state_dict())
    members = members_of(owner) if isinstance(owner, nn.Module) else []
    return state | {each.name: each.value.detach() for each in members if each.name in state}


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, tt.Tensor) else list(tensors)


def grad(
    outputs: AnyTensor | Iterable[AnyTensor],
    inputs: AnyTensor | Iterable[AnyTensor],
    grad_outputs: AnyTensor | Iterable[AnyTensor | None] | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The graph is kept, since PyTorch frees only the part that leads to the inputs."""
    outputs, inputs = _listed(outputs), _listed(inputs)
    seeds = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    for each in inputs:
        each.trace()  # Otherwise only a leaf's gradient is kept.
    first, *others = (
        y.backward(seed, keep_graph=True, create_graph=create_graph) for y, seed in zip(outputs, seeds, strict=True)
    )
    grads = sum(others, first)
    return tuple(None if allow_unused and each not in grads else grads[each] for each in inputs)


def clip_grad_norm_(grads: tt.Gradients, parameters: AnyTensor | Iterable[AnyTensor], max_norm: float) -> AnyTensor:
    """`optim.clip_gradient_norm` in place, so that the other parameters keep their gradients. It gives the old norm."""
    parameters = _listed(parameters)
    norm = optim.gradient_norm(grads, parameters)
    for weight, clipped in optim.clip_gradient_norm(grads, parameters, max_norm).items():
        grads[weight][...] = clipped
    return norm


def clip_grad_value_(grads: tt.Gradients, parameters: AnyTensor | Iterable[AnyTensor], clip_value: float) -> None:
    for gradient in (grads[each] for each in _listed(parameters) if each in grads):
        gradient[...] = gradient.clamp(-clip_value, clip_value)
