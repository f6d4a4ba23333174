"""The primitives of images and signals."""
