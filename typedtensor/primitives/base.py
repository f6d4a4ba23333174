"""What a primitive is, and what its gradient may use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import wraps
from math import prod
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeAlias
from weakref import WeakSet, WeakValueDictionary

from typing_extensions import TypeVar

from typedtensor.forking import interned
from typedtensor.primitives.keys import params_key
from typedtensor.runtime import settings
from typedtensor.runtime.devices import BY_VALUE, Array, Device, DeviceError, Placed
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Complex, ElementType, Inexact
from typedtensor.shapes.registry import Rule
from typedtensor.shapes.spec import Operand, Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

ArrayFunction: TypeAlias = Callable[..., Array]

# The tuple of a primitive's arguments that are not operands, such as an axis. They are part of the call's identity.
Params = TypeVar("Params", bound=tuple[Any, ...], default=Any)
NoParams: TypeAlias = tuple[()]
NO_PARAMS: Any = ()

A_CALL = 3000  # Additions that take as long as calling NumPy does.
OUTPUT = -1  # Among a step's values, the position of the op's own result.


class TensorLike(Protocol):
    """As much of a tensor as a gradient needs to know."""

    @property
    def shape(self) -> Dims: ...


class Apply(Protocol):
    def __call__(self, primitive: Primitive[Params], *operands: Any, params: Params = ...) -> TensorLike: ...


class Bundle(Placed):
    """The spec of an op's several results, taken as one value. It records if any of them does."""

    __slots__ = ("results",)

    def __init__(self, results: tuple[Placed, ...]) -> None:
        recording = next((spec for spec in results if issubclass(spec.dtype, Inexact)), results[0])
        bare = tuple([spec.bare for spec in results])
        size = sum(prod(spec.shape) for spec in bare)
        super().__init__((size,), recording.dtype, None if bare == results else Bundle.of(bare))
        self.results, self.device = results, recording.device

    @staticmethod
    def of(results: tuple[Placed, ...]) -> Bundle:
        return interned(_bundles, results, Bundle(results))

    def __repr__(self) -> str:
        return ", ".join(map(repr, self.results))


_bundles: WeakValueDictionary[tuple[Placed, ...], Bundle] = WeakValueDictionary()


class Call(Generic[Params]):
    """A primitive that has passed its rule for some specs and parameters. Dispatch caches these.

    It has sizes and positions only. The names of the result's axes are in `named_output`, which dispatch alone reads.
    """

    __slots__ = (
        "derived",
        "inputs",
        "keeps_position",
        "may_stride",
        "named_output",
        "output",
        "params",
        "primitive",
        "replays",
        "run",
        "unneeded",
    )
    run: ArrayFunction

    def __init__(self, primitive: Primitive[Params], inputs: tuple[Placed, ...], params: Params, output: Placed):
        self.primitive = primitive
        self.inputs = inputs
        self.params = params
        self.output = self.named_output = output
        self.unneeded: dict[int, tuple[int, ...]] = {}  # By which inputs record: the values that the tape can drop.
        self.replays: dict[tuple[bool, ...], Any] = {}  # Likewise: its backward step, as a function of arrays.
        self.keeps_position = False  # Whether the tape keeps an integer of rank 0 for it.
        self.may_stride = False  # Whether its kernel may lay the result out as an input is, and not densely.
        self.derived: dict[object, object] = {}  # See `once_per_call`.

    @property
    def key(self) -> Hashable:
        """Equal for calls that do the same."""
        return self.primitive, self.inputs, self.output, params_key(self.params)

    @property
    def results(self) -> tuple[Placed, ...]:
        return self.output.results if isinstance(self.output, Bundle) else (self.output,)

    @property
    def is_complex(self) -> bool:
        """If so it runs on the array kernels, whatever its primitive says: generated ones have no complex numbers."""
        return any(issubclass(spec.dtype, Complex) for spec in (*self.inputs, *self.results))

    @property
    def xp(self) -> Any:
        return self.output.device.xp


_Method = TypeVar("_Method", bound=Callable[..., Any])


def once_per_call(method: _Method) -> _Method:
    """Keep with the call what a primitive's method works out from it, and from any further arguments."""

    @wraps(method)
    def remembered(primitive: Primitive, call: Call, *arguments: object) -> object:
        try:
            return call.derived[method, arguments]
        except KeyError:
            found = call.derived[method, arguments] = method(primitive, call, *arguments)
            return found

    return remembered  # type: ignore[return-value]


class RecordedCall(NamedTuple, Generic[Params]):
    """A recorded call, as its gradient sees it. `values` holds the inputs and then the output, if kept."""

    call: Call[Params]
    values: Sequence[Any]
    apply: Apply


class Pullback(NamedTuple):
    """A call that gives the gradients at `positions`. It takes the output's gradient, and then the values `used`."""

    call: Call
    used: Sequence[int]
    positions: Sequence[int]


class Part(NamedTuple):
    """A gradient that is `value` at `place` and zero elsewhere, such as a slice's.

    The backward pass hands all the parts with one `join` to it at once, with the spec of the whole. So n slices
    of a tensor cost one tensor of zeros, and not n.
    """

    join: Callable[[Apply, Placed, Sequence[Part]], Any]
    place: Any
    value: TensorLike


class Batch(Protocol):
    """A call under `vmap`. A mapped operand has an axis of `size` in front of those that the call was checked for."""

    call: Call
    operands: Sequence[Any]
    size: int
    apply: Apply

    def is_mapped(self, position: int) -> bool: ...

    def spread(self, position: int) -> Any:
        """An operand with that axis, broadcast if it is not mapped. A number stays as it is."""

    def aligned(self, position: int, rank: int) -> Any:
        """An operand that broadcasts against mapped ones whose examples have `rank`."""

    def lifted(self, views: Sequence[Call]) -> tuple[Call, ...]:
        """A chain of views of one example, as the chain that takes them of all."""


class Rows(NamedTuple):
    """For each operand and result, the axis along which it holds independent rows; `None` for what all rows share."""

    operands: tuple[int | None, ...]
    results: tuple[int, ...]


class Primitive(Generic[Params]):
    """One op: its rule, its kernel, its gradient in terms of other primitives, and how it takes a batch.

    The rule takes the operands and then the parameters. If it gives a tuple of specs, see `results.py`.
    """

    checks_indices = False  # Whether running it can meet a bad index or divisor, so that it is never dead code.
    is_view = False  # Whether its result may share its first input's memory.
    is_exact = False  # Whether its array kernel and its generated kernel give the same bits.
    patience = 1  # How many times the usual size may still start on NumPy, for a kernel that is slow to compile.
    is_eager_only = False  # Whether a trace gets other ops in its place.
    is_replayable = False  # Whether its gradient only applies primitives, and which ones depends on the call alone.
    is_pure = True  # Whether the same inputs always give the same result, so that one call may stand for two.

    # The traits from which `vmap` works out a batching rule. With none, and no `batched`, it loops over the examples.
    stacks = False  # Whether it takes further leading axes, the same on every tensor that goes in or comes out,
    axis_params: tuple[int, ...] = ()  # once the axes at these positions among its parameters are counted past them.
    rows: Rows | None = None

    def __init__(self, name: str, rule: Rule) -> None:
        self.name = name
        self.rule = rule
        self.calls: dict[tuple[object, ...], Call[Params]] = {}
        _everyone.add(self)

    def __repr__(self) -> str:
        return self.name

    def kernel(self, call: Call[Params]) -> ArrayFunction:
        """The array kernel: a function from the inputs' arrays to a new array, or to a tuple of several."""
        raise NotImplementedError

    def gradient(self, step: RecordedCall[Params], position: int, g: Any) -> TensorLike | Part | None:
        """What `g`, arriving at the output, sends to the input at `position`. `None` declares that it is zero.

        With several results, `g` has a gradient for each, or `None` for one that nothing reached.
        """
        raise NotImplementedError(f"{self.name}: it has no gradient; detach its inputs")

    def shared_gradient(self, step: RecordedCall[Params], g: Any) -> Any:
        """The part of the backward step that all inputs share. `gradient` gets its result as `g`."""
        return g

    def needs(self, call: Call[Params], position: int) -> Collection[int]:
        """The values that the gradient of the input at `position` reads. The rest are not kept."""
        return ()

    def inputs_behind(self, call: Call[Params], result: int) -> Collection[int]:
        """The positions of the inputs that one of several results depends on."""
        return range(len(call.inputs))

    def batched(self, batch: Batch) -> TensorLike | tuple[TensorLike, ...] | None:
        """The result for every example, along a first axis; or without one, if all share it. `None` declines."""
        return None

    def lower(self, call: Call[Params], builder: Builder, inputs: Sequence[View], output: View) -> None:
        """Describe the op as generated kernels. Only called if `generates`."""
        raise NotImplementedError

    def lower_all(self, call: Call[Params], builder: Builder, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        """What an op with several results overrides in place of `lower`."""
        self.lower(call, builder, inputs, *outputs)

    def generates(self, call: Call[Params]) -> bool:
        """Whether there is a generated kernel for this call."""
        return False

    def can_fill(self, call: Call[Params], output: View) -> bool:
        """Whether the generated kernel can write a result to a view that is not dense."""
        return False

    def size(self, call: Call[Params]) -> int:
        """How many elements the call ranges over."""
        return max([prod(spec.shape) for spec in (*call.inputs, call.output)])

    def work(self, call: Call[Params]) -> int:
        """Roughly how many additions' time the array kernel takes."""
        return self.size(call)

    def twin(self, call: Call[Params]) -> Call | None:
        """A call that does the same, and whose array kernel gives the very bits that its generated kernel does."""
        return call if self.is_exact else None

    def decomposed(self, apply: Apply, operands: Sequence[Any]) -> Any:
        """The result, by way of other primitives. Only called if `is_eager_only`."""
        raise NotImplementedError

    def gradients(self, call: Call[Params], positions: Sequence[int]) -> Pullback | None:
        """One call that gives the gradients of some of the inputs at `positions`, for an eager pass on the CPU."""
        return None

    def recheck(self, call: Call[Params], arrays: Sequence[Array]) -> None:
        """Raise the error that a generated kernel could only flag. Only called if `checks_indices`."""
        raise NotImplementedError

    def number_dtype(self, position: int, operands: Sequence[Operand], output: Spec) -> ElementType:
        """The dtype that the Python number at `position` takes."""
        return output.dtype

    def device(self, operands: Sequence[object], params: Params) -> Device:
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
