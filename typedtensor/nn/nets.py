"""Nets: modules with a typed input and output, built from leaves and combinators."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, Final, Generic, cast

from typing_extensions import TypeVar

from typedtensor.core.dispatch import no_grad
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops.makers import zeros
from typedtensor.core.shapes_only import shapes_only
from typedtensor.core.state.parameters import is_frozen
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import DTypeLike
from typedtensor.nn.layer import FLOAT32, E, F
from typedtensor.nn.members import parameter
from typedtensor.nn.module import Module
from typedtensor.nn.weights import accumulate
from typedtensor.pickling import Restorable
from typedtensor.runtime.dtypes import marker
from typedtensor.shapes.aliases import Batch, Rank0, Shape
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import ElementType, Floating
from typedtensor.shapes.errors import DTypeError, MissingGradientError, ShapeError, kind_of
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules.nn.nets import BATCH_NAME, is_batch

X = TypeVar("X", default=Any)
Y = TypeVar("Y", default=Any)
S = TypeVar("S", bound=Shape, default=Any)
OtherX = TypeVar("OtherX")
OtherY = TypeVar("OtherY")
OtherS = TypeVar("OtherS", bound=Shape)


class _Batch(Restorable, int):
    def __repr__(self) -> str:
        return BATCH_NAME


# As the first dim of an Input, this stands for the caller's batch dim. In annotations it is written `Batch`.
BATCH: Final = cast(Batch, _Batch())

# What a net that needs no input is called with.
_NOTHING: Any = ()


class Net(Module, Generic[X, Y]):
    """A module from `X` to `Y`. Its methods build larger nets, which share its weights.

    >>> import typedtensor as tt
    >>> from typedtensor import nn
    >>> mlp = nn.Input((nn.BATCH, 64)).then(nn.Linear(64, 32)).then(nn.ReLU()).then(nn.Linear(32, 10))
    >>> mlp(tt.zeros((5, 64))).shape
    (5, 10)
    >>> list(mlp.state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __call__(self, x: X) -> Y:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def then(self, following: Callable[[Y], OtherY]) -> "Net[X, OtherY]":
        """Feed this net's output to a layer or a net."""
        return _Chain(self, as_module("then", following))

    def map(self, f: Callable[[Y], OtherY]) -> "Net[X, OtherY]":
        """Apply a function to this net's output."""
        return _Chain(self, as_module("map", f))

    def using(self, source: "Net[Rank0, OtherY]") -> "Net[X, tuple[Y, OtherY]]":
        """Pair this net's output with that of a net that takes `()`, such as a `Weight`."""
        return _Chain(self, _Using(*_require_nets("using", [source])))

    def and_(self, other: "Net[OtherX, OtherY]") -> "Net[tuple[X, OtherX], tuple[Y, OtherY]]":
        """Run this net and another side by side, on the two parts of a pair.

        >>> both = nn.Input((5, 3)).then(nn.Linear(3, 2)).and_(nn.Input((5, 4)).then(nn.ReLU()))
        >>> both.check((tt.zeros((5, 3)), tt.zeros((5, 4))))
        ((5, 2), (5, 4))
        """
        return Parallel(self, *_require_nets("and_", [other]))

    def add_square_loss(
        self: "Net[OtherX, Tensor[OtherS, F]]",
    ) -> "Net[tuple[OtherX, Tensor[OtherS, F]], Tensor[Rank0, F]]":
        """A net from (this net's input, target) to Σ(target − output)²."""
        return _SquareLoss(self)

    def apply_gradient_step(self: "Net[OtherX, Tensor[Rank0, Any]]", rate: float, batch: Iterable[OtherX]) -> float:
        """Add `rate` times the gradient of the outputs' sum to the weights, and return that sum.

        Every example sees the same weights. A negative rate descends.
        """
        op = "apply_gradient_step"
        if not isinstance(rate, int | float):
            raise TypeError(f"{op}: the rate must be a number, got {type(rate).__name__}")
        trained = {name: weight for name, weight in self.named_parameters().items() if not is_frozen(weight)}
        sums: dict[str, Tensor[Any, Any]] = {}
        total = 0.0
        for example in batch:
            output = self(example)
            if not isinstance(output, Tensor) or output.shape != ():
                got = f"shape {show(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
                raise ShapeError(f"{op}: the net must give a scalar, got {got}; add a loss to it")
            total += output.item()
            if trained:
                grads = output.backward()
                if unreached := [name for name, weight in trained.items() if weight not in grads]:
                    raise MissingGradientError(f"{op}: the backward pass did not reach {', '.join(unreached)}")
                sums = {name: widen(grads[weight]) + sums.get(name, 0) for name, weight in trained.items()}
        if sums:
            accumulate(op, trained, {name: (sums[name] * rate).astype(each.dtype) for name, each in trained.items()})
        return total


class Input(Net[Tensor[S, E], Tensor[S, E]], Generic[S, E]):
    """The start of a net: it checks a tensor's shape and dtype, and passes it on. The first dim may be `BATCH`.

    >>> nn.Input((nn.BATCH, 3))(tt.zeros((5, 3))).shape
    (5, 3)
    """

    def __init__(self, shape: Sequence[int], dtype: DTypeLike[E] = FLOAT32) -> None:
        self._shape, self._dtype = RULES["nn.Input"](shape, marker(dtype))

    def __call__(self, x: Tensor[S, E]) -> Tensor[S, E]:
        # Not through the memoised check, to which BATCH would look like the number that it is.
        RULES["nn.Input.__call__"]((self._shape, self._dtype), x._spec if isinstance(x, Tensor) else x)
        return x

    def _retype(self, dtype: ElementType) -> None:
        if issubclass(self._dtype, Floating):
            self._dtype = dtype

    def _describe(self) -> str:
        return f"Input({show(self._shape)}, {self._dtype})"

    def _example(self, batch: int) -> tuple[object, ...]:
        return (zeros(tuple(batch if is_batch(dim) else dim for dim in self._shape), self._dtype, device="meta"),)


class _Source(Net[Rank0, Tensor[S, E]], Generic[S, E]):
    def __call__(self, x: Rank0 = _NOTHING) -> Tensor[S, E]:
        _require_parts(type(self).__name__, x, tuple, 0)
        return self.get()

    def get(self) -> Tensor[S, E]:
        """The tensor."""
        raise NotImplementedError

    def _example(self, batch: int) -> tuple[object, ...]:
        return (_NOTHING,)


class Constant(_Source[S, E]):
    """A net from `()` to a fixed copy of `t`.

    >>> nn.Constant(tt.tensor([1.0, 2.0]))().tolist()
    [1.0, 2.0]
    """

    def __init__(self, t: Tensor[S, E]) -> None:
        self.value = _require_tensor("Constant", t).detach().clone()

    def get(self) -> Tensor[S, E]:
        """The tensor."""
        return self.value

    def _retype(self, dtype: ElementType) -> None:
        if issubclass(self.value._spec.dtype, Floating):
            self.value = self.value.astype(cast(Any, dtype))


class Weight(_Source[S, E]):
    """A net from `()` to a trainable copy of `t`.

    >>> list(nn.Weight(tt.zeros((2,))).state_dict())
    ['weight']
    """

    def __init__(self, t: Tensor[S, E]) -> None:
        self.weight = parameter(_require_tensor("Weight", t))

    def get(self) -> Tensor[S, E]:
        """The parameter."""
        return self.weight


class _SideBySide(Net[X, Y]):
    _container: type[Any]
    nets: Sequence[Net[Any, Any]]

    def __call__(self, x: X) -> Y:
        parts = _require_parts(type(self).__name__, x, self._container, len(self.nets))
        return cast(Y, self._container([net(part) for net, part in zip(self.nets, parts, strict=True)]))

    def _members(self) -> Iterable[tuple[str, object]]:
        return [("", self.nets)]

    def _example(self, batch: int) -> tuple[object, ...] | None:
        known = [example[0] for net in self.nets if (example := net._example(batch))]
        return (self._container(known),) if len(known) == len(self.nets) else None


class Parallel(_SideBySide[X, Y]):
    """Nets side by side, from a tuple of their inputs to a tuple of their outputs.

    >>> both = nn.Parallel(nn.Input((2,)), nn.Input((3,)))
    >>> [part.shape for part in both((tt.zeros((2,)), tt.zeros((3,))))]
    [(2,), (3,)]
    """

    _container = tuple

    def __init__(self, *nets: Net[Any, Any]) -> None:
        self.nets = _require_nets("Parallel", nets)


class Each(_SideBySide[list[X], list[Y]]):
    """Nets of one type side by side, from a list of their inputs to a list of their outputs.

    >>> [part.shape for part in nn.Each([nn.Input((2,)), nn.Input((2,))])([tt.zeros((2,)), tt.ones((2,))])]
    [(2,), (2,)]
    """

    _container = list

    def __init__(self, nets: Iterable[Net[X, Y]]) -> None:
        self.nets = _require_nets("Each", nets)


class _Chain(Net[Any, Any]):
    def __init__(self, *links: Module) -> None:
        self.links: list[Module] = [
            part for link in links for part in (link.links if isinstance(link, _Chain) else [link])
        ]

    def __call__(self, x: Any = _NOTHING) -> Any:
        for link in self.links:
            x = link(x)
        return x

    def _members(self) -> Iterable[tuple[str, object]]:
        numbers = count()
        return [("input" if isinstance(link, Input) else str(next(numbers)), link) for link in self.links]

    def _describe(self) -> str:
        return "Net"

    def _example(self, batch: int) -> tuple[object, ...] | None:
        return self.links[0]._example(batch)


class _Function(Module):
    _wraps_function = True

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, x: Any) -> Any:
        return self.function(x)

    def _describe(self) -> str:
        return f"map({getattr(self.function, '__name__', type(self.function).__name__)})"


class _Around(Net[Any, Any]):
    """A net that adds something to another, whose weights keep their names."""

    def __init__(self, net: Net[Any, Any]) -> None:
        self.net = net

    def _members(self) -> Iterable[tuple[str, object]]:
        return [("", self.net)]


class _Using(_Around):
    def __call__(self, x: Any) -> Any:
        return x, self.net(_NOTHING)

    def _describe(self) -> str:
        return "using"


class _SquareLoss(_Around):
    def __call__(self, x: Any) -> Any:
        given, target = _require_parts("add_square_loss", x, tuple, 2)
        output = _require_tensor("add_square_loss", self.net(given))
        return output.squared_error(target).sum()

    def _describe(self) -> str:
        return "square loss"

    def _example(self, batch: int) -> tuple[object, ...] | None:
        example = self.net._example(batch)
        if example is None:
            return None
        with no_grad(), shapes_only():
            return ((*example, self.net(*example)),)


def as_module(op: str, link: Callable[[Any], Any]) -> Module:
    if isinstance(link, type) or not callable(link):
        raise TypeError(f"{op}: needs a layer, a net or a function, got {link!r}")
    return link if isinstance(link, Module) else _Function(link)


def _require_nets(op: str, nets: Iterable[Net[Any, Any]]) -> list[Net[Any, Any]]:
    listed = list(nets)
    for net in listed:
        if not isinstance(net, Net):
            raise TypeError(f"{op}: needs a Net, got {type(net).__name__}; start one with Input(...).then(layer)")
    return listed


def _require_tensor(op: str, value: Tensor[OtherS, F]) -> Tensor[OtherS, F]:
    if not isinstance(value, Tensor):
        raise DTypeError(f"{op}: needs a Tensor, got {kind_of(value)}")
    return value


def _require_parts(op: str, x: object, container: type, length: int) -> Sequence[Any]:
    if not isinstance(x, tuple | list):
        raise DTypeError(f"{op}: needs a {container.__name__} of {length} inputs, got {type(x).__name__}")
    if len(x) != length:
        raise ShapeError(f"{op}: needs {length} inputs, got {len(x)}")
    return x
