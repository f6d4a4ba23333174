"""`typedtensor port`."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from typedtensor.porting.source import port

_NOT_THE_PROJECTS = {"site-packages", "node_modules", "__pycache__"}


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, files in os.walk(path):
        own = (name for name in folders if not name.startswith(".") and name not in _NOT_THE_PROJECTS)
        folders[:] = sorted(name for name in own if not Path(folder, name, "pyvenv.cfg").exists())
        found = (Path(folder, name) for name in sorted(files) if name.endswith(".py"))
        yield from (each for each in found if not each.is_symlink())  # It may lead out of the folder.


def _replace(path: Path, source: bytes) -> None:
    """Whole or not at all."""
    path = path.resolve()
    if not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):  # Root has access to any file.
        raise PermissionError(0, "it is read-only")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".port") as folder:
        new = Path(folder, path.name)
        new.write_bytes(source)
        shutil.copymode(path, new)
        new.replace(path)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def port_paths(paths: Sequence[Path], write: bool) -> int:
    """The status is 2 if a file could not be ported, and otherwise 0, with marks or without."""
    if not write and (len(paths) > 1 or paths[0].is_dir()):
        print("typedtensor port: it prints one file; for more, or for a folder, pass --write", file=sys.stderr)
        return 2
    changed = marks = failed = 0
    for path in (file for each in paths for file in _files(each)):
        try:
            if path.suffix == ".ipynb":
                raise ValueError("it is a notebook; export it as a script first")
            source = path.read_bytes()
            ported = port(source)
            if not write:
                sys.stdout.buffer.write(ported.source)
            elif ported.source != source:
                _replace(path, ported.source)
        except BrokenPipeError:
            raise
        except Exception as error:  # One file that fails must not leave a folder half done.
            line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
            cause = getattr(error, "msg", None) or getattr(error, "strerror", None) or error
            print(f"{path}{line}: error: left as it was: {cause}", file=sys.stderr)
            failed += 1
            continue
        changed, marks = changed + (ported.source != source), marks + len(ported.marks)
        for number, reason in ported.marks:
            print(f"{path}:{number}: {reason}", file=sys.stderr)
    failures = f"; {_count(failed, 'file')} failed" * bool(failed)
    print(f"Ported {_count(changed, 'file')}, with {_count(marks, 'mark')} to look at{failures}", file=sys.stderr)
    return 2 if failed else 0
