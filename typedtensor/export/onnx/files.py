"""Putting a model and its weights on disk."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from onnx import TensorProto, checker

from typedtensor.export.onnx.model import Exported
from typedtensor.export.onnx.writer import element_type

LARGEST_INLINE = 2**31 - 2**26  # A protobuf holds under 2 GiB, and the graph needs some of that.
_SMALLEST_EXTERNAL = 1024  # Runtimes read small tensors, such as indices, before they open external data.
_ALIGNMENT = 4096  # So that a runtime can map each tensor.


def write(exported: Exported, path: Path) -> None:
    """The file appears whole or not at all. Weights that are too large for it go beside it, in `<name>.data`."""
    model, weights = exported
    is_large = sum(x.size * x.dtype.itemsize for x in weights.values()) > LARGEST_INLINE
    with TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        draft, data = Path(folder, path.name), Path(folder, f"{path.name}.data")
        with data.open("wb") as file:
            for name, x in weights.items():
                content = np.ascontiguousarray(x.detach().to("cpu")._data).reshape(-1).view(np.uint8)
                tensor = model.graph.initializer.add(
                    name=name, data_type=element_type(x._spec.dtype), dims=x._spec.bare.shape
                )
                if is_large and content.size >= _SMALLEST_EXTERNAL:
                    offset = file.seek(-file.tell() % _ALIGNMENT, 1)
                    tensor.data_location = TensorProto.EXTERNAL
                    for key, value in (
                        ("location", data.name),
                        ("offset", offset),
                        ("length", file.write(content.data)),
                    ):
                        tensor.external_data.add(key=key, value=str(value))
                else:
                    tensor.raw_data = content.tobytes()
        draft.write_bytes(model.SerializeToString())
        checker.check_model(draft)
        if is_large:
            data.replace(path.with_name(data.name))
        draft.replace(path)
