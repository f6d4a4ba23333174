"""What can be proved about the CUDA side with no GPU."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from stand_in import build, renamed

from benchmarks.harness import fault_of
from typedtensor.codegen.cuda.source import PRELUDE

pytestmark = pytest.mark.cuda_source
HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run_gpu_suite(folder, *options, plugin="stand_in", **environment):
    environment |= {"STAND_IN_FOLDER": str(folder), "PYTHONPATH": os.pathsep.join([str(HERE), str(ROOT)])}
    command = [sys.executable, "-m", "pytest", "-p", plugin, "-p", "no:cacheprovider", "-q", "-m", "gpu"]
    command += ["--ignore", "tests/parity", "--capture=sys", *options]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


def require_passes(outcome, at_least):
    assert outcome.returncode == 0, outcome.stdout[-20_000:] + outcome.stderr[-5000:]
    assert int(outcome.stdout.rpartition(" passed")[0].split()[-1]) >= at_least


@pytest.fixture(scope="module")
def nvrtc():
    pytest.importorskip("cupy", reason="needs CuPy: run `nox -s cuda_source`")
    return pytest.importorskip("cupy_backends.cuda.libs.nvrtc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


def saved(folder):
    return [path.read_text() for path in sorted(folder.glob("*.cu"))]


@pytest.fixture(scope="module")
def outcome(nvrtc, folder):
    """The whole `gpu` suite, run on the stand-in under AddressSanitizer."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    run_gpu_suite(folder, HERE / "rehearsal.py", STAND_IN_RUNS="0").check_returncode()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda half: build(saved(folder)[half::2], folder / f"batch{half}.so"), range(2)))
    sanitizer = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    options = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:detect_stack_use_after_return=0"
    return run_gpu_suite(folder, "--tb=short", "-n", "2", "tests", LD_PRELOAD=sanitizer, ASAN_OPTIONS=options)


def test_the_gpu_suite_passes_on_the_cpu_under_address_sanitizer(outcome):
    require_passes(outcome, 500)


def test_the_real_cupy_accepts_every_call_of_the_gpu_suite(nvrtc, folder):
    options = ["--assert=plain", "-W", "ignore::pytest.PytestConfigWarning", "--tb=short", "-n", "2", "tests"]
    require_passes(run_gpu_suite(folder, *options, plugin="mocked_driver", PYTHONOPTIMIZE="1"), 500)


def test_device_calls_are_few(nvrtc, folder):
    require_passes(run_gpu_suite(folder, HERE / "device_calls.py", plugin="mocked_driver"), 10)


def test_nvrtc_compiles_every_kernel(nvrtc, folder, outcome):
    from cuda.pathfinder import find_nvidia_header_directory

    sources = saved(folder)
    assert len(sources) > 300

    def compile_for(architecture):
        program = nvrtc.createProgram("\n".join([PRELUDE, *map(renamed, sources)]), "kernels.cu", [], [])
        options = [f"-arch={architecture}", f"-I{find_nvidia_header_directory('cudart')}"]
        options += ["--fmad=false", "--Ofast-compile=max"]
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program)[:5000])
        return nvrtc.getCUBIN(program)

    with ThreadPoolExecutor(2) as pool:
        assert [cubin[:4] for cubin in pool.map(compile_for, ["sm_80", "sm_90"])] == [b"\x7fELF"] * 2


def test_the_stubs_match_cupy(nvrtc):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy.stubtest", "cupy", "--ignore-missing-stub", "--concise"]
    result = subprocess.run(command, cwd=ROOT / "stubs", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_asking_for_the_gpu_suite_with_no_gpu_fails(folder):
    options = [HERE / "test_on_a_gpu.py", "-k", "large_integers"]
    outcome = run_gpu_suite(folder, *options, plugin="fake_cublas", CUDA_VISIBLE_DEVICES="")
    assert outcome.returncode == 1 and 'device "cuda"' in outcome.stdout


def test_a_benchmark_that_crashes_is_reported_as_one_fault():
    crashed, raised, passed = map(fault_of, [partial(os._exit, 1), partial(int, "x"), int])
    assert crashed.startswith("BrokenProcessPool") and raised.startswith("ValueError") and passed is None
