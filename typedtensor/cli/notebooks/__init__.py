"""Notebooks, as programs that can be checked."""


class UnreadableError(Exception):
    """A file that was named, or one of the project's settings, cannot be read."""


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")
