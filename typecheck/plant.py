"""Plant size bugs in the programs under models/, and count those that the checker reports.

A bug is one size that is doubled, off by one, or swapped for another of the program's. It counts only if the program
then raises `ShapeError`, and is caught only by a report that is not about a lost shape. A swap needs strict mode.

    python typecheck/plant.py [--bugs N] [--misses]
"""

import argparse
import ast
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import typedtensor as tt

MODELS = sorted(Path(__file__).with_name("models").glob("*.py"))


class Bug(NamedTuple):
    kind: str
    text: str
    description: str


class Score(NamedTuple):
    bugs: list[Bug]
    caught: list[Bug]
    caught_in_strict_mode: list[Bug]
    false_alarms: list[str]
    known: int
    expressions: int


def _sizes(tree: ast.Module) -> Iterator[ast.expr]:
    """Each use, within a call, of a config's field or of a parameter that is an `int`."""
    annotated = [node for node in ast.walk(tree) if isinstance(node, ast.AnnAssign | ast.arg) and node.annotation]
    ints = [node for node in annotated if node.annotation and ast.unparse(node.annotation) == "int"]
    fields = {ast.unparse(node.target) for node in ints if isinstance(node, ast.AnnAssign)}
    parameters = {node.arg for node in ints if isinstance(node, ast.arg)}
    inside = dict.fromkeys(node for call in ast.walk(tree) if isinstance(call, ast.Call) for node in ast.walk(call))
    for node in inside:
        is_field = isinstance(node, ast.Attribute) and node.attr in fields and ast.unparse(node.value).endswith("cfg")
        if isinstance(node, ast.expr) and (is_field or (isinstance(node, ast.Name) and node.id in parameters)):
            yield node


def _raises_shape_error(text: str) -> bool:
    try:
        with tt.use_kernels("numpy"):
            exec(compile(text, "planted", "exec"), {"__name__": "__main__"})
    except tt.ShapeError:
        return True
    except (NameError, IndexError):  # The other size is not in scope, or the bug is about values.
        pass
    return False


def planted(path: Path, count: int) -> list[Bug]:
    text, chooser = path.read_text(encoding="utf-8"), random.Random(path.name)
    assert not _raises_shape_error(text)
    sizes = list(_sizes(ast.parse(text)))
    spellings = sorted(set(map(ast.unparse, sizes)))
    bugs: list[Bug] = []
    for size in chooser.sample(sizes, len(sizes)):
        old, lines = ast.unparse(size), text.splitlines()
        others = [each for each in spellings if each != old and each.rpartition(".")[0] == old.rpartition(".")[0]]
        changes = {"doubled": f"(2 * {old})", "off by one": f"({old} + 1)", "swapped": chooser.choice(others or [old])}
        kind, new = chooser.choice(list(changes.items()))
        line = lines[size.lineno - 1]
        lines[size.lineno - 1] = line[: size.col_offset] + new + line[size.end_col_offset :]
        if len(bugs) < count and _raises_shape_error(changed := "\n".join(lines)):
            bugs.append(Bug(kind, changed, f"{path.name}:{size.lineno}: {lines[size.lineno - 1].strip()}"))
    return bugs


def _check(folder: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "typedtensor", "check", *map(str, arguments)]
    environment = {**os.environ, "TYPEDTENSOR_PLUGIN_DEBUG": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode > 1:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def _reported(folder: Path, names: Sequence[str], *flags: str) -> set[str]:
    reports = map(json.loads, _check(folder, "--output", "json", *flags, *names).splitlines())
    return {Path(each["file"]).name for each in reports if each["severity"] == "error" and each["code"] != "lost-shape"}


def score(folder: Path, bugs_in_each: int) -> Score:
    bugs = {f"bug_{path.stem}_{at}.py": bug for path in MODELS for at, bug in enumerate(planted(path, bugs_in_each))}
    for name, bug in bugs.items():
        (folder / name).write_text(bug.text, encoding="utf-8")
    correct = _check(folder, "--strict-shapes", *MODELS)
    known, expressions = map(int, re.findall(r"Shapes known for (\d+) of (\d+)", correct)[0])
    reported = (_reported(folder, list(bugs), *flags) for flags in ((), ("--strict-shapes",)))
    caught, strictly = ([bugs[name] for name in sorted(names)] for names in reported)
    alarms = [line for line in correct.splitlines() if ": error:" in line]
    return Score(list(bugs.values()), caught, strictly, alarms, known, expressions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bugs", type=int, default=100, help="the most to plant in each program")
    parser.add_argument("--misses", action="store_true", help="list the bugs that strict mode misses")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = score(Path(scratch), given.bugs)
    missed = [bug.description for bug in found.bugs if given.misses and bug not in found.caught_in_strict_mode]
    print(*found.false_alarms, *missed, f"{'':12}{'planted':>8}{'caught':>8}{'strict':>8}", sep="\n")
    for kind in (*sorted({bug.kind for bug in found.bugs}), "all"):
        counts = (sum(kind in (bug.kind, "all") for bug in bugs) for bugs in found[:3])
        print(f"{kind:12}" + "".join(f"{count:8}" for count in counts))
    print(f"Shapes known for {found.known} of {found.expressions} tensor expressions in the correct programs")


if __name__ == "__main__":
    main()
