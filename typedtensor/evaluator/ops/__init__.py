"""Running an op's rule on abstract values."""
