"""Devices, memory, array kernels and generated kernels."""
