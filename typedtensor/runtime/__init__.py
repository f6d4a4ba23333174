"""Devices, their memory and their settings, and the array kernels."""
