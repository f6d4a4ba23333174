"""The rules of layers, losses and nets."""
