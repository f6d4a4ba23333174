"""`vmap`: a function of one example, over a batch of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar, overload

from typedtensor.core.autograd.paths import bare
from typedtensor.core.autograd.writes import write
from typedtensor.core.base import require_tensor
from typedtensor.core.dispatch import apply
from typedtensor.core.state.tree import Flat, Path, spelt, tree_node_of
from typedtensor.core.tensor import AnyTensor
from typedtensor.primitives.reductions import moved
from typedtensor.shapes import checks, varying
from typedtensor.shapes.axes import is_name
from typedtensor.shapes.rules import transforms as rules
from typedtensor.transforms.batching import is_mapped, run_batched, spread
from typedtensor.transforms.loops import one_by_one
from typedtensor.transforms.signatures import Mapped
from typedtensor.transforms.tracing import Argument, keys_for, revive, trace
from typedtensor.transforms.trees import as_member, flat_tree
from typedtensor.transforms.wrapping import transformed

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _is_axis(axes: object) -> bool:
    return axes is None or is_name(axes) or tree_node_of(type(axes)) is None


def _axis_at(role: str, axes: Any, path: Path) -> Any:
    """The axis of the tensor at `path`. `axes` follows the tree as far as it likes, and then holds for all below."""
    for depth, step in enumerate(path):
        if _is_axis(axes):
            break
        node: Any = tree_node_of(type(axes))
        items, attributes = node.contents(axes)
        if step not in (entries := attributes | items):
            raise ValueError(f"vmap: {role} has no entry for {spelt(path[: depth + 1])}")
        axes = entries[step]
    if not _is_axis(axes):
        raise TypeError(f"vmap: {role}{spelt(path)} is for one tensor, so it must be an axis or None; got {axes!r}")
    return axes


def _require_one_each(role: str, axes: object, values: object, noun: str) -> None:
    if isinstance(axes, tuple | list) and isinstance(values, tuple | list) and len(axes) != len(values):
        raise ValueError(f"vmap: {role} has {len(axes)} entries, for {len(values)} {noun}")


def mapped_call(op: str, f: Callable[..., Any], args: Sequence[Any], in_axes: Any = 0, out_axes: Any = 0) -> Any:
    """`f(*args)` for each example."""
    _require_one_each("in_axes", in_axes, args, "positional arguments")
    # An argument with nothing mapped in it goes in as itself, and the trace captures what it uses of it.
    flats: dict[int, Flat] = {}
    places: list[tuple[int, int]] = []
    axes = []
    for at, argument in enumerate(args):
        if (in_axes[at] if isinstance(in_axes, tuple | list) else in_axes) is None:
            continue
        if hasattr(argument, "__dlpack__"):
            require_tensor(op, argument)
        flat = flat_tree(argument)
        for position, path in enumerate(flat.paths):
            if (axis := _axis_at("in_axes", in_axes, (at, *path))) is not None:
                flats[at] = flat
                places.append((at, position))
                axes.append(axis)
    tensors = [flats[at].leaves[position] for at, position in places]
    size = rules.mapped_size(op, [x._spec for x in tensors], axes)
    axes = [checks.axis_of(op, x._spec.shape, axis) for x, axis in zip(tensors, axes, strict=True)]
    found: list[Flat] = []

    def one(*examples: AnyTensor) -> list[AnyTensor]:
        leaves = {at: list(flat.leaves) for at, flat in flats.items()}
        for (at, position), example in zip(places, examples, strict=True):
            leaves[at][position] = example
        result = f(*(flats[at].structure.unflatten(leaves[at]) if at in flats else x for at, x in enumerate(args)))
        _require_one_each("out_axes", out_axes, result, "results")
        found.append(flat_tree(result))
        return found[0].leaves

    arguments = [
        Argument.like(x, rules.one_example(op, x._spec, axis).shape) for x, axis in zip(tensors, axes, strict=True)
    ]
    closure, count = trace(op, one, arguments), varying.bare(size)
    graph, (result,) = closure.graph, found
    inputs = [*(moved(apply, bare(x), axis, 0) for x, axis in zip(tensors, axes, strict=True)), *closure.captured]
    values = run_batched(graph, [*map(bare, inputs), *keys_for(closure, (count,))], count, one_by_one)

    results, assigned, written = closure.parted(list(zip(values, graph.outputs, strict=True)))
    clashes = [node.spec for at, (x, node) in written.items() if at >= len(tensors) and is_mapped(x, node.spec)]
    for assignment, pairs in zip(closure.assignments, assigned, strict=True):
        if any(is_mapped(x, node.spec) for x, node in pairs):
            assignment.undo()  # No one value is the attribute's. That only matters if the next call would read it.
            clashes += [assignment.old._spec] if assignment.was_read else []
        else:
            revive(assignment.tensors, [x for x, _ in pairs])
    if clashes:
        raise ValueError(
            f"{op}: every example gives its own values to one {clashes[0]} tensor, as batch normalisation does in "
            "training; call eval() on the model, return the values, or write them to a tensor that is mapped too"
        )

    leaves = []
    for (value, node), like, path in zip(results, result.leaves, result.paths, strict=True):
        if (axis := _axis_at("out_axes", out_axes, path)) is None:
            if is_mapped(value, node.spec):
                raise ValueError(f"{op}: out_axes is None for the result{spelt(path)}, which differs between examples")
            leaves.append(as_member(value, like))
        else:
            shape = rules.all_examples(op, like._spec, size, axis).shape
            axis = checks.axis_of(op, like._spec.shape, axis, extra=1)
            leaves.append(as_member(moved(apply, spread(value, node.spec, count), 0, axis), like, shape))
    for at, (value, node) in written.items():
        write(inputs[at], spread(value, node.spec, count) if at < len(tensors) else value, op)
    return result.structure.unflatten(leaves)


def _vmapped(f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], in_axes: Any, out_axes: Any) -> Any:
    return mapped_call("vmap", partial(f, **kwargs), args, in_axes, out_axes)


@overload
def vmap(f: _Function, in_axes: Literal[0] = 0, out_axes: Literal[0] = 0) -> Mapped[_Function]: ...
@overload
def vmap(f: Callable[..., Any], in_axes: object = 0, out_axes: object = 0) -> Callable[..., Any]: ...
def vmap(f: Any, in_axes: Any = 0, out_axes: Any = 0) -> Any:
    """`f` over a new batch dim, as one pass of larger ops. Each example draws its own random numbers.

    `in_axes` says which axis of each positional argument holds the examples: one for all, or a tuple with one for each.
    `None` gives an argument to every example as it is, as keyword arguments are. `out_axes` places the new axis.

    >>> dot = tt.vmap(lambda x, w: (x * w).sum(), in_axes=(0, None))
    >>> dot(tt.tensor([[1, 2], [3, 4]]), tt.tensor([1, 10])).tolist()
    [21, 43]
    """
    return transformed("vmap", _vmapped, f, in_axes, out_axes)
