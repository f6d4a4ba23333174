"""Where tensors meet Python's data, NumPy, einops and notebooks."""
