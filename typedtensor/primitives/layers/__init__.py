"""The large ops behind layers."""
