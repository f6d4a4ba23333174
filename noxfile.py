"""Every check and benchmark. Plain `nox` runs the checks."""

from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests", "checkers"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "uv|virtualenv"

TEST_TOOLS = ["pytest", "pytest-xdist", "hypothesis", "jaxtyping", "beartype", "einops", "pydantic"]
TEST_TOOLS += ["onnx", "onnxruntime", "libcst"]
OLDEST_MYPY, MYPY_LIMIT = "2.0.0", "2.6"  # The range that pyproject.toml states.
READ_BY_CHECKERS = ["pydantic", "einops", "jaxtyping"]
KERNEL_TESTS = ["tests/codegen/test_products.py", "tests/codegen/test_convolution_kernels.py", "tests/expr"]
KERNEL_TESTS += ["tests/codegen/test_narrow_arithmetic.py", "tests/nn/test_quantize.py"]
KERNEL_TESTS += ["tests/nn/test_attention.py", "tests/nn/test_recurrence.py", "-k", "not numpy", "-m", "not slow"]
NEWEST_PYTHON = "3.15"
# What reads bytecode, syntax trees, annotations or pickles, which change with Python's version.
VERSION_TESTS = ["tests/compiler/test_jit_captured.py", "tests/compiler/test_jit_reach.py", "tests/checking"]
VERSION_TESTS += ["tests/compiler/test_jit_state.py", "tests/evaluator/test_evaluator_findings.py", "tests/stored"]
VERSION_TESTS += ["tests/evaluator/test_evaluated_programs.py", "tests/core/test_buffers.py", "-m", "not (slow or gpu)"]
PEERS = ["torch==2.13.0", "jax"]


@nox.session
def demo(session: nox.Session) -> None:
    """Type-check the digits example, see mypy reject a broken copy of it, and train it."""
    session.install("-e", ".[mypy]", "scikit-learn", "tqdm", "types-tqdm")
    session.run("python", "scripts/demo.py")


@nox.session
def lint(session: nox.Session) -> None:
    """Style, layering, and the types of the source."""
    session.install("-e", ".[editor,port]", "ruff==0.17.*", "import-linter", "hypothesis", "mpi4py")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """The test suite, with typecheck/, the docstrings and the manual's examples."""
    session.install("-e", ".[editor,examples,mpi]", "mpich", "pytest-lsp", "psutil", *TEST_TOOLS)
    session.run("pytest", "-n", "auto", "--ignore", "tests/parity", "-m", "not (cuda_source or slow)", *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """The tests that are too slow to run at every change."""
    session.install("-e", ".[editor,examples,mpi]", "mpich", "pytest-lsp", "psutil", "ipykernel", "rich", *TEST_TOOLS)
    session.run("pytest", "-n", "auto", "--ignore", "tests/parity", "-m", "slow and not cuda_source", *session.posargs)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Thousands of random programs and kernel sizes. `nox -s fuzz -- 20000` sets how many of each kind."""
    session.install("-e", ".", *TEST_TOOLS)
    programs = [*sorted(map(str, Path("tests/compiler").glob("test_jit_*.py"))), "tests/transforms/test_scan.py"]
    count = session.posargs[0] if session.posargs else "2000"
    session.run("pytest", "-n", "auto", "-m", "hypothesis", *programs, env={"JIT_EXAMPLES": count})
    session.run("pytest", "-n", "auto", "tests/codegen/test_kernel_fuzzer.py", env={"KERNEL_EXAMPLES": count})
    session.run("pytest", "-n", "auto", "tests/transforms/test_every_op_transformed.py", env={"EVERY_KERNEL": "1"})


@nox.session
def avx2(session: nox.Session) -> None:
    """The kernels' tests, with AVX-512 switched off. `nox -s avx2 -- tests/primitives` adds every op's."""
    session.install("-e", ".", *TEST_TOOLS)
    session.run("pytest", "-n", "auto", *KERNEL_TESTS, *session.posargs, env={"TYPEDTENSOR_AVX512": "0"})


@nox.session(python=NEWEST_PYTHON, venv_backend="micromamba|uv|virtualenv")
def newest(session: nox.Session) -> None:
    """A quick part of the suite on the newest Python, which micromamba or uv fetches."""
    session.install("--no-compile", "-e", ".[mypy]", "pytest", "pytest-xdist", "hypothesis")
    session.run("pytest", "-n", "auto", *VERSION_TESTS, *session.posargs)
    session.run("pytest", "typecheck/test_setups.py", "-k", "type_parameter_syntax")


@nox.session(python=False)
def arm(session: nox.Session) -> None:
    """The kernels' tests on ARM, under qemu. It needs Debian's apt, and installs nothing outside .nox."""
    session.run("scripts/run_on_arm.sh", "-m", "pytest", *KERNEL_TESTS, *session.posargs, external=True)


@nox.session
def checkers(session: nox.Session) -> None:
    """The plugin at both ends of its mypy range and in each way of running mypy, and the checkers without it."""
    examples = sorted(map(str, Path("examples").glob("*.py")))
    session.install(
        "-e", ".", f"mypy=={OLDEST_MYPY}", "pyright[nodejs]", "pyrefly", "pytest", "hypothesis", *READ_BY_CHECKERS
    )
    session.run("python", "typecheck/run.py")
    session.install("--upgrade", f"mypy<{MYPY_LIMIT}")
    session.run("pytest", "typecheck/test_setups.py")
    session.run("pytest", "tests/test_docs.py", "-k", "pyright")
    for checker in ("mypy", "pyright", "pyrefly"):
        session.run("python", "typecheck/run.py", "--checker", checker, *examples)


@nox.session
def verdicts(session: nox.Session) -> None:
    """One verdict on every program in typecheck/: cold, warm, in parallel, under dmypy and in the editor."""
    session.install("-e", ".[mypy]", "pytest", "hypothesis", *READ_BY_CHECKERS)
    session.run("pytest", "typecheck/test_ways.py", *session.posargs)


# Sessions with PyTorch use pip, whose own settings may point at the small CPU build.
@nox.session(venv_backend="virtualenv")
def parity(session: nox.Session) -> None:
    """Values and gradients beside PyTorch's."""
    session.install("--no-compile", "-e", ".[examples,mypy,port]", "pytest", "hypothesis", *PEERS, "transformers")
    session.install("onnx", "onnxruntime")
    # Apart, since `transformers` would import torchvision, whose compiled part need not match this PyTorch.
    packages = str(Path(session.create_tmp(), "ported").resolve())
    session.install("--no-deps", "--upgrade", "--target", packages, "torchvision==0.29.1", "timm==1.0.32")
    session.run("pytest", "tests/parity", *session.posargs, env={"PORTED_PACKAGES": packages})


@nox.session
def cuda_source(session: nox.Session) -> None:
    """The CUDA side with no GPU: compiled by NVRTC, run under g++'s AddressSanitizer, and on CuPy with no driver."""
    compiler = ["cupy-cuda13x>=14", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime"]  # The extra has gigabytes more.
    session.install("-e", ".[mypy,einops]", *compiler, *TEST_TOOLS)
    session.run("pytest", "-m", "cuda_source", "tests/cuda", *session.posargs)


@nox.session
def site(session: nox.Session) -> None:
    """The manual as a site with a search box, in build/site."""
    session.install("mkdocs>=1.6,<2", "mkdocs-material>=9.5,<10")
    session.run("python", "scripts/build_site.py")


@nox.session(venv_backend="none")
def vscode(session: nox.Session) -> None:
    """The VS Code extension, as editors/vscode/dist/typedtensor.vsix. It needs Node.js 20 or later."""
    session.chdir("editors/vscode")
    session.run("npm", "install", "--no-audit", "--no-fund")
    session.run("npm", "run", "package")


@nox.session(venv_backend="virtualenv")
def bench(session: nox.Session) -> None:
    """Our times beside PyTorch, torch.compile, jax.jit and ONNX Runtime."""
    session.install("-e", ".[editor,examples]", *PEERS, "transformers", "onnx", "onnxruntime", "gguf")
    session.run("python", "-m", "benchmarks", *session.posargs)
