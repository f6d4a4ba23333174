"""In-place writes. All of them pass through here, so that a pending backward pass can tell."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from typedtensor.core.autograd.tape import WRITES, Record
from typedtensor.core.base import TensorBase, require_tensor, wrap
from typedtensor.core.dispatch import STATE, apply, no_grad, run_rule
from typedtensor.core.planning import MOST_CALLS
from typedtensor.expr.nodes import UNIFORM, Expr, ExprLike, as_expr, variable
from typedtensor.expr.rewrite import lift_constants, widened
from typedtensor.primitives.elementwise import CLONE
from typedtensor.primitives.formulas import fixed_formula
from typedtensor.primitives.updates import update_primitive
from typedtensor.primitives.views import NARROW
from typedtensor.runtime import index_errors
from typedtensor.runtime.addresses import overlap
from typedtensor.runtime.devices import META, is_writable
from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.rules import host
from typedtensor.shapes.rules.buffers import require_inside


def require_writable(op: str, target: TensorBase[Any, Any]) -> None:
    require_tensor(op, target)
    if isinstance(target._node, Record):
        raise RuntimeError(
            f"{op}: this tensor is a recorded intermediate, and writes are never recorded; "
            "write to a detach() or clone made under tt.no_grad(), or compute a new tensor"
        )
    data = target._data
    if any(size > 1 and not stride for size, stride in zip(target.shape, getattr(data, "strides", ()), strict=False)):
        if target.size:
            raise ValueError(f"{op}: cannot write into a broadcast view of shape {show(target.shape)}; clone it first")
    elif not is_writable(data):
        raise ValueError(f"{op}: the tensor's memory is read-only, or it is a broadcast view; clone it first")


def _about_to_write(targets: Sequence[TensorBase[Any, Any]]) -> None:
    device = targets[0]._spec.device
    if device is not META:
        if STATE.interpreter is None:
            index_errors.raise_any(device)
        WRITES.stamp([WRITES.entry(target._data) for target in targets])


def _apart(source: Any, targets: Sequence[TensorBase[Any, Any]]) -> Any:
    """`source` with its recording dropped, copied if it overlaps a target other than element for element."""
    if not isinstance(source, TensorBase):
        return source
    plain = wrap(source._data, source._spec)
    overlaps = any(target._data is not source._data and overlap(target._data, source._data) for target in targets)
    return apply(CLONE, plain) if overlaps else plain


def write(target: TensorBase[Any, Any], source: TensorBase[Any, Any], op: str = "write") -> None:
    """Overwrite `target` with `source`, which has its shape and dtype and may be on another device."""
    require_writable(op, target)
    require_tensor(op, source)
    host.write(op, target._spec, source._spec)
    device = target._spec.device
    if STATE.interpreter is None and device is META:
        return
    interpreter = STATE.interpreter
    with no_grad():
        moved = source.to(target.device)  # type: ignore[attr-defined]
    if interpreter is not None:
        interpreter.write(target, moved)
        return
    moved = _apart(moved, [target])
    _about_to_write([target])
    with device.current():
        target._data[...] = moved._data


def write_at(target: TensorBase[Any, Any], axis: int, start: Any, source: Any) -> None:
    """Overwrite the range of `target` that starts at `start`, an int or a rank-0 tensor, along an axis."""
    require_writable("write_at", target)
    run_rule("Tensor.write_at", target, axis, start, source)
    axis = checks.axis_of("write_at", target._spec.shape, axis)
    if hasattr(start, "_spec"):
        with no_grad():
            if STATE.interpreter is not None:
                moved, start = (each.to(target.device) for each in (source, start))
                STATE.interpreter.write(target, moved, (axis, start))
                return
        if target._spec.device is META:
            return
        start = start.item()
        require_inside("write_at", target._spec.shape, axis, start, source.shape[axis])
    with no_grad():
        write(apply(NARROW, target, params=(axis, start, source.shape[axis])), source, "write_at")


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
        variable(at, x._spec.dtype) if isinstance(x, TensorBase) else variable(at, working, UNIFORM)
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
    with no_grad():
        if STATE.interpreter is not None:
            values = [apply(fixed_formula(op, root, inputs), *targets, *operands, *numbers) for root in roots]
            for target, value in zip(targets, values, strict=True):
                write(target, value, op)
            return
        primitive = update_primitive(op, roots, tuple([node.dtype for node in inputs]))
        sources = [_apart(operand, targets) for operand in operands]
        _about_to_write(targets)
        apply(primitive, *targets, *sources, *numbers)
