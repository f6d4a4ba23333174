"""Saving and loading named tensors as safetensors, a format that holds data and never code."""

import os
import shutil
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from typedtensor.core.makers import from_numpy
from typedtensor.core.state_dicts import State, on_host, require_state
from typedtensor.core.tensor import Tensor

FORMAT_VERSION = 1
_VERSION_KEY = "typedtensor_format"
_READABLE = ("F16", "BF16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "BOOL")

# How the files that people mistake for a checkpoint begin.
_PICKLE_ADVICE = "; pickles are never loaded, so convert it with safetensors.torch.save_file"
_FOREIGN = {
    b"PK\x03\x04": f"it is a zip archive, as torch.save and numpy.savez write{_PICKLE_ADVICE}",
    b"\x80": f"it is a pickle{_PICKLE_ADVICE}",
    b"\x93NUMPY": "it is a NumPy .npy file",
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with git lfs pull",
}


def save(state: State, path: str | os.PathLike[str]) -> None:
    """Write a mapping of names to tensors. If the write fails or is killed, an older file at `path` stays whole."""
    from safetensors.numpy import save as serialize

    require_state("save", state)
    path = _file_name("save", path)
    if "__metadata__" in state:
        raise ValueError('save: the format reserves the name "__metadata__"')
    if empty := [name for name, value in state.items() if value.device == "meta"]:
        raise ValueError(f'save: there are no values to save on the "meta" device: {", ".join(empty)}')
    # safetensors writes an array's memory as it lies, which would scramble a transposed one.
    arrays = {name: np.asarray(on_host(value), order="C") for name, value in state.items()}
    # Loaders from Hugging Face ask for "format" to learn whose layouts the tensors have.
    content = serialize(arrays, {_VERSION_KEY: str(FORMAT_VERSION), "format": "pt"})
    _replace_atomically(Path(os.path.realpath(path)), content)


def _file_name(op: str, path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{op}: needs a file's path, got {type(path).__name__}")
    return os.fsdecode(path)


def _replace_atomically(target: Path, content: bytes) -> None:
    draft = target.with_name(f".{uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"save: {error.strerror}", str(target)) from error
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], device: str = "cpu") -> dict[str, Tensor[Any, Any]]:
    """Read a safetensors file, ours or PyTorch's. BF16 tensors arrive as `f32`."""
    import ml_dtypes  # Importing it is also what teaches NumPy the name "bfloat16".
    from safetensors import SafetensorError, safe_open

    path = _file_name("load", path)
    with open(path, "rb") as raw:
        start = raw.read(32)
    try:
        with safe_open(path, framework="numpy") as file:
            _require_known_version(path, (file.metadata() or {}).get(_VERSION_KEY, "1"))
            kinds = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
            if unreadable := [f"{name} is {kind}" for name, kind in kinds.items() if kind not in _READABLE]:
                raise ValueError(f"load: {path} holds dtypes that typedtensor does not have: {'; '.join(unreadable)}")
            arrays = {name: file.get_tensor(name) for name in kinds}
    except SafetensorError as error:
        raise ValueError(f"load: cannot read {path}: {_cause(start, error)}") from error
    return {
        name: from_numpy(array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array).to(device)
        for name, array in arrays.items()
    }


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
