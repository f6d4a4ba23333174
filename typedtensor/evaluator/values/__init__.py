"""The abstract values that a program is run on."""
