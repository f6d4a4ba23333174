"""Notebooks, as programs that mypy can check."""
