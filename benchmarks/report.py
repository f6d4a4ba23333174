"""A GPU's report: each case's values against the CPU's and the peers', and then its times."""

import os
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from benchmarks import ops
from benchmarks.harness import OURS, Case, check_agreement, fault_of

_MOST_WORKERS = 8
_BYTES_A_WORKER = 4 << 30


def set_up_pytorch() -> None:
    """Its quickest convolutions, with as many bits as ours."""
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False


def _check(make: Callable[[str], Case]) -> None:
    """Run a case once in every way. That also leaves what each compiler made in its cache on disk."""
    set_up_pytorch()
    state = ops.RANDOM.bit_generator.state
    case = make("cuda")
    ops.RANDOM.bit_generator.state = state
    case.contenders["typedtensor on the CPU"] = make("cpu").contenders[OURS]
    check_agreement(case)


def faults(cases: dict[str, Callable[[str], Case]]) -> dict[str, str | None]:
    """What is wrong with each case, if anything. They are tried side by side, since most of the time is compiling."""
    os.environ |= {"JAX_PLATFORMS": "cpu", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    workers = max(1, min(_MOST_WORKERS, os.cpu_count() or 1, torch.cuda.mem_get_info()[0] // _BYTES_A_WORKER))
    longest_first = list(cases)[::-1]
    with ThreadPoolExecutor(workers) as pool:
        found = {name: pool.submit(fault_of, partial(_check, cases[name])) for name in longest_first}
    return {name: found[name].result() for name in cases}


def heading(found: dict[str, str | None]) -> Iterator[str]:
    import cupy

    yield f"# typedtensor on {torch.cuda.get_device_name()}\n"
    yield f"Python {platform.python_version()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}.\n"
    passed = [name for name, fault in found.items() if fault is None]
    yield f"Values agree with the CPU's and the peers' in {len(passed)} of {len(found)} cases: {', '.join(passed)}.\n"
    yield from (f"**{name} failed.** {fault}\n" for name, fault in found.items() if fault is not None)
