"""Loop descriptions, each beside the function that fits it to some views and launches it.

Sizes and strides are arguments, and only a kernel's structure is compiled in, so a few kernels serve every shape.
"""

from typedtensor.codegen.kernels.convolution import convolve_features, convolve_filters, convolve_image
from typedtensor.codegen.kernels.fused import fuse
from typedtensor.codegen.kernels.indexing import check_range, scatter_add, take
from typedtensor.codegen.kernels.pooling import max_pool, route_to_winners
from typedtensor.codegen.kernels.products import matrix_product
from typedtensor.codegen.kernels.sparse import sparse_affine, sparse_transpose

__all__ = [
    "check_range",
    "convolve_features",
    "convolve_filters",
    "convolve_image",
    "fuse",
    "matrix_product",
    "max_pool",
    "route_to_winners",
    "scatter_add",
    "sparse_affine",
    "sparse_transpose",
    "take",
]
