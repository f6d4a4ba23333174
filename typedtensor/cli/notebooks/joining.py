"""A notebook's cells as one program, and the way back from its lines to theirs."""

import ast
import json
import re
from bisect import bisect_right
from collections.abc import Mapping
from pathlib import Path

from typedtensor.cli.notebooks import UnreadableError
from typedtensor.cli.notebooks.magics import UNKNOWN_VALUE, as_python
from typedtensor.cli.notebooks.versions import Versions
from typedtensor.cli.syntax import parsed
from typedtensor.evaluator.reports import lines_in

_BUILT_INS = ("display", "get_ipython", "In", "Out")
_PLACE = re.compile(r"(\.ipynb:)(\d+)", re.IGNORECASE)
_LINES = re.compile(r"(\d+)(:\d+)?(?::(\d+)(:\d+))?(?=: )")


class Notebook:
    def __init__(self, cells: Mapping[int, str], is_for_mypy: bool = True) -> None:
        """`cells` has the source of each code cell, by its number. Only mypy needs a name for each new definition."""
        self.cells = {number: lines_in(source) for number, source in cells.items()}
        self._versions = Versions("".join(cells.values()))
        self._starts = []
        lines = ['# mypy: disable-error-code="top-level-await"', ""]
        for number, source in cells.items():
            self._starts.append((len(lines) + 1, number))
            own = as_python(source)
            tree = parsed(own) if is_for_mypy else None
            lines += self._versions.rename(tree, own) if isinstance(tree, ast.Module) else own
        lines[1] = " = ".join([*(name for name in _BUILT_INS if name not in self._versions.bound), UNKNOWN_VALUE])
        self.program = "\n".join(lines) + "\n"

    @staticmethod
    def read(path: str) -> "Notebook":
        """The notebook in a file. Its cells are numbered from 1, with the Markdown ones counted."""
        try:
            content = json.loads(Path(path).read_bytes())
            metadata = content.get("metadata", {})
            # Only a notebook that has been run has the first.
            language = metadata.get("language_info", {}).get("name") or metadata.get("kernelspec", {}).get("language")
            if language and language.lower() != "python":
                raise ValueError(f"its language is {language}, not Python")
            cells = enumerate(content["cells"], 1)
            sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
        except (AttributeError, KeyError, TypeError) as error:
            raise UnreadableError(f"cannot read {path}: it is not a notebook in format 4") from error
        except (OSError, ValueError) as error:
            raise UnreadableError(f"cannot read {path}: {error}") from error
        return Notebook(sources)

    def locate(self, line: int) -> tuple[int, int]:
        """The cell that a line of the program came from, and its line in that cell."""
        position = bisect_right(self._starts, line, key=lambda start: start[0])
        start, number = self._starts[position - 1] if position else (line, min(self.cells, default=1))
        return number, min(line - start + 1, len(self.cells.get(number, [""])))

    def restored(self, text: str) -> str:
        """Text about the program, with the notebook's own names and places."""
        text = re.sub(r"\bon line (\d+)", lambda at: "in cell {}, line {}".format(*self.locate(int(at[1]))), text)
        text = re.sub(_PLACE, lambda at: "{}cell {}:{}".format(at[1], *self.locate(int(at[2]))), text)
        return text.translate(self._versions.spelling)

    def relocated(self, message: str, path: str) -> str:
        """One of mypy's messages, as text or JSON. If it is about this notebook, which is at `path`, by cell."""
        if message.startswith("{"):
            record = json.loads(message)
            if record["file"] != path:
                return message
            cell, line = self.locate(record["line"])
            places = {"cell": cell, "line": line, "end_line": self.locate(record.get("end_line") or record["line"])[1]}
            texts = {key: self.restored(record[key]) for key in ("message", "hint") if record[key]}
            return json.dumps(record | places | texts)
        if message.startswith(" "):  # A line of source that mypy quotes.
            return self.restored(message)
        if not (place := message.startswith(f"{path}:") and _LINES.match(message, len(path) + 1)):
            return message
        cell, line = self.locate(int(place[1]))
        end = f":{self.locate(int(place[3]))[1]}{place[4]}" if place[3] else ""
        return f"{path}:cell {cell}:{line}{place[2] or ''}{end}{self.restored(message[place.end() :])}"
