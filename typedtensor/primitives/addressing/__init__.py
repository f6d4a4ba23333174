"""The ops that read, write or give positions."""
