"""A tensor library in which a shape or dtype bug is a mypy error."""

from importlib import import_module
from typing import TYPE_CHECKING

from typedtensor.backends.devices import DeviceError
from typedtensor.backends.settings import use_kernels
from typedtensor.core.backward import Gradients
from typedtensor.core.dispatch import no_grad
from typedtensor.core.functions import add_unary_grad, concat, gemm, maximum, minimum, stack, where
from typedtensor.core.makers import arange, from_dlpack, from_numpy, full, ones, ones_like, tensor, zeros, zeros_like
from typedtensor.core.random import rand, randn, random_state, randperm, seed, set_random_state
from typedtensor.core.sparse import Sparse
from typedtensor.core.tensor import Tensor
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.aliases import (
    Add,
    Dim,
    Div,
    FloorDiv,
    Mul,
    Rank0,
    Rank1,
    Rank2,
    Rank3,
    Rank4,
    Rank5,
    Rank6,
    RemoveDim,
    ReplaceDim,
    Shape,
    Sub,
)
from typedtensor.shapes.dtypes import DType, Floating, Integer, bool_, f16, f32, f64, i8, i16, i32, i64, u8
from typedtensor.shapes.errors import DTypeError, MissingGradientError, ShapeError

# Loaded on first use, to keep `import typedtensor` quick: each name, and the module that is or holds it.
_LAZY = {
    "checked": "checking",
    "testing": "testing",
    "nn": "nn",
    "optim": "optim",
    "distributed": "distributed",
    "batches": "batching",
    "jit": "compiler.jit",
    "profile": "compiler.profiling",
    "load": "checkpoint",
    "save": "checkpoint",
}

if TYPE_CHECKING:
    from typedtensor import distributed, nn, optim, testing
    from typedtensor.batching import batches
    from typedtensor.checking import checked
    from typedtensor.checkpoint import load, save
    from typedtensor.compiler.jit import jit
    from typedtensor.compiler.profiling import profile
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'typedtensor' has no attribute {name!r}")
        module = import_module(f"typedtensor.{_LAZY[name]}")
        globals()[name] = module if _LAZY[name] == name else getattr(module, name)
        return globals()[name]


__all__ = [
    "Add",
    "DType",
    "DTypeError",
    "DeviceError",
    "Dim",
    "Div",
    "Expr",
    "Floating",
    "FloorDiv",
    "Gradients",
    "Integer",
    "MissingGradientError",
    "Mul",
    "Rank0",
    "Rank1",
    "Rank2",
    "Rank3",
    "Rank4",
    "Rank5",
    "Rank6",
    "RemoveDim",
    "ReplaceDim",
    "Shape",
    "ShapeError",
    "Sparse",
    "Sub",
    "Tensor",
    "add_unary_grad",
    "arange",
    "batches",
    "bool_",
    "checked",
    "concat",
    "distributed",
    "f16",
    "f32",
    "f64",
    "from_dlpack",
    "from_numpy",
    "full",
    "gemm",
    "i8",
    "i16",
    "i32",
    "i64",
    "jit",
    "load",
    "maximum",
    "minimum",
    "nn",
    "no_grad",
    "ones",
    "ones_like",
    "optim",
    "profile",
    "rand",
    "randn",
    "random_state",
    "randperm",
    "save",
    "seed",
    "set_random_state",
    "stack",
    "tensor",
    "testing",
    "u8",
    "use_kernels",
    "where",
    "zeros",
    "zeros_like",
]
