"""One row for each op. The rows drive the tests of values, gradients, errors and devices, the mirror law, and parity.

An input is written as its dims, a letter each (a capital is twice its small letter), and then its kind:
nothing for any number, `+` for positive ones, `?` for a mask, `<n` for an index below `n`, and `!n` for
one with no repeats along its last axis.

`mirror` is the source of calls on `x`, parted by ` ;; `. The mirror law fills its braces from `Draws`.
"""

import math
import operator as operators
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage, special

import typedtensor as tt
from typedtensor import nn

FLOATS = (tt.f16, tt.f32, tt.f64, tt.bf16)
INTEGERS = (tt.i8, tt.i16, tt.i32, tt.i64, tt.u8)
NUMBERS = (*FLOATS, *INTEGERS)
EVERY = (*NUMBERS, tt.bool_)
SIZES = {"a": 3, "b": 4, "c": 2, "d": 5}


@dataclass(frozen=True)
class Op:
    name: str
    inputs: str
    ours: Callable
    numpy: Callable | None = None  # Left out, it is `ours`, given arrays.
    torch: Callable | None = None  # It takes the module and then the inputs. Left out, it is `ours`.
    dtypes: tuple = FLOATS
    misfit: str | None = None  # Inputs whose shapes the op must refuse.
    mirror: str | None = None  # One row of each op must have it.
    recorded: bool = True
    takes_empty: bool = True  # Whether the dim `a` may be 0.
    variant: bool = False  # Whether another row has nearly the same generated kernel, which is slow to compile.
    reads_values: bool = False  # Whether the result's shape depends on them, so that nothing can trace it.
    torch_gradient: bool = True  # Whether PyTorch has its derivatives.

    @property
    def op_name(self):
        return re.split(r"[-(]", self.name)[0]

    def arrays(self, dtype=tt.f64, sizes=SIZES, seed=0, inputs=None):
        random = np.random.default_rng(seed)
        return [_array(random, text, np.dtype(dtype), sizes) for text in (inputs or self.inputs).split()]

    def expected(self, arrays):
        """NumPy's answer, with floats widened so that it is the more exact of the two."""
        with np.errstate(all="ignore"):
            return (self.numpy or self.ours)(*[x.astype(float) if x.dtype in FLOATS else x for x in arrays])


def _array(random, text, dtype, sizes):
    def size(letter):
        return int(letter) if letter.isdigit() else sizes[letter.lower()] * (2 if letter.isupper() else 1)

    dims, kind, bound = re.fullmatch(r"(\w*)\.?([+?<!]?)(\w?)", text).groups()
    shape = tuple(map(size, dims))
    if kind == "<":
        return np.asarray(random.integers(0, max(size(bound), 1), shape))
    if kind == "!":
        return random.random((*shape[:-1], size(bound))).argsort()[..., : shape[-1]]
    if kind == "?" or dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype in FLOATS:
        return np.asarray(random.uniform(0.25 if kind else -1.4, 1.4, shape), dtype)
    return np.asarray(random.integers(1 if kind or dtype.kind == "u" else -4, 5, shape), dtype)


def method(name, inputs, numpy, *arguments, torch=None, **options):
    """A row for `x.name(*other inputs, *arguments)`. With neither, it needs no `mirror`."""
    if not arguments and " " not in inputs:
        options.setdefault("mirror", f"x.{name}()" + f" ;; tt.{name}(x)" * (name in dir(tt)))
    label = f"{name}{arguments}".replace(" ", "") if arguments else name
    return Op(label, inputs, lambda x, *rest: getattr(x, name)(*rest, *arguments), numpy, torch, **options)


def function(name, inputs, mirror, *arguments, home="", numpy=None, torch=None, **options):
    """A row for `tt.name(*inputs, *arguments)`. Unless they are given, NumPy's and PyTorch's are spelt alike."""

    def call(library, *xs):
        return operators.attrgetter(home + name)(library)(*xs, *arguments)

    label = f"{name}{arguments}".replace(" ", "") if arguments else name
    options = {"variant": True, "mirror": mirror} | options
    return Op(label, inputs, partial(call, tt), numpy or partial(call, np), torch or call, **options)


def operator(name, sign, dtypes=NUMBERS, kinds=("", ""), torch_reflects=True, **options):
    """Rows for a binary operator: on tensors that broadcast, and with a number on either side."""
    left, right = kinds
    function, number = getattr(operators, f"__{name}__"), 1 if tt.bool_ in dtypes else 3
    mirror = f"x {sign} {{operand}} ;; {{number}} {sign} x"
    options["dtypes"] = dtypes
    variant = options | {"variant": True}
    reflected = variant if torch_reflects else variant | {"torch_gradient": False}
    return [
        Op(name, f"ab{left} b{right}", function, misfit="a1 a", mirror=mirror, **options),
        Op(f"{name}-outer", f"a1{left} 1b{right}", function, misfit="ab ba", **variant),
        Op(f"{name}-number", f"ab{left}", lambda x: function(x, number), **variant),
        Op(f"{name}-reflected", f"ab{right}", lambda x: function(number, x), **reflected),
    ]


def reduction(name, inputs, numpy, *arguments, **options):
    return method(name, inputs, numpy, *arguments, mirror=f"x.{name}({{axes}}, keepdims={{flag}})", **options)


def along(name, inputs, numpy, *arguments, **options):
    """A row for a method whose first argument is one axis."""
    return method(name, inputs, numpy, *arguments, mirror=f"x.{name}({{axis}})", **options)


def _dense(positions, values):
    """The matrix of `_sparse`, by way of one-hot rows. It serves NumPy and PyTorch alike."""
    return [((positions == column + 1) * values).sum(1) for column in range(5)]


def _sparse(positions, values=None):
    return tt.Sparse(positions - 1, 5, values)


class Down(tt.Axis): ...


class Across(tt.Axis): ...


class Other(tt.Axis): ...


def _named(x):
    return x.as_shape((Down(x.shape[0]), Across(x.shape[1])))


def _picked(x, index):
    return x[np.arange(len(x)).reshape(-1, *[1] * (index.ndim - 1)), index]


def _assigned(key):
    """It serves NumPy and PyTorch too. `key` is a function of the inputs between the first and the last."""

    def assigned(x, *others):
        result = x.clone() if hasattr(x, "clone") else x.copy()
        result[key(*others[:-1])] = others[-1]
        return result

    return assigned


def assignment(name, inputs, key, **options):
    return Op(name, inputs, _assigned(key), dtypes=EVERY, **options)


def _masked_scatter(x, mask, source):
    result, mask = x.copy(), np.broadcast_to(mask, x.shape)
    result[mask] = source.ravel()[: mask.sum()]
    return result


def _masked(x, mask):
    return np.where(mask, x.dtype.type(1), x)


def _order(x, axis, descending):
    """Stable positions. Bools and small integers are exact as floats, which can be negated."""
    return np.argsort(-x.astype(float) if descending else x, axis, kind="stable")


def _topk(x, k, axis, largest):
    index = _order(x, axis, largest).take(range(k), axis)
    return np.take_along_axis(x, index, axis), index


def _scattered(combine, x, index, values):
    result = x.copy()
    for place in np.ndindex(index.shape):
        target = (*place[:-1], index[place])
        result[target] = combine(result[target], values[place])
    return result


def _by_position(combine):
    return lambda x, index, values: _scattered(combine, x, np.broadcast_to(index, values.shape[:2]), values)


def _by_segment(reduce):
    def segments(x, ids):
        rows = [x[ids == segment] for segment in range(4)]
        return np.stack([reduce(each, 0) if len(each) else each.sum(0) for each in rows])

    return segments


def _segment_softmax(x, ids):
    """It serves NumPy and PyTorch alike."""
    weights = math.e**x
    return weights / ((ids[:, None, None] == ids[None, :, None]) * weights).sum(1)


def _torch_segments(reduce):
    return lambda t, x, ids: x.new_zeros(4, x.shape[1]).scatter_reduce(
        0, ids[:, None].expand_as(x), x, reduce, include_self=False
    )


def einsum(pattern, inputs, letters=None, **options):
    """`letters` is the pattern as NumPy and PyTorch spell it."""
    letters = letters or pattern
    return Op(
        f"einsum-{pattern.replace(' ', '_')}",
        inputs,
        lambda *xs: tt.einsum(pattern, *xs),
        lambda *xs: np.einsum(letters, *xs),
        lambda t, *xs: t.einsum(letters, *xs),
        NUMBERS,
        **options,
    )


def _windows(x, size, step, axis):
    return np.lib.stride_tricks.sliding_window_view(x, size, axis)[(*[slice(None)] * axis, slice(None, None, step))]


def _zoomed(x, size):
    if not x.size:
        return np.zeros((*x.shape[:2], *size))
    return ndimage.zoom(x, (1, 1, *np.divide(size, x.shape[2:])), order=1, mode="nearest", grid_mode=True)


def _sampled(x, grid):
    pixels = np.moveaxis((grid[..., ::-1] + 1) / 2 * x.shape[2:] - 0.5, -1, 1)
    samples = [[ndimage.map_coordinates(plane, points, order=1, mode="grid-constant") for plane in image]
               for image, points in zip(x, pixels, strict=True)]  # fmt: skip
    return np.reshape(samples, (*x.shape[:2], *grid.shape[1:3]))


def convolution(rank, inputs, misfit):
    """A row with a stride of 2, and padding."""

    def numpy(x, weight, bias):
        x = np.pad(x, [(0, 0)] * 2 + [(1, 1)] * rank)
        for axis, size in enumerate(weight.shape[2:], 2):
            x = _windows(x, size, 2, axis)
        return np.moveaxis(np.tensordot(x, weight, ([1, *range(-rank, 0)], range(1, rank + 2))) + bias, -1, 1)

    name = f"conv{rank}d"
    ours, theirs = getattr(nn, name), lambda t, *xs: getattr(t.nn.functional, name)(*xs, 2, 1)
    return Op(name, inputs, lambda *xs: ours(*xs, 2, 1), numpy, theirs, misfit=misfit, variant=True)


def linear_algebra(name, inputs, compute, misfit, mirror="tt.linalg.NAME(x)", numpy=None, torch=None):
    """`compute` takes a library, its function, and the inputs. The first has a heavy diagonal of unequal values."""
    own = name.partition("-")[0]

    def run(function, library, x, *others):
        ones = library.ones_like(x)
        diagonal = np.triu(np.tril(ones)) if library is np else ones.tril().triu()
        heavy = x + 5 * diagonal * (ones + ones.cumsum(-1))
        return compute(library, function or getattr(library.linalg, own), heavy, *others)

    calls = partial(run, None, tt), partial(run, numpy, np), lambda t, *xs: run(torch and partial(torch, t), t, *xs)
    return Op(name, inputs, *calls, misfit=misfit, mirror=mirror.replace("NAME", own), variant=True)


def solve_triangular(side):
    return linear_algebra(
        f"solve_triangular-{side}",
        "abb abc",
        lambda _, function, a, b: function(a, b, lower=side == "lower"),
        "abb cbc",
        "tt.linalg.NAME(x, {factor}, lower={flag})",
        numpy=lambda a, b, lower: np.linalg.solve(np.tril(a) if lower else np.triu(a), b),
        torch=lambda t, a, b, lower: t.linalg.solve_triangular(a, b, upper=not lower),
    )


def on_complex(name, inputs, compute, mirror, misfit=None):
    """`compute` takes a library and a tensor. If there are two inputs, they are that tensor's parts.

    The row gives the parts of its result, so that all that the table drives is real.
    """

    def run(library, real, *imag):
        joined = (real + 1j * imag[0] if library is np else library.complex(real, *imag)) if imag else real
        result = compute(library, joined)
        is_complex = "complex" in str(result.dtype)
        return library.stack([library.real(result), library.imag(result)]) if is_complex else result

    calls = partial(run, tt), partial(run, np), run
    return Op(name, inputs, *calls, (tt.f32, tt.f64), misfit, mirror, variant=True)


def fourier(name, inputs, mirror, *arguments, misfit="a"):
    def compute(library, x):
        return getattr(library.fft, name.partition("-")[0])(x, *arguments)

    return on_complex(name, inputs, compute, mirror and f"tt.fft.{name}(x{mirror})", misfit)


def _stft(library, x):
    if library is tt:
        return tt.fft.stft(x, 4, 3, x[:, :4].cos().sum(0).astype(x.dtype))
    if library is np:
        return np.fft.rfft(_windows(x, 4, 3, 1) * np.cos(x[:, :4]).sum(0))
    return x.stft(4, 3, window=x[:, :4].cos().sum(0), center=False, return_complex=True).mT


def _plainly(library, function, *inputs):
    return function(*inputs)


def _symmetric(_, function, x):
    return function(x + x.conj().mT)


def _unsigned(compute):
    """The signs of a decomposition's vectors are LAPACK's choice. Every result is in the first, for its gradient."""

    def run(*arguments):
        squares = [part * part for part in compute(*arguments)]
        return squares[0] + sum(part.sum() for part in squares[1:]) * 0.001, *squares[1:]

    return run


def _gelu_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


ACTIVATIONS = {
    "relu": lambda x: x.clip(0, None),
    "crelu": lambda x: x.clip(0, 1),
    "screlu": lambda x: x.clip(0, 1) ** 2,
    "sqrrelu": lambda x: x.clip(0, None) ** 2,
    "sigmoid": lambda x: 1 / (1 + math.e**-x),
}
BITS = (*INTEGERS, tt.bool_)
SPARSE = "tt.Sparse({positions}, {last_or_so}{values})"

# fmt: off
OPS = [
    *operator("add", "+"),
    *operator("sub", "-"),
    *operator("mul", "*"),
    *operator("truediv", "/", FLOATS, ("", "+")),
    *operator("floordiv", "//", kinds=("", "+"), torch_gradient=False),
    *operator("mod", "%", kinds=("", "+"), torch_reflects=False),
    *operator("pow", "**", kinds=("+", "+")),
    *operator("lt", "<", EVERY),
    *operator("le", "<=", EVERY, variant=True),
    *operator("gt", ">", EVERY, variant=True),
    *operator("ge", ">=", EVERY, variant=True),
    *operator("eq", "==", EVERY),
    *operator("ne", "!=", EVERY, variant=True),
    *operator("and", "&", BITS),
    *operator("or", "|", BITS, variant=True),
    *operator("xor", "^", BITS, variant=True),
    Op("invert", "ab", lambda x: ~x, dtypes=BITS, mirror="~x"),
    Op("neg", "ab", lambda x: -x, dtypes=NUMBERS, mirror="-x"),
    Op("pow-fraction", "ab+", lambda x: x**-1.7),
    Op("add-scalar", "ab .", lambda x, y: x + y, dtypes=NUMBERS),
    method("abs", "ab", np.abs, dtypes=NUMBERS, mirror="x.abs() ;; x.__abs__() ;; tt.abs(x)"),
    *[method(name, "ab", getattr(np, name), dtypes=NUMBERS) for name in ("sign", "square")],
    *[method(name, "ab", getattr(np, name), dtypes=NUMBERS) for name in ("floor", "ceil", "round")],
    *[method(name, "ab", getattr(np, name), dtypes=EVERY) for name in ("isnan", "isfinite")],
    method("isinf", "ab", np.isinf, dtypes=EVERY, variant=True),
    *[method(name, "ab", getattr(np, name), variant=True) for name in ("atan", "sinh", "cosh", "asinh")],
    *[method(name, "ab+", getattr(np, name), variant=True) for name in ("log2", "log10")],
    *[Op(name, "ab", lambda x, name=name, centre=centre: getattr(tt, name)(x / 2 + centre),
         lambda x, name=name, centre=centre: getattr(np, name)(x / 2 + centre),
         lambda t, x, name=name, centre=centre: getattr(t, name)(x / 2 + centre),
         mirror=f"x.{name}() ;; tt.{name}(x)", variant=True)
      for name, centre in [("asin", 0), ("acos", 0), ("atanh", 0), ("acosh", 2)]],
    method("softplus", "ab", lambda x: np.logaddexp(x, 0), torch=lambda t, x: t.nn.functional.softplus(x)),
    function("logaddexp", "ab b", "tt.logaddexp(x, {operand})", misfit="ab a"),
    *operator("lshift", "<<", INTEGERS, ("", "+"), variant=True),
    *operator("rshift", ">>", INTEGERS, ("", "+"), variant=True),
    method("erf", "ab", special.erf),
    method("rsqrt", "ab+", lambda x: x**-0.5),
    Op("atan2", "ab b", tt.atan2, np.arctan2, lambda t, y, x: t.atan2(y, x), misfit="ab a",
       mirror="tt.atan2(x, {operand}) ;; tt.atan2({number}, x)"),
    *[method(name, "ab", getattr(np, name)) for name in ("exp", "expm1", "sin", "cos", "tan", "tanh")],
    *[method(name, "ab+", getattr(np, name)) for name in ("log", "log1p", "sqrt", "reciprocal")],
    *[method(name, "ab", f, torch=lambda t, x, f=f: f(x), dtypes=FLOATS if name == "sigmoid" else NUMBERS)
      for name, f in ACTIVATIONS.items()],
    method("silu", "ab", lambda x: x * special.expit(x), torch=lambda t, x: t.nn.functional.silu(x)),
    method("gelu", "ab", lambda x: x * special.ndtr(x), torch=lambda t, x: t.nn.functional.gelu(x),
           mirror="x.gelu('tanh')"),
    method("gelu", "ab", _gelu_tanh, "tanh", torch=lambda t, x: t.nn.functional.gelu(x, approximate="tanh")),
    method("clamp", "ab", lambda x: x.clip(0, 1), 0, 1, dtypes=NUMBERS, mirror="x.clamp({number}, hi={operand})"),
    method("clamp", "ab", lambda x: x.clip(None, 1), None, 1, dtypes=NUMBERS),
    method("clamp", "ab b", np.maximum, dtypes=NUMBERS, misfit="b ab"),
    method("masked_fill", "ab b?", _masked, 1, dtypes=EVERY, misfit="b ab?", mirror="x.masked_fill({mask}, {number})"),
    Op("where", "ab? ab b", tt.where, np.where, lambda t, *xs: t.where(*xs), EVERY, "ab? ab a",
       "tt.where({mask}, x, {operand}) ;; tt.where({mask}, {number}, {number})"),
    Op("maximum", "ab b", tt.maximum, np.maximum, lambda t, x, y: t.maximum(x, y), NUMBERS, "ab a",
       "tt.maximum(x, {operand})"),
    Op("minimum", "ab b", tt.minimum, np.minimum, lambda t, x, y: t.minimum(x, y), NUMBERS, "ab a",
       "tt.minimum(x, {operand})", variant=True),

    reduction("sum", "abc", np.sum, dtypes=EVERY),
    method("sum", "abc", lambda x: x.sum((0, 2), keepdims=True), (0, -1), True, dtypes=EVERY, misfit="a"),
    reduction("mean", "abc", lambda x: x.mean(1), 1, misfit="a"),
    reduction("var", "abc", lambda x: x.var((0, 1)), (0, 1), torch=lambda t, x: x.var((0, 1), correction=0),
              takes_empty=False),
    reduction("max", "abc", lambda x: x.max(1), 1, torch=lambda t, x: x.amax(1), dtypes=EVERY, misfit="a0"),
    reduction("min", "abc", np.min, dtypes=EVERY, misfit="0", takes_empty=False),
    along("argmax", "abc", lambda x: x.argmax(1), 1, dtypes=EVERY, misfit="a0"),
    along("argmin", "abc", lambda x: x.argmin(1), 1, dtypes=EVERY, misfit="a0"),
    reduction("prod", "abc", lambda x: x.prod(0), 0, dtypes=EVERY, misfit=".", variant=True),
    along("cumsum", "abc", lambda x: x.cumsum(1), 1, dtypes=EVERY, misfit="a"),
    along("cumprod", "ab", lambda x: x.cumprod(-1), -1, dtypes=EVERY, misfit="."),
    reduction("std", "abc", lambda x: x.std((0, 2)), (0, 2), torch=lambda t, x: x.std((0, 2), correction=0),
              takes_empty=False, misfit="ab"),
    Op("norm", "abc", lambda x: x.norm(axis=1), lambda x: np.linalg.norm(x, axis=1), lambda t, x: x.norm(dim=1),
       misfit="a", mirror="x.norm(axis={axes}, keepdims={flag})"),
    *[Op(f"norm-{p}", "ab", lambda x, p=p: x.norm(axis=1, keepdims=True, p=p),
         lambda x, p=p: np.linalg.norm(x, p, 1, True), lambda t, x, p=p: x.norm(p, 1, True), variant=True)
      for p in (1, 3.5, math.inf)],
    along("normalize", "abc", lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), 1, misfit="a",
          torch=lambda t, x: t.nn.functional.normalize(x), variant=True),
    reduction("any", "abc", lambda x: x.any(2), 2, dtypes=EVERY, misfit="ab"),
    reduction("all", "abc", lambda x: x.all((0, 2)), (0, 2), dtypes=EVERY, misfit="ab", variant=True),
    reduction("logsumexp", "abc", lambda x: np.log(np.exp(x).sum((0, 2))), (0, 2), misfit="ab"),
    along("softmax", "ab", lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True), -1, misfit="."),
    method("softmax", "abc", lambda x: np.exp(x) / np.exp(x).sum(0), 0),
    along("log_softmax", "abc", lambda x: x - np.log(np.exp(x).sum(1, keepdims=True)), 1, misfit="a"),

    Op("sort", "abc", lambda x: x.sort(1), lambda x: np.sort(x, 1), lambda t, x: x.sort(1).values, EVERY, "a",
       "x.sort({axis}, {flag})"),
    Op("argsort", "ab", lambda x: x.argsort(descending=True), lambda x: _order(x, 1, True),
       lambda t, x: x.argsort(descending=True, stable=True), EVERY, ".", "x.argsort({axis}, descending={flag})"),
    method("topk", "aB", lambda x: _topk(x, 2, 1, True), 2, dtypes=EVERY, misfit="a1", variant=True,
           mirror="x.topk({size}, {axis}, largest={flag}) ;; x.topk({size})[1]"),
    method("topk", "5ab", lambda x: _topk(x, 3, 0, False), 3, 0, False, dtypes=EVERY, misfit="2a", variant=True),

    einsum("dab,dcb->dac", "dab dcb", misfit="dab dbc", mirror="tt.einsum({einsum})"),
    einsum("row inner, inner column -> column row", "ab bc", "ri,ic->cr", misfit="ab b", variant=True),
    einsum("...i,...i->...", "dab 1b", misfit="dab db", variant=True),
    einsum("ij,jk,kl,l->i", "ab bc cd d", variant=True),
    einsum("iji->j", "aba", misfit="abc", variant=True),
    Op("matmul", "ab bc", lambda x, y: x @ y, dtypes=NUMBERS, misfit="ab ab", mirror="x @ {factor}"),
    *[Op(f"matmul-{inputs}", inputs, lambda x, y: x @ y, dtypes=NUMBERS, misfit=misfit, variant=inputs[0] == "b")
      for inputs, misfit in [
        ("b b", "a b"), ("ab b", "ab a"), ("b dbc", ". b"),
        ("dab bc", "dab ac"), ("ab dbc", "ab dac"), ("cdab cdbc", "1ab dbc"),
    ]],
    Op("gemm-ta", "dba bc", lambda x, y: tt.gemm(x, y, True), lambda x, y: x.mT @ y,
       lambda t, x, y: x.mT @ y, NUMBERS, "ab bc", "tt.gemm(x, {factor}, {flag}, transpose_b={flag})"),
    Op("gemm-tb", "dab cb", lambda x, y: tt.gemm(x, y, transpose_b=True), lambda x, y: x @ y.mT,
       lambda t, x, y: x @ y.mT, NUMBERS, "b cb"),
    Op("gemm-both", "ba dcb", lambda x, y: tt.gemm(x, y, True, True), lambda x, y: x.mT @ y.mT,
       lambda t, x, y: x.mT @ y.mT, NUMBERS, variant=True),

    Op("reshape", "aB", lambda x: x.reshape((2, -1)), dtypes=EVERY, misfit="33", takes_empty=False,
       mirror="x.reshape({shape}) ;; x.reshape((-1, {size}))"
       " ;; x.reshape({size}, -1)"),
    Op("as_shape", "23", lambda x: x.as_shape((2, 3)), lambda x: x, lambda t, x: x, EVERY, "32", "x.as_shape({shape})"),
    Op("rename", "ab", lambda x: _named(x).rename(Across, Other), lambda x: x, lambda t, x: x, EVERY,
       mirror="x.rename({axis}, {axis})", variant=True),
    Op("align_to", "ab", lambda x: _named(x).align_to(tt.zeros((Across(1), 5, Down(1)))), lambda x: x.T[:, None],
       lambda t, x: x.T[:, None], EVERY, mirror="x.align_to({like})", variant=True),
    method("flatten", "abc", lambda x: x.reshape(len(x), math.prod(x.shape[1:])), 1, dtypes=EVERY, misfit="a",
           mirror="x.flatten({axis}, {axis}) ;; x.flatten()"),
    method("permute", "abc", lambda x: x.transpose(2, 0, 1), 2, 0, 1, dtypes=EVERY, misfit="abcd",
           mirror="x.permute({order})"),
    method("transpose", "abc", lambda x: x.swapaxes(0, 2), 0, -1, dtypes=EVERY, misfit=".",
           mirror="x.transpose({axis}, {axis})"),
    along("squeeze", "a1b", lambda x: x[:, 0], 1, dtypes=EVERY, misfit="a2b"),
    along("unsqueeze", "ab", lambda x: x[:, None], -2, dtypes=EVERY, misfit="."),
    method("broadcast_to", "31", lambda x: np.broadcast_to(x, (2, 3, 4)), (2, 3, 4), dtypes=EVERY, misfit="3",
           mirror="x.broadcast_to({shape}) ;; x.broadcast_to((2, *x.shape))"),
    method("narrow", "a5", lambda x: x[:, 1:4], 1, 1, 3, dtypes=EVERY, misfit="a3",
           mirror="x.narrow({axis}, {size}, {size})"),
    method("split", "aB", lambda x: tuple(np.split(x, 2, 1)), 2, 1, torch=lambda t, x: x.chunk(2, 1),
           dtypes=EVERY, misfit="a3", mirror="x.split({size}, {axis})"
           " ;; x.split(sizes=(1, {last_or_so} - 1), axis=-1)"),
    method("tile", "ab", lambda x: np.tile(x, (1, 3)), 3, 1, torch=lambda t, x: x.tile((1, 3)),
           dtypes=EVERY, misfit="a", mirror="x.tile({size}, {axis})"),
    method("flip", "abc", lambda x: x[:, ::-1], 1, dtypes=EVERY, misfit="a", variant=True,
           mirror="x.flip({axis}) ;; x.flip(({axis}, {axis}))"),
    method("roll", "ab", lambda x: np.roll(x, -5, 0), -5, 0, dtypes=EVERY, misfit=".", variant=True,
           mirror="x.roll({size}, {axis})"),
    method("pad", "ab", lambda x: np.pad(x, ((0, 0), (1, 2)), constant_values=1), 1, 1, 2, 1, dtypes=EVERY, misfit="a",
           torch=lambda t, x: t.nn.functional.pad(x, (1, 2), value=1), variant=True,
           mirror="x.pad({axis}, {size} - 1, {size}, {number}) ;; x.pad({axis}, {size}, 1, mode='wrap')"),
    *[Op(f"pad-{mode}", "a4", lambda x, mode=mode: x.pad(1, 3, 2, mode=mode),
         lambda x, mode=mode: np.pad(x, ((0, 0), (3, 2)), mode),
         lambda t, x, theirs=theirs: t.nn.functional.pad(x, (3, 2), theirs), EVERY, "a0", variant=True)
      for mode, theirs in [("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular")]],
    method("windows", "a8b", lambda x: _windows(x, 3, 2, 1), 3, 2, 1, torch=lambda t, x: x.unfold(1, 3, 2),
           dtypes=EVERY, misfit="a2b", mirror="x.windows({size}, {size}, {axis})"),
    method("repeat_interleave", "ab", lambda x: x.repeat(3, 1), 3, 1, dtypes=EVERY, misfit="a", variant=True,
           mirror="x.repeat_interleave({size} - 1, {axis})"),
    method("tril", "cab", np.tril, dtypes=EVERY, misfit="a", variant=True),
    method("triu", "ab", lambda x: np.triu(x, -1), -1, dtypes=EVERY, mirror="x.triu({size})", variant=True),
    method("diagonal", "cab", lambda x: x.diagonal(0, 1, 2), torch=lambda t, x: x.diagonal(0, 1, 2), dtypes=EVERY,
           misfit="a", variant=True),
    Op("one_hot", "ab+", lambda x: x.one_hot(6), lambda x: np.eye(6)[x],
       lambda t, x: t.nn.functional.one_hot(x.long(), 6).float(), INTEGERS,
       mirror="x.one_hot({size} + 2) ;; x.one_hot({size} - 1, {dtype})"),
    Op("concat", "ab ac ab", lambda *xs: tt.concat(xs, 1), lambda *xs: np.concatenate(xs, 1),
       lambda t, *xs: t.cat(xs, 1), EVERY, "ab bb", "tt.concat([x, {like}], {axis}) ;; tt.concat((x, x, x))"),
    Op("stack", "ab ab", lambda *xs: tt.stack(xs, -1), lambda *xs: np.stack(xs, -1),
       lambda t, *xs: t.stack(xs, -1), EVERY, "ab ac", "tt.stack([x, {like}], {axis}) ;; tt.stack((x, x, x))"),
    Op("getitem", "3bC", lambda x: x[-1, None, ..., 1::2], dtypes=EVERY, misfit="3",
       mirror="x[{subscript}] ;; x[{key}]"),
    Op("getitem-reversed", "ab", lambda x: x[::-1], torch=lambda t, x: x.flip(0), dtypes=EVERY),
    Op("getitem-index", "abc cd<b", lambda x, i: x[:, i], dtypes=EVERY, misfit="a cd<b"),
    Op("getitem-pairs", "abc d1<a b<c", lambda x, i, j: x[i, 1:, j], dtypes=EVERY, misfit="abc d<a b<c",
       takes_empty=False, variant=True),
    Op("getitem-list", "a3", lambda x: x[..., [2, -3]], dtypes=EVERY, variant=True),
    Op("getitem-mask", "abc ab?", lambda x, m: x[m], dtypes=EVERY, misfit="abc ac?", reads_values=True, variant=True),
    assignment("setitem", "aBc c", lambda: (slice(None), 1), misfit="aBc b",
               mirror="tt.zeros_like(x).__setitem__({key_value}, {value})"),
    assignment("setitem-index", "aB b!B ab", lambda i: (slice(None), i), misfit="aB b!B ac"),
    assignment("setitem-mask", "abc ab? c", lambda m: m, misfit="abc ac? c", variant=True),
    Op("set", "aBc b!B c", lambda x, i, v: x.at[:, i].set(v), _assigned(lambda i: (slice(None), i)),
       lambda t, *xs: _assigned(lambda i: (slice(None), i))(*xs), EVERY, "aBc b!B b", variant=True,
       mirror="x.at[{key}].set({value}) ;; x.at[{key}].add({value})"),
    Op("add-at", "bc a<b ac", lambda x, i, v: x.at[i].add(v), partial(_scattered, np.add),
       lambda t, x, i, v: x.index_add(0, i, v), NUMBERS, "bc a<b ab", variant=True),
    method("masked_scatter", "ab b? aB", _masked_scatter, dtypes=EVERY, misfit="ab a? ab", variant=True,
           mirror="x.masked_scatter({mask}, tt.ones((99_999,), {own_dtype}))"),
    Op("T", "ab", lambda x: x.T, dtypes=EVERY, misfit="abc", mirror="x.T", variant=True),
    Op("mT", "abc", lambda x: x.mT, dtypes=EVERY, misfit="a", mirror="x.mT", variant=True),
    Op("split-sizes", "a5", lambda x: x.split(sizes=(2, 3), axis=1), lambda x: tuple(np.split(x, [2], 1)),
       lambda t, x: x.split((2, 3), 1), EVERY, "a4", variant=True),
    Op("astype", "ab+", lambda x: x.astype(tt.f64), torch=lambda t, x: x.double(), dtypes=EVERY,
       mirror="x.astype({dtype})"),

    method("select", "abc a<b", _picked, torch=lambda t, x, i: _picked(x, i), dtypes=EVERY, misfit="abc b<b",
           mirror="x.select({index})"),
    method("gather", "abc ad<b", _picked, torch=lambda t, x, i: _picked(x, i), dtypes=EVERY, misfit="ab bd<b",
           mirror="x.gather({index})"),
    method("gather_batched", "ab cd<a", lambda x, i: x[i], torch=lambda t, x, i: x[i], dtypes=EVERY, misfit="ab c<a",
           mirror="x.gather_batched({index})", takes_empty=False),
    method("select_bucket", "aB a<2", lambda x, i: _picked(x.reshape(len(x), 2, x.shape[1] // 2), i), 2,
           torch=lambda t, x, i: _picked(x.unflatten(1, (2, -1)), i), dtypes=EVERY, misfit="a3 a<2",
           mirror="x.select_bucket({index}, {size})"),

    method("scatter", "aBc ab!B abc", partial(_scattered, lambda old, new: new), dtypes=EVERY, misfit="ab ac<b ab",
           torch=lambda t, x, i, v: x.scatter(1, i[..., None].expand_as(v), v),
           mirror="x.scatter({index}, {operand}) ;; x.scatter({integers_like}, {like})"),
    method("scatter_add", "ab ad<b ad", partial(_scattered, np.add), dtypes=NUMBERS, misfit="ab bd<b bd",
           torch=lambda t, x, i, v: x.scatter_add(1, i, v), mirror="x.scatter_add({integers_like}, {operand})"),
    Op("index_copy", "aB b!B ab", lambda x, i, v: x.index_copy(1, i, v), _by_position(lambda old, new: new),
       dtypes=EVERY, misfit="ab c<b ab", mirror="x.index_copy(0, {ids}, {like})", variant=True),
    Op("index_add", "abc d<b adc", lambda x, i, v: x.index_add(1, i, v), _by_position(np.add),
       dtypes=NUMBERS, misfit="abc ad<b adc", mirror="x.index_add({axis}, {ids}, {operand})", variant=True),
    *[method(f"segment_{name}", "ab a<4", _by_segment(getattr(np, name)), 4, torch=_torch_segments(reduce),
             dtypes=dtypes, misfit="ab b<4", mirror=f"x.segment_{name}({{ids}}, {{size}})", variant=name == "mean")
      for name, reduce, dtypes in [("sum", "sum", EVERY), ("mean", "mean", FLOATS), ("max", "amax", EVERY)]],
    method("segment_softmax", "ab a<4", _segment_softmax, 4, torch=lambda t, x, i: _segment_softmax(x, i),
           misfit="ab ab<4", mirror="x.segment_softmax({ids}, {size})", variant=True),
    function("outer", "a b", "tt.outer(x, {like})", dtypes=NUMBERS, misfit="ab b"),
    function("diff", "abc", "tt.diff(x, {size} - 1, {axis})", 2, 1, dtypes=EVERY, misfit="a"),
    Op("meshgrid", "a b c", lambda *xs: tt.stack(tt.meshgrid(*xs, indexing="xy")),
       lambda *xs: np.stack(np.meshgrid(*xs)),
       lambda t, *xs: t.stack(t.meshgrid(*xs, indexing="xy")), EVERY, "a b ab", variant=True,
       mirror="tt.meshgrid(x, {like}, indexing='xy') ;; tt.meshgrid({like}, x, x, indexing='ij')"),
    Op("searchsorted", "d ab", lambda x, v: tt.searchsorted(x.sort(), v, "right"),
       lambda x, v: np.searchsorted(np.sort(x), v, "right"),
       lambda t, x, v: t.searchsorted(x.sort().values, v, side="right"), EVERY, "cd ab", variant=True,
       mirror="tt.searchsorted(x, {operand})"),
    function("isin", "ab cd", "tt.isin(x, {like})", dtypes=EVERY),
    Op("unique", "ab", lambda x: tt.unique(x, False, True, True), lambda x: np.unique(x, False, True, True),
       lambda t, x: t.unique(x, True, True, True), EVERY, mirror="tt.unique(x).sum()", reads_values=True,
       variant=True, torch_gradient=False),
    Op("bincount", "a<4 a", lambda x, w: tt.bincount(x, w, 5), lambda x, w: np.bincount(x, w, 5),
       lambda t, x, w: t.bincount(x, w, 5), EVERY, "a<4 b", "tt.bincount({ids}, x).sum()", variant=True,
       torch_gradient=False),
    method("nonzero", "abc", np.argwhere, dtypes=EVERY, mirror="x.nonzero().sum(0)", reads_values=True, variant=True),
    method("compress", "ab a?", lambda x, m: x[m], torch=lambda t, x, m: x[m], dtypes=EVERY, misfit="ab b?",
           mirror="x.compress({row_mask}).any(0)", reads_values=True, variant=True),

    linear_algebra("solve", "abb abc", _plainly, "abb acb"),
    linear_algebra("solve-shared", "bb abc", _plainly, "bc bc"),
    linear_algebra("solve-vector", "abb b", _plainly, "abb c",
                   "tt.linalg.NAME({like}, x) ;; tt.linalg.NAME(x, {factor})"),
    *map(solve_triangular, ("lower", "upper")),
    linear_algebra("inv", "abb", _plainly, "abc"),
    linear_algebra("det", "acc", _plainly, "abc"),
    linear_algebra("slogdet", "abb", lambda _, f, x: math.prod(f(-x)), "abc"),
    linear_algebra("cholesky", "abb", _symmetric, "abc"),
    linear_algebra("eigh", "abb", _unsigned(_symmetric), "abc"),
    *[linear_algebra(f"qr-{shape}", shape, _unsigned(_plainly), "b") for shape in ("a53", "a35")],
    *[linear_algebra(f"svd-{shape}", shape, _unsigned(lambda _, f, x: f(x, full_matrices=False)), "b")
      for shape in ("a53", "a35")],

    on_complex("complex", "ab b", lambda _, z: z * z, "tt.complex(x, {operand}) ;; tt.complex(x, x) * 2j", "ab a"),
    *[on_complex(name, "ab ab", lambda library, z, name=name: getattr(library, name)(z * z),
                 f"tt.{name}(x) ;; tt.{name}(tt.complex(x, x)) ;; x.{name}{'()' * (name in ('conj', 'angle'))}")
      for name in ("real", "imag", "conj", "angle")],
    fourier("fft", "ab ab", ", {size}, {axis}", 6, 1, "ortho", misfit="a a"),
    fourier("ifft", "ab", ", axis={axis}", 3, 1, "forward"),
    fourier("rfft", "ab", ", axis={axis}", None, 1),
    fourier("rfft-odd", "a7", None, None, 1),
    fourier("irfft", "a3 a3", ", {size} + 2, {axis}", 4, 1, misfit="a4 a4"),
    fourier("irfft-odd", "3a 3a", None, 5, 0, "ortho", misfit="2a 2a"),
    fourier("fft2", "abd abd", ", axes=({axis}, {axis})", misfit="a a"),
    fourier("ifft2", "abd abd", ", ({size}, {size})", (3, 6), misfit="a a"),
    fourier("rfft2", "bad", ", axes=({axis}, {axis})", None, (2, 0)),
    fourier("irfft2", "a34 a34", ", ({first_or_so}, {size} + 2)", (3, 6), misfit="a44 a44"),
    *[function(name, "a5b", f"tt.fft.{name}(x, {{axes}})", (1, 2), home="fft.", dtypes=EVERY, misfit="ab")
      for name in ("fftshift", "ifftshift")],
    on_complex("stft", "a8", _stft, "tt.fft.stft(x, {size}, {size}, tt.ones(({size},), {own_dtype}))", "a3"),

    Op("interpolate", "acbd", lambda x: nn.interpolate(x, (7, 3), "linear"), lambda x: _zoomed(x, (7, 3)),
       lambda t, x: t.nn.functional.interpolate(x, (7, 3), mode="bilinear"), misfit="acb0"),
    Op("grid_sample", "acbd a332", nn.grid_sample, _sampled,
       lambda t, *xs: t.nn.functional.grid_sample(*xs, align_corners=False), misfit="acbd a333"),
    convolution(1, "acd bc3 b", "acd b33 b"),
    convolution(2, "ac54 bc32 b", "ac54 bc32 a"),
    convolution(3, "a2543 b2322 b", "a254 b2322 b"),

    Op("apply_fn", "ab", lambda x: x.apply_fn(lambda v: 3 * v + 1), lambda x: 3 * x + 1, lambda t, x: 3 * x + 1,
       NUMBERS, mirror="x.apply_fn(lambda v: v * v)"),
    Op("unary_ew", "ab", lambda x: x.unary_ew(lambda v: (v > 0).where(v * v, 2 * v)),
       lambda x: np.where(x > 0, x * x, 2 * x), lambda t, x: t.where(x > 0, x * x, 2 * x), NUMBERS,
       mirror="x.unary_ew(lambda v: v * v)"),
    Op("unary_ew-df", "ab", lambda x: x.unary_ew(lambda v: v.sin(), lambda v: v.cos()), np.sin, lambda t, x: x.sin()),
    method("clone", "ab", np.copy, dtypes=EVERY, mirror=None),
    method("copy_slice", "4b", lambda x: x[1:3], slice(1, 3), torch=lambda t, x: x[1:3], dtypes=EVERY, misfit=".",
           mirror="x.copy_slice({rows})"),
    method("pairwise_mul", "aB", lambda x: np.multiply(*np.split(x, 2, 1)),
           torch=lambda t, x: t.mul(*x.chunk(2, 1)), dtypes=NUMBERS, misfit="a3"),
    Op("linear_comb", "ab ab", lambda x, y: x.linear_comb(2, y, 3), lambda x, y: 2 * x + 3 * y,
       lambda t, x, y: 2 * x + 3 * y, NUMBERS, "ab ba", "x.linear_comb({number}, {like}, 2)"),
    method("abs_pow", "ab", lambda x: abs(x) ** 2.6, 2.6, torch=lambda t, x: abs(x) ** 2.6,
           mirror="x.abs_pow({number})"),
    method("power_error", "ab ab", lambda x, y: abs(x - y) ** 3, 3, torch=lambda t, x, y: abs(x - y) ** 3,
           misfit="ab b", mirror="x.power_error({like}, 2)"),
    method("squared_error", "ab ab", lambda x, y: (x - y) ** 2, torch=lambda t, x, y: (x - y) ** 2, misfit="ab a1",
           mirror="x.squared_error({like})"),
    method("softmax_crossentropy_loss", "ab ab", lambda x, y: y * (np.log(np.exp(x).sum(1, keepdims=True)) - x),
           torch=lambda t, x, y: -y * x.log_softmax(-1), misfit="ab b", mirror="x.softmax_crossentropy_loss({like})"),
    Op("to_dense", "ab<6 ab", lambda i, v: _sparse(i, v).to_dense(), lambda i, v: np.stack(_dense(i, v), 1),
       lambda t, i, v: t.stack(_dense(i, v), 1), misfit="ab<6 ac", mirror=f"{SPARSE}.to_dense()"),
    Op("sparse-matmul", "ab<6 5c", lambda i, w: _sparse(i) @ w, lambda i, w: np.stack(_dense(i, 1), 1) @ w,
       lambda t, i, w: t.stack(_dense(i, 1), 1).to(w.dtype) @ w, misfit="ab<6 4c",
       mirror="tt.Sparse({positions}, {first_or_so}{values}) @ x"),
    *[Op(f"affine-{name}", "ab<6 ab 5c c", lambda i, v, w, b, name=name: _sparse(i, v).affine(w, b, name),
         lambda i, v, w, b, f=f: f(np.stack(_dense(i, v), 1) @ w + b),
         lambda t, i, v, w, b, f=f: f(t.stack(_dense(i, v), 1) @ w + b), misfit="ab<6 ab 5c d",
         mirror="tt.Sparse({positions}, {first_or_so}{values}).affine(x, tt.ones(({last_or_so},)), 'relu')",
         variant=name != "screlu")
      for name, f in ACTIVATIONS.items()],
]
# fmt: on


def members(result):
    """An op's results as a list."""
    return list(result) if isinstance(result, tuple) else [result]
