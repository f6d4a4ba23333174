"""Every check and benchmark. Plain `nox` runs the checks."""

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"

TEST_TOOLS = ["pytest", "pytest-xdist", "hypothesis", "jaxtyping", "beartype", "pydantic"]
PEERS = ["torch==2.13.0", "jax"]


@nox.session
def lint(session: nox.Session) -> None:
    """Style, layering, and the types of the source."""
    session.install("-e", ".[mypy]", "ruff", "import-linter", "hypothesis", "mpi4py")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """The test suite, with typecheck/, the docstrings and the manual's examples."""
    session.install("-e", ".[mypy,examples,mpi]", "mpich", *TEST_TOOLS)
    session.run("pytest", "-n", "auto", "--ignore", "tests/parity", *session.posargs)


@nox.session
def parity(session: nox.Session) -> None:
    """Values and gradients beside PyTorch's."""
    session.install("-e", ".[examples]", *TEST_TOOLS, *PEERS, "transformers")
    session.run("pytest", "tests/parity", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Our times beside PyTorch, torch.compile and jax.jit."""
    session.install("-e", ".[mypy]", *PEERS, "matplotlib")
    session.run("python", "-m", "benchmarks", *session.posargs)
