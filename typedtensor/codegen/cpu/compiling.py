"""From a loop description to callable machine code, through a cache of object code on disk."""

import ctypes
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from typedtensor.backends.forking import NO_FORK
from typedtensor.codegen.cpu import runtime
from typedtensor.codegen.cpu.features import processor
from typedtensor.codegen.loops import Kernel

_DIGEST_SIZE = hashlib.sha256().digest_size

_addresses: dict[str, int] = {}


def cache_folder() -> Path:
    if chosen := os.environ.get("TYPEDTENSOR_CACHE_DIR"):
        return Path(chosen)
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual, "typedtensor")


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, name, features = processor()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(name, ",".join(features), opt=2, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


@cache
def _toolchain() -> bytes:
    """All that the machine code depends on besides the description: the processor, LLVM and our printer."""
    here = Path(__file__).parent
    files = [*sorted(here.glob("*.py")), *sorted((here.parents[1] / "expr").glob("*.py"))]
    facts = repr((processor(), llvmlite.__version__, binding.llvm_version_info)).encode()
    return hashlib.sha256(facts + b"".join(path.read_bytes() for path in files)).digest()


def _compile(source: str) -> bytes:
    machine, module = _machine(), binding.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()  # LLVM aborts the process on code that is not valid; this raises.
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    # A description has its own vectors and tiles, so these would only make more code to wait for.
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = tuning.slp_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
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


def _load(key: str, source_of: Callable[[str], str]) -> int:
    """The address of the function that `source_of` defines under a given name. `key` tells it from any other."""
    with NO_FORK:
        symbol = f"kernel_{hashlib.sha256(_toolchain() + key.encode()).hexdigest()[:32]}"
        if symbol not in _addresses:
            path = cache_folder() / symbol
            code = _read(path)
            if code is None:
                code = _compile(source_of(symbol))
                _write(path, code)
            engine = _engine()
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[symbol] = engine.get_function_address(symbol)
        return _addresses[symbol]


def _source_of(kernel: Kernel, symbol: str) -> str:
    from typedtensor.codegen.cpu.module import llvm_source  # A process that finds its kernels on disk is spared this.

    return llvm_source(kernel, symbol)


def entry_point(kernel: Kernel) -> int:
    if processor().is_x86 and not processor().has("f16c"):
        _load("half conversions", partial(runtime.HALF_CONVERSIONS.replace, "SYMBOL"))
    return _load(kernel.text(), partial(_source_of, kernel))


@cache
def runner() -> Any:
    """`runtime.RUNNER`, as a Python function that releases the interpreter lock."""
    word, pointer = ctypes.c_int64, ctypes.c_void_p
    address = _load("runner", partial(runtime.RUNNER.replace, "SYMBOL"))
    return ctypes.CFUNCTYPE(None, pointer, word, word, pointer, pointer, pointer)(address)
