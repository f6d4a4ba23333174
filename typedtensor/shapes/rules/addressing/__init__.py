"""The rules of ops that take or give indices and masks."""
