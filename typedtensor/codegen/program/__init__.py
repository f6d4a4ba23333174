"""Launches in the order that they run, over planned memory."""
