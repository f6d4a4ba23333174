"""The weight that interpolation gives to a pixel at some distance. It serves formulas and arrays alike."""

from collections.abc import Callable
from typing import Any

# How many pixels each mode reads on either side.
REACH = {"linear": 1, "cubic": 2}
# The free parameter of Keys's cubic: OpenCV's, and Pillow's.
CUBIC, CUBIC_FOR_ANTIALIASING = -0.75, -0.5


def kernel_weight(mode: str, distance: Any, where: Callable[..., Any], a: float = CUBIC) -> Any:
    """For a distance from 0 to the mode's reach."""
    if mode == "linear":
        return 1 - distance
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a)
