"""`typedtensor check`: mypy with the plugin. No other command needs mypy."""
