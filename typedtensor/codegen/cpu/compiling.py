"""From a loop description to callable machine code, through a cache of object code on disk."""

import ctypes
import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import llvmlite
from llvmlite import binding

from typedtensor.codegen.cpu import machine_code, routines
from typedtensor.codegen.cpu.features import processor
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel
from typedtensor.forking import NO_FORK

_DIGEST_SIZE = hashlib.sha256().digest_size
_FEWEST_A_PROCESS, _MOST_PROCESSES = 6, 8  # Starting one takes as long as a few kernels.

_addresses: dict[str, int] = {}
_entry_points: WeakKeyDictionary[Kernel, int] = WeakKeyDictionary()


def cache_folder() -> Path:
    if chosen := os.environ.get("TYPEDTENSOR_CACHE_DIR"):
        return Path(chosen)
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual, "typedtensor")


@cache
def _engine() -> Any:
    machine = machine_code.machine_for(*processor())
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


@cache
def _toolchain() -> bytes:
    """All that the machine code depends on besides the description: the processor, LLVM and our printer."""
    here = Path(__file__).parent
    files = [*sorted(here.glob("*.py")), *sorted((here.parents[1] / "expr").glob("*.py"))]
    facts = repr((processor(), llvmlite.__version__, binding.llvm_version_info)).encode()
    return hashlib.sha256(facts + b"".join(path.read_bytes() for path in files)).digest()


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    """The entry's code, unless it is missing or damaged."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    return entry[_DIGEST_SIZE:] if entry[:_DIGEST_SIZE] == _seal(path.name, entry[_DIGEST_SIZE:]) else None


def _write(path: Path, code: bytes) -> None:
    """An entry appears whole or not at all. A folder that cannot be written only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(_seal(path.name, code) + code)
            draft.replace(path)


def _symbol(key: str) -> str:
    return f"kernel_{hashlib.sha256(_toolchain() + key.encode()).hexdigest()[:32]}"


def _link(symbol: str, code: bytes) -> None:
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _addresses[symbol] = engine.get_function_address(symbol)


def _in_a_helper(sources: list[str]) -> list[bytes]:
    """The object code of some sources, or of none if no process could be started."""
    request = pickle.dumps((tuple(processor()), sources))
    with suppress(OSError, subprocess.CalledProcessError, pickle.UnpicklingError, EOFError):
        command = [sys.executable, "-P", machine_code.__file__]
        return list(pickle.loads(subprocess.run(command, input=request, capture_output=True, check=True).stdout))
    return []


def _compiled(missing: dict[str, Callable[[str], str]]) -> dict[str, bytes]:
    """llvmlite takes one call at a time, so other processes compile some of many kernels while we print the rest."""
    symbols, has_python = list(missing), sys.executable and not hasattr(sys, "frozen")
    count = min(thread_count(), len(symbols) // _FEWEST_A_PROCESS, _MOST_PROCESSES) if has_python else 1

    def here(symbol: str) -> bytes:
        return machine_code.object_code(missing[symbol](symbol), processor())

    if count < 2:
        return {symbol: here(symbol) for symbol in symbols}
    shares = [symbols[at::count] for at in range(1, count)]
    with ThreadPoolExecutor(len(shares)) as pool:
        jobs = [pool.submit(_in_a_helper, [missing[symbol](symbol) for symbol in share]) for share in shares]
        codes = {symbol: here(symbol) for symbol in symbols[::count]}
        for share, job in zip(shares, jobs, strict=True):
            codes |= zip(share, job.result() or map(here, share), strict=True)
    return codes


def _load(functions: dict[str, Callable[[str], str]]) -> list[int]:
    """Each function's address. Its key tells it from any other, and its value defines it under a given name."""
    with NO_FORK:
        symbols, missing = list(map(_symbol, functions)), {}
        for symbol, source_of in zip(symbols, functions.values(), strict=True):
            if symbol in _addresses:
                continue
            if (code := _read(cache_folder() / symbol)) is None:
                missing[symbol] = source_of
            else:
                _link(symbol, code)
        for symbol, code in _compiled(missing).items():
            _write(cache_folder() / symbol, code)
            _link(symbol, code)
        return [_addresses[symbol] for symbol in symbols]


def _source_of(kernel: Kernel, symbol: str) -> str:
    from typedtensor.codegen.cpu.module import llvm_source  # A process that finds its kernels on disk is spared this.

    return llvm_source(kernel, symbol)


def entry_points(kernels: Iterable[Kernel]) -> dict[Kernel, int]:
    if processor().is_x86 and not processor().has("f16c"):
        address_of(routines.HALF_CONVERSIONS)
    wanted = dict.fromkeys(kernels)
    texts = {kernel: kernel.text() for kernel in wanted if kernel not in _entry_points}
    functions: dict[str, Callable[[str], str]] = {text: partial(_source_of, kernel) for kernel, text in texts.items()}
    addresses = dict(zip(functions, _load(functions), strict=True))
    _entry_points.update({kernel: addresses[text] for kernel, text in texts.items()})
    return {kernel: _entry_points[kernel] for kernel in wanted}


@cache
def address_of(routine: str) -> int:
    """Where the machine code of one of `routines` is."""
    return _load({routine: partial(routine.replace, "SYMBOL")})[0]


@cache
def function_of(routine: str, *parameters: Any) -> Any:
    """One of `routines`, as a Python function that releases the interpreter lock."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(address_of(routine))
