"""Functions of trees of tensors: `tt.batches`, and the transforms."""

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from typedtensor.evaluator.language import attributes, numbers, operators, sequences
from typedtensor.evaluator.language.natives import native
from typedtensor.evaluator.ops.operands import parameters_of
from typedtensor.evaluator.ops.running import run_rule
from typedtensor.evaluator.state.effects import any_item, unknown_items
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import (
    CONTENTS,
    FAILED,
    LAYER,
    MISSING,
    Choice,
    Dict,
    Instance,
    List,
    Many,
    Opaque,
    Tensor,
    Value,
    equal,
)
from typedtensor.evaluator.values.symbols import Kind, OpenShape, Symbol, any_shape, new_size
from typedtensor.shapes.axes import name_of
from typedtensor.shapes.dims import UNKNOWN, VARYING, show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.polynomials import Polynomial, batch_atoms, same
from typedtensor.shapes.rules import transforms
from typedtensor.shapes.spec import Spec


def tree_map(ev: Machine, change: Callable[..., Value], tree: Value, *others: Value, depth: int = 0) -> Value:
    """A tree like the first, with `change` of each leaf and of what the others have in its place.

    A leaf is a tensor, or a value that is not known. Another tree may end early, and then stands for all below.
    """
    kind = type(tree)

    def at(part: Value, step: Callable[..., Value], key: Value) -> Value:
        rest = (
            step(ev, each, key) if type(each) in (tuple, List, Dict, Instance, Many, Opaque) else each
            for each in others
        )
        return tree_map(ev, change, part, *rest, depth=depth + 1)

    if kind is Choice:
        return ev.each(tree, lambda each: tree_map(ev, change, each, *others, depth=depth))
    if kind is Tensor or kind is Opaque:
        return change(tree, *others)
    if depth > 8 or (kind is Instance and CONTENTS in tree.cells):
        return ev.unknown()
    if kind is List:
        return sequences.new_list(ev, tree_map(ev, change, sequences.items_of(ev, tree), *others, depth=depth))
    if kind is tuple:
        # Another tree need not have what follows the last leaf.
        others = tuple((*x, *[ev.unknown()] * (len(tree) - len(x))) if type(x) is tuple else x for x in others)
        return tuple(at(part, operators.subscript, index) for index, part in enumerate(tree))
    if kind is Many:
        return Many(at(sequences.any_of(ev, tree), operators.subscript, VARYING), tree.length)
    if kind is Dict or (kind is Instance and tree.cls.record != "enum"):
        step = operators.subscript if kind is Dict else attributes.attribute
        parts = sequences.entries(ev, tree)
        names = [name for name in ("weight", "bias") if LAYER in parts]
        parts |= {name: attributes.attribute(ev, tree, name) for name in names}
        cells = {key: at(part, step, key) if sequences.is_key(key) else part for key, part in parts.items()}
        if not all(
            equal(_spec_of(cells[name]), _spec_of(parts[name])) for name in names if type(parts[name]) is Tensor
        ):
            cells[LAYER] = ev.unknown()  # Its rule no longer holds.
        return Dict(ev.birth(), cells) if kind is Dict else Instance(ev.birth(), tree.cls, cells)
    return tree


def _spec_of(value: Value) -> Value:
    return Tensor(value.shape, value.dtype) if type(value) is Tensor else value


def leaves_of(ev: Machine, tree: Value) -> list[Value]:
    found: list[Value] = []
    tree_map(ev, lambda leaf: found.append(leaf) or leaf, ev.joined(tree))  # type: ignore[func-returns-value]
    return found


def _same_rows(*tensors: Spec) -> None:
    shapes = [each.shape for each in tensors]
    if not all(len(shape) and shape[0] == shapes[0][0] for shape in shapes):
        raise ShapeError(f"batches: needs tensors with the same number of rows, got {' and '.join(map(show, shapes))}")


@native("typedtensor.batches", apart=0)
def _batches(
    ev: Machine, /, *data: Value, size: Value, shuffle: Value = True, keep_last: Value = None, **options: Value
) -> Value:
    """Every batch has `size` rows, unless the last is kept."""
    is_whole = keep_last is False or (keep_last is None and shuffle is True)
    rows = numbers.size_of(ev.joined(size)) if is_whole else VARYING

    def cut(leaf: Value) -> Value:
        shape = ev.knowledge.shape(leaf.shape) if type(leaf) is Tensor else None
        if shape is None or shape == ():
            return any_item(ev)
        if type(shape) is tuple:
            return Tensor((rows, *shape[1:]), leaf.dtype)
        return Tensor(
            OpenShape(
                (rows, *shape.first[1:]),
                shape.lead if shape.first else any_shape(ev.birth()).lead,
                shape.last if shape.first else (),
            ),
            leaf.dtype,
        )

    def stacked(leaf: Value) -> Value:
        if type(leaf) is not Tensor:
            return any_item(ev)
        return Tensor(OpenShape((rows,), any_shape(ev.birth()).lead).around(leaf.shape), leaf.dtype)

    batch: Value
    first: Value = ev.joined(data[0]) if len(data) == 1 else None
    if type(first) is Instance and attributes.lookup(first.cls, "__getitem__") is not MISSING:
        item = operators.subscript(ev, first, VARYING)
        if type(item) is Dict:
            batch = Dict(ev.birth(), {key: stacked(ev.joined(each)) for key, each in item.cells.items()})
        else:
            batch = tuple(stacked(ev.joined(each)) for each in item) if type(item) is tuple else stacked(item)
    elif type(first) in (List, Opaque):
        batch = any_item(ev)
    else:
        if type(first) in (Instance, Dict):  # Only the run knows whether a list in a record has a row for each example.
            first = copy.copy(first)
            first.cells = {
                key: any_item(ev) if type(each) in (List, tuple) else each for key, each in first.cells.items()
            }
            data = (first,)
        tensors = tuple(each for each in leaves_of(ev, data) if type(each) is Tensor)
        if tensors and run_rule(ev, "batches", {"tensors": tensors}, _same_rows) is FAILED:
            return FAILED
        batch = tree_map(ev, cut, first if type(first) in (Instance, Dict) else data)
    return sequences.new_list(ev, Many(batch, unknown_items(ev, "batches").count), "view")


def _by_rule(ev: Machine, op: str, rule: Callable[..., Any], *leaves: Value) -> Value:
    """One of the transforms' rules. It has nothing to say of a leaf that is not known."""
    if any(type(each) is Opaque and (each.is_failed or not each.is_tensor) for each in leaves):
        return FAILED if any(each is FAILED for each in leaves) else ev.unknown()
    rule = _with_name(rule, op)
    return run_rule(ev, op, dict(zip(parameters_of(rule).positional, leaves, strict=False)), rule)


_with_name = cache(partial)


@native("evaluator.scalar_result", apart=0)
def _scalar_result(ev: Machine, op: str, result: Value) -> None:
    _by_rule(ev, op, transforms.scalar_result, result)


@native("evaluator.tangents", apart=0)
def _tangents(ev: Machine, primals: Value, tangents: Value) -> Value:
    return tree_map(ev, lambda primal, given: _by_rule(ev, "jvp", transforms.tangent, primal, given), primals, tangents)


@native("evaluator.derivatives", apart=0)
def _derivatives(ev: Machine, results: Value, variables: Value) -> Value:
    def block(result: Value) -> Value:
        return tree_map(
            ev, lambda variable: _by_rule(ev, "jacobian", transforms.derivative, result, variable), variables
        )

    return tree_map(ev, block, results)


@native("typedtensor.tree_map", apart=0)
def _tree_map(ev: Machine, f: Value, tree: Value, /, *others: Value) -> Value:
    def change(*leaves: Value) -> Value:
        return ev.call(f, leaves) if operators.is_tensor(leaves[0]) else ev.unknown()

    return tree_map(ev, change, tree, *others)


def _shared_size(op: str, tensors: Sequence[Spec], axes: Any) -> Spec:
    return Spec((transforms.mapped_size(op, tensors, axes),), UNKNOWN)


@native("evaluator.examples", apart=0)
def _examples(ev: Machine, op: str, tree: Value, axes: Value) -> Value:
    """How many examples a tree holds, and one of them. For `vmap`, that number is a batch dim."""
    pairs: list[tuple[Value, Value]] = []

    def one(leaf: Value, axis: Value) -> Value:
        if axis is None:
            return leaf
        pairs.append((leaf, axis))
        with ev.silenced():
            return _by_rule(ev, op, transforms.one_example, leaf, axis)

    example = tree if axes is None else _along(ev, one, tree, axes)
    known = [pair for pair in pairs if type(pair[0]) is Tensor]
    found = _by_rule(ev, op, _shared_size, *zip(*known, strict=True)) if known else None
    if found is FAILED:
        return FAILED, FAILED
    found = ev.joined(found)
    size = found.shape[0] if type(found) is Tensor and type(found.shape) is tuple else UNKNOWN
    return (as_batch(ev, size) if op == "vmap" else size), example


def _along(ev: Machine, change: Callable[..., Value], tree: Value, axes: Value) -> Value:
    """As `tree_map`, but a part whose axis is `None` is left as it is, and a mapped module's layers are not known."""
    if type(tree) is tuple and type(parts := sequences.items_of(ev, axes) if type(axes) is List else axes) is tuple:
        return tuple(
            each if axis is None else _along(ev, change, each, axis) for each, axis in zip(tree, parts, strict=False)
        )
    return tree_map(ev, change, tree, axes)


def as_batch(ev: Machine, size: Value) -> Value:
    """A batch dim that is known to equal a size. A 1 stays as it is, since a symbol would not stretch."""
    if not isinstance(size, int | Polynomial) or same(size, 1) or batch_atoms(size):
        return size
    made = new_size(str(size), Symbol(Kind.OPEN, numbers.birth_of(size)), name_of(size), is_batch=True)
    ev.knowledge = ev.knowledge.asserting(made, size)
    return made


@native("evaluator.stacked", apart=0)
def _stacked(ev: Machine, op: str, tree: Value, size: Value, axes: Value) -> Value:
    def stack(leaf: Value, axis: Value) -> Value:
        return leaf if axis is None else _by_rule(ev, op, transforms.all_examples, leaf, size, axis)

    return _along(ev, stack, tree, axes)


@native("evaluator.carried", apart=0)
def _carried(ev: Machine, before: Value, after: Value) -> Value:
    def kept(old: Value, new: Value) -> Value:
        return _by_rule(ev, "scan", transforms.carry, old, new) if type(new) is Tensor else old

    return tree_map(ev, kept, before, after)
