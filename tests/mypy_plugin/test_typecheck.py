"""The programs under typecheck/, their runner, and the generated overloads."""

import pytest

pytest.importorskip("mypy")

from scripts import generate_overloads
from typecheck import plant, run


def test_the_plugin_reports_what_the_programs_expect(mypy_folder):
    programs = run.programs()
    assert run.differences(programs, run.reported(programs, mypy_folder)) == []


def test_strict_mode_reports_what_the_programs_expect(mypy_folder):
    programs = run.strict_programs()
    assert run.differences(programs, run.reported(programs, mypy_folder, is_strict=True)) == []


@pytest.mark.slow
def test_most_bugs_planted_in_programs_with_plain_int_configs_are_caught(tmp_path):
    score = plant.score(tmp_path, bugs_in_each=100)
    assert score.false_alarms == []
    assert len(score.bugs) >= 30
    assert len(score.caught) >= 0.6 * len(score.bugs)
    assert len(score.caught_in_strict_mode) >= 0.85 * len(score.bugs)
    assert score.known >= 0.9 * score.expressions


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
