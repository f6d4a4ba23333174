"""What the built-in layers share: their link to the rules, their type variables and their initial weights."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from typing_extensions import TypeVar

from typedtensor.core.advice import with_advice
from typedtensor.core.dispatch import run_rule
from typedtensor.core.ops.makers import full, zeros
from typedtensor.core.ops.random import rand, randn
from typedtensor.core.state.unloaded import is_skipping_init, unloaded
from typedtensor.nn.arguments import flag
from typedtensor.nn.members import parameter
from typedtensor.nn.module import Module
from typedtensor.porting import names
from typedtensor.runtime.devices import device_named, placed
from typedtensor.runtime.dtypes import marker
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import Dim, Shape
from typedtensor.shapes.axes import Axis, for_users, mapped
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, Floating, f32
from typedtensor.shapes.registry import RULES, type_arguments_of
from typedtensor.shapes.rules.nn.layers import TypeArguments

# A layer's own. Constructors take plain ints, so that without the plugin these are Any and correct code stays clean.
In = TypeVar("In", bound=Dim, default=Any)
Out = TypeVar("Out", bound=Dim, default=Any)
Width = TypeVar("Width", bound=Dim, default=Any)
Kernel = TypeVar("Kernel", default=Any)
Stride = TypeVar("Stride", default=Any)
Padding = TypeVar("Padding", default=Any)
E = TypeVar("E", default=f32)

# A call's own.
A = TypeVar("A", bound=Dim)
B = TypeVar("B", bound=Dim)
C = TypeVar("C", bound=Dim)
D = TypeVar("D", bound=Dim)
S = TypeVar("S", bound=Shape)
F = TypeVar("F")

# Stands for an omitted `dtype`, whose static type is then the default of E.
FLOAT32: Any = f32
# Stands for a weight that the layer was made without. As in PyTorch, the attribute is still declared a tensor.
NO_WEIGHT: Any = None


class Layer(Module):
    """A module whose calls are guarded by the same rule that mypy runs."""

    _call_rule: str
    _type_arguments: TypeArguments = ()
    _arguments: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("typedtensor."):  # A user's subclass keeps its base's rule.
            cls._call_rule = f"nn.{cls.__name__}.__call__"
            if names.rows(row := f"nn.{cls.__name__}"):
                cls.__init__ = with_advice(row)(cls.__init__)  # type: ignore[method-assign]

    def _configure(self, *arguments: object, **named: Any) -> Any:
        """Check the constructor's arguments by its rule, and return the layer's type arguments."""
        if "dtype" in named:
            named["dtype"] = marker(named["dtype"])
        rule = RULES[self._call_rule.removesuffix(".__call__")]
        self._type_arguments = rule(*arguments, **named)
        signature = inspect.signature(rule)
        defaults = {name: each.default for name, each in signature.parameters.items()}
        given = signature.bind(*arguments, **named).arguments
        for name, value in given.items():
            if isinstance(defaults[name], bool):
                flag(type(self).__name__, name, value)
        self._arguments = tuple(
            ("" if defaults[name] is inspect.Parameter.empty else f"{name}=")
            + (repr(value) if isinstance(value, str | Axis) else str(value))
            for name, value in given.items()
            if value != defaults[name]
        )
        return mapped(self._type_arguments, lambda size: for_users((size,))[0])

    def _check(self, *inputs: object) -> Any:
        return run_rule(self._call_rule, self._type_arguments, *inputs)

    def _members(self) -> Iterable[tuple[str, object]]:
        return [member for member in super()._members() if member[0] != "_type_arguments"]

    # The records of the rules are private, so a pickle holds a plain tuple.
    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        if isinstance(state, dict) and "_type_arguments" in state:
            return state | {"_type_arguments": tuple(self._type_arguments)}
        return state

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes or {})
        for name, value in slots.items():
            setattr(self, name, value)
        if self._type_arguments and (record := type_arguments_of(RULES[self._call_rule])):
            self._type_arguments = record(*self._type_arguments)

    def _retype(self, dtype: ElementType) -> None:
        if self._type_arguments and checks.is_kind(self._type_arguments[-1], Floating):
            make = getattr(self._type_arguments, "_make", tuple)
            self._type_arguments = make([*self._type_arguments[:-1], dtype])
            others = [argument for argument in self._arguments if not argument.startswith("dtype=")]
            self._arguments = (*others, *([] if dtype is f32 else [f"dtype={dtype}"]))

    def _describe(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments)})"


def _initialised(values: Callable[[], Any], shape: Dims, dtype: Any, device: str) -> Any:
    """A parameter that starts as `values()`. Under `skip_init` they are never made."""
    if is_skipping_init():
        spec = zeros(shape, dtype, device="meta")._spec
        return parameter(unloaded(placed(spec.shape, spec.dtype, device_named(device))))
    return parameter(values())


def normal(shape: Dims, dtype: Any, device: str) -> Any:
    """A parameter drawn from the standard normal distribution."""
    return _initialised(lambda: randn(shape, dtype, device=device), shape, dtype, device)


def uniform(shape: Dims, bound: float, dtype: Any, device: str) -> Any:
    """A parameter drawn evenly from ±`bound`."""
    return _initialised(lambda: rand(shape, dtype, device=device) * (2 * bound) - bound, shape, dtype, device)


def fan_in_uniform(shape: Dims, fan_in: int, dtype: Any, device: str) -> Any:
    """A parameter drawn evenly from ±1/√`fan_in`, as PyTorch draws most weights and biases."""
    return uniform(shape, fan_in**-0.5 if fan_in else 0.0, dtype, device)


def constant(shape: Dims, value: float, dtype: Any, device: str) -> Any:
    """A parameter filled with `value`."""
    return _initialised(lambda: full(shape, value, dtype, device=device), shape, dtype, device)
