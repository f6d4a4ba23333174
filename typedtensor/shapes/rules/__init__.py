"""Every op's shape and dtype rule, by family. Importing this package registers them."""

from typedtensor.shapes.rules import (
    arithmetic,
    buffers,
    elementwise,
    gradients,
    host,
    image_layers,
    indexing,
    layers,
    layout,
    losses,
    makers,
    nets,
    products,
    reductions,
    sparse,
    windows,
)

__all__ = [
    "arithmetic",
    "buffers",
    "elementwise",
    "gradients",
    "host",
    "image_layers",
    "indexing",
    "layers",
    "layout",
    "losses",
    "makers",
    "nets",
    "products",
    "reductions",
    "sparse",
    "windows",
]
