"""Saving and loading named tensors as safetensors, a format that holds data and never code.

A file is the length of its header in eight bytes, the header in JSON, and then each tensor's bytes. The safetensors
library judges a file, but the bytes move here, one tensor at a time: it would hold a second copy of them all.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from math import prod
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple
from uuid import uuid4

import numpy as np

from typedtensor.core.ops.makers import over, zeros
from typedtensor.core.state.state_dicts import State, is_marked_plain, mark_plain, on_host, require_state
from typedtensor.core.tensor import Tensor
from typedtensor.runtime import pool
from typedtensor.runtime.devices import META, device_named
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import DTYPES, ElementType, bf16, c128, f32, f64

FORMAT_VERSION = 1
_VERSION_KEY = "typedtensor_format"
_PLAIN_KEY = "typedtensor_plain"
_PAIRS_KEY = "typedtensor_c128"  # The format has no such dtype, so these are F64, with a last axis of 2.
_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # Readers refuse more.
_WIDENED_AT_ONCE = 1 << 18
_CODES = {dtype: str(dtype).rstrip("_").upper() for dtype in DTYPES}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}

# How the files that people mistake for a checkpoint begin.
_PICKLE_ADVICE = "; pickles are never loaded, so convert it with safetensors.torch.save_file"
_FOREIGN = {
    b"PK\x03\x04": f"it is a zip archive, as torch.save and numpy.savez write{_PICKLE_ADVICE}",
    b"\x80": f"it is a pickle{_PICKLE_ADVICE}",
    b"\x93NUMPY": "it is a NumPy .npy file",
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with git lfs pull",
}


def save(state: State, path: str | os.PathLike[str]) -> None:
    """Write a mapping of names to tensors. If the write fails or is killed, an older file at `path` stays whole.

    A link at `path` is replaced, and the file that it led to is left alone.
    It needs no memory but for one tensor at a time, and that only for a strided view or a tensor on a GPU.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tt.save({"steps": tt.arange(3)}, f"{folder}/state.safetensors")
    ...     tt.load(f"{folder}/state.safetensors")["steps"].tolist()
    [0, 1, 2]
    """
    require_state("save", state)
    path = _file_name("save", path)
    if _METADATA in state:
        raise ValueError(f'save: the format reserves the name "{_METADATA}"')
    if empty := [name for name, value in state.items() if value.device == "meta"]:
        raise ValueError(f'save: there are no values to save on the "meta" device: {", ".join(empty)}')
    # With the widest elements first, every tensor is aligned.
    ordered = dict(sorted(state.items(), key=lambda item: (-item[1]._spec.dtype.itemsize, item[0])))
    header = _header(ordered)
    with _replacing(Path(path).absolute()) as file:
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for value in ordered.values():
            file.write(_bytes_of(np.ascontiguousarray(on_host(value))))


def _header(state: State) -> bytes:
    # Loaders from Hugging Face ask for "format" to learn whose layouts the tensors have.
    metadata = {_VERSION_KEY: str(FORMAT_VERSION), "format": "pt"}
    if plain := [name for name, value in state.items() if is_marked_plain(value)]:
        metadata[_PLAIN_KEY] = json.dumps(plain)
    if pairs := [name for name, value in state.items() if value._spec.dtype is c128]:
        metadata[_PAIRS_KEY] = json.dumps(pairs)
    entries: dict[str, object] = {_METADATA: metadata}
    end = 0
    for name, value in state.items():
        dtype = value._spec.dtype
        start, end = end, end + value.size * dtype.itemsize
        stored, shape = (f64, (*value.shape, 2)) if dtype is c128 else (dtype, value.shape)
        entries[name] = {"dtype": _CODES[stored], "shape": list(map(int, shape)), "data_offsets": [start, end]}
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    if len(header) > _LONGEST_HEADER:
        raise ValueError(f"save: the names and shapes take {len(header)} bytes; the format allows {_LONGEST_HEADER}")
    return header + b" " * (-len(header) % _LENGTH_BYTES)


def _bytes_of(array: np.ndarray[Any, Any]) -> memoryview:
    """The memory of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data


def _file_name(op: str, path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{op}: needs a file's path, got {type(path).__name__}")
    return os.fsdecode(path)


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `target` only once it is complete."""
    draft = target.with_name(f".{uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"save: {error.strerror}", str(target)) from error
    finally:
        draft.unlink(missing_ok=True)


class _Stored(NamedTuple):
    """A tensor in an open file."""

    file: BufferedReader
    start: int
    shape: Dims
    dtype: ElementType
    is_plain: bool


def load(
    path: str | os.PathLike[str], device: str = "cpu", *, widen: bool = True, names: Iterable[str] | None = None
) -> dict[str, Tensor[Any, Any]]:
    """Read a safetensors file, ours or PyTorch's, or the shards beside a model's `*.index.json`.

    BF16 tensors arrive as `f32`, or as `bf16` with `widen=False`. Each tensor is read straight into memory of its own,
    so it can be written to, and does not depend on the file afterwards. With `names`, only those are read; a load to
    `"meta"` lists them all.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tt.save(nn.Linear(3, 2).state_dict(), f"{folder}/layer.safetensors")
    ...     tt.load(f"{folder}/layer.safetensors")["weight"].shape
    (2, 3)
    """
    path = _file_name("load", path)
    device_named(device)
    with ExitStack() as files:
        contents = _sharded_contents(Path(path), files) if path.lower().endswith(".json") else _contents(path, files)
        if names is not None:
            wanted = [names] if isinstance(names, str) else list(names)
            if absent := [name for name in wanted if name not in contents]:
                raise ValueError(f"load: {path} has no tensor named {', '.join(map(repr, absent))}")
            contents = {name: contents[name] for name in wanted}
        state = {name: _read(contents[name], device, widen) for name in sorted(contents)}
    for name in (name for name, stored in contents.items() if stored.is_plain):
        mark_plain(state[name])
    return state


def _contents(path: str | Path, files: ExitStack) -> dict[str, _Stored]:
    """What a file holds, and where. It stays open until `files` is closed."""
    from safetensors import SafetensorError, safe_open

    file = files.enter_context(open(path, "rb"))  # noqa: SIM115
    try:
        with safe_open(path, framework="numpy") as judged:
            _require_known_version(path, (judged.metadata() or {}).get(_VERSION_KEY, "1"))
    except SafetensorError as error:
        raise ValueError(f"load: cannot read {path}: {_cause(file.read(32), error)}") from error
    header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
    metadata = header.pop(_METADATA, None) or {}
    plain = _listed_names(path, metadata, _PLAIN_KEY)
    for name in _listed_names(path, metadata, _PAIRS_KEY) & header.keys():
        if (entry := header[name])["dtype"] != _CODES[f64] or entry["shape"][-1:] != [2]:
            raise ValueError(f"load: cannot read {path}: {name} is listed as c128, but is not pairs of F64")
        entry.update(dtype=_CODES[c128], shape=entry["shape"][:-1])
    if unknown := [f"{name} is {entry['dtype']}" for name, entry in header.items() if entry["dtype"] not in _DTYPES]:
        raise ValueError(f"load: {path} holds dtypes that typedtensor does not have: {'; '.join(unknown)}")
    return {
        name: _Stored(
            file, file.tell() + entry["data_offsets"][0], tuple(entry["shape"]), _DTYPES[entry["dtype"]], name in plain
        )
        for name, entry in header.items()
    }


def _listed_names(path: object, metadata: dict[str, str], key: str) -> set[str]:
    try:
        return set(json.loads(metadata.get(key, "[]")))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"load: cannot read {path}: its {key} is not a list of names") from error


def _sharded_contents(index: Path, files: ExitStack) -> dict[str, _Stored]:
    """The tensors that an index lists. Every shard is checked before any tensor is read."""
    shard_of = _weight_map(index)
    shards = sorted(set(shard_of.values()))
    for shard in shards:
        # Only the name is judged: in Hugging Face's cache, every file is a link that leads out of its folder.
        spelt = PureWindowsPath(shard)  # It knows both kinds of slash, and drives.
        if spelt.anchor or len(spelt.parts) != 1 or spelt.name == "..":
            raise ValueError(f"load: {index} names the shard {shard!r}, but shards must lie beside their index")
    if missing := [shard for shard in shards if not (index.parent / shard).is_file()]:
        raise FileNotFoundError(f"load: {index} needs shards that are not beside it: {', '.join(missing)}")
    contents = {shard: _contents(index.parent / shard, files) for shard in shards}
    if absent := [f"{name} in {shard}" for name, shard in shard_of.items() if name not in contents[shard]]:
        raise ValueError(f"load: {index} lists tensors that are not there: {'; '.join(absent)}")
    return {name: contents[shard][name] for name, shard in shard_of.items()}


def _weight_map(index: Path) -> dict[str, str]:
    try:
        document = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"load: cannot read {index}: it is not JSON ({error})") from error
    shard_of = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(shard_of, dict) or not all(isinstance(shard, str) for shard in shard_of.values()):
        raise ValueError(f"load: {index} is not a model's index, whose \"weight_map\" gives each tensor's file")
    return shard_of


def _read(stored: _Stored, device: str, widen: bool) -> Tensor[Any, Any]:
    checks.within_limits("load", stored.shape)
    dtype = f32 if widen and stored.dtype is bf16 else stored.dtype
    if device_named(device) is META:
        return zeros(stored.shape, dtype, device)
    is_large = prod(stored.shape) * dtype.itemsize >= pool.SMALLEST
    array = (pool.fresh if is_large else np.empty)(stored.shape, NUMPY_DTYPES[dtype])
    stored.file.seek(stored.start)
    if dtype is stored.dtype:
        _fill(array, stored.file)
    else:
        # A bf16 is the top half of an f32.
        bits, halves = array.reshape(-1).view(np.uint32), np.empty(min(array.size, _WIDENED_AT_ONCE), np.uint16)
        for start in range(0, array.size, _WIDENED_AT_ONCE):
            part = bits[start : start + _WIDENED_AT_ONCE]
            np.left_shift(_fill(halves[: part.size], stored.file), 16, out=part, dtype=np.uint32)
    return over("load", array).to(device)


def _fill(array: np.ndarray[Any, Any], file: BufferedReader) -> np.ndarray[Any, Any]:
    if file.readinto(_bytes_of(array)) != array.nbytes:
        raise ValueError(f"load: cannot read {file.name}: it was truncated while it was being read")
    return array


def _require_known_version(path: object, version: str) -> None:
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"load: {path} has format version {version}, and this typedtensor reads up to {FORMAT_VERSION}; upgrade it"
        )


def _cause(start: bytes, error: Exception) -> str:
    if not start:
        return "the file is empty"
    # A safetensors file begins with the length of its header in eight bytes, and the header is a JSON object.
    if start[8:9] == b"{" or len(start) <= 8:
        return f"the file is truncated or damaged ({error})"
    found = (what for signature, what in _FOREIGN.items() if start.startswith(signature))
    return "it is not a safetensors file" + "".join(f": {what}" for what in found)
