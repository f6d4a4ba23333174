"""Type-check the digit classifier, show mypy rejecting a copy with a wrong index shape, and train it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = Path("examples", "digits.py")
RIGHT, WRONG = "select(labels)", "select(labels[:16])"
REJECTION = "select: dimension 0 not the same"
LEAST_ACCURACY = 96.0


def run(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Run Python in the project's folder and show its output. Progress bars go straight to the terminal."""
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout, flush=True)
    return done


def main() -> None:
    print(f"1. typedtensor check {EXAMPLE}", flush=True)
    if run("-m", "typedtensor", "check", EXAMPLE).returncode:
        sys.exit("demo: the example does not type-check")

    print(f"2. The same, on a copy with {WRONG} in place of {RIGHT}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "wrong_digits.py")
        copy.write_bytes((ROOT / EXAMPLE).read_bytes().replace(RIGHT.encode(), WRONG.encode()))
        checked = run("-m", "typedtensor", "check", copy)
    if checked.returncode != 1 or REJECTION not in checked.stdout:
        sys.exit("demo: mypy did not reject the wrong index shape")

    print(f"3. python {EXAMPLE}", flush=True)
    trained = run(EXAMPLE)
    accuracy = re.search(r"([\d.]+)%", trained.stdout)
    if trained.returncode or not accuracy or float(accuracy[1]) < LEAST_ACCURACY:
        sys.exit(f"demo: training did not reach {LEAST_ACCURACY:g}%")


if __name__ == "__main__":
    main()
