"""Fixtures that run a test on each kind of kernel and device."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import typedtensor as tt

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure(config):
    os.environ["TYPEDTENSOR_PLUGIN_DEBUG"] = "1"  # The plugin would otherwise hide a fault of its own.
    if "TYPEDTENSOR_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="typedtensor-")
        config.add_cleanup(folder.cleanup)
        os.environ["TYPEDTENSOR_CACHE_DIR"] = folder.name


@pytest.fixture(autouse=True)
def _seeded():
    tt.seed(0)


@pytest.fixture
def cuda(pytestconfig):
    """The name of a GPU. Tests that use it carry the marker `gpu`, and without one they skip unless `-m` names it."""
    try:
        tt.zeros((), device="cuda")
    except tt.DeviceError as error:
        if "gpu" in pytestconfig.option.markexpr:
            pytest.fail(str(error), pytrace=False)
        pytest.skip(str(error))
    return "cuda"


@pytest.fixture(params=["numpy", "compiled"])
def kernels(request):
    """Runs a test on the CPU's array kernels, and on its generated ones."""
    with tt.use_kernels(request.param):
        yield request.param


def _on(request):
    name = request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
    with tt.use_kernels("auto" if name == "cuda" else request.param):
        yield name


GPU = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(params=["numpy", "compiled", GPU])
def device(request):
    """A device's name. Runs a test on the array kernels, on the generated ones, and on a GPU."""
    yield from _on(request)


@pytest.fixture(params=["numpy", GPU])
def any_device(request):
    """Like `device`, without the CPU's generated kernels, each of which takes a moment to compile."""
    yield from _on(request)


@pytest.fixture(scope="session")
def mypy_folder(tmp_path_factory):
    """Where `typecheck.run` keeps mypy's cache, so that only the first run reads NumPy and this package."""
    return tmp_path_factory.mktemp("mypy")
