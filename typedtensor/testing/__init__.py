"""Assertions for tests of tensor code. Hypothesis strategies are in `typedtensor.testing.strategies`."""

from importlib import import_module
from typing import TYPE_CHECKING

from typedtensor.testing.assertions import assert_close, assert_shape
from typedtensor.testing.gradients import check_gradients
from typedtensor.testing.leaks import check_causal, check_ignores, check_independent

if not TYPE_CHECKING:  # Or mypy would read all of Hypothesis for everyone who imports this package.

    def __getattr__(name):
        # Only the strategies need Hypothesis.
        if name != "strategies":
            raise AttributeError(f"module 'typedtensor.testing' has no attribute {name!r}")
        return import_module("typedtensor.testing.strategies")


__all__ = ["assert_close", "assert_shape", "check_causal", "check_gradients", "check_ignores", "check_independent"]
