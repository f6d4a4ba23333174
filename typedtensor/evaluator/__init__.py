"""A bounded evaluator of Python source, which finds shape errors without running the program.

It runs each module's top level, and then each function alone, on abstract values. An op is its rule in
`typedtensor.shapes`. What it cannot follow is unknown, and draws no report.
"""

from typedtensor.evaluator.findings import Analysis, Binding, Finding, Place, Seen, Span
from typedtensor.evaluator.ops.running import OpCall
from typedtensor.evaluator.project import Project
from typedtensor.evaluator.values.objects import Tensor
from typedtensor.evaluator.values.symbols import DTypeVariable, Kind, OpenShape, Symbol

__all__ = [
    "Analysis",
    "Binding",
    "DTypeVariable",
    "Finding",
    "Kind",
    "OpCall",
    "OpenShape",
    "Place",
    "Project",
    "Seen",
    "Span",
    "Symbol",
    "Tensor",
]
