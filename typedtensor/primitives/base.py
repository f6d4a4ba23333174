"""What a primitive is, and what its gradient may use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias
from weakref import WeakSet

from typedtensor.backends import settings
from typedtensor.backends.devices import BY_VALUE, Array, Device, DeviceError, Placed
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.registry import Rule
from typedtensor.shapes.spec import Operand, Spec

if TYPE_CHECKING:
    from typedtensor.codegen.program import Builder, View

ArrayFunction: TypeAlias = Callable[..., Array]

OUTPUT = -1  # Among a step's values, the position of the op's own result.


class TensorLike(Protocol):
    """As much of a tensor as a gradient needs to know."""

    @property
    def shape(self) -> Dims: ...


class Apply(Protocol):
    def __call__(self, primitive: Primitive, *operands: Any, params: tuple[Any, ...] = ()) -> TensorLike: ...


class Call:
    """A primitive that has passed its rule for some specs and parameters. Dispatch caches these."""

    __slots__ = ("inputs", "memo", "output", "params", "primitive", "run", "unneeded")
    run: ArrayFunction

    def __init__(self, primitive: Primitive, inputs: tuple[Placed, ...], params: tuple[Any, ...], output: Placed):
        self.primitive = primitive
        self.inputs = inputs
        self.params = params
        self.output = output
        self.unneeded: dict[int, tuple[int, ...]] = {}  # By which inputs record: the values that the tape can drop.
        self.memo: Any = None  # The primitive's own.

    @property
    def xp(self) -> Any:
        return self.output.device.xp


class Step(NamedTuple):
    """A recorded call, as its gradient sees it. `values` holds the inputs and then the output, if kept."""

    call: Call
    values: Sequence[Any]
    apply: Apply


class Primitive:
    """One op: its rule, its kernel, and its gradient in terms of other primitives."""

    checks_indices = False  # Whether running it can raise IndexError, so that it is never dead code.

    def __init__(self, name: str, rule: Rule) -> None:
        self.name = name
        self.rule = rule
        self.calls: dict[tuple[object, ...], Call] = {}
        _everyone.add(self)

    def __repr__(self) -> str:
        return self.name

    def kernel(self, call: Call) -> ArrayFunction:
        """The array kernel: a function from the inputs' arrays to a new array."""
        raise NotImplementedError

    def gradient(self, step: Step, position: int, g: TensorLike) -> TensorLike | None:
        """What `g`, arriving at the output, sends to the input at `position`. `None` is zero."""
        return None

    def shared_gradient(self, step: Step, g: TensorLike) -> TensorLike:
        """The part of the backward step that all inputs share. `gradient` gets its result as `g`."""
        return g

    def needs(self, call: Call, position: int) -> Collection[int]:
        """The values that the gradient of the input at `position` reads. The rest are not kept."""
        return ()

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        """Describe the op as generated kernels. Only called if `generates`."""
        raise NotImplementedError

    def generates(self, call: Call) -> bool:
        """Whether there is a generated kernel for this call."""
        return False

    def work(self, call: Call) -> int:
        """Roughly how many element operations the call takes."""
        return max([prod(spec.shape) for spec in (*call.inputs, call.output)])

    def recheck(self, call: Call, arrays: Sequence[Array]) -> None:
        """Raise the error that a generated kernel could only flag. Only called if `checks_indices`."""
        raise NotImplementedError

    def number_dtype(self, position: int, operands: Sequence[Operand], output: Spec) -> ElementType:
        """The dtype that the Python number at `position` takes."""
        return output.dtype

    def device(self, operands: Sequence[object], params: tuple[Any, ...]) -> Device:
        """Where the result goes."""
        devices = {spec.device: None for spec in operands if isinstance(spec, Placed) and spec.device is not BY_VALUE}
        if not devices:
            raise TypeError(f"{self.name}: needs at least one Tensor")
        first, *others = devices
        if others:
            raise DeviceError(f'{self.name}: tensors are on "{first}" and "{others[0]}"; move one with .to("{first}")')
        return first


_everyone: WeakSet[Primitive] = WeakSet()


def _forget_calls() -> None:
    for primitive in list(_everyone):
        primitive.calls.clear()


settings.on_change.append(_forget_calls)
