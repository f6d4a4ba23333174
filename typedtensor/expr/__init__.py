"""Scalar formulas: built once, then evaluated, differentiated and compiled."""
