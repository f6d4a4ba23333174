"""The programs under typecheck/, their runner, and the generated overloads."""

import re

import pytest

pytest.importorskip("mypy")

from scripts import generate_overloads
from typecheck import plant, run
from typedtensor.evaluator import Project


def test_the_plugin_reports_what_the_programs_expect(mypy_folder):
    programs = run.programs()
    assert run.differences(programs, run.reported(programs, mypy_folder)) == []


def test_strict_mode_reports_what_the_programs_expect(mypy_folder):
    programs = run.strict_programs()
    assert run.differences(programs, run.reported(programs, mypy_folder, is_strict=True)) == []


@pytest.mark.slow
@pytest.mark.parametrize("form", [str, plant.stripped])
def test_every_bug_that_is_planted_in_the_models_is_caught(form):
    bugs = [bug for path in plant.MODELS for bug in plant.planted(path)]
    assert len(bugs) >= 80
    assert [bug.description for bug in bugs if not plant.is_caught(form(bug.text))] == []


@pytest.mark.slow
def test_programs_with_no_shape_annotations_draw_no_report_and_keep_their_shapes():
    paths = [*plant.MODELS, *sorted(run.HERE.parent.glob("examples/*.py"))]
    texts = {path: plant.stripped(path.read_text(encoding="utf-8")) for path in paths}
    assert not any(re.search(r"(: |-> )(tt\.)?Tensor\[", text) for text in texts.values())
    project = Project(unsaved=texts)
    analyses = list(map(project.analyse, paths))
    assert [finding for each in analyses for finding in each.findings] == []
    known, every = map(sum, zip(*(each.coverage for each in analyses), strict=True))
    assert known >= 0.85 * every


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
