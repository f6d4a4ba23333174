"""Model files of installed packages, with the helpers that they import, laid out as a package that can be ported.

Neither package is imported: torchvision's compiled part need not match this PyTorch. What a model file imports for
downloads, registries, logging and initial weights gets a stand-in.
Its layers are the package's own, and are ported with it.
"""

import ast
import os
import sys
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from importlib.util import resolve_name
from pathlib import Path

STAND_INS = ("torchvision.transforms", "torchvision.utils", "torchvision.models._", "timm.data", "timm.models._")
STAND_INS += ("timm.layers.create_", "timm.layers.weight_init")
STAND_IN = '''
from typing import Any


class _Inert(type):
    """As a decorator it changes nothing, and anything else gives itself."""

    def __call__(cls, *arguments, **named):
        is_decorating = len(arguments) == 1 and type(arguments[0]).__name__ == "function"
        return arguments[0] if is_decorating else cls

    def __getattr__(cls, name):
        return cls


def get_act_layer(layer):
    return layer


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Inert(name, (), {})
'''
REAL = {"torchvision.models._utils": "_make_divisible"}


def installed(module):
    path = Path(os.environ["PORTED_PACKAGES"], *module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def imports_of(module):
    package = module if installed(module).name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.parse(installed(module).read_bytes()).body:
        if isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            if origin.partition(".")[0] == module.partition(".")[0]:
                yield origin, [each.name for each in node.names]


def supply(folder, module, names=()):
    """Put a module in `folder`. Of a package, only what leads to `names`."""
    source = installed(module)
    path = folder / source.relative_to(os.environ["PORTED_PACKAGES"])
    path.parent.mkdir(parents=True, exist_ok=True)
    for parent in path.relative_to(folder).parents[:-1]:
        (folder / parent / "__init__.py").touch()
    if module.startswith(STAND_INS):
        real = (each for each in ast.parse(source.read_bytes()).body if getattr(each, "name", 0) == REAL.get(module))
        path.write_text("from __future__ import annotations" + STAND_IN + "".join(map(ast.unparse, real)))
    elif source.name == "__init__.py":
        for origin, offered in imports_of(module):
            if wanted := sorted(set(offered) & set(names)):
                path.write_text(f"{path.read_text()}from {origin} import {', '.join(wanted)}\n")
                supply(folder, origin, wanted)
    elif not path.exists():
        path.write_bytes(source.read_bytes())
        for origin, wanted in imports_of(module):
            supply(folder, origin, wanted)
    return path


@contextmanager
def importing_from(folder):
    def is_theirs(name):
        return name.partition(".")[0] in ("timm", "torchvision")

    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if is_theirs(name)}
    sys.path.insert(0, str(folder))
    invalidate_caches()
    try:
        yield import_module
    finally:
        sys.path.remove(str(folder))
        for name in list(filter(is_theirs, sys.modules)):
            del sys.modules[name]
        sys.modules.update(hidden)
