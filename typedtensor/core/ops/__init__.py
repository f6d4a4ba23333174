"""Ops that are not methods of `Tensor`."""
