"""Programs as people write them. Running each says what the evaluator must find."""

import pytest
from evaluator.marked import cases, reports, run, versions

FILES = ("python", "models", "libraries", "projects")
PROGRAMS = {f"{file}-{name}": text for file in FILES for name, text in cases(file).items()}


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_wrong_versions_are_reported(name):
    right, wrong = versions(PROGRAMS[name])
    assert reports(right) == []
    assert [at for at, text in enumerate(wrong) if not reports(text)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_wrong_versions_raise(name):
    right, wrong = versions(PROGRAMS[name])
    run(right)
    for text in wrong:
        with pytest.raises((ValueError, TypeError, IndexError, AssertionError, RuntimeError)):
            run(text)
