"""What all that show findings have in common: the mypy plugin, the commands and the language server."""

import re
from importlib.util import decode_source
from pathlib import Path

from typedtensor.evaluator.findings import Finding


def lines_in(source: bytes | str) -> list[str]:
    """The lines as Python and editors count them. `str.splitlines` would also break at a form feed."""
    return re.split(r"\r\n?|\n", source if isinstance(source, str) else decode_source(source))


def is_installed(path: Path) -> bool:
    """One that is installed in place, or lies on PYTHONPATH, counts as the project's."""
    return not {"site-packages", "dist-packages", "typeshed"}.isdisjoint(path.parts)


def is_reported_elsewhere(finding: Finding) -> bool:
    """Whether a check of the whole project has the finding in the module that holds its op."""
    return finding.is_inherited and not is_installed(finding.trail[-1].path)


def ignoring_lines(finding: Finding) -> list[int]:
    """The lines on which `# type: ignore` silences a finding: its own, and those of its trail in the same file."""
    spans = (place.span for place in (finding.place, *finding.trail) if place.path == finding.place.path)
    return [line for span in spans for line in range(span.line, span.end_line + 1)]


def calls_of(finding: Finding) -> str | None:
    """The calls between a finding's place and its op, which its message names."""
    calls = [f"{place.path.name}:{place.span.line}, in {place.function}" for place in finding.trail[:-1]]
    return f"The values came through {'; then '.join(calls)}" if calls else None
