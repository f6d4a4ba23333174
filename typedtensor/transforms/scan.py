"""`scan`: a loop whose body is traced once."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, TypeVar, TypeVarTuple, overload

from typedtensor.core.autograd.paths import bare
from typedtensor.core.autograd.tape import WRITES
from typedtensor.core.autograd.writes import write
from typedtensor.core.dispatch import is_recording, is_tracing
from typedtensor.core.ops.functions import stack
from typedtensor.core.ops.random import keys_from
from typedtensor.core.state.tree import Flat, flatten, is_owned, spelt
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.primitives.random import bits_at
from typedtensor.runtime.devices import DeviceError
from typedtensor.shapes.aliases import Dim
from typedtensor.shapes.dtypes import Inexact
from typedtensor.shapes.rules import transforms as rules
from typedtensor.shapes.varying import bare as bare_size
from typedtensor.transforms.loops import looped
from typedtensor.transforms.stepping import Stepping
from typedtensor.transforms.tracing import Argument, keys_for, trace
from typedtensor.transforms.trees import as_member, flat_tree, leaves_like
from typedtensor.transforms.wrapping import require_function

_Carry = TypeVar("_Carry")
_T = TypeVar("_T", bound=Dim)
_X = TypeVarTuple("_X")
_Y = TypeVarTuple("_Y")
_E = TypeVar("_E")
_F = TypeVar("_F")


def _numbers(tree: object) -> dict[Any, object]:
    flat = flatten(tree, lambda value: isinstance(value, int | float | str))
    return dict(zip(flat.paths, flat.leaves, strict=True))


def _step(f: Callable[..., Any], carry: Flat, leaves: Sequence[AnyTensor], x: object) -> tuple[list[AnyTensor], Flat]:
    """The next carry's tensors, and the step's output."""
    before = carry.structure.unflatten(leaves)
    result = f(before, x)
    if not isinstance(result, tuple) or len(result) != 2:
        got = f"a tuple of {len(result)}" if isinstance(result, tuple) else f"a {type(result).__name__}"
        raise TypeError(f"scan: the function must give (carry, y), where y may be None; got {got}")
    after = flat_tree(result[0])
    if after.structure != carry.structure:
        after = Flat(leaves_like("scan", carry, result[0], ("init", "the next carry")), carry.structure)
        old, new = _numbers(carry.structure.unflatten(leaves)), _numbers(result[0])
        for path in old.keys() & new.keys():
            if old[path] != new[path]:
                raise TypeError(
                    f"scan: only tensors are carried, but a step turns init{spelt(path)} from {old[path]!r} into "
                    f"{new[path]!r}; make it a tensor"
                )
    for at, (first, second) in enumerate(zip(carry.leaves, after.leaves, strict=True)):
        if first._spec is not second._spec:
            where = spelt(carry.paths[at])
            rules.carry("scan", first._spec, second._spec, where)
            if first.device != second.device:
                raise DeviceError(f'scan: a step moves the carry{where} from "{first.device}" to "{second.device}"')
    return after.leaves, flat_tree(result[1])


def _step_by_step(f: Callable[..., Any], carry: Flat, xs: Flat, length: int) -> tuple[Any, Any]:
    """The plain loop. It draws the numbers that the traced one does."""
    leaves, rows, first, base = carry.leaves, [], None, list[int]()

    def key(positions: Iterator[int], next_key: Callable[[], int]) -> int:
        base[:] = base or [next_key()]
        return bits_at(base[0], next(positions))

    for turn in range(length):
        clock = WRITES.clock
        with keys_from(partial(key, count(turn, length))):
            leaves, y = _step(f, carry, leaves, xs.structure.unflatten([_row(x, turn) for x in xs.leaves]))
        if WRITES.clock != clock:  # The next step may write to what this one gave.
            y = y._replace(leaves=[as_member(x.clone(), x) for x in y.leaves])
        first = first or y
        is_alike = y.structure == first.structure
        rows.append(
            y.leaves if is_alike else leaves_like("scan", first, y.structure.unflatten(y.leaves), ("y", "a later y"))
        )
    assert first is not None
    ys = [_stacked(stack(column), column[0], length) for column in zip(*rows, strict=True)]
    return carry.structure.unflatten(leaves), first.structure.unflatten(ys)


def _row(x: AnyTensor, turn: int) -> AnyTensor:
    row = x[turn]
    return as_member(row, x, row._spec.shape) if x._identity is not None else row


def _stacked(value: AnyTensor, like: AnyTensor, length: int) -> AnyTensor:
    return as_member(value, like, rules.all_examples("scan", like._spec, length, 0).shape)


def _traced(f: Callable[..., Any], carry: Flat, xs: Flat, length: int) -> tuple[Any, Any]:
    carries, found = len(carry.leaves), list[Flat]()

    def body(*inputs: AnyTensor) -> list[AnyTensor]:
        leaves, y = _step(f, carry, inputs[:carries], xs.structure.unflatten(inputs[carries:]))
        found.append(y)
        return [*leaves, *y.leaves]

    # A carry may come to record at a later step.
    arguments = [
        Argument(x._spec, records=True) if is_recording() and _may_record(x) else Argument.like(x) for x in carry.leaves
    ]
    for x in xs.leaves:
        arguments.append(Argument.like(x, x._spec.shape[1:]))
    closure = trace("scan", body, arguments)
    graph, (y,) = closure.graph, found
    tensors = [*carry.leaves, *xs.leaves, *closure.captured]
    for assignment in closure.assignments:
        assignment.undo()
    if carried_on := [each for each in closure.assignments if each.was_read]:
        owner, name, *_ = carried_on[0]
        raise ValueError(
            f"scan: a step replaces {type(owner).__name__}.{name}, which a traced step cannot pass on to the next; "
            "write to that tensor, or put it in the carry"
        )
    operands = [bare(x).clone() if at in closure.written else bare(x) for at, x in enumerate(tensors)]
    operands += keys_for(closure, (length,))

    # What a step writes is carried to the next, or if it is a slice, stacked. It is written when the loop is over.
    results, _, written = closure.parted(graph.outputs)
    for at, value in written.items():
        if at < carries and value is not graph.outputs[at]:
            raise ValueError(
                f"scan: the function writes to the carry{spelt(carry.paths[at])} and then gives another tensor in its "
                "place; write to a clone"
            )
    carried = [*range(carries), *(at for at in written if at >= len(arguments))]
    sliced = [at for at in written if at not in carried]
    order = [*carried, *(at for at in range(len(operands)) if at not in carried)]
    outputs = [*graph.outputs[:carries], *(written[at] for at in (*carried[carries:], *sliced))]
    graph = graph._replace(inputs=[graph.inputs[at] for at in order], outputs=[*outputs, *results[carries:]])
    values = looped(Stepping(graph, len(carried), bare_size(length), False), [operands[at] for at in order])
    for at, value in zip([*carried, *sliced], values, strict=False):
        if at in written:
            write(bare(tensors[at]), value, "scan")
    last = [
        x if at in written else as_member(value, like)
        for at, (x, value, like) in enumerate(zip(carry.leaves, values, closure.results, strict=False))
    ]
    ys = [_stacked(value, like, length) for value, like in zip(values[len(outputs) :], y.leaves, strict=True)]
    return carry.structure.unflatten(last), y.structure.unflatten(ys)


def _may_record(x: AnyTensor) -> bool:
    return issubclass(x._spec.dtype, Inexact) and not is_owned(x)


@overload
def scan(
    f: Callable[[_Carry, Tensor[tuple[*_X], _E]], tuple[_Carry, Tensor[tuple[*_Y], _F]]],
    init: _Carry,
    xs: Tensor[tuple[_T, *_X], _E],
) -> tuple[_Carry, Tensor[tuple[_T, *_Y], _F]]: ...
@overload
def scan(f: Callable[[_Carry, Any], tuple[_Carry, Any]], init: _Carry, xs: object) -> tuple[_Carry, Any]: ...
def scan(f: Any, init: Any, xs: Any) -> Any:
    """The last carry and the stacked `y`s of `carry, y = f(carry, x)`, for each `x` along the first axis of `xs`.

    Each of the three may be a tree, and `y` may be `None`. The carry must keep its shapes and dtypes.
    Under `tt.jit` the body is compiled once, however many steps there are.

    >>> total, running = tt.scan(lambda total, x: (total + x, total + x), tt.tensor(0), tt.arange(4))
    >>> total.item(), running.tolist()
    (6, [0, 1, 3, 6])
    """
    require_function("scan", f)
    carry, inputs = flat_tree(init), flat_tree(xs)
    length = rules.mapped_size("scan", [x._spec for x in inputs.leaves], [0] * len(inputs.leaves))
    return (_traced if is_tracing() or not length else _step_by_step)(f, carry, inputs, length)
