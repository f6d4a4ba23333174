"""Ways out: to ONNX and to PyTorch. Each imports its library only when it is called."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from typedtensor.nn.module import Module


def export_onnx(
    f: Callable[..., Any], examples: tuple[Any, ...], path: str | os.PathLike[str], dynamic: bool = False
) -> None:
    """Write a function or a module as an ONNX model, given a tuple of example arguments.

    Inputs are named after the parameters. With `dynamic=True`, the dims that would vary under `tt.jit` vary, by their
    names. It needs the extra `onnx`.

    >>> import onnx, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tt.export_onnx(nn.Linear(3, 2), (tt.zeros((5, 3)),), f"{folder}/layer.onnx")
    ...     [weight.name for weight in onnx.load(f"{folder}/layer.onnx").graph.initializer]
    ['weight', 'bias']
    """
    if not callable(f):
        raise TypeError(f"export_onnx: needs a function or a module, got {type(f).__name__}")
    if not isinstance(examples, tuple):
        raise TypeError(
            f"export_onnx: examples must be a tuple of arguments, as in (x,), got {type(examples).__name__}"
        )
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"export_onnx: needs a file's path, got {type(path).__name__}")
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"export_onnx: there is no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"export_onnx: {target} is a folder; give a file's path")
    if not find_spec("onnx"):
        raise ModuleNotFoundError("export_onnx: needs the package onnx, which the extra `onnx` installs")
    from typedtensor.export.onnx import files, model

    files.write(model.Exporter(f, examples, dynamic).export(), target)


def to_torch(module: Module) -> Any:
    """A `torch.nn.Module` over the same parameters' memory, which takes and gives PyTorch's tensors.

    PyTorch's autograd and optimisers train it, and `module` sees each step.

    >>> list(tt.to_torch(nn.Linear(3, 2)).state_dict())  # doctest: +SKIP
    ['weight', 'bias']
    """
    if not isinstance(module, Module):
        raise TypeError(f"to_torch: needs an nn.Module, got {type(module).__name__}")
    from typedtensor.export.pytorch import TorchModule

    return TorchModule(module)
