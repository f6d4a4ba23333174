"""One verdict cold, warm, in parallel, under the daemon and in an editor, with edits to bodies in between."""

import ast
import json
import re
import subprocess
import sys

import pytest

from typecheck import run
from typedtensor.cli.inspection import Inspector
from typedtensor.mypy_plugin.findings.codes import CODES

pytestmark = pytest.mark.slow

# The real package mentions PyTorch, which the daemon would read after an edit whatever `follow_imports` says.
EINOPS = """\
from typing import Any, TypeVar
X = TypeVar("X")
def rearrange(tensor: X | list[X], pattern: str, **axes_lengths: int) -> X: ...
def repeat(tensor: X | list[X], pattern: str, **axes_lengths: int) -> X: ...
def reduce(tensor: X | list[X], pattern: str, reduction: str, **axes_lengths: int) -> X: ...
def einsum(*tensors_and_pattern: Any) -> Any: ...
"""


def split(path):
    """A program as two modules with its lines where they were. The second has the functions that nothing else names."""
    text = path.read_text(encoding="utf-8")
    tree, lines = ast.parse(text), text.splitlines()
    statements = [each for each in tree.body if not isinstance(each, ast.If)]  # Not `if __name__ == "__main__"`.
    named = {node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)}
    library, user = [""] * len(lines), [""] * len(lines)
    for each in tree.body[1:]:
        is_caller = isinstance(each, ast.If) or (isinstance(each, ast.FunctionDef) and each.name not in named)
        own = slice(min(node.lineno for node in [each, *getattr(each, "decorator_list", [])]) - 1, each.end_lineno)
        for module in (
            [library, user] if isinstance(each, ast.Import | ast.ImportFrom) else [[library, user][is_caller]]
        ):
            module[own] = lines[own]
    name = f"{path.parent.name}_{path.stem}"
    user[0] = f"from {name}_library import *"
    return {f"{name}_library.py": "\n".join(library) + "\n", f"{name}_user.py": "\n".join(user) + "\n"}


def with_other_bodies(text):
    """Wider layers and longer joins, which change no signature."""
    text = re.sub(r"(nn\.Linear\([^,()]+, [^,()]+)", r"\1 + 1", text)
    return text.replace("concat((x, x))", "concat((x, x, x))")


def verdict(folder, *command):
    for _ in range(5):  # mypy gives its workers three seconds to start, which a busy machine may not meet.
        done = subprocess.run([sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True)
        if "Failed to establish connection with worker" not in done.stdout + done.stderr:
            break
    assert done.returncode < 2, done.stdout + done.stderr
    records = (json.loads(line) for line in done.stdout.splitlines() if line.startswith("{"))
    return sorted(
        (each["file"], each["line"], each["code"], each["message"]) for each in records if each["severity"] == "error"
    )


@pytest.mark.parametrize("is_strict", [False, True])
def test_every_way_of_checking_gives_one_verdict(tmp_path, is_strict):
    programs = run.strict_programs() if is_strict else run.programs()
    first = {name: text for path in programs for name, text in split(path).items()}
    edited = {name: with_other_bodies(text) if "_library" in name else text for name, text in first.items()}
    run.configure(tmp_path, is_strict=is_strict)
    (tmp_path / "einops.pyi").write_text(EINOPS)
    inspector, in_users, arguments = Inspector(shows_inherited=False), [], ["--output", "json", *first]
    try:
        for turn, files in enumerate([first, edited]):
            for name, text in files.items():
                if not turn or text != first[name]:
                    (tmp_path / name).write_text(text, encoding="utf-8")
            cold = verdict(tmp_path, "mypy", f"--cache-dir=cold{turn}", *arguments)
            assert verdict(tmp_path, "mypy", "--cache-dir=cold0", *arguments) == cold, "warm"
            assert verdict(tmp_path, "mypy", "--cache-dir=parallel", "-n", "2", *arguments) == cold, "parallel"
            assert verdict(tmp_path, "mypy.dmypy", "run", "--timeout", "300", "--", *arguments) == cold, "daemon"
            reports = {name: inspector.inspect(tmp_path / name, tmp_path, {}).reports for name in files}
            shown = {(name, each.span.line) for name, found in reports.items() for each in found}
            # An editor has all but mypy's own errors. After a failure, types may show more of what follows from it.
            assert shown <= {each[:2] for each in cold}
            assert turn or {each[:2] for each in cold if each[2] in CODES} <= shown
            in_users.append([each for each in cold if "_user" in each[0]])
    finally:
        subprocess.run([sys.executable, "-m", "mypy.dmypy", "kill"], cwd=tmp_path, capture_output=True)
    assert in_users[0] != in_users[1]
