"""What it costs mypy to check a 500-line model, beside a file that only imports NumPy.

python benchmarks/checking.py [--rounds N]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEADER = """\
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import typedtensor as tt
from typedtensor import Dim, Rank3, Tensor, f32, nn

B = TypeVar("B", bound=Dim)
T = TypeVar("T", bound=Dim)
D = TypeVar("D", bound=Dim)
H = TypeVar("H", bound=Dim)
"""
BLOCK = """

class Block{n}(nn.Module, Generic[D, H]):
    def __init__(self, d: D, heads: H) -> None:
        self.heads = heads
        self.norm = nn.LayerNorm(d)
        self.qkv = nn.Linear(d, 3 * d)
        self.out = nn.Linear(d, d)
        self.up = nn.Linear(d, {n} * d)
        self.down = nn.Linear({n} * d, d)

    def split(self, x: Tensor[Rank3[B, T, D], f32]) -> Tensor[tt.Rank4[B, H, T, tt.Div[D, H]], f32]:
        b, t, d = x.shape
        return x.reshape((b, t, self.heads, d // self.heads)).transpose(1, 2)

    def __call__(self, x: Tensor[Rank3[B, T, D], f32]) -> Tensor[Rank3[B, T, D], f32]:
        b, t, d = x.shape
        q, k, v = self.qkv(self.norm(x)).split(3, -1)
        scores = self.split(q) @ self.split(k).transpose(2, 3) * 0.125
        future = tt.arange(t).unsqueeze(1) < tt.arange(t).unsqueeze(0)
        mixed = scores.masked_fill(future, -1e9).softmax(-1) @ self.split(v)
        x = x + self.out(mixed.transpose(1, 2).reshape((b, t, d)))
        return x + self.down(self.up(x).gelu())
"""
# The same model from a config of plain ints, so that its dims are inferred.
CONFIG = """

@dataclass
class Config:
    d: int
    heads: int
"""
INFERRED_BLOCK = (
    BLOCK.replace(", Generic[D, H]", "")
    .replace("d: D, heads: H) -> None:", "cfg: Config) -> None:\n        d, heads = cfg.d, cfg.heads")
    .replace("H, T, tt.Div[D, H]", "Any, T, Any")
)
LINES = 500


def model(header: str, block: str, lines: int = LINES) -> str:
    blocks = -(-(lines - header.count("\n")) // block.count("\n"))
    return header + "".join(block.format(n=n + 2) for n in range(blocks))


def seconds(folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mypy", "--no-error-summary", "program.py"], cwd=folder, check=True)
    return time.perf_counter() - start


def cold_and_edited(folder: Path, source: str, plugins: str) -> tuple[float, float]:
    shutil.rmtree(folder / ".mypy_cache", ignore_errors=True)
    (folder / "mypy.ini").write_text(f"[mypy]\nstrict = True\nplugins = {plugins}\n")
    (folder / "program.py").write_text(source)
    cold = seconds(folder)
    (folder / "program.py").write_text(source + "\nedited = True\n")
    return cold, seconds(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7, help="the best of this many is shown")
    cases = {
        "import numpy": ("import numpy\n", ""),
        "500-line model": (model(HEADER, BLOCK), "typedtensor.mypy_plugin"),
        "with int config": (model(HEADER + CONFIG, INFERRED_BLOCK), "typedtensor.mypy_plugin"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [
            [cold_and_edited(Path(scratch), *case) for case in cases.values()]
            for _ in range(parser.parse_args().rounds)
        ]
    best = [[min(times) for times in zip(*case, strict=True)] for case in zip(*rounds, strict=True)]
    print(f"{'':16}{'cold':>8}{'after an edit':>16}")
    for name, (cold, edited) in zip(cases, best, strict=True):
        print(f"{name:16}{cold:7.2f}s{edited:15.2f}s")
    print(f"Cold, the model costs {best[1][0] / best[0][0]:.2f} times the import.")


if __name__ == "__main__":
    main()
