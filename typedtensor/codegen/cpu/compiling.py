"""From source to callable machine code, through a cache on disk.

The cache holds object code, so a process that finds all its kernels there never imports Numba.
"""

import ctypes
import hashlib
import math
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llvmlite import binding

# Kernels and the runner all take six 64-bit integers.
_SIGNATURE = "void(int64, int64, int64, int64, int64, int64)"
_DIGEST_SIZE = hashlib.sha256().digest_size

_lock = threading.RLock()
_addresses: dict[str, int] = {}
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def cache_folder() -> Path:
    if chosen := os.environ.get("TYPEDTENSOR_CACHE_DIR"):
        return Path(chosen)
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual, "typedtensor")


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name(), features, opt=2, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


@cache
def _toolchain() -> bytes:
    """All that the machine code depends on besides the source: the processor, the compilers and our intrinsics."""
    here = Path(__file__).parent
    facts = [binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()]
    facts += [version("numba"), version("llvmlite")]
    files = [*sorted(here.glob("*.py")), *sorted((here.parents[1] / "expr").glob("*.py"))]
    return hashlib.sha256(repr(facts).encode() + b"".join(path.read_bytes() for path in files)).digest()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. Numba never recovers from one while it imports or sets itself up."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    arrived: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if arrived:
            signal.raise_signal(signal.SIGINT)


def _compile(source: str, symbol: str) -> bytes:
    numba = import_module("numba")
    intrinsics = import_module("typedtensor.codegen.cpu.intrinsics")
    names: dict[str, Any] = {"inf": math.inf, "__name__": "typedtensor_kernel"}
    exec(source, names)
    for name in names["kernel"].__code__.co_names:
        if (found := intrinsics.intrinsic_named(name, names["LANES"])) is not None:
            names[name] = found
    compiled = numba.cfunc(_SIGNATURE, error_model="numpy")(names["kernel"])
    module = binding.parse_assembly(compiled.inspect_llvm())
    # Keep only what the entry point reaches, so that nothing refers to Numba's run-time library.
    for item in (*module.functions, *module.global_variables):
        if item.name == compiled.native_name:
            item.name = symbol
        elif not item.is_declaration:
            item.linkage = "internal"
    machine, passes = _machine(), binding.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    code: bytes = machine.emit_object(module)
    return code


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


@_uninterrupted()
def address_of(source: str) -> int:
    """The entry point of the function `kernel` in `source`."""
    with _lock:
        if source not in _addresses:
            symbol = f"kernel_{hashlib.sha256(_toolchain() + source.encode()).hexdigest()[:32]}"
            path = cache_folder() / symbol
            code = _read(path)
            if code is None:
                code = _compile(source, symbol)
                _write(path, code)
            engine = _engine()
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[source] = engine.get_function_address(symbol)
        return _addresses[source]


def callable_at(address: int) -> Any:
    """A Python function that releases the interpreter lock while the code runs."""
    word, pointer = ctypes.c_int64, ctypes.c_void_p
    return ctypes.CFUNCTYPE(None, pointer, word, word, pointer, pointer, pointer)(address)
