"""Systems, libraries and limits other than this machine's."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_limits

import typedtensor as tt
from typedtensor import nn
from typedtensor.codegen.cpu import blas, threads
from typedtensor.codegen.program.program import Program
from typedtensor.primitives.products import Product
from typedtensor.runtime import settings
from typedtensor.testing import assert_close


@pytest.fixture
def asked_afresh():
    answers = [settings._warn_once, threads.thread_count]
    for answer in answers:
        answer.cache_clear()
    with tt.use_kernels("compiled"):
        yield
    for answer in answers:
        answer.cache_clear()


def test_an_unsupported_system_gets_a_sentence_and_the_array_kernels(asked_afresh, monkeypatch):
    monkeypatch.setattr(settings, "sys", SimpleNamespace(platform="win32", maxsize=sys.maxsize))
    monkeypatch.delattr(Program, "__init__")
    with pytest.warns(RuntimeWarning, match="on win32 NumPy's slower ones will run") as warned:
        assert (tt.ones((3,)) * 2).tolist() == tt.jit(lambda x: x + 1)(tt.ones((3,))).tolist() == [2, 2, 2]
    assert len(warned) == 1


WITHOUT_POSIX = """
import os, signal, sys, warnings
from pathlib import Path

import numpy, scipy.linalg, scipy.special  # These pick their own code by the real system.

sys.modules |= dict.fromkeys(["fcntl", "resource", "termios", "pwd", "grp", "pty", "syslog"])
posix = "fork register_at_fork sched_ getuid geteuid sysconf uname killpg setsid fchmod pread pwrite posix_"
for module, prefixes in (os, posix), (signal, "SIGKILL SIGALRM SIGPIPE alarm setitimer pthread_"):
    for name in [name for name in vars(module) if name.startswith(tuple(prefixes.split()))]:
        delattr(module, name)

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.cli import main
from typedtensor.runtime import settings

settings.sys = type("Windows", (), {"platform": "win32"})
warnings.filterwarnings("ignore", "generated CPU kernels")
layer, x = nn.LSTM(4, 4), tt.randn((3, 2, 4))
optimizer = optim.SGD(layer.parameters(), lr=0.1)


@tt.jit
def step(x):
    loss = layer(x)[0].square().mean()
    optimizer.step(loss.backward())
    return loss


assert step(x).item() > step(x).item()
assert (tt.ones((1024, 1024)) * 2).sum().item() == 2**21
tt.save({"x": x}, "é.safetensors")
assert tt.load("é.safetensors")["x"].tolist() == x.tolist()
Path("é.py").write_bytes("import typedtensor as tt\\r\\né = tt.ones((2,)) + tt.ones((3,))\\r\\n".encode())
sys.exit(main(["shapes", "é.py"]))
"""


def test_training_saving_and_checking_need_nothing_that_windows_lacks(tmp_path):
    command = [sys.executable, "-X", "warn_default_encoding", "-W", "error::EncodingWarning", "-c", WITHOUT_POSIX]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 1 and b"do not broadcast" in done.stderr and b"Traceback" not in done.stderr


LOCKED_DOWN = """
import ctypes, sys
import typedtensor as tt

x = tt.ones((1024, 1024))
x * 2
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
    sys.exit(77)
print((x.transpose(0, 1) * 2).sum().item(), tt.jit(lambda x: x.tanh() * 0 + 3)(x).max().item())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_a_process_that_may_not_make_memory_executable_gets_the_array_kernels():
    done = subprocess.run([sys.executable, "-c", LOCKED_DOWN], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("this kernel cannot lock a process down")
    assert done.stdout.split() == ["2097152.0", "3.0"], done.stderr
    assert done.stderr.count("need to make memory executable") == 1


def _variables_read_by(path):
    """The names that a file looks up in the environment. It may use `os.environ` in no other way."""
    tree = ast.parse(path.read_text())
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    constants = {ast.unparse(x.targets[0]): x.value for x in tree.body if isinstance(x, ast.Assign)}
    for node in ast.walk(tree):
        if {getattr(node, field, None) for field in ("attr", "id", "name")} & {"environ", "environb", "getenv"}:
            while not isinstance(node, ast.Call | ast.Subscript | ast.stmt):
                node = parents[node]
            if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.GeneratorExp):
                yield from ast.literal_eval(constants[ast.unparse(node.args[0].generators[0].iter)])
            else:
                name = node.slice if isinstance(node, ast.Subscript) else node.args[0]
                yield ast.literal_eval(constants.get(ast.unparse(name), name))


def test_the_manual_lists_the_environment_variables_that_we_read():
    root = Path(tt.__file__).parent
    section = (root.parent / "docs/closures.md").read_text().split("## Settings")[1].split("\n## ")[0]
    first_cells = "".join(line.split("|")[1] for line in section.splitlines() if line.startswith("|"))
    ours = set(root.rglob("*.py")) - set(root.glob("compiler/capture/*.py"))  # That guards what users' code reads.
    read = {name for path in ours for name in _variables_read_by(path)}
    assert read == set(re.findall(r"`(\w+)`", first_cells))


def test_a_blas_whose_threads_cannot_be_set_keeps_the_generated_kernels(asked_afresh, monkeypatch):
    monkeypatch.setattr(blas, "_libraries", list)
    monkeypatch.delattr(Product, "kernel")
    x, layer = tt.randn((3, 2, 4), tt.f64), nn.LSTM(4, 4, dtype=tt.f64)
    assert_close(tt.jit(lambda x: x @ x[0].transpose(0, 1))(x), x.numpy() @ x.numpy()[0].T)
    assert layer(x)[0].shape == x.shape


def test_blas_has_one_thread_while_a_program_runs():
    libraries = blas._libraries()
    with threadpool_limits(2, "blas"):
        with blas.single_threaded:
            assert [library.num_threads for library in libraries] == [1] * len(libraries)
        assert [library.num_threads for library in libraries] == [2] * len(libraries)
    assert libraries or sys.platform == "darwin"


@pytest.mark.parametrize(
    ("files", "threads_allowed"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_threads_keep_within_a_containers_quota(asked_afresh, monkeypatch, tmp_path, files, threads_allowed):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.delenv("TYPEDTENSOR_THREADS", raising=False)
    monkeypatch.setattr(threads, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert threads.thread_count() == threads_allowed


def _imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (name.value for name in node.args[:1] if isinstance(name, ast.Constant))


def test_every_package_that_we_import_is_declared():
    root = Path(tt.__file__).parent
    project = tomllib.loads((root.parent / "pyproject.toml").read_text())["project"]
    requirements = [
        *project["dependencies"],
        *(x for extra in project["optional-dependencies"].values() for x in extra),
    ]
    declared = {re.match(r"[\w.-]+", requirement)[0].replace("-", "_").lower() for requirement in requirements}
    providers = packages_distributions() | {"cupy": ["cupy_cuda13x"], "cupyx": ["cupy_cuda13x"]}
    providers["cuda"] = ["cuda_pathfinder"]
    declared |= {"annotationlib", "torch"}  # In the standard library from 3.14; and brought by whoever calls to_torch.
    undeclared = []
    for path in root.rglob("*.py"):
        for package in {name.partition(".")[0] for name in _imported_by(path)} - {*sys.stdlib_module_names, root.name}:
            names = {name.replace("-", "_").lower() for name in providers.get(package, [package])}
            undeclared += [] if names & declared else [f"{path.name} imports {package}"]
    assert not undeclared
