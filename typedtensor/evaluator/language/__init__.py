"""Python's expressions, statements, calls, classes and imports, on abstract values."""
