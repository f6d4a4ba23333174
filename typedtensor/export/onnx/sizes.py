"""The sizes that an exported model leaves open, and what it asks of them."""

import operator
import random
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

from typedtensor.core.tensor import AnyTensor
from typedtensor.export.onnx.writer import Value, Writer
from typedtensor.runtime.devices import Placed, placed
from typedtensor.shapes.axes import name_of, named_as
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import bool_, i64
from typedtensor.shapes.varying import VARYING, SizeExpr, Sizes, at_present

_SAMPLE_SIZES, _SAMPLES = (2, 3, 7, 64, 1_000_003), 100
_PROBES = 64  # A model cannot be traced again, so no guard may come of chance.


def _is_inequation(guard: SizeExpr, outcome: object) -> bool:
    return (guard.op, outcome) in ((operator.eq, False), (operator.ne, True))


def _is_shortcut(guard: SizeExpr, outcome: object) -> bool:
    """Whether it only says that a size is not 0 or 1, or that two strides differ. The general path serves anyway."""
    return _is_inequation(guard, outcome) and any(
        x.op is operator.mul if isinstance(x, SizeExpr) else x in (-1, 0, 1) for x in guard.operands
    )


class OpenSizes:
    """A symbol for each dim that varies. `names` has, for each input, the name of each axis that does, or `None`."""

    def __init__(self, names: Sequence[Sequence[str | None]], values: Mapping[str, int]) -> None:
        self.sizes = Sizes(list(values.values()), _PROBES)
        self._names = names
        self._symbols: dict[str, Any] = dict(zip(values, self.sizes.symbols, strict=True))

    def spec(self, position: int, tensor: AnyTensor) -> Placed:
        spec = tensor._spec
        axes = zip(self._names[position], spec.shape, strict=True)
        shape = [named_as(self._symbols[name], name_of(size)) if name in self._symbols else size for name, size in axes]
        return placed(tuple(shape), spec.dtype, spec.device)

    def read_from(self, writer: Writer, inputs: Sequence[Value]) -> None:
        def size_of(x: Value, axis: int) -> Value:
            return writer.op("Gather", writer.op("Shape", x, dtype=i64), writer.constant(axis))

        for x, names in zip(inputs, self._names, strict=True):
            for axis, name in enumerate(names):
                if name in self._symbols:
                    writer.symbols.setdefault(self._symbols[name].term, partial(size_of, x, axis))

    def pinned(self) -> set[str]:
        """The dims that the code turned out to hold to one size."""
        fixed: set[Any] = set()
        for guard, outcome in self.sizes.guards.items():
            is_equation = (guard.op, outcome) in ((operator.eq, True), (operator.ne, False))
            terms = [x for x in guard.operands if isinstance(x, SizeExpr)] if is_equation else [guard]
            fixed.update(terms if len(terms) == 1 else ())
        return {name for name, symbol in self._symbols.items() if symbol.term in fixed}

    def declared(self, shape: Dims, owner: str) -> list[int | str]:
        """A shape as ONNX declares it."""
        names = {symbol.term: name for name, symbol in self._symbols.items()}
        sizes: Sequence[Any] = shape
        return [
            names.get(size.term, f"{owner}_{axis}") if type(size) in VARYING else int(size)
            for axis, size in enumerate(sizes)
        ]

    def _conditions(self) -> dict[SizeExpr, Any]:
        """The guards that some sizes would break."""
        guards = {x: outcome for x, outcome in self.sizes.guards.items() if not _is_shortcut(x, outcome)}
        kept = {x: outcome for x, outcome in guards.items() if _is_inequation(x, outcome)}
        draws = random.Random(0)
        samples = [[size] * len(self._symbols) for size in _SAMPLE_SIZES]
        for sample in samples + [draws.choices(_SAMPLE_SIZES, k=len(self._symbols)) for _ in range(_SAMPLES)]:
            found = self.sizes.values_at(sample)
            kept |= {x: outcome for x, outcome in guards.items() if found and found[x.position] != outcome}
        return kept

    def guarded(self, writer: Writer, results: Sequence[Value]) -> list[Value]:
        """The results, behind a node that fails for sizes at which the function would have taken another path."""
        held = []
        for guard, outcome in self._conditions().items():
            value = writer.computed(guard)
            held.append(writer.op("Equal", value, writer.constant(at_present(outcome), value.dtype), dtype=bool_))
        if not held:
            return list(results)
        failures = writer.cast(writer.op("Not", reduce(partial(writer.op, "And"), held)), i64)
        zero = writer.named("sizes_are_outside_what_was_exported", "Gather", writer.ints([0]), failures)
        return [
            writer.op("Reshape", x, writer.op("Add", writer.op("Shape", x, dtype=i64), zero), allowzero=1)
            for x in results
        ]
