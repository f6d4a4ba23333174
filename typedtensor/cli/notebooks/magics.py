"""A cell as plain Python, line for line.

IPython's own transformer turns the code under `%time` into a string, and that is where training loops are.
"""

import re
import textwrap

from typedtensor.cli.syntax import parsed
from typedtensor.evaluator.reports import lines_in

UNKNOWN_VALUE = 'eval("")'

_RUNS_PYTHON = ("time", "timeit", "prun", "capture", "debug", "memit")
_CELL_MAGIC = re.compile(r"\s*%%(\w+)(?: +-\S+)*(?: +([^\W\d]\w*) *$)?", re.MULTILINE)
_TIMED = re.compile(r"(\s*)%time\s+(?!-)(.*)")
_ASSIGNED = re.compile(r"(\s*[\w.,()\[\] ]+=)\s*[%!].*")
# Jupyter runs these with no `%`.
_BARE = "pip|conda|mamba|uv|cd|ls|cat|mkdir|rm|cp|mv|env|run|load_ext|matplotlib|autoreload"
_COMMAND = re.compile(rf"(\s*)(?:[%!?].*|[\w.*\[\]]+\?\??\s*|(?:{_BARE})\s.*)")


def as_python(cell: str) -> list[str]:
    """The cell's lines with its magics passed over. A line that is neither Python nor a magic stays, for mypy."""
    text = "\n".join(lines_in(cell))
    lines = textwrap.dedent(text).split("\n")
    if magic := _CELL_MAGIC.match(text):
        if magic[1] not in _RUNS_PYTHON:
            return [""] * len(lines)
        captured = magic[1] == "capture" and magic[2]
        lines[text.count("\n", 0, magic.end(1))] = f"{captured} = {UNKNOWN_VALUE}" if captured else ""
    # Only the parser can tell a magic from a `%` or `!=` that starts a line of a long expression or a string.
    while isinstance(error := parsed(lines), SyntaxError):
        if not (error.lineno and _pass_over(lines, min(error.lineno, len(lines)) - 1)):
            break
    return lines


def _pass_over(lines: list[str], position: int) -> bool:
    line = lines[position]
    if timed := _TIMED.fullmatch(line):
        lines[position] = timed[1] + timed[2]
        return True
    if assigned := _ASSIGNED.fullmatch(line):
        lines[position] = f"{assigned[1]} {UNKNOWN_VALUE}"
    elif command := _COMMAND.fullmatch(line):
        lines[position] = f"{command[1]}pass"
    else:
        return False
    while line.endswith("\\") and (position := position + 1) < len(lines):
        line, lines[position] = lines[position], ""
    return True
