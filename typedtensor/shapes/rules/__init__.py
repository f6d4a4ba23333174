"""Every op's shape and dtype rule, by family. Importing this package registers them."""

from typedtensor.shapes.rules import (
    buffers,
    elementwise,
    indexing,
    layout,
    makers,
    products,
    reductions,
    sparse,
    windows,
)

__all__ = ["buffers", "elementwise", "indexing", "layout", "makers", "products", "reductions", "sparse", "windows"]
