"""Costs that need a process of their own: importing, compiling, peak memory, and growth with the batch."""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from typing import TypeVar

import typedtensor as tt
from benchmarks.harness import in_turns
from benchmarks.memory import mebibytes, rise_during
from benchmarks.models import workload
from typedtensor import Dim, Rank1, Rank2, Tensor, f32

B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Dim)


def probe(name: str, contender: str, scale: int) -> dict[str, float]:
    """The first step's seconds, the peak of resident memory, and how far that is above where it started."""
    work = workload(name, scale)
    if contender == "ours":
        step = work.our_step("cpu")
    else:
        from benchmarks.torch_models import torch_step

        step = torch_step(name, work, "cpu", compiled=contender == "torch.compile")
    times: list[float] = []
    rise = rise_during(lambda: times.extend(timeit.repeat(step, number=1, repeat=11)))
    return {"first": times[0], "rise": rise, "peak": mebibytes("VmHWM")}


def _in_process(name: str, contender: str, cache: str, scale: int = 1) -> dict[str, float]:
    caches = {"TYPEDTENSOR_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
    command = [sys.executable, "-m", "benchmarks.costs", name, contender, str(scale)]
    done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True, check=True)
    figures: dict[str, float] = json.loads(done.stdout)
    return figures


def _growth(name: str) -> float:
    """A step's time at ten times the batch, over its time at the usual one."""
    steps = {str(scale): workload(name, scale).our_step("cpu") for scale in (1, 10)}
    times = in_turns(steps, rounds=7, wait=lambda: None)
    return times["10"] / times["1"]


def _import_seconds(modules: list[str]) -> list[float]:
    """With bytecode cached, as after an install."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def once(module: str) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {module}"], env=environment, check=True)
        return time.perf_counter() - started

    empty, *times = map(min, zip(*[list(map(once, ["sys", *modules])) for _ in range(15)], strict=True))
    return [seconds - empty for seconds in times]


def _checked_seconds() -> float:
    """What `tt.checked` adds to a call with two tensors and a result."""

    def first(x: Tensor[Rank2[B, D], f32], y: Tensor[Rank1[D], f32]) -> Tensor[Rank2[B, D], f32]:
        return x

    x, y = tt.zeros((4, 3)), tt.zeros((3,))
    plain, checked = (min(timeit.repeat(partial(f, x, y), number=20_000)) / 20_000 for f in (first, tt.checked(first)))
    return checked - plain


class Rows(tt.BatchAxis): ...


class Columns(tt.Axis): ...


def _small_ops_seconds(rounds: int = 11) -> dict[str, float]:
    """Five recorded ops on 8 × 8, without names and with them, in turns."""
    data = tt.randn((8, 8))
    bare, named = data.trace(), data.as_shape((Rows(8), Columns(8))).trace()
    turned, named_turned = bare.transpose(0, 1), named.transpose(Rows, Columns)
    contenders = {
        "bare": lambda: [bare + bare, bare * 2.0, bare.exp(), bare @ turned, bare.sum(1)],
        "named": lambda: [named + named, named * 2.0, named.exp(), named @ named_turned, named.sum(Columns)],
    }
    for result, expected in zip(contenders["named"](), contenders["bare"](), strict=True):
        tt.testing.assert_close(result, expected)
    return in_turns(dict(contenders), rounds, wait=lambda: None)


def report(names: list[str]) -> None:
    print(f"tt.checked: {1e6 * _checked_seconds():.1f} µs a call")
    bare, named = _small_ops_seconds().values()
    print(f"five small eager ops: {1e6 * bare:.1f} µs, and {1e6 * named:.1f} µs with named axes ({named / bare:.2f}×)")
    numpy, ours = _import_seconds(["numpy", "typedtensor; typedtensor.zeros((1,))"])
    print(f"import and a first tensor: {1e3 * ours:.0f} ms, {ours / numpy:.2f}× NumPy's\n")
    print("| Step | Cold compile | From the cache | Peak memory | Time at 10× | Rise at 10× |")
    print("|---|---|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm, eager = (_in_process(name, contender, cache) for contender in ("ours", "ours", "PyTorch"))
            rival = f" ({_in_process(name, 'torch.compile', cache)['first']:.1f} s)" if name == "gpt" else ""
            large = [_in_process(name, "ours", cache, 10) for _ in range(2)][1]
        print(
            f"| {name} | {cold['first']:.1f} s{rival} | {warm['first']:.2f} s "
            f"| {warm['peak']:.0f} MiB ({eager['peak']:.0f}) "
            f"| {_growth(name):.1f}× | {large['rise'] / warm['rise']:.1f}× |",
            flush=True,
        )


if __name__ == "__main__":
    print(json.dumps(probe(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
