"""Write the tables at the end of docs/from-pytorch.md from typedtensor/porting/table.py."""

import re
from pathlib import Path

from typedtensor.porting import names
from typedtensor.porting.table import TABLE

PAGE = Path(__file__).resolve().parent.parent / "docs" / "from-pytorch.md"
START = "<!-- scripts/generate_pytorch_table.py writes the rest. -->\n"


def _code(text: str) -> str:
    return f"`{text}`"


def _cells(written: names.Row) -> tuple[str, str]:
    """One line for all the words of a row. The first shows the call."""
    row, *others = names.each_word(written)
    theirs = re.sub(r": ('\w+'|-?\d|True|False)", r"=\1", row.theirs).replace("=...", "")
    theirs = re.sub(r"(, )?\*(, |(?=\)))", lambda star: ", " if star[1] else "", theirs)
    also = "".join(f", {_code(each.name)}" for each in others)
    ours = {"pass": "Not needed", "x": "Not needed"}.get(row.ours) or row.words or _code(row.ours)
    return _code(theirs) + also, ours.replace("|", "\\|")


def page() -> str:
    lines = []
    for section in TABLE:
        lines += ["", f"### {section}", "", "| PyTorch | typedtensor |", "|---|---|"]
        lines += ["| {} | {} |".format(*_cells(row)) for row in names.written_rows(section)]
    return PAGE.read_text(encoding="utf-8").partition(START)[0] + START + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
