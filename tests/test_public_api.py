"""The reference is built from the public names and signatures, so a change to them shows in it."""

import re
import subprocess
import sys
from difflib import unified_diff

import pytest

from scripts import generate_reference

MANUAL = [page for page in (generate_reference.ROOT / "docs").glob("*.md") if page != generate_reference.REFERENCE]


def require_fresh(path, text, advice):
    changes = list(unified_diff(path.read_text(encoding="utf-8").splitlines(), text.splitlines(), n=0, lineterm=""))
    if changes:
        pytest.fail("\n".join([f"{path.name} differs from the source; {advice}", *changes[2:]]), pytrace=False)


def test_the_reference_is_fresh():
    advice = "run `python scripts/generate_reference.py`"
    pages = generate_reference.reference()
    assert set(generate_reference.PAGES.iterdir()) <= set(pages), advice
    for path, text in pages.items():
        require_fresh(path, text, advice)


@pytest.fixture(scope="module")
def words_in_examples():
    """Those in the code that pytest runs: the docstrings' examples, which the reference quotes, and the manual's."""
    pages = [*generate_reference.reference().values(), *(page.read_text(encoding="utf-8") for page in MANUAL)]
    blocks = [block for page in pages for block in re.findall(r"```(?:python|pycon)\n(.*?)```", page, re.DOTALL)]
    code = (line.partition("#")[0] for block in blocks for line in block.splitlines())
    return set(re.findall(r"\w+", "\n".join(code)))


@pytest.mark.parametrize("module", generate_reference.MODULES)
def test_every_public_name_has_an_example(module, words_in_examples):
    """A function or a class has its own. A method or a constant may share another's."""
    lacking = []
    for entry in generate_reference.entries(module):
        if not (entry.name in words_in_examples if entry.kind == "constant" else ">>>" in entry.docstring):
            lacking.append(entry.name)
        methods = [each for each in entry.members if each.kind == "function" and not each.name.startswith("__")]
        lacking += [f"{entry.name}.{each.name}" for each in methods if each.name not in words_in_examples]
    assert lacking == []


def test_the_mypy_plugin_loads_without_numpy():
    pytest.importorskip("mypy")
    program = "import sys, typedtensor.mypy_plugin, typedtensor.shapes.rules; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
