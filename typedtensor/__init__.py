"""A tensor library in which a shape or dtype bug is a mypy error.

A shape is a tuple of dims, which `Rank0` to `Rank6` spell. Type functions compute dims and shapes from others.

>>> grid = tt.zeros((4, 6))
>>> flat: Tensor[Rank1[Mul[L[4], L[6]]], f32] = grid.flatten()
>>> rest: Tensor[Rank2[Sub[L[4], L[1]], FloorDiv[L[6], L[2]]], f32] = grid[1:, ::2]
>>> rows: Tensor[ReplaceDim[Rank2[L[4], L[6]], Rank1[L[2]]], f32] = grid.gather(tt.arange(2))
>>> clip: Tensor[Rank5[L[1], L[2], L[2], L[2], L[3]], f32] = grid.reshape((1, 2, 2, 2, 3))
>>> clips: Tensor[Rank6[L[1], L[1], L[2], L[2], L[2], L[3]], f32] = clip.unsqueeze(0)
>>> flat.shape, rest.shape, rows.shape
((24,), (3, 3), (2, 6))
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typedtensor import distributed, fft, linalg, nn, optim, testing
    from typedtensor.checking import checked
    from typedtensor.checkpoint import load, save
    from typedtensor.compiler.jit import jit
    from typedtensor.compiler.profiling import profile
    from typedtensor.core.autograd.backward import Gradients
    from typedtensor.core.dispatch import no_grad
    from typedtensor.core.ops.einsum import einsum
    from typedtensor.core.ops.elementwise import abs as abs
    from typedtensor.core.ops.elementwise import (
        acos,
        acosh,
        angle,
        asin,
        asinh,
        atan,
        atanh,
        ceil,
        conj,
        cos,
        cosh,
        erf,
        exp,
        expm1,
        floor,
        imag,
        isfinite,
        isinf,
        isnan,
        log,
        log1p,
        log2,
        log10,
        logaddexp,
        real,
        reciprocal,
        rsqrt,
        sigmoid,
        sign,
        sin,
        sinh,
        softplus,
        sqrt,
        square,
        tan,
        tanh,
    )
    from typedtensor.core.ops.elementwise import complex as complex
    from typedtensor.core.ops.elementwise import round as round
    from typedtensor.core.ops.functions import (
        add_unary_grad,
        atan2,
        concat,
        diff,
        gemm,
        maximum,
        meshgrid,
        minimum,
        outer,
        stack,
        where,
    )
    from typedtensor.core.ops.limits import finfo, iinfo
    from typedtensor.core.ops.makers import (
        arange,
        eye,
        from_dlpack,
        from_numpy,
        full,
        full_like,
        linspace,
        ones,
        ones_like,
        tensor,
        zeros,
        zeros_like,
    )
    from typedtensor.core.ops.random import (
        categorical,
        rand,
        rand_like,
        randint,
        randn,
        randn_like,
        random_state,
        randperm,
        seed,
        set_random_state,
    )
    from typedtensor.core.ops.searching import bincount, isin, searchsorted, unique
    from typedtensor.core.ops.sparse import Sparse
    from typedtensor.core.tensor import Tensor
    from typedtensor.data import batches
    from typedtensor.export import export_onnx, to_torch
    from typedtensor.expr.nodes import Expr
    from typedtensor.pickling import restore
    from typedtensor.runtime.devices import DeviceError, has_device
    from typedtensor.runtime.precision import matmul_precision
    from typedtensor.runtime.settings import use_kernels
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
    from typedtensor.shapes.axes import Axis, BatchAxis, BatchDim
    from typedtensor.shapes.dtypes import (
        Complex,
        DType,
        Floating,
        Inexact,
        Integer,
        bf16,
        bool_,
        c64,
        c128,
        f16,
        f32,
        f64,
        i8,
        i16,
        i32,
        i64,
        u8,
    )
    from typedtensor.shapes.errors import DTypeError, MissingGradientError, ShapeError
    from typedtensor.transforms.derivatives import grad, jacobian, jvp, value_and_grad
    from typedtensor.transforms.recompute import recompute
    from typedtensor.transforms.scan import scan
    from typedtensor.transforms.trees import tree_map
    from typedtensor.transforms.vmap import vmap
else:
    # Names load on first use, so that the mypy plugin, which lives in this package, never has to import NumPy.
    _CORE = (
        *("shapes.aliases", "shapes.axes", "shapes.dtypes", "shapes.errors", "expr.nodes"),
        *("runtime.devices", "runtime.settings"),
        *(
            "core.autograd.backward",
            "core.dispatch",
        ),
        *("core.ops.elementwise", "core.ops.functions", "core.ops.makers", "core.ops.random", "core.ops.sparse"),
    )
    _SUBMODULES = ("distributed", "fft", "linalg", "nn", "optim", "testing")
    _APART = {
        "batches": "data",
        "checked": "checking",
        "einsum": "core.ops.einsum",
        "jit": "compiler.jit",
        "load": "checkpoint",
        "matmul_precision": "runtime.precision",
        "profile": "compiler.profiling",
        "restore": "pickling",
        "save": "checkpoint",
        **dict.fromkeys(("export_onnx", "to_torch"), "export"),
        **dict.fromkeys(("grad", "jacobian", "jvp", "value_and_grad"), "transforms.derivatives"),
        **{name: f"transforms.{name}" for name in ("recompute", "scan", "vmap")},
        "tree_map": "transforms.trees",
        **dict.fromkeys(("finfo", "iinfo"), "core.ops.limits"),
        **dict.fromkeys(("bincount", "isin", "searchsorted", "unique"), "core.ops.searching"),
    }

    import_module("typedtensor.moved").install()

    def __getattr__(name):
        if name not in __all__ and name not in _UNSTARRED:
            raise import_module("typedtensor.porting.names").missing(__name__, f"torch.{name}")
        if name in _SUBMODULES:
            return import_module(f"typedtensor.{name}")
        modules = [import_module(f"typedtensor.{path}") for path in ([_APART[name]] if name in _APART else _CORE)]
        globals()[name] = next(getattr(module, name) for module in modules if hasattr(module, name))
        return globals()[name]

    def load_ipython_extension(shell):
        import_module("typedtensor.cli.editor.kernel").load(shell)

    def unload_ipython_extension(shell):
        import_module("typedtensor.cli.editor.kernel").unload(shell)

    def __dir__():
        return [*__all__, *_UNSTARRED, *(name for name in globals() if name.startswith("__"))]


_UNSTARRED = ("abs", "complex", "round")  # Public too, but `import *` would hide Python's own.
__all__ = [
    "Add",
    "Axis",
    "BatchAxis",
    "BatchDim",
    "Complex",
    "DType",
    "DTypeError",
    "DeviceError",
    "Dim",
    "Div",
    "Expr",
    "Floating",
    "FloorDiv",
    "Gradients",
    "Inexact",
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
    "acos",
    "acosh",
    "add_unary_grad",
    "angle",
    "arange",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "batches",
    "bf16",
    "bincount",
    "bool_",
    "c64",
    "c128",
    "categorical",
    "ceil",
    "checked",
    "concat",
    "conj",
    "cos",
    "cosh",
    "diff",
    "distributed",
    "einsum",
    "erf",
    "exp",
    "expm1",
    "export_onnx",
    "eye",
    "f16",
    "f32",
    "f64",
    "fft",
    "finfo",
    "floor",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "gemm",
    "grad",
    "has_device",
    "i8",
    "i16",
    "i32",
    "i64",
    "iinfo",
    "imag",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "jacobian",
    "jit",
    "jvp",
    "linalg",
    "linspace",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "matmul_precision",
    "maximum",
    "meshgrid",
    "minimum",
    "nn",
    "no_grad",
    "ones",
    "ones_like",
    "optim",
    "outer",
    "profile",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "random_state",
    "randperm",
    "real",
    "reciprocal",
    "recompute",
    "restore",
    "rsqrt",
    "save",
    "scan",
    "searchsorted",
    "seed",
    "set_random_state",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softplus",
    "sqrt",
    "square",
    "stack",
    "tan",
    "tanh",
    "tensor",
    "testing",
    "to_torch",
    "tree_map",
    "u8",
    "unique",
    "use_kernels",
    "value_and_grad",
    "vmap",
    "where",
    "zeros",
    "zeros_like",
]
