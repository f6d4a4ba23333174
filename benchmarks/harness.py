"""Timing contenders against each other, in turns, once their results are known to agree."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np

OURS = "typedtensor"
HAS_JAX = find_spec("jax") is not None

# Long enough for the last contender's threads to stop spinning.
PAUSE = 0.05
TURN = 0.25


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
    bytes_read: float = 0  # What it must read from memory.
    # Peers that are programs of their own, which give their seconds and no results.
    programs: dict[str, Callable[[], float]] = field(default_factory=dict)


def to_numpy(value: Any) -> np.ndarray[Any, Any]:
    if hasattr(value, "cpu"):
        value = value.detach().cpu()
    return np.array(value)


def check_agreement(case: Case) -> None:
    results = {
        name: [to_numpy(value) for _ in range(case.steps_compared) for value in run()]
        for name, run in case.contenders.items()
    }
    for name, values in results.items():
        for value, ours in zip(values, results[OURS], strict=True):
            atol = case.tolerance * np.abs(ours).max()
            np.testing.assert_allclose(value, ours, rtol=case.tolerance, atol=atol, err_msg=f"{case.name}: {name}")


def _turn(run: Callable[[], Any], calls: int, wait: Callable[[], None]) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (time.perf_counter() - started) / calls


def in_turns(contenders: dict[str, Callable[[], Any]], rounds: int, wait: Callable[[], None]) -> dict[str, float]:
    """Each contender's median, over the rounds, of its mean seconds a call."""
    calls = {}
    for name, run in contenders.items():
        _turn(run, 2, wait)
        calls[name] = max(2, int(TURN / _turn(run, 3, wait)))
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(PAUSE)
            run()
            wait()
            times[name].append(_turn(run, calls[name], wait))
    return {name: statistics.median(turns) for name, turns in times.items()}


def measure(case: Case, rounds: int, wait: Callable[[], None]) -> dict[str, float]:
    check_agreement(case)
    best: dict[str, float] = {}
    for name, seconds in in_turns(case.contenders, rounds, wait).items():
        peer = name.partition(":")[0]
        best[peer] = min(seconds, best.get(peer, seconds))
    return best | {name: run() for name, run in case.programs.items()}
