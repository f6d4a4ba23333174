"""Checking code as it is typed: the language server, the IPython extension, and the checker that they share."""
