"""A scan's first call by its length, and a transformer's training step with and without `recompute`.

python -m benchmarks.costs_of_transforms [--memory]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import typedtensor as tt
from benchmarks.harness import in_turns
from benchmarks.memory import alone, load_the_compiler, rise_during
from benchmarks.models import Block
from typedtensor import nn, optim
from typedtensor.runtime.pool import POOL

BLOCKS, WIDTH, TOKENS = 12, 256, (8, 256)


def first_call(steps: int) -> float:
    """Seconds, with no kernel in the cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TYPEDTENSOR_CACHE_DIR"] = cache
        load_the_compiler()
        xs, weight = tt.randn((steps, 8, 64)), tt.randn((64, 64)) / 16
        gradient = tt.grad(lambda w: tt.scan(lambda h, x: ((h @ w + x).tanh(), h.sum()), xs[0], xs)[1].mean())
        started = time.perf_counter()
        tt.jit(gradient)(weight)
        return time.perf_counter() - started


def training_step(recomputes: bool, compiled: bool) -> Callable[[], Any]:
    blocks = [Block(WIDTH) for _ in range(BLOCKS)]
    model = nn.Sequential(*(map(tt.recompute, blocks) if recomputes else blocks))
    optimizer, x = optim.SGD(model.parameters(), lr=1e-3), tt.randn((*TOKENS, WIDTH))

    def step() -> None:
        optimizer.step(model(x).square().mean().backward())

    return tt.jit(step) if compiled else step


def memory(recomputes: bool, compiled: bool) -> float:
    """The rise in MiB over two steps, gradients included."""
    step = training_step(recomputes, compiled)
    load_the_compiler()
    POOL.reset()
    return rise_during(lambda: [step() for _ in range(2)])


def main() -> None:
    for compiled, mode in enumerate(("eager", "compiled")):
        # The first run of each leaves its kernels in the cache.
        _, plain, _, saving = (alone(memory, recomputes, bool(compiled)) for recomputes in (False, False, True, True))
        print(f"recompute, {mode}: {saving:.0f} MiB against {plain:.0f}, or {saving / plain:.0%}", flush=True)
    if "--memory" in sys.argv:
        return
    for compiled, mode in enumerate(("eager", "compiled")):
        steps = {"plain": training_step(False, bool(compiled)), "saving": training_step(True, bool(compiled))}
        plain, saving = in_turns(steps, 5, lambda: None).values()
        print(f"recompute, {mode}: {1e3 * saving:.0f} ms against {1e3 * plain:.0f}, or {saving / plain:.2f}×")
    short, long = (min(alone(first_call, steps) for _ in range(3)) for steps in (20, 2000))
    print(f"a scan's first call: {short:.2f} s at 20 steps, and {long:.2f} s at 2,000")


if __name__ == "__main__":
    main()
