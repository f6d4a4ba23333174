"""Checks of what a program probably meant. They have no twin at run time, so each has an error code of its own."""

from typedtensor.mypy_plugin.intent.judging import judge, judge_write, require_axes

__all__ = ["judge", "judge_write", "require_axes"]
