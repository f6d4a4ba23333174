"""Running a function on changed inputs, and telling a change in its results from rounding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from typedtensor.core.base import require_tensor
from typedtensor.core.ops.makers import from_numpy
from typedtensor.core.ops.random import random_state, set_random_state
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.shapes.dtypes import ElementType, Floating, f64
from typedtensor.shapes.errors import DTypeError, kind_of

Values: TypeAlias = np.ndarray[Any, Any]

# How many roundings a result may be off by. A narrow float's sums are accumulated in f32, so it has few.
_ROUNDINGS, _NARROW_ROUNDINGS = 128, 3
# How far beyond the usual effect of rounding the inputs a result may move, and the most that this may add.
_NOISE_MARGIN, _MOST_NOISE = 8, 0.01
_REORDERED_MARGIN, _MOST_REORDERED = 16, 0.1


class Difference(NamedTuple):
    """The element of a result that moved most."""

    output: str
    place: tuple[int, ...]
    before: object
    after: object

    def __str__(self) -> str:
        return f"{self.output}{list(self.place)} went from {self.before} to {self.after}"


class Probe:
    """A function, with its results on the inputs that it was given. Every call draws the same random numbers."""

    def __init__(
        self, op: str, function: Callable[..., object], inputs: Sequence[AnyTensor], rtol: float | None
    ) -> None:
        for tensor in inputs:
            require_tensor(op, tensor)
        if rtol is not None and not rtol >= 0:
            raise ValueError(f"{op}: rtol must be at least 0, got {rtol}")
        self.op, self._function, self._tensors = op, function, inputs
        self.inputs = [_values(tensor) for tensor in inputs]
        self.generator = np.random.default_rng(0)
        self._random_state = random_state()
        outputs, self.draws = self._call(self.inputs)
        self.outputs = {name: _values(tensor) for name, tensor in outputs.items()}
        if not any(np.isfinite(values).any() for values in self.outputs.values()):
            raise ValueError(f"{op}: the function gave no finite number, so there is nothing to compare")
        # An element may move by its output's share of its own scale.
        self._scales = {name: _scale(values) for name, values in self.outputs.items()}
        self._shares = {name: _share(tensor, inputs, rtol) for name, tensor in outputs.items()}
        self._is_told = rtol is not None
        if found := self.difference(self.run(self.inputs)):
            raise AssertionError(f"{op}: the function keeps state: on the same inputs, {found}")
        if rtol is None:
            self._allow_for_cancellation()

    def _call(self, inputs: Sequence[Values]) -> tuple[dict[str, AnyTensor], bool]:
        """The tensors in the result, by their paths, and whether the function drew random numbers."""
        tensors = [
            from_numpy(values.copy()).astype(like.dtype).to(like.device).as_shape(like.shape)
            for values, like in zip(inputs, self._tensors, strict=True)
        ]
        try:
            outputs = dict(_tensors_in(self.op, "output", self._function(*tensors)))
            return outputs, random_state().tolist() != self._random_state.tolist()
        finally:
            set_random_state(self._random_state)

    def run(self, inputs: Sequence[Values]) -> dict[str, Values]:
        return {name: _values(tensor) for name, tensor in self._call(inputs)[0].items()}

    def attempt(self, inputs: Sequence[Values]) -> dict[str, Values] | None:
        """The results for inputs that we made up, or `None` if those are outside the function's domain."""
        try:
            outputs = self.run(inputs)
        except Exception:
            return None
        for name, before in self.outputs.items():
            after = outputs.get(name)
            if after is None or after.shape != before.shape or (np.isnan(after) & np.isfinite(before)).any():
                return None
        return outputs

    def _allow_for_cancellation(self) -> None:
        """Cancellation magnifies rounding, by about as much as it magnifies a change in the inputs' last bits."""
        shaken = self.attempt([self._shaken(*pair) for pair in zip(self.inputs, self._tensors, strict=True)])
        for name, values in self.outputs.items():
            if shaken and self._shares[name] and (counted := self._scales[name] > 0).any():
                moved = np.minimum(_distance(shaken[name], values)[counted] / self._scales[name][counted], 1)
                self._shares[name] += min(_NOISE_MARGIN * float(np.quantile(moved, 0.9)), _MOST_NOISE)

    def _shaken(self, values: Values, like: AnyTensor) -> Values:
        dtype = like._spec.dtype
        if not issubclass(dtype, Floating) or dtype.is_narrow:
            return values
        last_bit = self.generator.choice([-1, 1], values.shape) * 2.0 ** (1 - dtype.significand_bits)
        return np.where(values == values.round(), values, values * (1 + last_bit))  # Whole numbers may be labels.

    def difference(
        self, outputs: Mapping[str, Values], compared: Mapping[str, Values] | None = None, *, reordered: bool = False
    ) -> Difference | None:
        """Where `outputs` differ from the first results, among the elements that `compared` marks in each.

        `reordered` says that elements lay elsewhere in memory, where kernels may round every step differently.
        """
        for name, before in self.outputs.items():
            distance, share = _distance(outputs[name], before), self._shares[name]
            if reordered and not self._is_told:
                share = min(_REORDERED_MARGIN * share, _MOST_REORDERED)
            moved = (distance > share * self._scales[name]) & (True if compared is None else compared[name])
            if moved.any():
                index = tuple(map(int, np.unravel_index(np.argmax(np.where(moved, distance, 0)), before.shape)))
                return Difference(name, index, _shown(before[index]), _shown(outputs[name][index]))
        return None

    def substitutes(self, values: Values, axis: int) -> list[Values]:
        """Other values for an input: some like its own, which suit any function, and some beyond them.

        None is far beyond, since correct code may hide a position by adding a number such as -10,000 to its score.
        """
        if values.dtype.kind == "c":
            parts = zip(self.substitutes(values.real, axis), self.substitutes(values.imag, axis), strict=True)
            return [real + 1j * imag for real, imag in parts]
        shape, finite = values.shape, values[np.isfinite(values)]
        low, high = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
        redrawn: Any
        beyond: list[Any]
        if values.dtype.kind == "b":
            redrawn, beyond = ~values, [self.generator.random(shape) < 0.5, np.True_]
        elif values.dtype.kind == "f":
            spread = high - low or max(abs(high), 1.0)
            redrawn, further = low + spread * self.generator.random(shape), spread * self.generator.random(shape)
            beyond = [high + further, low - further]
        else:
            limits = np.iinfo(values.dtype)
            redrawn = self.generator.integers(low, high, shape, endpoint=True)
            beyond = [min(high + 1, limits.max), max(low - 1, limits.min)]
        kinds = (redrawn, np.roll(values, 1, axis), *beyond, low, high, 0)
        return [np.broadcast_to(np.asarray(kind, values.dtype), shape) for kind in kinds]


def _values(tensor: AnyTensor) -> Values:
    """A copy on the host, with floats as `f64`."""
    values = tensor.numpy()
    return values.astype(f64) if issubclass(tensor._spec.dtype, Floating) else values


def _tensors_in(op: str, name: str, result: object) -> Iterator[tuple[str, AnyTensor]]:
    if isinstance(result, Tensor):
        yield name, result
    elif isinstance(result, Mapping | list | tuple):
        for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _tensors_in(op, f"{name}[{key!r}]", part)
    elif is_dataclass(result):
        for field in fields(result):
            yield from _tensors_in(op, f"{name}.{field.name}", getattr(result, field.name))
    elif result is not None:
        raise DTypeError(f"{op}: the function must give tensors, but its {name} is {kind_of(result)}")


def _rounding(dtype: ElementType) -> float:
    """The relative error that reordered sums may leave in a value of `dtype`."""
    if not issubclass(dtype, Floating):
        return 0.0
    return (_NARROW_ROUNDINGS if dtype.is_narrow else _ROUNDINGS) * 2.0 ** (1 - dtype.significand_bits)


def _share(output: AnyTensor, inputs: Sequence[AnyTensor], rtol: float | None) -> float:
    if not issubclass(output._spec.dtype.real, Floating):
        return 0.0
    return max(_rounding(tensor._spec.dtype.real) for tensor in (output, *inputs)) if rtol is None else rtol


def _scale(values: Values) -> Values:
    """Each element's size plus the median one. The mean would be swamped by a few masked logits of -1e9."""
    sizes = np.where(np.isfinite(values), np.abs(values.astype(complex if values.dtype.kind == "c" else float)), 0)
    return np.asarray(sizes + (np.median(sizes[sizes > 0]) if sizes.any() else 0))


def _distance(a: Values, b: Values) -> Values:
    """|a - b|, where NaN equals NaN and is infinitely far from all else. Integers that differ are 1 apart."""
    if a.dtype.kind not in "fc":
        return np.asarray(a != b, float)
    with np.errstate(all="ignore"):
        return np.where(
            (a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        )


def _shown(number: np.generic) -> str:
    return f"{number:.8g}" if isinstance(number, np.floating) else str(number)
