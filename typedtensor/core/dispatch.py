"""The one point that every op passes through."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from typedtensor.core.autograd.modes import RECORDING, Recording
from typedtensor.core.autograd.tape import WRITES, Leaf, Record
from typedtensor.core.base import COPIED, TensorBase, link_view
from typedtensor.core.planning import MOST_CALLS, QUIET, out_of_memory, plan
from typedtensor.primitives.base import NO_PARAMS, OUTPUT, Call, Params, Primitive
from typedtensor.primitives.keys import params_key
from typedtensor.primitives.results import results_of
from typedtensor.primitives.sources import FULL
from typedtensor.runtime.addresses import owner_of
from typedtensor.runtime.devices import ABSENT, BY_VALUE, META, Array, Placed
from typedtensor.shapes.axes import Tagged
from typedtensor.shapes.dtypes import Complex, Inexact, Integer
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.varying import bare

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class Interpreter(Protocol):
    """Takes the place of the kernels on one thread: `tt.jit` builds its graph this way."""

    has_values: bool  # Whether `values_of` can give any.

    def operands(self, operands: Sequence[Any]) -> Sequence[Any]:
        """What to use in place of an op's operands."""

    def run(self, call: Call, arrays: Sequence[Any], recording: int) -> Array:
        """Something to stand for the result's data. `recording` has a bit for each input that records."""

    def write(self, target: TensorBase[Any, Any], source: TensorBase[Any, Any], at: tuple[int, Any] = ...) -> None:
        """`at` is an axis, and a tensor that says where along it `source` starts."""

    def rebind(self, tensor: TensorBase[Any, Any], node: Record | Leaf | None) -> None:
        """Give a tensor the history that a write has left it with."""

    def as_of(self, array: Array, spec: Placed, clock: int) -> Array:
        """Something to stand for the data as it was at some time."""

    def random_key(self, device: str) -> Any: ...

    def observe(self, owner: object, name: str, value: object) -> None:
        """Note that what happens next depends on `owner.name` being `value`."""

    def assigning(self, owner: object, name: str) -> None:
        """Note that a module's attribute is about to be set."""

    def values_of(self, op: str, tensor: TensorBase[Any, Any]) -> Array:
        """The tensor's real data, for `op` to read. It may `forbid` that."""

    def forbid(self, op: str) -> None:
        """Raise: `op` needs real data, and there is none."""


class _State(threading.local):
    differentiating = False  # Whether this is inside `tt.grad` or another derivative.
    interpreter: Interpreter | None = None
    # Is told of each op: its call, its operands and its result.
    listener: Callable[[Call, Sequence[Any], Any], None] | None = None

    @property
    def recording(self) -> bool:
        return _is_recording()


STATE = _State()
_is_recording = RECORDING.get
_new = object.__new__
_quiet = QUIET.copy
_GROUPS = (tuple, list)
_LONGEST_GROUP = 32  # A longer one is data, too costly to make a key of and to keep.
_verdicts: dict[object, Any] = {}  # What rules have given for arguments that passed.


def apply(primitive: Primitive[Params], *operands: Any, params: Params = NO_PARAMS) -> Tensor[Any, Any]:
    """Check, run and record one op. Operands are tensors and Python numbers."""
    interpreter, given = STATE.interpreter, operands
    if interpreter is not None:
        if primitive.is_eager_only:
            return primitive.decomposed(apply, operands)  # type: ignore[no-any-return]
        operands = interpreter.operands(operands)  # type: ignore[assignment]
    key: tuple[object, ...] = (params_key(params),) if params else ()
    arrays: list[Any] = []
    parents: list[Any] = []
    recording, bit = 0, 1
    for operand in operands:
        try:
            key += (operand._spec,)
            arrays.append(operand._data)
            parent = operand._node
            if parent is not None:
                recording |= bit
        except AttributeError:
            key += (type(operand),)
            arrays.append(operand)
            parent = None
        parents.append(parent)
        bit <<= 1
    call = primitive.calls.get(key)
    if call is None:
        if any(isinstance(operand, np.generic | Tagged) for operand in operands):
            return apply(primitive, *[bare(x) if isinstance(x, Tagged) else _plain(x) for x in operands], params=params)
        if any(type(operand) is complex for operand in operands) and (placed := _made_complex(primitive, given)):
            return apply(primitive, *placed, params=params)
        call = _planned(primitive, key, list(map(_described, operands)), params)
    if recording and not _is_recording():
        recording = 0
    try:
        if interpreter is None:
            data = _quiet().run(call.run, *arrays)
            if call.may_stride and not data.flags.c_contiguous:
                data = data.copy()
        else:
            data = interpreter.run(call, arrays, recording)
    except MemoryError as error:
        raise out_of_memory(f"{primitive.name}: a result of {call.output}", call.output.device) from error

    result: Tensor[Any, Any] = _new(TensorBase._concrete)
    result._data = data
    result._spec = call.named_output
    result._node = result._views = result._identity = None
    if STATE.listener is not None:
        STATE.listener(call, operands, result)
    if primitive.is_view:
        source = arrays[0]
        if data.base is source or source is ABSENT or owner_of(data) is owner_of(source):
            link_view(result, given[0], call)
        else:
            result._origin, result._views = COPIED, []
    if recording:
        try:
            unneeded = call.unneeded[recording]
        except KeyError:
            if not issubclass(call.output.dtype, Inexact):
                return result
            unneeded = call.unneeded[recording] = _unneeded(call, recording)
        arrays.append(data)
        for position in unneeded:
            arrays[position] = None
        if WRITES.exposed or call.keeps_position:
            copy_changeable(call, arrays)
        result._node = Record(call, parents, arrays)
    return result


def copy_changeable(call: Call, arrays: list[Any]) -> None:
    """Give the tape its own copy of each input that another library can write, and of each position in a cache."""
    interpreter = STATE.interpreter
    for at, spec in enumerate(call.inputs):
        array = arrays[at]
        if array is None or spec.device is BY_VALUE or spec.device is META:
            continue
        if interpreter is not None:
            arrays[at] = interpreter.as_of(array, spec, WRITES.clock) if _is_position(spec) else array
        elif id(owner_of(array)) in WRITES.exposed or _is_position(spec):
            arrays[at] = spec.device.copied(array)


def _is_position(spec: Placed) -> bool:
    return not spec.shape and spec.device is not BY_VALUE and issubclass(spec.dtype, Integer)


def _made_complex(primitive: Primitive[Any], operands: Sequence[Any]) -> list[Any]:
    """Only real numbers travel by value, so a complex one becomes a tensor. The rule says if a real tensor follows."""
    specs = [operand._spec for operand in operands if isinstance(operand, TensorBase)]
    if specs and not any(issubclass(spec.dtype, Complex) for spec in specs):
        dtype = cast(Any, primitive.rule(*map(_described, operands))).dtype
        if issubclass(dtype, Complex):
            return [cast(Any, x).astype(dtype) if isinstance(x, TensorBase) else x for x in operands]
    for spec in specs:
        if issubclass(spec.dtype, Complex):
            return [
                apply(FULL, params=((), cast(float, x), spec.dtype, spec.device)) if type(x) is complex else x
                for x in operands
            ]
    return []


def _planned(primitive: Primitive[Params], key: tuple[object, ...], operands: Sequence[Any], params: Params) -> Call:
    if len(primitive.calls) >= MOST_CALLS:
        primitive.calls.clear()
    call = primitive.calls[key] = plan(primitive, operands, params)
    return call


def call_of(primitive: Primitive[Params], operands: Sequence[Any], params: Params) -> Call:
    """The call that `apply` makes, given specs in place of tensors."""
    key = *([params_key(params)] if params else []), *[x if isinstance(x, Placed) else type(x) for x in operands]
    return primitive.calls.get(key) or _planned(primitive, key, operands, params)


def apply_several(primitive: Primitive[Params], *operands: Any, params: Params = NO_PARAMS) -> tuple[Any, ...]:
    """`apply`, for an op with several results."""
    return results_of(apply, apply(primitive, *operands, params=params))


def _unneeded(call: Call, recording: int) -> tuple[int, ...]:
    inputs = range(len(call.inputs))
    needed = {at for position in inputs if recording >> position & 1 for at in call.primitive.needs(call, position)}
    call.keeps_position |= any(at != OUTPUT and _is_position(call.inputs[at]) for at in needed)
    return tuple(position for position in (*inputs, OUTPUT) if position not in needed)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _described(value: Any) -> Any:
    """An argument as a rule sees it."""
    if isinstance(value, TensorBase):
        return value._spec
    if type(value) in _GROUPS:
        return type(value)(map(_described, value))
    if isinstance(value, _GROUPS) and any(isinstance(each, TensorBase) for each in value):  # A named tuple, say.
        return tuple(map(_described, value))
    return _plain(value)


def run_rule(rule_name: str, *arguments: Any) -> Any:
    """Run a registered rule. A composite op does this first, so that its errors carry its own name."""
    rule = RULES[rule_name]
    if STATE.interpreter is not None:  # A trace learns what it must guard from the questions that a rule asks.
        return rule(*map(_described, arguments))
    known = []
    for x in arguments:
        if not isinstance(x, _GROUPS):
            known.append(x._spec if isinstance(x, TensorBase) else x)
        elif len(x) <= _LONGEST_GROUP:
            known.append(_described(x))
        else:
            return rule(*map(_described, arguments))
    key = params_key(known)
    try:
        return _verdicts[rule, key]
    except KeyError:
        pass
    if len(_verdicts) >= MOST_CALLS:
        _verdicts.clear()
    result = _verdicts[rule, key] = rule(*map(_described, arguments))
    return result


@contextmanager
def _setting(name: str, value: object) -> Iterator[None]:
    previous = getattr(STATE, name)
    try:
        setattr(STATE, name, value)
        yield
    finally:
        setattr(STATE, name, previous)


def no_grad() -> Recording:
    """Record nothing on this thread or task, inside a `with` block or a decorated function, generator or coroutine.

    >>> x = tt.ones((2,)).trace()
    >>> with tt.no_grad():
    ...     y = x * 2
    >>> (x * y).sum().backward()[x].tolist()
    [2.0, 2.0]
    """
    return Recording(False)


def recording(enabled: bool) -> Recording:
    return Recording(enabled)


def differentiating() -> AbstractContextManager[None]:
    return _setting("differentiating", True)


def interpreting(interpreter: Interpreter | None) -> AbstractContextManager[None]:
    return _setting("interpreter", interpreter)


def listening(listener: Callable[[Call, Sequence[Any], Any], None]) -> AbstractContextManager[None]:
    return _setting("listener", listener)


def untraced() -> AbstractContextManager[None]:
    """Run ops at once, even inside `tt.jit`."""
    return interpreting(None)


def is_recording() -> bool:
    return _is_recording()


def is_tracing() -> bool:
    return STATE.interpreter is not None


def assigning(owner: object, name: str) -> None:
    if STATE.interpreter is not None:
        STATE.interpreter.assigning(owner, name)


def observed(owner: object, name: str) -> Any:
    """An attribute that `tt.jit` does not follow unless it is read, and is told of here."""
    value = getattr(owner, name)
    if STATE.interpreter is not None:
        STATE.interpreter.observe(owner, name, value)
    return value


def require_data(op: str) -> None:
    """Raise if ops on this thread are not really being run."""
    if STATE.interpreter is not None:
        STATE.interpreter.forbid(op)
