import pytest


@pytest.fixture(scope="session")
def editor_cache(tmp_path_factory):
    """One mypy cache for the tests of editors, so that only the first reads NumPy and this package."""
    return tmp_path_factory.mktemp("cache")
