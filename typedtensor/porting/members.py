"""A module's attributes that PyTorch leaves out of its state. Here a module owns all that it holds."""

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.kinds import Kind, innermost
from typedtensor.porting.syntax import Node, literal, method_of, walk


def _bound(target: Node, kind: Kind) -> Iterator[tuple[Node, Kind]]:
    if not isinstance(target, cst.Tuple | cst.List):
        yield target, kind
        return
    is_matched = kind.what == "tuple" and len(kind.parts) == len(target.elements)
    for at, each in enumerate(target.elements):
        yield from _bound(each.value, kind.parts[at] if is_matched else kind.item)


def _assignments(file: File, cls: Node) -> Iterator[tuple[str, Node, Kind]]:
    """Each attribute that a class sets, with the statement and the kind of the value."""
    for node in walk(cls):
        if isinstance(node, cst.Assign | cst.AnnAssign) and node.value:
            targets = [each.target for each in node.targets] if isinstance(node, cst.Assign) else [node.target]
            for target, kind in (pair for each in targets for pair in _bound(each, file.kinds[node.value])):
                if isinstance(target, cst.Attribute) and file.kinds[target.value].node is cls:
                    yield target.attr.value, node, kind


def is_unregistered(file: File, assignment: Node) -> bool:
    """Whether `__init__` gives an attribute a new, plain tensor, which the old checkpoint does not have."""
    function, kinds = file.scope(assignment), file.kinds
    if not (isinstance(function, cst.FunctionDef) and function.name.value == "__init__"):
        return False
    made, name = kinds[assignment.value], assignment.targets[0].target.attr.value
    may_record = any(kinds[each].is_parameter or kinds[each].what == "module" for each in _read(assignment.value))
    is_registered = any(
        method_of(each) == "register_buffer" and each.args and literal(each.args[0].value) == name
        for each in walk(function)
    )
    is_new = not (made.is_shared or isinstance(assignment.value, cst.Attribute | cst.Subscript))
    is_buffer = isinstance(assignment.value, cst.Call) and kinds[assignment.value.func].name == "nn.Buffer"
    return made.is_tensor and is_new and not (may_record or is_registered or is_buffer)


def _read(value: Node) -> Iterator[Node]:
    return (each for each in walk(value) if not (isinstance(each, cst.Name) and each.value == "self"))


def mark_plain_containers(file: File) -> None:
    for cls in filter(file.kinds.is_module, file.kinds.bases):
        by_name = defaultdict(list)
        for name, node, kind in _assignments(file, cls):
            by_name[name].append((node, kind))
        for name, found in by_name.items():
            held, first = file.kinds.member(cls, name), found[0][0]
            if held.what not in ("list", "tuple", "dict") or any(kind.name for _, kind in found):
                continue
            is_made_here = any(file.kinds[each].name == "nn.Parameter" for each in walk(first))
            if (item := innermost(held)).what == "module" or (item.is_parameter and is_made_here):
                what = "parameters" if item.is_parameter else "layers"
                file.mark(first, f"PyTorch did not train or save the {what} in a plain {held.what}, and this does")
