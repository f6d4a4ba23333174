"""The public names and signatures are pinned, and the reference is built from them."""

import subprocess
import sys
from difflib import unified_diff

import pytest

from scripts import generate_reference


def require_fresh(path, text, advice):
    changes = list(unified_diff(path.read_text(encoding="utf-8").splitlines(), text.splitlines(), n=0, lineterm=""))
    if changes:
        pytest.fail("\n".join([f"{path.name} differs from the source; {advice}", *changes[2:]]), pytrace=False)


def test_the_public_api_is_the_pinned_one():
    advice = "if the change is meant, run `python scripts/generate_reference.py --pin`"
    require_fresh(generate_reference.PINNED, generate_reference.public_api(), advice)


def test_the_reference_is_fresh():
    advice = "run `python scripts/generate_reference.py`"
    pages = generate_reference.reference()
    assert set(generate_reference.PAGES.iterdir()) <= set(pages), advice
    for path, text in pages.items():
        require_fresh(path, text, advice)


@pytest.mark.parametrize("module", generate_reference.MODULES)
def test_every_public_function_and_class_has_a_docstring(module):
    entries = generate_reference.entries(module)
    assert [entry.name for entry in entries if entry.kind != "constant" and not entry.docstring] == []


def test_the_mypy_plugin_loads_without_numpy():
    pytest.importorskip("mypy")
    program = "import sys, typedtensor.mypy_plugin, typedtensor.shapes.rules; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
