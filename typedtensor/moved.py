"""Where the things that pickles name are now. Whoever moves one of them edits this file, and no other."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# Names that pickles hold, other than those of public classes. None may ever go.
STORED = {
    "Tensor": "core.state.parameters:restore_tensor",
    "dtype": "shapes.dtypes:dtype_named",
    "function": "pickling:find",
    "named size": "shapes.axes:Named",
    "nn.BATCH": "nn.nets:_Batch",
    "nn.Net.add_square_loss": "nn.nets:_SquareLoss",
    "nn.Net.map": "nn.nets:_Function",
    "nn.Net.then": "nn.nets:_Chain",
    "nn.Net.using": "nn.nets:_Using",
    "window": "shapes.rules.windows:Window",
    # Release 0.1.0 named private paths. These have left modules that still exist.
    "core.methods.conversion:_restore": "core.state.parameters:restore_tensor",
    "core.state.unloaded:_restore": "core.state.parameters:restore_unloaded",
}
# Its modules that have moved whole. Each old name imports as the new module.
MOVED = {
    "backends": "runtime",
    "backends.devices": "runtime.devices",
    "backends.precision": "runtime.precision",
    "backends.settings": "runtime.settings",
    "batching": "data",
    "core.backward": "core.autograd.backward",
    "core.einsum": "core.ops.einsum",
    "core.functions": "core.ops.functions",
    "core.makers": "core.ops.makers",
    "core.random": "core.ops.random",
    "core.sparse": "core.ops.sparse",
    "core.state_dicts": "core.state.state_dicts",
    "core.unloaded": "core.state.unloaded",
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


def moved_from(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that something has left."""

    def find(name: str) -> Any:
        place = STORED.get(f"{module.removeprefix(_PREFIX)}:{name}")
        if place is None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return resolve_name(_PREFIX + place)

    return find


def install() -> None:
    sys.meta_path.append(MovedModules())
