"""Everything that another package needs to define an op or a type function which mypy then checks."""

import inspect
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from typedtensor.core.autograd.backward import constant
from typedtensor.core.dispatch import apply
from typedtensor.core.tensor import Tensor
from typedtensor.primitives.base import OUTPUT, ArrayFunction, Bundle, Call, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.results import results_of
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import marker
from typedtensor.shapes.axes import with_positions
from typedtensor.shapes.checks import axis_of, common_dtype, common_shape, flag, require_floating, require_rank, size
from typedtensor.shapes.dims import divide_exactly, provably_less, show
from typedtensor.shapes.dtypes import Inexact
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.registry import RULES, op_name, rule, type_function
from typedtensor.shapes.rules.elementwise import matching
from typedtensor.shapes.spec import Spec

__all__ = [
    "Op",
    "Spec",
    "axis_of",
    "common_dtype",
    "common_shape",
    "divide_exactly",
    "provably_less",
    "require_floating",
    "require_rank",
    "rule",
    "show",
    "size",
    "type_function",
]


_Results = TypeVar("_Results", default=Tensor[Any, Any])


class Op(Generic[_Results]):
    """An op of your own. It is called with its tensors, and then its settings: numbers, strings, None or tuples.

    `name` is the one that its rule is registered under. `kernel(xp, *arrays, *settings)` computes the result with
    `xp`, which is NumPy or CuPy, and must not write to the arrays. `gradient(g, *tensors, *settings)` gives a tuple
    with each tensor's gradient, or `None` for zero. It is written with ops, so it has gradients of its own.
    If it has a keyword-only parameter `result`, that is given what the op returned.

    For several results, the rule gives a tuple of specs and the kernel a tuple of arrays. The op then returns a
    tuple, and `g` is one too, with `None` for each result that is not floating.

    `pure=True` promises that the kernel draws no random numbers and keeps no state. `tt.jit` may then run it once for
    two calls with the same arguments, or again for a backward pass.

    >>> from typedtensor.extend import Op, Spec, rule
    >>> @rule("manual.flip")
    ... def flip_rule(op: str, x: Spec, axis: int) -> Spec:
    ...     return x
    >>> flip = Op("manual.flip", lambda xp, x, axis: xp.flip(x, axis), lambda g, x, axis: (flip(g, axis),))
    >>> x = tt.tensor([1.0, 2.0]).trace()
    >>> flip(x, 0).tolist(), flip(x, 0)[0].backward()[x].tolist()
    ([2.0, 1.0], [0.0, 1.0])
    """

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        gradient: Callable[..., Sequence[Tensor[Any, Any] | None]] | None = None,
        *,
        pure: bool = False,
    ) -> None:
        if name not in RULES:
            raise LookupError(
                f"Op: no rule is registered as {name!r}; import the module that has @rule({name!r}) first"
            )
        self._primitive = _Custom(name, kernel, gradient)
        self._primitive.is_pure = flag("Op", "pure", pure)

    def __call__(self, *arguments: object) -> _Results:
        tensors = list(takewhile(lambda argument: isinstance(argument, Tensor), arguments))
        settings = arguments[len(tensors) :]
        if not tensors or not _is_plain(settings):
            given = ", ".join(type(argument).__name__ for argument in arguments)
            raise DTypeError(f"{self._primitive}: needs tensors, then numbers, strings, None or tuples; got ({given})")
        result = apply(self._primitive, *tensors, params=settings)
        return cast(_Results, _unbundled(result))


def _unbundled(result: Tensor[Any, Any]) -> object:
    return results_of(apply, result) if isinstance(result._spec, Bundle) else result


def _takes_result(gradient: Callable[..., Any]) -> bool:
    parameter = inspect.signature(gradient).parameters.get("result")
    return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY


def _is_plain(setting: object) -> bool:
    """Whether `setting` is known by its value, as dispatch's cache needs it to be."""
    if isinstance(setting, tuple):
        return all(map(_is_plain, setting))
    return isinstance(setting, int | float | str | type | None)


class _Custom(Primitive):
    def __init__(self, name: str, kernel: Callable[..., Any], gradient: Callable[..., Any] | None) -> None:
        op, own_rule = op_name(name), RULES[name]
        # The rule gets a position for each name, as the kernel does.
        super().__init__(op, lambda *arguments: own_rule(*with_positions(op, arguments, arguments)))
        self._kernel = kernel
        self._gradient = gradient
        self._with_result = gradient is not None and _takes_result(gradient)

    def kernel(self, call: Call) -> ArrayFunction:
        def checked(given: object, spec: Spec) -> Array:
            # Always a copy: the kernel may have given a view of an input, or an array that it keeps.
            result = call.xp.array(given, order="C")
            found = Spec(result.shape, marker(result.dtype, self.name))
            # Compiled kernels downstream trust the rule, so a kernel that strays from it must be stopped here.
            if found.shape != spec.shape or found.dtype is not spec.dtype:
                error = DTypeError if found.shape == spec.shape else ShapeError
                raise error(f"{self.name}: the kernel gave {found}, but the rule says {spec}")
            return result

        def run(*arrays: Array) -> Array:
            given = self._kernel(call.xp, *arrays, *call.params)
            if not isinstance(call.output, Bundle):
                return checked(given, call.output)
            if not isinstance(given, tuple | list) or len(given) != len(call.results):
                raise TypeError(f"{self.name}: the kernel must give a tuple of {len(call.results)} arrays")
            return tuple(map(checked, given, call.results))

        return run

    def needs(self, call: Call, position: int) -> Collection[int]:
        return *range(len(call.inputs)), *[OUTPUT] * self._with_result

    def shared_gradient(self, step: RecordedCall, g: Any) -> Any:
        if self._gradient is None:
            raise NotImplementedError(f"{self.name}: it has no gradient; give Op one, or detach its inputs")
        if isinstance(step.call.output, Bundle):
            g = tuple(
                constant(spec, 0) if each is None and issubclass(spec.dtype, Inexact) else each
                for spec, each in zip(step.call.results, g, strict=True)
            )
        count = len(step.call.inputs)
        named = {"result": _unbundled(step.values[OUTPUT])} if self._with_result else {}
        gradients = self._gradient(g, *step.values[:count], *step.call.params, **named)
        if not isinstance(gradients, tuple | list) or len(gradients) != count:
            raise TypeError(f"{self.name}: the gradient must give a tuple with one item for each of {count} tensors")
        for spec, gradient in zip(step.call.inputs, gradients, strict=True):
            if gradient is not None:
                matching(f"the gradient of {self.name}", spec, getattr(gradient, "_spec", gradient))
        return gradients

    def gradient(self, step: RecordedCall, position: int, g: Any) -> TensorLike | None:
        gradient: TensorLike | None = g[position]
        return gradient
