"""Loading the rules of other packages. Only the modules that hold rules are imported, never the checked program."""

import hashlib
import importlib
import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from mypy.errors import CompileError

from typedtensor import shapes
from typedtensor.mypy_plugin.names import PACKAGE
from typedtensor.mypy_plugin.settings import project_settings

ENTRY_POINTS = "typedtensor.rules"


def load_rules(config_file: str | None) -> str:
    """Register every rule, and give a digest of their source and the plugin's, on which cached results depend."""
    modules = [f"{shapes.__name__}.rules", *(entry.module for entry in entry_points(group=ENTRY_POINTS))]
    settings = project_settings(config_file)
    home = [str(settings.folder)] if settings.folder else []
    sources = {*Path(shapes.__file__).parent.rglob("*.py"), *Path(__file__).parent.rglob("*.py")}
    sys.path[:0] = home
    try:
        for name in (*modules, *settings.rules):
            try:
                sources |= _files_of(name)
            except Exception as error:
                raise CompileError([f"{PACKAGE}: error: cannot load the rules in {name}: {error!r}"]) from error
    finally:
        del sys.path[: len(home)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources) if path.is_file())).hexdigest()


@cache
def _files_of(name: str) -> set[Path]:
    """Import a module, and give its file with those of the modules that it brings in."""
    before = set(sys.modules)
    importlib.import_module(name)
    given = sys.stdlib_module_names | {PACKAGE}
    brought = {each for each in sys.modules.keys() - before if each.partition(".")[0] not in given}
    files = (getattr(sys.modules[each], "__file__", None) or "" for each in (name, *brought))
    return {Path(file) for file in files if file.endswith(".py")}
