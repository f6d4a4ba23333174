"""How long a first `typedtensor shapes` takes, beside `pyrefly check` of the same file, and how that grows.

python -m benchmarks.shapes [--rounds N] [--lines N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.checking import BLOCK, CONFIG, HEADER, INFERRED_BLOCK, LINES, model
from typecheck.plant import stripped

CALLER = """

def main() -> None:
    x = tt.ones((2, 7, 32))
"""


def unannotated(lines: int) -> str:
    """The model with no shapes in its types, and a function that calls each block."""
    source = stripped(model(HEADER + CONFIG, INFERRED_BLOCK, lines))
    calls = (f"    x = Block{n + 2}(Config(32, 4))(x)\n" for n in range(source.count("class Block")))
    return source + CALLER + "".join(calls)


def nested_loops(depth: int) -> str:
    loops = "".join(f"{'    ' * level}for _ in range(n):\n" for level in range(1, depth + 1))
    body = f"{'    ' * (depth + 1)}x = tt.concat((x, x.relu()))\n"
    return f"import typedtensor as tt\ndef f(n: int) -> None:\n    x = tt.ones((2, 3))\n{loops}{body}"


def seconds(command: list[str], folder: Path, rounds: int) -> float:
    """The best of some runs, each in a new process. Neither program keeps a cache of its results."""
    # An installed package has its bytecode. Without this, a checkout's may be compiled again at each run.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        assert done.returncode == 0 or "pyrefly" in command[0], done.stderr
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7, help="the best of this many is shown")
    parser.add_argument("--lines", type=int, default=LINES, help="the length of the model")
    given = parser.parse_args()
    programs = {
        f"{given.lines} lines, annotated": model(HEADER, BLOCK, given.lines),
        f"{given.lines} lines, no annotations": unannotated(given.lines),
        f"{10 * given.lines} lines, annotated": model(HEADER, BLOCK, 10 * given.lines),
        "20 nested loops": nested_loops(20),
    }
    ours = [sys.executable, "-m", "typedtensor", "shapes", "program.py"]
    peer = ["pyrefly", "check", "--python-interpreter-path", sys.executable, "program.py"]
    print("| A first check, in s | typedtensor shapes | Pyrefly | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, source in programs.items():
            Path(scratch, "program.py").write_text(source)
            own, other = (seconds(command, Path(scratch), given.rounds) for command in (ours, peer))
            print(f"| {name} | {own:.2f} | {other:.2f} | **{other / own:.1f}×** |")


if __name__ == "__main__":
    main()
