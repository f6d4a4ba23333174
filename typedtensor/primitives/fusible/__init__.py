"""The ops that are formulas, and so can share a kernel."""
