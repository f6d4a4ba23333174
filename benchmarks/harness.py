"""Timing contenders against each other, in turns, once their results are known to agree."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from multiprocessing import get_context
from types import MappingProxyType
from typing import Any

import numpy as np

import typedtensor as tt

OURS = "typedtensor"
HAS_JAX = find_spec("jax") is not None

# Long enough for the last contender's threads to stop spinning.
PAUSE = 0.05
TURN = 0.25
# With these glibc keeps freed memory, which spares the peers a page fault for every 4 KiB of a large result.
KEEPING_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def keep_freed_memory() -> None:
    """Start this process again with those settings, unless it has them."""
    if not KEEPING_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | KEEPING_MEMORY)


@dataclass
class Case:
    """Each contender is a function that does the work once and returns its results.

    A peer that can be written in several ways enters each as "PyTorch: this way", and its best one counts.
    """

    name: str
    contenders: dict[str, Callable[[], Any]]
    steps_compared: int = 1
    tolerance: float = 1e-3
    operations: float | None = None  # In its products. Left out, PyTorch counts its own.
    accuracy: str = ""  # Of work that rounds, to print beside its times.
    bytes_read: float = 0  # What it must read from memory.
    # Peers that are programs of their own, which give their seconds and no results.
    programs: dict[str, Callable[[], float]] = field(default_factory=dict)


def to_numpy(value: Any) -> np.ndarray[Any, Any]:
    if hasattr(value, "cpu"):
        value = tt.from_dlpack(value.detach().cpu().resolve_conj())  # PyTorch gives NumPy no bf16.
    array = np.array(value.detach() if isinstance(value, tt.Tensor) else value)
    return array.astype("float32") if array.dtype in (tt.bf16, tt.f16, tt.bool_) else array


def check_agreement(case: Case) -> None:
    results = {
        name: [to_numpy(value) for _ in range(case.steps_compared) for value in run()]
        for name, run in case.contenders.items()
    }
    for name, values in results.items():
        for value, ours in zip(values, results[OURS], strict=True):
            atol = case.tolerance * np.nan_to_num(np.abs(ours), posinf=0).max(initial=0)
            np.testing.assert_allclose(value, ours, rtol=case.tolerance, atol=atol, err_msg=f"{case.name}: {name}")


def fault_of(check: Callable[[], object]) -> str | None:
    """What goes wrong in `check`, if anything. It gets its own process, which a crash or a GPU's error would spoil."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        error = process.submit(check).exception()
    return None if error is None else " ".join(f"{type(error).__name__}: {error}".split())[:400]


def _turn(run: Callable[[], Any], calls: int, wait: Callable[[], None]) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (time.perf_counter() - started) / calls


def in_turns(
    contenders: dict[str, Callable[[], Any]],
    rounds: int,
    wait: Callable[[], None],
    turn: float = TURN,
    pause: float = PAUSE,
    programs: Mapping[str, Callable[[], float]] = MappingProxyType({}),
) -> dict[str, float]:
    """Each contender's median, over the rounds, of its mean seconds a call."""
    calls = {}
    for name, run in contenders.items():
        _turn(run, 2, wait)
        calls[name] = max(2, int(turn / _turn(run, 3, wait)))
    times: dict[str, list[float]] = {name: [] for name in (*contenders, *programs)}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(pause)
            run()
            wait()
            times[name].append(_turn(run, calls[name], wait))
        for name, seconds in programs.items():
            time.sleep(pause)
            times[name].append(seconds())
    return {name: statistics.median(turns) for name, turns in times.items()}


def measure(case: Case, rounds: int, wait: Callable[[], None]) -> dict[str, float]:
    check_agreement(case)
    best: dict[str, float] = {}
    for name, seconds in in_turns(case.contenders, rounds, wait, programs=case.programs).items():
        peer = name.partition(":")[0]
        best[peer] = min(seconds, best.get(peer, seconds))
    return best
