"""Loading the rules of other packages. Only the modules that hold rules are imported, never the checked program."""

import configparser
import hashlib
import importlib
import sys
import tomllib
from importlib.metadata import entry_points
from pathlib import Path

from mypy.errors import CompileError

from typedtensor import shapes
from typedtensor.mypy_plugin.names import PACKAGE

ENTRY_POINTS = "typedtensor.rules"


def load_rules(config_file: str | None) -> str:
    """Register every rule, and give a digest of their source and the plugin's, on which cached results depend."""
    modules = [f"{shapes.__name__}.rules", *(entry.module for entry in entry_points(group=ENTRY_POINTS))]
    home = [str(Path(config_file).resolve().parent)] if config_file else []
    sources = {*Path(shapes.__file__).parent.rglob("*.py"), *Path(__file__).parent.glob("*.py")}
    sys.path[:0] = home
    try:
        for name in (*modules, *_configured(config_file)):
            try:
                sources.add(Path(importlib.import_module(name).__file__ or ""))
            except Exception as error:
                raise CompileError([f"{PACKAGE}: error: cannot load the rules in {name}: {error!r}"]) from error
    finally:
        del sys.path[: len(home)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources) if path.is_file())).hexdigest()


def _configured(config_file: str | None) -> list[str]:
    """The modules that mypy's configuration file lists as `rules`, in a section of ours."""
    if config_file is None:
        return []
    text = Path(config_file).read_text(encoding="utf-8-sig")
    if config_file.endswith(".toml"):
        listed = tomllib.loads(text).get("tool", {}).get(PACKAGE, {}).get("rules", [])
    else:
        parser = configparser.RawConfigParser()
        parser.read_string(text)
        listed = parser.get(PACKAGE, "rules", fallback="")
    return listed.replace(",", " ").split() if isinstance(listed, str) else list(listed)
