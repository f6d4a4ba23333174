"""Checkpoints that nest. The file is safetensors, and all that is no tensor is JSON in one of its entries."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

import typedtensor as tt
from typedtensor.core.tensor import AnyTensor

_OUTLINE = "__outline__"


def _outline(value: object, place: str, tensors: dict[str, AnyTensor]) -> Any:
    if isinstance(value, tt.Tensor):
        name = f"{len(tensors)}{place}"
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, Mapping):
        pairs = value.items()
        return {"dict": [[_outline(key, place, tensors), _outline(x, f"{place}.{key}", tensors)] for key, x in pairs]}
    if isinstance(value, list | tuple):
        items = [_outline(each, f"{place}.{at}", tensors) for at, each in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"save: obj{place} is a {type(value).__name__}; it takes tensors, numbers and strings, in dicts and lists"
    )


def save(obj: object, f: str | os.PathLike[str]) -> None:
    """A flat dict of tensors is saved as `tt.save` does it."""
    tensors: dict[str, AnyTensor] = {}
    if isinstance(obj, Mapping) and all(isinstance(k, str) and isinstance(x, tt.Tensor) for k, x in obj.items()):
        tensors |= obj
    else:
        text = json.dumps(_outline(obj, "", tensors))
        tensors[_OUTLINE] = tt.tensor(np.frombuffer(text.encode(), np.uint8))
    tt.save(tensors, f)


def load(f: str | os.PathLike[str], map_location: str | None = None) -> Any:
    tensors = tt.load(f, map_location or "cpu")
    if _OUTLINE not in tensors:
        return tensors

    def built(entry: dict[str, Any]) -> Any:
        ((kind, held),) = entry.items()
        return tensors[held] if kind == "tensor" else dict(held) if kind == "dict" else tuple(held)

    return json.loads(tensors[_OUTLINE].numpy().tobytes(), object_hook=built)
