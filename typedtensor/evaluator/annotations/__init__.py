"""Annotations: what one stands for when nothing else is known, and whether a value fits one."""
