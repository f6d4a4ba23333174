"""Loop descriptions, each beside the function that fits it to some views and launches it.

Sizes and strides are arguments, and only a kernel's structure is compiled in, so a few kernels serve every shape.
"""
