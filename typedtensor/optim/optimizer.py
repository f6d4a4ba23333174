"""What every optimiser shares: checking gradients, keeping state, and one fused update for each parameter."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import filterfalse
from math import inf
from typing import Any, NamedTuple

from typedtensor.core.advice import advise_on
from typedtensor.core.arguments import nonnegative
from typedtensor.core.autograd.writes import require_writable, update, write
from typedtensor.core.dispatch import is_tracing, no_grad, untraced
from typedtensor.core.ops.functions import stack
from typedtensor.core.ops.makers import full, tensor, zeros, zeros_like
from typedtensor.core.state.parameters import become, convert, is_frozen, is_parameter, is_quantized, move
from typedtensor.core.state.state_dicts import State, overwrite, require_state, snapshot
from typedtensor.core.state.unloaded import Unloaded
from typedtensor.core.tensor import AnyTensor
from typedtensor.expr.complex_numbers import by_parts
from typedtensor.expr.nodes import Expr, as_expr
from typedtensor.optim.arguments import Gated, GradientSource, bounds, gradient_of, require_gradients
from typedtensor.optim.naming import distinct_names, names_in, positions
from typedtensor.optim.settings import Group, Parameters, Setting, Tunable, as_groups, truth
from typedtensor.runtime.interrupts import uninterrupted
from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import ElementType, f32, f64, i64
from typedtensor.shapes.errors import MissingGradientError

_UNROUNDED = "unrounded"


class _Reading(NamedTuple):
    """The group whose formula is being built, and its coefficients: numbers, or under `tt.jit` entries of the table."""

    group: Group
    coefficients: Mapping[str, Any]


class _Layout(NamedTuple):
    """What a parameter's formula is given after its gradient: a gate or none, the live coefficients, the factors."""

    dtype: ElementType  # The parameter's.
    is_gated: bool
    coefficients: tuple[tuple[str, float | None], ...]  # A live one has no number.


_reading: ContextVar[_Reading | None] = ContextVar("reading", default=None)


@contextmanager
def _reading_from(group: Group, coefficients: Mapping[str, Any]) -> Iterator[None]:
    token = _reading.set(_Reading(group, coefficients))
    try:
        yield
    finally:
        _reading.reset(token)


class WeightDecay(Setting[float]):
    """Inside `update`, it is that of the parameter's group."""

    def __get__(self, instance: Any, owner: type) -> Any:
        reading = _reading.get()
        own = super().__get__(instance, owner)
        return own if reading is None or reading.group.weight_decay is None else reading.group.weight_decay


def is_zero(coefficient: Expr | float) -> bool:
    """Whether a term can be left out. A compiled step keeps it, since the setting may change."""
    return not isinstance(coefficient, Expr) and not coefficient


def _wide_zeros(weight: AnyTensor) -> AnyTensor:
    """A quantised matrix cannot train, so nothing is kept for it until it is widened again."""
    if is_quantized(weight):
        return zeros((0,), device=weight.device)
    return zeros(weight.shape, weight._spec.dtype.working, device=weight.device)


class Optimizer(Tunable):
    """The base of every optimiser, which is used as `opt.step(loss.backward())`.

    A subclass names its `slots`, the tensors that it keeps for each parameter, and defines `update`. Slots start at
    zero, and are at least `f32`. With `counts_steps`, `update` is also told how many steps its parameter has taken.

    All optimisers take these keywords. `maximize` climbs the gradient, `clip=(lo, hi)` clamps the weights after a step,
    `allow_unused` passes over a parameter that has no gradient, and `skip_nonfinite` leaves out a step whose gradients
    are not all finite.

    >>> class SignMomentum(tt.optim.Optimizer):
    ...     def update(self, weight, gradient, slots, lr, factors):
    ...         slots["velocity"] = 0.9 * slots["velocity"] + gradient
    ...         return weight - lr * slots["velocity"].sign()
    >>> w = tt.nn.parameter(tt.tensor([1.0, -2.0]))
    >>> SignMomentum([w], lr=0.5, slots=["velocity"]).step(w.square().sum().backward())
    >>> w.tolist()
    [0.5, -1.5]
    """

    _keeps_tensors = True

    lr = Setting(nonnegative)
    clip = Setting(bounds)
    maximize = Setting(truth)
    weight_decay = WeightDecay(lambda op, name, value: value)  # A subclass need not have one.

    def __init__(
        self,
        parameters: Parameters,
        lr: float,
        slots: Sequence[str] = (),
        *,
        counts_steps: bool = False,
        maximize: bool = False,
        clip: tuple[float, float] | None = None,
        allow_unused: bool = False,
        skip_nonfinite: bool = False,
    ) -> None:
        op = type(self).__name__
        self._groups = as_groups(op, parameters)
        self._parameters = tuple(weight for group in self._groups for weight in group._parameters)
        if not self._parameters:
            raise ValueError(f"{op}: there are no parameters to optimise")
        for weight in filterfalse(is_quantized, self._parameters):
            checks.require_inexact(op, weight._spec.dtype)
            if not isinstance(weight, Unloaded):
                require_writable(op, weight)
        self.lr, self.clip, self.maximize = lr, clip, maximize
        self.allow_unused, self.skip_nonfinite = allow_unused, skip_nonfinite
        self._slot_names = tuple(slots)
        if isinstance(slots, str) or len({name for name in slots if isinstance(name, str)}) != len(self._slot_names):
            raise ValueError(f'{op}: slots must be a list of different names, such as ["velocity"], got {slots!r}')
        # A parameter that is frozen or unused misses steps, so each has its own count.
        self._steps: AnyTensor | None = (
            zeros((len(self._parameters),), f64, device=self._parameters[0].device) if counts_steps else None
        )
        self._slots = tuple(tuple(_wide_zeros(weight) for _ in slots) for weight in self._parameters)
        self._begin()
        self._make_table()

    def _begin(self) -> None:
        self._names = distinct_names([name for group in self._groups for name in group._names])
        self._skipped: AnyTensor = zeros((), i64, device=self._parameters[0].device)
        # An f32 copy of each narrow parameter, in which small steps add up. That of a wide one is empty.
        self._unrounded: tuple[AnyTensor, ...] = tuple(zeros((0,)) for _ in self._parameters)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_table", "_columns")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            vars(self)[f"_{name}" if isinstance(getattr(type(self), name, None), Setting) else name] = value
        if vars(self).pop("_rate", None) is not None:  # Release 0.1.0 wrote it.
            self._groups, self.skip_nonfinite = (Group(self._parameters),), False
            self._begin()
        self._make_table()

    @property
    def groups(self) -> list[Group]:
        """The groups that it was given, and then one of the parameters that were in none."""
        return list(self._groups)

    @property
    def skipped(self) -> int:
        """How many steps `skip_nonfinite` has left out."""
        return int(self._skipped.item())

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

    def _coefficients(self) -> dict[str, float]:
        """The numbers that a built-in formula reads through `_coefficient`. They follow from the settings alone."""
        return {}

    def _coefficient(self, name: str) -> Any:
        """A number; or under `tt.jit` an `Expr` in `update`, and a tensor in `factors`."""
        reading = _reading.get()
        return (self._row(self._groups[0]) if reading is None else reading.coefficients)[name]

    def _row(self, group: Group) -> dict[str, float]:
        low, high = self.clip or (-inf, inf)
        row = {"lr": self.lr * group.lr_scale, "sign": -1.0 if self.maximize else 1.0, "low": low, "high": high}
        row |= self._coefficients()
        if "weight_decay" not in row:  # A user's formula. If it knows no decay, a group's is applied after it.
            row["decoupled_decay"] = 0.0 if "_weight_decay" in vars(self) else group.weight_decay or 0.0
        elif group.weight_decay is not None:
            row["weight_decay"] = group.weight_decay
        return row

    def _optimizers(self) -> list[Any]:
        return [self] if "_table" in vars(self) else []

    def _make_table(self) -> None:
        """A row of coefficients for each group. It is a tensor, so that a compiled step reads it at each call."""
        self._columns = tuple(self._row(self._groups[0]))
        self._table: AnyTensor = zeros((len(self._groups), len(self._columns)), f64, device=self._parameters[0].device)
        self._write_table()
        for group in self._groups:
            group._followers[id(self)] = self

    def _write_table(self) -> None:
        self._table.write([list(self._row(group).values()) for group in self._groups])

    def _formula(self, group: Group, layout: _Layout, stored: Expr, *others: Expr) -> list[Expr]:
        """The new value of each tensor that a parameter's step writes, from the old ones and then the operands."""
        op, dtype = f"{type(self).__name__}.update", stored.dtype
        written = len(self._slot_names) + layout.dtype.is_narrow
        kept, (gradient, *shared) = others[:written], others[written:]
        scalars = iter([each.astype(dtype) for each in shared])
        gate = next(scalars) if layout.is_gated else None
        coefficients: dict[str, Any] = {
            name: next(scalars) if each is None else each for name, each in layout.coefficients
        }
        slots = dict(zip(self._slot_names, kept, strict=False))
        weight = stored
        if layout.dtype.is_narrow:  # The copy is stale wherever the parameter has since been loaded or written.
            weight = (kept[-1].astype(layout.dtype).astype(dtype) == stored).where(kept[-1], stored)
        lr, sign, low, high = (coefficients[name] for name in ("lr", "sign", "low", "high"))
        gradient = gradient if is_zero(sign - 1) else sign * gradient
        with _reading_from(group, coefficients):
            moved = type(self).update(self, weight, gradient, slots, lr, list(scalars))
        if not isinstance(moved, Expr):
            raise TypeError(f"{op}: must return the new weight as an Expr, got {type(moved).__name__}")
        if slots.keys() != set(self._slot_names):
            raise ValueError(f"{op}: left the slots {list(slots)}, but was made with slots={list(self._slot_names)}")
        if not is_zero(decay := coefficients.get("decoupled_decay", 0.0)):
            moved = moved - (lr * decay) * weight
        if isinstance(low, Expr) or (low, high) != (-inf, inf):
            # One instruction each, where maximum and minimum would test the bounds for NaN too.
            moved = (moved < low).where(low, moved)
            moved = (moved > high).where(high, moved)
        new = [moved, *(as_expr(slots[name], dtype) for name in self._slot_names), moved][: 1 + written]
        return new if gate is None else [gate.where(*pair) for pair in zip(new, (stored, *kept), strict=True)]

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
                    f"{op}: parameter {self._names[position]}, of shape {show(weight.shape)}, has no gradient, so "
                    "nothing was changed; freeze it, or make the optimiser with allow_unused=True"
                )
        return found

    def _follow_parameters(self) -> None:
        """Catch up with a model's `to`, `astype`, `quantize` and `store_as`."""
        for each in (self._table, self._skipped, self._steps):
            if each is not None:
                move(each, self._parameters[0].device)
        for weight, slots, unrounded in zip(self._parameters, self._slots, self._unrounded, strict=True):
            spec = weight._spec
            if spec.dtype.is_narrow != (unrounded.shape == weight.shape):
                with untraced():
                    become(unrounded, _wide_zeros(weight) if spec.dtype.is_narrow else zeros((0,)))
            shape, dtype = ((0,), f32) if is_quantized(weight) else (spec.shape, spec.dtype.working)
            for each in (*slots, unrounded) if spec.dtype.is_narrow else slots:
                if each._spec.shape != shape:
                    with untraced():
                        become(each, _wide_zeros(weight))
                move(each, weight.device)
                convert(each, dtype)

    def _gates(self, grads: GradientSource, gradients: dict[int, AnyTensor]) -> AnyTensor | None:
        """1 for each parameter that moves and 0 for the rest, if that depends on tensors' values."""
        device, gates = self._table.device, None
        if isinstance(grads, Gated):
            certain = full((), 1.0, f64, device=device)
            gates = stack([grads.gates.get(each, certain).astype(f64).to(device) for each in self._parameters])
        if self.skip_nonfinite and gradients:
            is_finite = stack([each.isfinite().all().to(device) for each in gradients.values()]).all()
            write(self._skipped, self._skipped + (~is_finite).astype(i64))
            passed = is_finite.astype(f64).broadcast_to((len(self._parameters),))
            gates = passed if gates is None else gates * passed
        return gates

    def _counted(self, moved: dict[int, AnyTensor], gates: AnyTensor | None) -> AnyTensor | None:
        if self._steps is None:
            return None
        took_part = [position in moved for position in range(len(self._parameters))]
        taken = 1.0 if all(took_part) else tensor(took_part, f64, device=self._steps.device)
        return self._steps + (taken if gates is None else gates * taken)

    def _rows(self) -> list[dict[str, Any]]:
        if not is_tracing():
            return [self._row(group) for group in self._groups]
        rows = [self._table[number] for number in range(len(self._groups))]
        return [{name: row[column] for column, name in enumerate(self._columns)} for row in rows]

    def step(self, grads: GradientSource) -> None:
        """Move each parameter by its gradient.

        If any gradient is missing or misshapen, nothing moves. Ctrl-C waits until the step is whole.
        """
        gradients, kind = self._gradients(grads), type(self)
        # A user's formula may read anything, and a trace must see what ours reads. Either serves for one step.
        lasts = kind.update.__module__.startswith("typedtensor.") and not is_tracing()
        formulas = (kind, self._slot_names) if lasts else object()
        with no_grad(), uninterrupted():
            self._follow_parameters()
            rows, gates = self._rows(), self._gates(grads, gradients)
            steps = self._counted(gradients, gates)
            with _reading_from(self._groups[0], rows[0]):
                vectors = [*([] if gates is None else [gates]), *(() if steps is None else kind.factors(self, steps))]
            stop = 0
            for number, (group, row) in enumerate(zip(self._groups, rows, strict=True)):
                live = row if is_tracing() else {"lr": row["lr"]}
                fixed = tuple((name, None if name in live else value) for name, value in row.items())
                start, stop = stop, stop + len(group._parameters)
                for position in filter(gradients.__contains__, range(start, stop)):
                    weight, kept = self._parameters[position], self._kept(position)
                    layout = _Layout(weight._spec.dtype, gates is not None, fixed)
                    scalars = [each[position] for each in vectors]
                    scalars[layout.is_gated : layout.is_gated] = live.values()
                    update(
                        kind.__name__,
                        partial(by_parts, partial(self._formula, group, layout), len(kept) + 2),
                        [weight, *kept.values()],
                        gradients[position],
                        *(each if isinstance(each, float) else each.to(weight.device) for each in scalars),
                        key=(formulas, number, layout),
                    )
            if self._steps is not None and steps is not None:
                write(self._steps, steps)

    def _kept(self, position: int) -> dict[str, AnyTensor]:
        kept = dict(zip(self._slot_names, self._slots[position], strict=True))
        return (
            kept | {_UNROUNDED: self._unrounded[position]} if self._parameters[position]._spec.dtype.is_narrow else kept
        )

    def _state(self, names: tuple[str, ...]) -> dict[str, AnyTensor]:
        self._follow_parameters()
        state: dict[str, AnyTensor] = {"lr": full((), self.lr, f64, device=self._table.device)}
        if self.skip_nonfinite:
            state["skipped"] = self._skipped
        if self._steps is not None and names == positions(len(names)):
            state["steps"] = self._steps
        elif self._steps is not None:
            state |= {f"{name}.steps_taken": self._steps[position] for position, name in enumerate(names)}
        for position, name in enumerate(names):
            state |= {f"{name}.{entry}": each for entry, each in self._kept(position).items()}
        return state

    def state_dict(self) -> dict[str, AnyTensor]:
        """A snapshot of the learning rate, and of each parameter's step count and running averages, by its name."""
        return snapshot(self._state(self._names))

    def load_state_dict(self, state: State) -> None:
        """Continue from `state`, all or nothing. The optimiser must have been made with the same arguments.

        Parameters are matched by name, or by position if the state has no names.
        """
        require_state("load_state_dict", state)
        if "lr" in state and state["lr"].shape == ():
            nonnegative("load_state_dict", "lr", state["lr"].item())

        def is_optional(key: str) -> bool:
            return key == "skipped" or key.endswith(f".{_UNROUNDED}")

        with uninterrupted():
            targets = self._state(names_in(state, self._names))
            blank = {key: zeros_like(each) for key, each in targets.items() if is_optional(key) and key not in state}
            usable = {key: each for key, each in state.items() if key in targets or not is_optional(key)}
            overwrite("load_state_dict", targets, blank | usable)
            self.lr = targets["lr"].item()


advise_on(Optimizer, "optimizer")
