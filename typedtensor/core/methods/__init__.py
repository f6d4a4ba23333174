"""The methods of `Tensor`, one family to a file."""
