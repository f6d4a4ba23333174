"""Whether an augmented assignment to a value of unknown kind may have changed a tensor that another name has."""

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.kinds import VIEWS
from typedtensor.porting.syntax import LOOPS, Node, method_of, walk


def may_write_through(file: File, node: Node) -> bool:
    target, value = node.target, file.kinds[node.value]
    if file.kinds[target] or value.what in ("str", "list", "tuple", "dict"):
        return False
    if not isinstance(target, cst.Name):  # Its holder sees the new value, and a tensor's element is written.
        return isinstance(target, cst.Attribute) and value.is_tensor
    is_step = value.what == "int" and isinstance(node.operator, cst.AddAssign | cst.SubtractAssign)
    return not (is_step and file.is_read_after(target)) and _has_alias(file, target)  # That one is a counter.


def _has_alias(file: File, name: Node) -> bool:
    """Goes back through a variable's uses, and round its loop, to the assignment that must have bound it."""
    scope, around = file.scope(name), set(file.ancestors(name))
    uses = [each for each in walk(scope) if name.deep_equals(each) and file.scope(each) is scope]
    at, loop = uses.index(name), file.enclosing(name, LOOPS)
    for use in reversed(uses[:at]):
        if not file.is_target(use):
            if _is_handed_over(file, use):
                return True
            continue
        binding = file.enclosing(use, (cst.Assign, cst.For))
        if isinstance(binding, cst.For):
            return True
        if len(binding.targets) > 1 or _is_held(binding.value):
            return True
        if (block := file.parents[file.parents[binding]]) in around:
            loop = loop if loop and block in file.ancestors(loop) else None
            break
    return any(loop in file.ancestors(each) and _is_handed_over(file, each) for each in uses[at + 1 :])


def _is_held(value: Node) -> bool:
    if isinstance(value, cst.Tuple):
        return any(_is_held(each.value) for each in value.elements)
    if method_of(value) in VIEWS:
        return _is_held(value.func.value)
    return isinstance(value, cst.Name | cst.Attribute | cst.Subscript) and getattr(value, "value", "") != "None"


def _is_handed_over(file: File, use: Node) -> bool:
    """Whether the caller gives it, or something else keeps it."""
    match parent := file.parents[use]:
        case cst.Param():
            return parent.name is use
        case cst.Arg():
            return parent.value is use and method_of(file.parents[parent]) in ("append", "insert")
        case cst.Element() | cst.DictElement():
            return not file.is_target(use) and _is_handed_over(file, file.parents[parent])
    return isinstance(parent, cst.Assign | cst.AnnAssign) and parent.value is use
