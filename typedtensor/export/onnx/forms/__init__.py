"""The ONNX form of each primitive. Importing this fills the table."""

from typedtensor.export.onnx.forms import formulas, indexing, layers, layout, nested, reductions, signals

__all__ = ["formulas", "indexing", "layers", "layout", "nested", "reductions", "signals"]
