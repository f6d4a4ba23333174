"""The mypy plugin. It runs the rules that guard each op at run time, over symbolic dims.

Enable it with `plugins = typedtensor.mypy_plugin`.
"""

from mypy.plugin import Plugin

from typedtensor.mypy_plugin.routing import TypedTensorPlugin

__all__ = ["TypedTensorPlugin", "plugin"]


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    return TypedTensorPlugin
