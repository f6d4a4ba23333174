"""The tape, the backward pass, and the writes that must not fool them."""
