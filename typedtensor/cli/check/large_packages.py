"""Keeping mypy out of large packages that a project only reaches through others, as huggingface_hub reaches PyTorch."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import resolve_name
from itertools import accumulate
from pathlib import Path

from mypy.build import BuildResult, default_data_dir
from mypy.modulefinder import BuildSource, FindModuleCache, compute_search_paths
from mypy.options import Options

from typedtensor.evaluator.reports import is_installed

# mypy reads some 30 modules a second.
LARGE_PACKAGE_MODULES = 300
# Our own signatures are written in these.
_ALWAYS_READ = {"typedtensor", "numpy"}
# The errors that a program can draw only because a type became `Any`. In JSON, quotes come with a backslash.
_CAUSED_BY_ANY = re.compile(r'Returning Any|"Any\\?"|Unused \\?"type: ignore|Untyped decorator|Need type annotation')


def unused_large_packages(sources: Sequence[BuildSource], options: Options) -> list[str]:
    """The large installed packages that the project neither imports nor has a `follow_imports` setting for."""
    paths = compute_search_paths(list(sources), options, default_data_dir())
    try:
        named = set(_imported_names(sources, FindModuleCache(paths, None, options)))
    except (OSError, SyntaxError, ValueError, ImportError):  # mypy will say what is wrong, if anything is.
        return []
    configured = {key.partition(".")[0] for key, own in options.per_module_options.items() if "follow_imports" in own}
    if "*" in configured:
        return []
    # mypy reads only the packages that are marked as typed.
    typed = {mark.parent for folder in paths.package_path for mark in Path(folder).glob("*/py.typed")}
    wanted = named | configured | _ALWAYS_READ
    return sorted(package.name for package in typed if package.name not in wanted and _is_large(package))


def without(packages: Iterable[str], options: Options) -> Options:
    """A copy of `options`, changed so that whatever comes from `packages` is `Any`."""
    skip = {"follow_imports": "skip", "follow_imports_for_stubs": True}
    overrides = {f"{name}.*": options.per_module_options.get(f"{name}.*", {}) | skip for name in packages}
    return Options().apply_changes(options.snapshot() | {"per_module_options": options.per_module_options | overrides})


def may_have_mattered(skipped: Sequence[str], result: BuildResult) -> bool:
    """Whether one of the errors in `result` might go away if the `skipped` packages were read."""
    reached = (name.partition(".")[0] for state in result.graph.values() for name in state.suppressed)
    errors = (message for message in result.errors if "error" in message)
    return any(map(_CAUSED_BY_ANY.search, errors)) and not set(skipped).isdisjoint(reached)


def _imported_names(sources: Sequence[BuildSource], finder: FindModuleCache) -> Iterator[str]:
    """Each word of each import in `sources` and the project's files that they reach: `safetensors.torch` gives two."""
    waiting = [(source.module, source.path, source.text) for source in sources]
    seen = {source.module for source in sources}
    while waiting:
        module, path, text = waiting.pop()
        tree = ast.parse(text if text is not None else Path(path or "").read_bytes())
        package = module if Path(path or "").stem == "__init__" else module.rpartition(".")[0]
        for name in (module, *_imports(tree, package)):
            yield from name.split(".")
            for reached in accumulate(name.split("."), "{}.{}".format):
                if reached in seen or reached.partition(".")[0] in _ALWAYS_READ:
                    continue
                seen.add(reached)
                found = finder.find_module(reached, fast_path=True)
                if isinstance(found, str) and os.path.isfile(found) and not is_installed(Path(found)):
                    waiting.append((reached, found, None))


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _is_large(package: Path) -> bool:
    counts = (sum(name.endswith((".py", ".pyi")) for name in files) for _, _, files in os.walk(package))
    return any(total >= LARGE_PACKAGE_MODULES for total in accumulate(counts))
