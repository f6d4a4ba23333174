"""What every optimiser shares: checking gradients, keeping state, and one fused update for each parameter."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from inspect import signature
from typing import Any

from typedtensor.core.arguments import nonnegative
from typedtensor.core.autograd.writes import require_writable, update, write
from typedtensor.core.dispatch import announce, is_tracing, no_grad, observed, untraced
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops.makers import full, tensor, zeros, zeros_like
from typedtensor.core.state.parameters import convert, is_frozen, is_parameter, move
from typedtensor.core.state.state_dicts import State, overwrite, require_state, snapshot
from typedtensor.core.state.tree import Stateful
from typedtensor.core.state.unloaded import Unloaded
from typedtensor.core.tensor import AnyTensor
from typedtensor.expr.nodes import Expr, as_expr
from typedtensor.optim.arguments import (
    GradientSource,
    bounds,
    distinct_tensors,
    gradient_of,
    require_gradients,
)
from typedtensor.runtime.interrupts import uninterrupted
from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import f64
from typedtensor.shapes.errors import MissingGradientError


def _find_hook(kind: type, name: str) -> Any:
    """A class's `update` or `factors`. Below a built-in optimiser, one that takes other arguments is the user's own."""
    *overrides, base = (vars(each)[name] for each in kind.__mro__ if name in vars(each))
    arguments = range(base.__code__.co_argcount)
    for method in overrides[:-1]:
        with suppress(TypeError):
            signature(method).bind(*arguments)
            return method
    return overrides[-1] if overrides else base


_hook: Callable[[type, str], Any] = lru_cache(maxsize=256)(_find_hook)


class Optimizer(Stateful):
    """The base of every optimiser, which is used as `opt.step(loss.backward())`.

    A subclass names its `slots`, the tensors that it keeps for each parameter, and defines `update`. Slots start at
    zero, and are at least `f32`. With `counts_steps`, `update` is also told how many steps its parameter has taken.

    >>> class SignMomentum(tt.optim.Optimizer):
    ...     def update(self, weight, gradient, slots, lr, factors):
    ...         slots["velocity"] = 0.9 * slots["velocity"] + gradient
    ...         return weight - lr * slots["velocity"].sign()
    >>> w = tt.nn.parameter(tt.tensor([1.0, -2.0]))
    >>> SignMomentum([w], lr=0.5, slots=["velocity"]).step(w.square().sum().backward())
    >>> w.tolist()
    [0.5, -1.5]
    """

    # The rate and the step counts are tensors, so that a compiled step reads them live.
    _self_reporting = ("_lr",)
    _keeps_tensors = True

    def __init__(
        self,
        parameters: Iterable[AnyTensor],
        lr: float,
        slots: Sequence[str] = (),
        *,
        counts_steps: bool = False,
        maximize: bool = False,
        clip: tuple[float, float] | None = None,
        allow_unused: bool = False,
    ) -> None:
        op = type(self).__name__
        self._parameters = tuple(distinct_tensors(op, parameters))
        if not self._parameters:
            raise ValueError(f"{op}: there are no parameters to optimise")
        for weight in self._parameters:
            checks.require_floating(op, weight._spec.dtype)
            if not isinstance(weight, Unloaded):
                require_writable(op, weight)
        self.clip = None if clip is None else bounds(op, clip)
        self.maximize, self.allow_unused = maximize, allow_unused
        self._lr = nonnegative(op, "lr", lr)
        self._slot_names = tuple(slots)
        if isinstance(slots, str) or len({name for name in slots if isinstance(name, str)}) != len(self._slot_names):
            raise ValueError(f'{op}: slots must be a list of different names, such as ["velocity"], got {slots!r}')
        device = self._parameters[0].device
        with no_grad():
            self._rate: AnyTensor = full((), self._lr, f64, device=device)
            # A parameter that is frozen or unused misses steps, so each has its own count.
            self._steps: AnyTensor | None = (
                zeros((len(self._parameters),), f64, device=device) if counts_steps else None
            )
            self._slots = tuple(tuple(widen(zeros_like(weight)) for _ in slots) for weight in self._parameters)

    @property
    def lr(self) -> float:
        """The learning rate. A compiled step sees a new one without retracing."""
        return float(observed(self, "_lr"))

    @lr.setter
    def lr(self, lr: float) -> None:
        if is_tracing():
            raise RuntimeError("lr: set it outside tt.jit; inside, the value seen when tracing would be replayed")
        lr = nonnegative(type(self).__name__, "lr", lr)
        with uninterrupted():
            self._rate.write(lr)
            self._lr = lr

    def parameters(self) -> list[AnyTensor]:
        """The tensors that this optimiser steps, each once."""
        return list(self._parameters)

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        """The formula of one element's new weight. It leaves the new value of each slot in `slots`.

        It may read the optimiser's attributes. `factors` has this parameter's entry of each vector that the method
        `factors` gives; without `counts_steps` it is empty.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def factors(self, steps: AnyTensor) -> Sequence[AnyTensor]:
        """Vectors like `steps`, the `f64` count of each parameter's steps with this one. By default, that alone.

        Work that depends only on the count, such as `beta ** steps`, is done here once and not for every element.

        >>> tt.optim.Adam([tt.ones((3,))], betas=(0.5, 0.75)).factors(tt.tensor([1.0], f64))[0].tolist()
        [2.0]
        """
        return (steps,)

    def _formula(self, weight: Expr, *others: Expr) -> tuple[Expr, ...]:
        op = f"{type(self).__name__}.update"
        slots = dict(zip(self._slot_names, others, strict=False))
        gradient, *shared = others[len(slots) :]
        lr, *factors = (each.astype(weight.dtype) for each in shared)
        moved = _hook(type(self), "update")(self, weight, -gradient if self.maximize else gradient, slots, lr, factors)
        if not isinstance(moved, Expr):
            raise TypeError(f"{op}: must return the new weight as an Expr, got {type(moved).__name__}")
        if slots.keys() != set(self._slot_names):
            raise ValueError(f"{op}: left the slots {list(slots)}, but was made with slots={list(self._slot_names)}")
        if self.clip is not None:
            moved = moved.maximum(self.clip[0]).minimum(self.clip[1])
        return (moved, *(as_expr(slots[name], weight.dtype) for name in self._slot_names))

    def _unfrozen(self) -> dict[int, AnyTensor]:
        # A plain tensor records only where it is traced, which does not make it frozen.
        return {at: each for at, each in enumerate(self._parameters) if not (is_parameter(each) and is_frozen(each))}

    def _gradients(self, grads: GradientSource) -> dict[int, AnyTensor]:
        """The checked gradient of each parameter that is to move, by its position."""
        op = f"{type(self).__name__}.step"
        require_gradients(op, grads)
        found = {}
        for position, weight in self._unfrozen().items():
            if weight in grads:
                found[position] = gradient_of(op, grads, weight)
            elif not self.allow_unused:
                raise MissingGradientError(
                    f"{op}: parameter {position}, of shape {show(weight.shape)}, has no gradient, so nothing was "
                    "changed; freeze it, or make the optimiser with allow_unused=True"
                )
        return found

    def _follow_parameters(self) -> None:
        """Catch up with `model.to(device)` and `model.astype(dtype)`. Old pickles have narrow slots, too."""
        shared = [each for each in (self._rate, self._steps) if each is not None]
        for weight, kept in [(self._parameters[0], shared), *zip(self._parameters, self._slots, strict=True)]:
            for each in kept:
                if each.device != weight.device:
                    with untraced():
                        move(each, weight.device)
        for weight, slots in zip(self._parameters, self._slots, strict=True):
            for slot in slots:
                convert(slot, weight._spec.dtype.working)

    def _counted(self, steps: AnyTensor, moved: dict[int, AnyTensor]) -> AnyTensor:
        took_part = [position in moved for position in range(len(self._parameters))]
        return steps + (1.0 if all(took_part) else tensor(took_part, f64, device=steps.device))

    def _settings(self) -> object:
        """Everything that the formula depends on: it is built again only when this changes."""
        if _hook(type(self), "update").__module__.partition(".")[0] != "typedtensor":
            return object()  # A user's formula may read anything, so it serves for one step.
        return type(self), self._slot_names, repr([item for item in vars(self).items() if not item[0].startswith("_")])

    def step(self, grads: GradientSource) -> None:
        """Move each parameter by its gradient.

        If any gradient is missing or misshapen, nothing moves. Ctrl-C waits until the step is whole.
        """
        announce(self)
        gradients = self._gradients(grads)
        settings = None if is_tracing() else self._settings()
        with no_grad(), uninterrupted():
            self._follow_parameters()
            steps = None if self._steps is None else self._counted(self._steps, gradients)
            factors = () if steps is None else _hook(type(self), "factors")(self, steps)
            for position, gradient in gradients.items():
                weight = self._parameters[position]
                scalars = (each.to(weight.device) for each in (self._rate, *(each[position] for each in factors)))
                targets = (weight, *self._slots[position])
                update(type(self).__name__, self._formula, targets, gradient, *scalars, key=settings)
            if self._steps is not None and steps is not None:
                write(self._steps, steps)

    def _state(self) -> dict[str, AnyTensor]:
        state = {"lr": self._rate} if self._steps is None else {"lr": self._rate, "steps": self._steps}
        for position, slots in enumerate(self._slots):
            state |= {f"{position}.{name}": slot for name, slot in zip(self._slot_names, slots, strict=True)}
        return state

    def state_dict(self) -> dict[str, AnyTensor]:
        """A snapshot of the learning rate, the step counts and each parameter's running averages."""
        return snapshot(self._state())

    def load_state_dict(self, state: State) -> None:
        """Continue from `state`, all or nothing. The optimiser must have been made with the same arguments."""
        require_state("load_state_dict", state)
        if "lr" in state and state["lr"].shape == ():
            nonnegative("load_state_dict", "lr", state["lr"].item())
        with uninterrupted():
            self._follow_parameters()
            overwrite("load_state_dict", self._state(), state)
            self._lr = float(self._rate.item())
