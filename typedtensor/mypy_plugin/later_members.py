"""Methods that a base class gained, or widened, after subclasses of it had been written.

Such a subclass may use the name in its own way. It still runs as it did, so its override is no error.
"""

from mypy import nodes
from mypy.plugin import ClassDefContext

_LATER = {
    "typedtensor.nn.module.Module": {"astype", "store_as", "load_state_dict"},
    "typedtensor.optim.optimizer.Optimizer": {"update", "factors"},
}
_EXCUSED = ["override", "explicit-override", "unused-ignore"]


def later_members(base: nodes.TypeInfo) -> set[str]:
    if base.fullname in _LATER and "update" in base.names:
        return set()  # Whoever derives straight from `Optimizer` means to define its methods.
    return {name for each in base.mro for name in _LATER.get(each.fullname, ())}


def excuse_overrides(names: set[str], hook: ClassDefContext) -> None:
    ignored = hook.api.modules[hook.api.cur_mod_id].ignored_lines
    for statement in hook.cls.defs.body:
        function = statement.func if isinstance(statement, nodes.Decorator) else statement
        if isinstance(function, nodes.FuncDef) and function.name in names:
            last = max([function.line, *(argument.line for argument in function.arguments)])
            for line in range(statement.line, last + 1):
                ignored.setdefault(line, _EXCUSED)
