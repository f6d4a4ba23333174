"""Models of the builtins, the standard library, NumPy, and what in our own package has no rule.

Those that can be written in plain Python are in `models/`, which is evaluated like any other source. Importing this
package registers the others.
"""

from typedtensor.evaluator.library import (
    arrays,
    builtins,
    containers,
    layers,
    package,
    reflection,
    standard,
    tensors,
    trees,
)

__all__ = ["arrays", "builtins", "containers", "layers", "package", "reflection", "standard", "tensors", "trees"]
