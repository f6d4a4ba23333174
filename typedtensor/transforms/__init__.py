"""Transforms: each takes a function of trees of tensors, and gives another."""
