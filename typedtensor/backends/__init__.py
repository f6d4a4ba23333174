"""Devices, memory and array kernels."""
