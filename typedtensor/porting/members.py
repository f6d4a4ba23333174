"""A module's attributes that PyTorch leaves out of its state. Here a module owns all that it holds."""

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.syntax import Node, literal, method_of, walk


def _assignments(file: File, cls: Node) -> Iterator[tuple[str, Node]]:
    for node in walk(cls):
        match node:
            case cst.Assign(targets=[cst.AssignTarget(cst.Attribute(owner, name))]) if file.kinds[owner].node is cls:
                yield name.value, node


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
        for name, node in _assignments(file, cls):
            by_name[name].append(node)
        for name, nodes in by_name.items():
            held = file.kinds.member(cls, name)
            is_plain = not any(file.kinds[each.value].name for each in nodes)
            if is_plain and held.what in ("list", "tuple", "dict") and held.item.what == "module":
                file.mark(nodes[0], f"PyTorch did not train or save the layers in a plain {held.what}, and this does")
