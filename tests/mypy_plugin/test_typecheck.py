"""The programs under typecheck/, their runner, and the generated overloads."""

import pytest

pytest.importorskip("mypy")

from scripts import generate_overloads
from typecheck import run


def test_the_plugin_reports_what_the_programs_expect(mypy_folder):
    programs = run.programs()
    assert run.differences(programs, run.reported(programs, mypy_folder)) == []


@pytest.mark.parametrize(
    ("reports", "complaint"),
    [
        ({2: ["too wide [shape]"]}, None),
        ({}, ":2: expected too wide, got none"),
        ({2: ["too narrow [shape]"]}, ":2: expected too wide, got ['too narrow [shape]']"),
        ({2: ["too wide", "and more"]}, ":2: expected too wide, got ['too wide', 'and more']"),
        ({1: ["surprise"], 2: ["too wide"]}, ":1: unexpected ['surprise']"),
    ],
)
def test_the_runner_fails_on_a_missing_error_and_on_an_unexpected_one(tmp_path, reports, complaint):
    path = tmp_path.resolve() / "program.py"
    path.write_text("right()\nwrong()  # error: too wide\n")
    found = run.differences([path], {(path, line): messages for line, messages in reports.items()})
    assert found == ([f"{path}{complaint}"] if complaint else [])


def test_the_generated_overloads_are_fresh():
    assert generate_overloads.TARGET.read_text() == generate_overloads.source(), "run scripts/generate_overloads.py"
