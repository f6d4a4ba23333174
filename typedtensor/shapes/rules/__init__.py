"""Every op's shape and dtype rule, by family. Importing this package registers them."""

from typedtensor.shapes.rules import (
    buffers,
    elementwise,
    image_layers,
    indexing,
    layers,
    layout,
    losses,
    makers,
    products,
    reductions,
    sparse,
    windows,
)

__all__ = [
    "buffers",
    "elementwise",
    "image_layers",
    "indexing",
    "layers",
    "layout",
    "losses",
    "makers",
    "products",
    "reductions",
    "sparse",
    "windows",
]
