"""A file's source, with the inferred shape of each tensor variable beside it."""

import json
import sys
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mypy import nodes
from mypy.types import AnyType, get_proper_type

from typedtensor.cli.bindings import Types, bindings_in, dtype_first, is_lost_at, shown, spec_of, tensors_read
from typedtensor.cli.checking import UnreadableError, analyze, settings, status_of
from typedtensor.cli.notebooks.joining import Notebook, is_notebook

# Notes line up at this column at most, so that one long line does not push them all out of sight.
LAST_COLUMN = 88


class Note(NamedTuple):
    """What is known of one variable. These are the fields of the JSON output."""

    cell: int | None
    line: int
    name: str
    type: str
    shape: list[str] | None
    dtype: str | None
    lost: bool

    def __str__(self) -> str:
        return f"{self.name}: {self.type}{' <- shape lost to Any' if self.lost else ''}"


def print_shapes(file: str, arguments: Sequence[str]) -> int:
    text = None if is_notebook(file) else _text_of(file)
    job = settings([*arguments, str(Path(file).absolute()) if file.startswith("-") else file])
    source = job.sources[-1]
    source.text = source.text or text  # Given its text, mypy checks a file afresh.
    notebook = [*job.notebooks.values()][-1] if text is None else None
    job.options.preserve_asts = job.options.export_types = True
    result, messages = analyze(job)
    if result:
        notes = list(_notes(result.files[source.module], result.types, notebook))
        if job.options.output:
            for note in notes:
                print(json.dumps({"file": file} | note._asdict()))
        elif notebook:
            for number, lines in notebook.cells.items():
                print(f"# %% cell {number}")
                _print_beside(lines, [note for note in notes if note.cell == number])
        else:
            _print_beside((text or "").removesuffix("\n").split("\n"), notes)
    for message in messages:
        print(message, file=sys.stderr)
    return status_of(result, messages)


def _text_of(file: str) -> str:
    try:
        with tokenize.open(file) as stream:
            return stream.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UnreadableError(f"cannot read {file}: {error}") from error


def _notes(module: nodes.MypyFile, types: Types, notebook: Notebook | None) -> Iterator[Note]:
    spelt = notebook.restored if notebook else str
    for binding in sorted(bindings_in(module, types), key=lambda each: (each.place.line, each.place.column)):
        text = shown(binding.type, dtype_first)
        if text is None and isinstance(get_proper_type(binding.type), AnyType) and tensors_read(binding, types):
            text = "Any"
        if text is None:
            continue
        cell, line = notebook.locate(binding.place.line) if notebook else (None, binding.place.line)
        spec = spec_of(binding.type)
        shape = [spelt(str(dim)) for dim in spec.shape] if spec and isinstance(spec.shape, tuple) else None
        dtype = spelt(str(spec.dtype)) if spec else None
        lost = is_lost_at(binding, types)
        yield Note(cell, line, spelt(binding.name), spelt(text), shape, dtype, lost)


def _print_beside(lines: Sequence[str], notes: Sequence[Note]) -> None:
    beside: Mapping[int, list[str]] = defaultdict(list)
    for note in notes:
        beside[note.line].append(str(note))
    column = min(LAST_COLUMN, max((len(lines[number - 1]) for number in beside), default=0))
    for number, line in enumerate(lines, 1):
        print(f"{line:{column}}  # {'; '.join(beside[number])}" if number in beside else line)
