"""`x = f(x)`, where the new shape is partly `Any`.

mypy keeps a rebound variable's types as one union, and reads the variable as each member that overlaps its last value.
`Any` overlaps every shape, so the shapes that the variable no longer has would come back.
"""

from mypy import nodes
from mypy.types import Instance, ProperType, Type

from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.statements import assignments_in, current_block
from typedtensor.mypy_plugin.type_trees import ANY, is_tensor, is_vague, rewritten


def forget_shapes(checker: Checker, call: nodes.Context, result: Type) -> None:
    """Drop the old shapes of the variables that `result` is about to be assigned to."""
    if not (checker.options.allow_redefinition and is_vague(result)):
        return
    for variable in assignments_in(current_block(checker)).targets.get(call, ()):
        if variable.type and (variable.is_inferred or variable.is_argument):
            variable.type = rewritten(variable.type, _open)


def _open(part: ProperType) -> Type | None:
    if not isinstance(part, Instance):
        return None
    return part.copy_modified(args=[ANY, ANY]) if is_tensor(part) else part
