"""Tensors, dispatch and the tape."""
