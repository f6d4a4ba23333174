"""Which of a file's expressions are tensors, modules and optimisers.

Kinds start at imports, annotations and literals. They follow assignments in order, and cross functions through the
file's own calls, returns and attributes, one step at each pass. A value of unknown kind is taken for a tensor when it
is an argument of `forward`, or is used as only a tensor can be.
"""

from typedtensor.porting.inference.results import SHARED
from typedtensor.porting.inference.statements import Inference

__all__ = ["SHARED", "Inference"]
