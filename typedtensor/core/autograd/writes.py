"""In-place writes. All of them pass through here, so that the tape stays true to the values.

A recorded write gives the whole tensor a new node, whose parents are its old node and the value's. Eagerly that is an
`ASSIGN`, whose gradient is worked out in place too, so n small writes cost n and not n times the tensor. In a trace
it is the pure op that stands for the write anyway, and the compiler finds what can be done in place.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, TypeAlias

from typedtensor.core.autograd.places import Index
from typedtensor.core.autograd.tape import WRITES, DeadEnd, Journal, Leaf, Record, Undo
from typedtensor.core.autograd.views import Lineage, current
from typedtensor.core.base import TensorBase, require_tensor, role_of, wrap
from typedtensor.core.dispatch import STATE, apply, no_grad, run_rule
from typedtensor.core.planning import MOST_CALLS
from typedtensor.expr.nodes import UNIFORM, Expr, ExprLike, as_expr, variable
from typedtensor.expr.rewrite import lift_constants, widened
from typedtensor.primitives.addressing.overwrites import Route, Scratch, overwritten, viewed, zeros_view
from typedtensor.primitives.addressing.scattering import INDEX_COPY
from typedtensor.primitives.base import Call, Primitive, RecordedCall
from typedtensor.primitives.fusible.elementwise import CLONE, WHERE
from typedtensor.primitives.fusible.formulas import fixed_formula
from typedtensor.primitives.fusible.updates import update_primitive
from typedtensor.primitives.views import NARROW, Reshape
from typedtensor.runtime import index_errors
from typedtensor.runtime.addresses import Layout, overlap
from typedtensor.runtime.devices import CPU, META, is_writable, placed
from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import bool_
from typedtensor.shapes.rules import host
from typedtensor.shapes.rules.buffers import require_inside

# What a write to all of a tensor makes of its old history. It is dropped; or kept, so that a key which happens to cover
# everything gives a gradient of zero as any other does; or it goes on through the new values.
_Mode: TypeAlias = Literal["replace", "assign", "change"]

_UNRECORDED = (
    "part of a recorded tensor was overwritten under no_grad, so its history is out of date; "
    "make that write outside no_grad, or detach the tensor"
)
_FREED = (
    "a tensor still holds values whose graph an earlier backward freed; "
    "clear it between steps, or detach what is written to it"
)


def require_lasting(op: str, target: TensorBase[Any, Any]) -> None:
    """Raise unless a write to `target` reaches all that it seems to."""
    require_tensor(op, target)
    data = target._data
    strides = getattr(data, "strides", ())
    if 0 in strides and any(size > 1 and not stride for size, stride in zip(target.shape, strides, strict=False)):
        if target.size:
            raise ValueError(f"{op}: cannot write into a broadcast view of shape {show(target.shape)}; clone it first")
    elif not is_writable(data):
        raise ValueError(f"{op}: the tensor's memory is read-only, or it is a broadcast view; clone it first")
    if target._views is not None and Lineage(target).is_copied():
        raise ValueError(
            f"{op}: this tensor comes from a reshape that had to copy, so a write would not reach the tensor that was "
            "reshaped; write to that one, or to a clone() of this one"
        )


def require_writable(op: str, target: TensorBase[Any, Any]) -> None:
    """For an update, which is never recorded."""
    require_lasting(op, target)
    if isinstance(target._node, Record) and role_of(target) is None:
        raise RuntimeError(f"{op}: this tensor is a recorded intermediate; use a detach() or a parameter made from it")


def _about_to_write(targets: Sequence[TensorBase[Any, Any]]) -> None:
    device = targets[0]._spec.device
    if device is not META:
        if STATE.interpreter is None:
            index_errors.raise_any(device)
        WRITES.stamp([WRITES.entry(target._data) for target in targets])


def _plain(tensor: TensorBase[Any, Any], node: Record | Leaf | None = None) -> Any:
    return wrap(tensor._data, tensor._spec.bare, node)


def _apart(source: Any, targets: Sequence[TensorBase[Any, Any]]) -> Any:
    """`source` with its recording dropped, copied if it overlaps a target other than element for element."""
    if not isinstance(source, TensorBase):
        return source
    plain = wrap(source._data, source._spec)
    for target in targets:
        if target._data is not source._data and overlap(target._data, source._data):
            return apply(CLONE, plain)
    return plain


def write(target: TensorBase[Any, Any], source: TensorBase[Any, Any], op: str = "write") -> None:
    """Overwrite `target` with `source`, which has its shape and dtype and may be on another device."""
    require_lasting(op, target)
    require_tensor(op, source)
    host.write(op, target._spec, source._spec)
    _assign(op, target, source.to(target.device))  # type: ignore[attr-defined]


def write_at(target: TensorBase[Any, Any], axis: int, start: Any, source: Any) -> None:
    """Overwrite the range of `target` that starts at `start`, an int or a rank-0 tensor, along an axis."""
    require_lasting("write_at", target)
    run_rule("Tensor.write_at", target, axis, start, source)
    axis = checks.axis_of("write_at", target._spec.shape, axis)
    if hasattr(start, "_spec"):
        if STATE.interpreter is not None or target._spec.device is META:
            _assign("write_at", target, source.to(target.device), at=(axis, start.to(target.device)))
            return
        start = start.item()
        require_inside("write_at", target._spec.shape, axis, start, source.shape[axis])
    write(apply(NARROW, target, params=(axis, start, source.shape[axis])), source, "write_at")


def write_view(op: str, view: TensorBase[Any, Any], values: Any) -> None:
    """Overwrite a view that has passed `require_lasting`, with values that fit it."""
    _assign(op, view, values, mode="assign")


def write_picked(op: str, target: TensorBase[Any, Any], index: Index, values: Any) -> None:
    """Overwrite what `index` picks from `target`, which has no names and has passed `require_lasting`."""
    if STATE.interpreter is None and target._spec.device is CPU and _can_assign(Lineage(target)):
        # The index and the values may lie in the target, and the index may change before the backward pass.
        values = apply(CLONE, values) if overlap(target._data, values._data) else values
        _assign(op, target, values, index._replace(positions=apply(CLONE, index.positions)))
    else:
        overwrite_with(op, target, lambda old: index.scattered(INDEX_COPY, old, values))


def overwrite_with(op: str, target: TensorBase[Any, Any], change: Callable[[Any], Any]) -> None:
    """Write `change(target)`, which keeps some of the old values, over a target that has passed `require_lasting`."""
    is_leaf = Lineage(target).is_leaf()
    _assign(op, target, change(_plain(current(target)) if is_leaf else target), mode="change")


def _can_assign(lineage: Lineage) -> bool:
    """Whether the route leads to a view in a gradient too, which is dense."""
    data = lineage.root._data
    return data.flags.c_contiguous or not any(isinstance(call.primitive, Reshape) for call in lineage.route)


def _assign(
    op: str, target: Any, source: Any, index: Index | None = None, at: Any = None, mode: _Mode = "replace"
) -> None:
    lineage = Lineage(target)
    old, new = current(lineage.root)._node, current(source)._node if STATE.recording else None
    if (old is None and new is None) or lineage.is_leaf():
        if new is not None and role_of(lineage.root) != "parameter":
            raise RuntimeError(
                f"{op}: gradients are filed under this traced tensor, so none could pass through it to the value; "
                "write to a clone() of it, or detach the value"
            )
        _store(target, source, index, at)
        return
    is_whole = index is None and at is None and target.size == lineage.root.size
    is_live = isinstance(old, Record) and old.arrays is not None
    node: Record | Leaf | None
    if not STATE.recording:
        _store(target, source, index, at)
        node = None if is_whole and mode != "change" else old if type(old) is DeadEnd else DeadEnd(_UNRECORDED)
    elif is_whole and not (mode == "assign" and is_live):
        node = new and _store_recorded(lineage, None, source, index, at)
        if new is None:
            _store(target, source, index, at)
    else:
        old = DeadEnd(_FREED) if isinstance(old, Record) and not is_live else old
        node = _store_recorded(lineage, old, source, index, at)
    lineage.rebase(node)


def _store(target: Any, source: Any, index: Index | None, at: Any, journal: Journal | None = None) -> None:
    """Change the values, and note in any `journal` what they were."""
    device = target._spec.device
    if STATE.interpreter is not None:
        with no_grad():
            STATE.interpreter.write(target, source, *([at] if at else []))
    elif device is not META:
        source = _apart(source, [target])
        _about_to_write([target])
        with device.current():
            if journal is not None:
                old = target._data.copy() if index is None else index.read(_plain(target))
                key = ... if index is None else index.key(target.shape)
                journal.undos.append(Undo(WRITES.clock, Layout.of(target._data), key, old))
            if index is None:
                target._data[...] = source._data
            else:
                index.put(_plain(target), source)
    if journal is not None:
        journal.until = WRITES.last_write(target._data)


def _store_recorded(lineage: Lineage, old: Record | Leaf | None, source: Any, index: Index | None, at: Any) -> Any:
    root, route, source = current(lineage.root), lineage.route, current(source)
    has_data = root._spec.device is not META
    journal = WRITES.open_journal(root._data) if has_data else None
    if STATE.interpreter is None and has_data and _can_assign(lineage):
        call = Call(ASSIGN, (root._spec.bare, source._spec.bare), (route, index), root._spec.bare)
        node: Any = Record(call, [old, source._node], [None] * 3)
    else:
        whole = overwritten(apply, _plain(root, old), route, _plain(source, source._node), at)
        whole = whole if at or lineage.tensors[-1].size != root.size else apply(CLONE, whole)
        node = whole._node
    if STATE.interpreter is None:
        _store(lineage.tensors[-1], source, index, at, journal)
    else:
        _store(lineage.root, whole, None, None, journal)
    node.backup = journal
    return node


class _Assign(Primitive[tuple[Route, Index | None]]):
    """An eager write's node on the tape. Its inputs are the tensor before the write, and the values."""

    def shared_gradient(self, step: RecordedCall[tuple[Route, Index | None]], g: Any) -> tuple[Any, Any]:
        """`g` is a `Scratch` if a gradient goes on to the first input."""
        route, index = step.call.params
        whole = g.value if type(g) is Scratch else g
        place = viewed(apply, whole, route)
        part = apply(CLONE, place) if index is None else index.picked(place)
        if index is not None and (stays := index.last_writers(place.shape)) is not None:
            stays = stays.reshape(-1, *[1] * (place.ndim - index.stop))
            part = apply(WHERE, wrap(stays, placed(stays.shape, bool_, CPU)).broadcast_to(part.shape), part, 0)
        if type(g) is Scratch:
            zeros: Any = zeros_view(apply, part._spec)
            if not STATE.recording and STATE.interpreter is None:  # No history depends on a scratch's values.
                _store(place, zeros, index, None)
            elif index is None:
                write(place, zeros, "backward")
            else:
                write_picked("backward", place, index, zeros)
        return g, part

    def gradient(self, step: RecordedCall[tuple[Route, Index | None]], position: int, g: Any) -> Any:
        return g[position]


ASSIGN = _Assign("write", lambda whole, *_: whole)


_Formulas: TypeAlias = tuple[tuple[Expr, ...], tuple[Expr, ...], list[float]]
_remembered: dict[object, _Formulas] = {}


def _formulas(
    function: Callable[..., ExprLike | Sequence[ExprLike]],
    targets: Sequence[TensorBase[Any, Any]],
    operands: Sequence[Any],
) -> _Formulas:
    """An update's results, its variables, and the numbers for the last of those variables."""
    working = widened(variable(0, targets[0]._spec.dtype)).dtype
    inputs = [
        variable(at, x._spec.dtype) if isinstance(x, TensorBase) else variable(at, working.real, UNIFORM)
        for at, x in enumerate((*targets, *operands))
    ]
    results = function(*map(widened, inputs))
    roots = [
        (result if isinstance(result, Expr) else as_expr(result, working)).astype(target._spec.dtype)
        for result, target in zip(results if isinstance(results, Sequence) else [results], targets, strict=True)
    ]
    roots, constants = lift_constants(roots, len(inputs))
    inputs += [variable(at, constant.dtype, UNIFORM) for at, constant in enumerate(constants, len(inputs))]
    return tuple(roots), tuple(inputs), [constant.value for constant in constants]


def update(
    op: str,
    function: Callable[..., ExprLike | Sequence[ExprLike]],
    targets: Sequence[TensorBase[Any, Any]],
    *operands: Any,
    key: Hashable = None,
) -> None:
    """Write formulas over `targets` in one kernel.

    `function` gets an `Expr` for each target and then each operand, and returns one for each target.
    Calls with one `key` promise the same formulas, which are then built only once.
    """
    for target in targets:
        require_writable(op, target)
    if key is None:
        roots, inputs, numbers = _formulas(function, targets, operands)
    else:
        key = (key, *[x._spec.dtype if isinstance(x, TensorBase) else None for x in (*targets, *operands)])
        found = _remembered.get(key)
        if found is None:
            if len(_remembered) >= MOST_CALLS:
                _remembered.clear()
            found = _remembered[key] = _formulas(function, targets, operands)
        roots, inputs, numbers = found
    if STATE.interpreter is not None:
        with no_grad():
            values = [apply(fixed_formula(op, root, inputs), *targets, *operands, *numbers) for root in roots]
            for target, value in zip(targets, values, strict=True):
                write(target, value, op)
        return
    primitive = update_primitive(op, roots, inputs)
    sources = [_apart(operand, targets) for operand in operands]
    _about_to_write(targets)
    apply(primitive, *targets, *sources, *numbers)  # Its result is of bools, so it is not recorded.
