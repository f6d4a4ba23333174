"""Modules that a release's pickles name, and that have since moved. Each old name imports as the new module."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "backends": "runtime",
    "backends.devices": "runtime.devices",
    "batching": "data",
    "core.backward": "core.autograd.backward",
    "core.einsum": "core.ops.einsum",
    "core.functions": "core.ops.functions",
    "core.makers": "core.ops.makers",
    "core.random": "core.ops.random",
    "core.sparse": "core.ops.sparse",
    "core.state_dicts": "core.state.state_dicts",
}
_PREFIX = "typedtensor."


class MovedModules:
    """The last finder on `sys.meta_path`, so it is asked only for a module that does not exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """The default will do."""

    def exec_module(self, module: ModuleType) -> None:
        new = import_module(_PREFIX + MOVED[module.__name__.removeprefix(_PREFIX)])
        vars(module)["__getattr__"] = lambda name: getattr(new, name)


def install() -> None:
    sys.meta_path.append(MovedModules())
