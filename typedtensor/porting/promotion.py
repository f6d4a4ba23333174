"""Arithmetic between tensors, which here never promote, and whose vectors never stretch a column."""

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.kinds import NUMBERS
from typedtensor.porting.syntax import Node, can_repeat, code
from typedtensor.porting.templates import Argument, Site, written


def promoted(file: File, node: Node, divides: bool, *sides: Argument) -> list[Node]:
    """Two operands, with the conversions that PyTorch makes unasked."""
    values = []
    for own, other in (sides, sides[::-1]):
        dtype = other.kind.what if other.kind.what in NUMBERS else other.kind.dtype
        is_plain = (
            other.kind.is_tensor and isinstance(other.value, cst.Name | cst.Attribute) and can_repeat(other.value)
        )
        template = "x"
        if is_plain and dtype == "float" and own.kind.is_tensor and not own.kind.dtype and "mask" in code(own.value):
            template = "x.astype(other.dtype)"  # Probably of bools, and this changes nothing if not.
        elif own.kind.is_whole:
            if is_plain and not other.kind.is_whole and (dtype or not divides):
                template = "x.astype(other.dtype)"
            elif dtype == "float" or divides or (own.kind.dtype == "bool" and dtype is None and other.kind.is_tensor):
                template = "x.astype(tt.f32)"
            elif own.kind.dtype == "bool" and dtype == "int":
                template = "x.astype(tt.i64)"
        if other.kind.is_column and own.kind.rank == 1:  # Here a vector never stretches a column.
            template += "[None]"
        values.append(written(Site(file, node, {"x": Argument(own.value), "other": Argument(other.value)}), template))
    return values
