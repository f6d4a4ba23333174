"""The examples and links of README.md and docs/. `pytest tests/test_docs.py -k tutorial` checks one page.

The `python` blocks of a page form one program, which is run in an empty folder and type-checked with the plugin.
A line that mypy must reject ends in `# error: part of the message`, in a function that is never called.
A block fenced `python notest` is type-checked and not run. So are the docstring examples in the reference,
which pytest runs where they stand in the source.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from typecheck import run

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"( *)```(.*)")
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|<img [^>]*src=\"([^\"]+)\"")
RUN, CHECKED = {"python"}, {"python", "python notest"}
PROSE = None
REFERENCE = [page for page in PAGES if page.parent.name == "reference"]
# What the reference says that its examples assume. They are short, so their functions may go unannotated.
ASSUMED = [
    "# mypy: allow-untyped-defs, allow-untyped-calls",
    "import numpy as np, typedtensor as tt; from typing import Literal as L",
    "from typedtensor import *; from typedtensor.optim import *",
]


def lines_of(page, kinds):
    """The lines that are prose or in the given kinds of block. The others are blank, so that numbers are kept."""
    kind, indent = PROSE, 0
    for line in page.read_text(encoding="utf-8").splitlines():
        if fence := FENCE.fullmatch(line):
            kind, indent = (fence[2].strip(), len(fence[1])) if kind is PROSE else (PROSE, 0)
        yield line[indent:] if kind in kinds and not fence else ""


def reference_lines(page):
    """Each docstring example as a function of its own. One that shows an error is left out."""
    text = "\n".join(lines_of(page, {"pycon"}))
    lines = [""] * len(text.split("\n"))
    for block in re.finditer(r".+(\n.+)*", text):
        if "Traceback" not in block[0]:
            start = text.count("\n", 0, block.start())
            lines[start - 1] = f"def example_{start}() -> None:"
            for at, line in enumerate(block[0].split("\n"), start):
                lines[at] = f"    {line[4:]}" if line.startswith((">>> ", "... ")) else ""
    return ASSUMED + lines[len(ASSUMED) :]


def write_program(page, kinds, folder):
    # The prefix keeps a page from hiding a module of its name.
    path = folder / f"page_{re.sub('[-.]', '_', page.stem)}.py"
    lines = reference_lines(page) if page in REFERENCE else [*lines_of(page, kinds), ASSUMED[0]]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def failure_of(page, folder):
    """The traceback of a page's program, or nothing."""
    program = write_program(page, RUN, folder)
    done = subprocess.run([sys.executable, program], cwd=folder, capture_output=True, text=True, timeout=300)
    if done.returncode == 0:
        return ""
    return f"{done.stderr.replace(str(program), str(page))}exit status {done.returncode}"


def anchors_of(page):
    """The names that GitHub gives to a page's headings."""
    headings = [line.lstrip("#").strip() for line in lines_of(page, {PROSE}) if line.startswith("#")]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for number, line in enumerate(lines_of(page, {PROSE}), 1):
        for link in map("".join, LINK.findall(re.sub(r"`[^`]*`", "", line))):
            if re.match(r"[a-z]+:", link):
                continue
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
                yield f"{page}:{number}: {link} leads nowhere"


def each_page(kinds, *others):
    pages = [page for page in PAGES if page in others or any(lines_of(page, kinds))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def type_errors(request, tmp_path_factory, mypy_folder):
    """How each selected page differs from what its comments expect, from one run of mypy."""
    pytest.importorskip("mypy")
    folder = tmp_path_factory.mktemp("pages").resolve()
    tests = [item for item in request.session.items if "type_errors" in getattr(item, "fixturenames", ())]
    programs = {page: write_program(page, CHECKED, folder) for page in (test.callspec.params["page"] for test in tests)}
    reports = run.reported(list(programs.values()), mypy_folder)
    found = {}
    for page, program in programs.items():
        others = set(programs.values()) - {program}
        own = {place: messages for place, messages in reports.items() if place[0] not in others}
        found[page] = [line.replace(str(program), str(page)) for line in run.differences([program], own)]
    return found


@each_page(RUN)
def test_the_program_runs(page, tmp_path):
    if failure := failure_of(page, tmp_path):
        pytest.fail(failure, pytrace=False)


@each_page(CHECKED, *REFERENCE)
def test_mypy_reports_what_the_page_expects(page, type_errors):
    if type_errors[page]:
        pytest.fail("\n".join(type_errors[page]), pytrace=False)


@each_page({PROSE})
def test_links_resolve(page):
    if broken := list(broken_links(page)):
        pytest.fail("\n".join(broken), pytrace=False)


def test_faults_are_reported_at_their_line_of_the_page(tmp_path):
    page = tmp_path / "page.md"
    prose = "# A `title`\n[here](#a-title) [there](gone.md) [nowhere](page.md#gone) `f[0](x)`\n"
    blocks = "```python notest\nunknown\n```\n```python\nzero = 0\n```\n- item\n  ```python\n  1 / zero\n  ```\n"
    page.write_text(prose + blocks)
    assert f'File "{page}", line 11' in failure_of(page, tmp_path)
    assert list(broken_links(page)) == [f"{page}:2: {link} leads nowhere" for link in ("gone.md", "page.md#gone")]


@pytest.mark.slow
def test_pyright_accepts_the_page_on_extending(tmp_path):
    pytest.importorskip("pyright")
    program = write_program(ROOT / "docs" / "extending.md", CHECKED, tmp_path.resolve())
    assert run.reported([program], tmp_path, "pyright") == {}
