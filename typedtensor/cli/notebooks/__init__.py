"""Notebooks, as programs that can be checked."""
