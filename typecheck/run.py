"""Run a checker over programs, and compare what it reports with what their comments expect.

A line that must be rejected ends in `# error`, or in `# error: part of the message`. It is a failure if such a line
passes, if any other line is reported, or if the plugin reports a line twice.

    python typecheck/run.py [--checker plugin|mypy|pyright|pyrefly] [PATHS]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PLUGIN = "typedtensor.mypy_plugin"
EXPECTED = re.compile(r"\s# error(?:: (.*))?$")

Reports = dict[tuple[Path, int], list[str]]


def _output(command: Sequence[object], folder: Path) -> str:
    # The plugin would otherwise hide a fault of its own.
    environment = {**os.environ, "TYPEDTENSOR_PLUGIN_DEBUG": "1"}
    arguments = [sys.executable, "-m", *map(str, command)]
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode > 1 or (done.returncode and not done.stdout.strip()):
        raise RuntimeError(f"{command[0]} did not finish:\n{done.stdout}{done.stderr}")
    return done.stdout


def configure(folder: Path, plugins: Sequence[str] = (PLUGIN,), is_strict: bool = False) -> None:
    """Write mypy's settings."""
    settings = "strict = True\nallow_redefinition = True\nignore_missing_imports = True"
    # einops mentions these, and where they are installed they take minutes to read.
    unread = "[mypy-torch.*,jax.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True"
    ours = "[typedtensor]\nstrict-shapes = true\n" if is_strict else ""
    (folder / "mypy.ini").write_text(f"[mypy]\n{settings}\nplugins = {', '.join(plugins)}\n{unread}\n{ours}")


def _mypy(arguments: Sequence[object], folder: Path) -> Iterator[tuple[str, int, str]]:
    for line in _output(["mypy", "--output", "json", "--show-traceback", *arguments], folder).splitlines():
        if line and (report := json.loads(line))["severity"] == "error":
            yield report["file"], report["line"], f"{report['message']} [{report['code']}]"


def _pyright(paths: Sequence[Path], folder: Path) -> Iterator[tuple[str, int, str]]:
    (folder / "pyrightconfig.json").write_text('{"reportMissingImports": false}')
    output = _output(["pyright", "--project", folder, "--outputjson", "--pythonpath", sys.executable, *paths], folder)
    for report in json.loads(output[output.index("{") :])["generalDiagnostics"]:
        if report["severity"] == "error":
            yield report["file"], report["range"]["start"]["line"] + 1, report["message"]


def _pyrefly(paths: Sequence[Path], folder: Path) -> Iterator[tuple[str, int, str]]:
    (folder / "pyrefly.toml").write_text("[errors]\nmissing-import = false\n")
    options = ["--config", "pyrefly.toml", "--output-format", "json", "--python-interpreter-path", sys.executable]
    reports: list[Any] = json.loads(_output(["pyrefly", "check", *options, *paths], folder))["errors"]
    for report in reports:
        if report["severity"] == "error":
            yield report["path"], report["line"], report["description"]


def reported(
    paths: Sequence[Path],
    folder: Path,
    checker: str = "plugin",
    beside: Sequence[str] = (),
    flags: Sequence[str] = (),
    is_strict: bool = False,
) -> Reports:
    """The errors on each line. `folder` takes the settings and cache; `beside` names other mypy plugins."""
    paths = [path.resolve() for path in paths]
    if checker in ("plugin", "mypy"):
        configure(folder, [PLUGIN, *beside] if checker == "plugin" else beside, is_strict)
        found = _mypy([*flags, *paths], folder)
    else:
        found = {"pyright": _pyright, "pyrefly": _pyrefly}[checker](paths, folder)
    reports: Reports = defaultdict(list)
    for file, line, message in found:
        reports[(folder / file).resolve(), line].append(message)
    return dict(reports)


def differences(paths: Sequence[Path], reports: Reports, once: bool = True) -> list[str]:
    """Each way in which the reports are not what the files expect. With `once`, a line may have only one."""
    left, found = dict(reports), []
    for path in paths:
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if expected := EXPECTED.search(line):
                messages = left.pop((path.resolve(), number), [])
                if not any((expected[1] or "") in message for message in messages) or (once and len(messages) > 1):
                    found.append(f"{path}:{number}: expected {expected[1] or 'an error'}, got {messages or 'none'}")
    return found + [f"{path}:{number}: unexpected {messages}" for (path, number), messages in left.items()]


def programs(checker: str = "plugin") -> list[Path]:
    """The programs that a checker is held to."""
    folders = ["plain", "plugin"] if checker == "plugin" else ["plain"]
    return [path for folder in folders for path in sorted((HERE / folder).glob("*.py"))]


def strict_programs() -> list[Path]:
    """The programs that the plugin is held to in strict mode."""
    return [path for folder in ("strict", "models") for path in sorted((HERE / folder).glob("*.py"))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checker", choices=["plugin", "mypy", "pyright", "pyrefly"], default="plugin")
    parser.add_argument("--folder", type=Path, help="where to keep the checker's cache")
    parser.add_argument("paths", nargs="*", type=Path, help="programs to check as well as those here")
    given = parser.parse_args()
    paths = [*programs(given.checker), *given.paths]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        found = differences(paths, reported(paths, folder, given.checker), once=given.checker == "plugin")
        if given.checker == "plugin":
            found += differences(strict_programs(), reported(strict_programs(), folder, is_strict=True))
            paths += strict_programs()
    print(*found, f"{given.checker}: {len(found)} differences in {len(paths)} programs", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
