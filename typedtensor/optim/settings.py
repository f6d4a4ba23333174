"""Numbers that may change between steps, and groups of parameters with numbers of their own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeAlias, TypeVar, overload
from weakref import WeakValueDictionary

from typedtensor.core.arguments import nonnegative
from typedtensor.core.dispatch import is_tracing, observed
from typedtensor.core.state.parameters import names_of
from typedtensor.core.state.tree import Stateful
from typedtensor.core.tensor import AnyTensor
from typedtensor.optim.arguments import distinct_tensors
from typedtensor.optim.naming import Names
from typedtensor.pickling import Restorable
from typedtensor.runtime.interrupts import uninterrupted

T = TypeVar("T")


class Tunable(Stateful, Restorable):
    """An object with settings."""

    def _optimizers(self) -> list[Any]:
        """Those whose tables hold this object's settings."""
        raise NotImplementedError


class Setting(Generic[T]):
    """An attribute that is checked when it is set, and copied into the table that compiled steps read at each call."""

    def __init__(self, check: Callable[[str, str, Any], T]) -> None:
        self._check = check

    def __set_name__(self, owner: type[Tunable], name: str) -> None:
        self._name, self._stored = name, f"_{name}"

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: Tunable, owner: type) -> T: ...
    def __get__(self, instance: Tunable | None, owner: type) -> Any:
        return self if instance is None else observed(instance, self._stored)

    def __set__(self, instance: Tunable, value: T) -> None:
        optimizers = instance._optimizers()
        if optimizers and is_tracing():
            raise RuntimeError(f"{self._name}: set it outside tt.jit; inside, the value seen when tracing would stay")
        value = self._check(type(instance).__name__, self._name, value)
        with uninterrupted():
            vars(instance)[self._stored] = value
            for optimizer in optimizers:
                optimizer._write_table()


def truth(op: str, name: str, value: object) -> bool:
    return bool(value)


def _optional(op: str, name: str, value: float | None) -> float | None:
    return None if value is None else nonnegative(op, name, value)


Tensors: TypeAlias = Iterable[AnyTensor] | Mapping[str, AnyTensor]


class Group(Tunable):
    """Parameters that step at `lr_scale` times the optimiser's rate, and with a weight decay of their own if given.

    Both may be changed between steps.

    >>> slow, fast = nn.parameter(tt.zeros(())), nn.parameter(tt.zeros(()))
    >>> optimizer = optim.SGD([optim.Group([slow], lr_scale=0.25), optim.Group([fast])], lr=1.0)
    >>> optimizer.step((slow + fast).backward())
    >>> slow.item(), fast.item()
    (-0.25, -1.0)
    """

    lr_scale = Setting(nonnegative)
    weight_decay = Setting(_optional)

    def __init__(self, parameters: Tensors, lr_scale: float = 1.0, weight_decay: float | None = None) -> None:
        self._followers: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._parameters, self._names = named_tensors("Group", parameters)
        self.lr_scale, self.weight_decay = lr_scale, weight_decay

    def parameters(self) -> list[AnyTensor]:
        """The group's tensors, each once."""
        return list(self._parameters)

    def __repr__(self) -> str:
        return f"Group({len(self._parameters)} tensors, lr_scale={self.lr_scale}, weight_decay={self.weight_decay})"

    def _optimizers(self) -> list[Any]:
        return list(self._followers.values())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_followers"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _followers=WeakValueDictionary())


def named_tensors(op: str, parameters: Tensors) -> tuple[tuple[AnyTensor, ...], tuple[Names, ...]]:
    """The distinct tensors, and the name of each: its key, or what the module that last listed it called it."""
    tensors = tuple(distinct_tensors(op, parameters.values() if isinstance(parameters, Mapping) else parameters))
    if not isinstance(parameters, Mapping):
        return tensors, tuple(map(names_of, tensors))
    names = {parameters[name]: str(name) for name in sorted(parameters, key=str, reverse=True)}
    return tensors, tuple((names[each], None) for each in tensors)


# Not one `Iterable` of both kinds, in view of which mypy rejects `filter(lambda weight: ..., weights)`.
Parameters: TypeAlias = Tensors | Iterable[Group] | Sequence[AnyTensor | Group]


def as_groups(op: str, parameters: Parameters) -> tuple[Group, ...]:
    """The groups among `parameters`, and a last one for the tensors that are in none."""
    given: Any = parameters
    groups: list[Group] = []
    if isinstance(given, Iterable) and not isinstance(given, Mapping) and not hasattr(given, "_spec"):
        listed = list(given)
        groups = [each for each in listed if isinstance(each, Group)]
        given = [each for each in listed if not isinstance(each, Group)]
    if not groups or given:
        named_tensors(op, given)  # So that a mistake is reported under the optimiser's name.
        groups.append(Group(given))
    first: dict[AnyTensor, int] = {}
    for number, group in enumerate(groups):
        for weight, (name, _) in zip(group._parameters, group._names, strict=True):
            if first.setdefault(weight, number) != number:
                raise ValueError(f"{op}: {name or 'a parameter'} is in groups {first[weight]} and {number}; choose one")
    return tuple(groups)
