"""Gradients against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from typedtensor.core.base import require_tensor
from typedtensor.core.dispatch import recording
from typedtensor.core.ops.makers import tensor, zeros_like
from typedtensor.core.tensor import Tensor
from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import Complex, Inexact, c128, f64

_Tensor: TypeAlias = Tensor[Any, Any]
_Scalar: TypeAlias = Callable[[Sequence[_Tensor]], _Tensor]


def _is_floating(x: _Tensor) -> bool:
    return issubclass(x._spec.dtype, Inexact)


def _is_complex(x: _Tensor) -> bool:
    return issubclass(x._spec.dtype, Complex)


def _projection(outputs: Any) -> _Tensor:
    """A fixed random combination of all the outputs' elements, so that no two errors cancel."""
    members = outputs if isinstance(outputs, tuple | list) else [outputs]
    for member in members:
        require_tensor("check_gradients", member)
    members = [part for member in members for part in ((member.real, member.imag) if _is_complex(member) else [member])]
    random = np.random.default_rng(0)
    terms: list[_Tensor] = [
        (member * tensor(random.uniform(0.5, 1.5, member.shape), member.dtype, member.device)).sum().astype(f64)
        for member in members
        if _is_floating(member)
    ]
    if not terms:
        raise ValueError("check_gradients: the function must return at least one floating-point tensor")
    return sum(terms[1:], terms[0])


def _gradients(scalar: _Scalar, inputs: Sequence[_Tensor]) -> dict[int, _Tensor]:
    traced = [x.trace() if _is_floating(x) else x for x in inputs]
    found = scalar(traced).backward(create_graph=True)
    return {at: found[x] if x in found else zeros_like(x) for at, x in enumerate(traced) if _is_floating(x)}


def _differentiated(scalar: _Scalar) -> _Scalar:
    return lambda inputs: _projection(list(_gradients(scalar, inputs).values()))


def _slope(scalar: _Scalar, inputs: Sequence[_Tensor], at: int, element: tuple[int, ...], step: complex) -> float:
    ends: list[float] = []
    for change in (step, -step):
        values = inputs[at].numpy()
        values[element] += change
        moved = tensor(values, device=inputs[at].device).as_shape(inputs[at].shape)
        ends.append(scalar([*inputs[:at], moved, *inputs[at + 1 :]]).item())
    return (ends[0] - ends[1]) / (2 * abs(step))


def check_gradients(
    function: Callable[..., object],
    *inputs: Tensor[Any, Any],
    order: int = 1,
    step: float = 1e-6,
    rtol: float = 1e-4,
    atol: float = 1e-6,
    samples: int = 32,
) -> None:
    """Raise `AssertionError` unless the function's derivatives, up to `order`, match central differences.

    It returns a tensor or several. Floating-point inputs reach it as `f64` or `c128` copies, and at most `samples`
    elements of each are tried. Keep them away from kinks, such as 0 for `relu`.

    >>> tt.testing.check_gradients(lambda x, y: (x * y).tanh(), tt.randn((2, 3)), tt.randn((3,)), order=2)
    """
    __tracebackhide__ = True
    checks.size("check_gradients", "order", order, least=1)
    checks.size("check_gradients", "samples", samples, least=1)
    for x in inputs:
        require_tensor("check_gradients", x)
    if not any(map(_is_floating, inputs)):
        raise ValueError("check_gradients: needs at least one floating-point input")
    wide = [x.detach().astype(c128 if _is_complex(x) else f64).clone() if _is_floating(x) else x for x in inputs]
    random = np.random.default_rng(0)

    def projected(arguments: Sequence[_Tensor]) -> _Tensor:
        return _projection(function(*arguments))

    scalar: _Scalar = projected
    with recording(True):
        for degree in range(1, order + 1):
            for at, gradient in _gradients(scalar, wide).items():
                if gradient.shape != wide[at].shape:
                    raise AssertionError(
                        f"check_gradients: input {at} is {wide[at]._spec}, its gradient {gradient._spec}"
                    )
                for flat in np.sort(random.permutation(gradient.size)[:samples]):
                    element = tuple(map(int, np.unravel_index(flat, gradient.shape)))
                    directions = (1, 1j) if _is_complex(gradient) else (1,)
                    got = np.asarray(gradient)[element].item()
                    expected = sum(way * _slope(scalar, wide, at, element, way * step) for way in directions)
                    if not abs(got - expected) <= atol + rtol * abs(expected):
                        raise AssertionError(
                            f"check_gradients: at element {list(element)} of input {at}, the derivative of order "
                            f"{degree} is {got:.8g}, but finite differences give {expected:.8g}"
                        )
            scalar = _differentiated(scalar)
