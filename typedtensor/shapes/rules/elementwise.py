"""Broadcasting, and the ops that work element by element."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.axes import are_named_apart
from typedtensor.shapes.dims import (
    ANYTHING,
    UNKNOWN,
    AnyRank,
    Dims,
    Repeated,
    Symbolic,
    better_known,
    divide_exactly,
    is_bare,
    is_literal,
    show,
)
from typedtensor.shapes.dtypes import Complex, ElementType, Floating, Inexact, Integer, bool_, complex_of, f32, f64, i64
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided, kind_of
from typedtensor.shapes.registry import methods, methods_and_functions, rule
from typedtensor.shapes.spec import Operand, Spec
from typedtensor.shapes.traits import Trait


def broadcast(op: str, *shapes: Dims) -> Dims:
    """NumPy's broadcasting, except that a vector never stretches an operand of higher rank."""
    # These two cases need no rank, so they also hold in rank-generic code.
    shapes = tuple(shape for shape in shapes if shape != ())
    if all(shape is shapes[0] for shape in shapes):
        return shapes[0] if shapes else ()
    result, *others = sorted(shapes, key=len, reverse=True)
    for shape in others:
        result = _broadcast_pair(op, result, shape, shapes)
    return result


def _broadcast_pair(op: str, higher: Dims, lower: Dims, given: tuple[Dims, ...]) -> Dims:
    lead = len(higher) - len(lower)
    result = list(higher)
    for axis, dim in enumerate(lower, lead):
        own = higher[axis]
        if _stretches(dim, own):
            continue
        if (_stretches(own, dim) and (len(lower) > 1 or not lead)) or own is UNKNOWN:
            result[axis] = dim
        elif own == dim:
            result[axis] = better_known(own, dim)
        else:
            reason = f"{own} meets {dim} at axis {axis - len(higher)}, and {_advice(own, dim)}"
            if _stretches(own, dim):
                reason = f"a vector never stretches an operand of higher rank; {_lining_up(higher, dim)}"
            raise ShapeError(f"{op}: shapes {' and '.join(map(show, given))} do not broadcast: {reason}")
    return tuple(result)


def _lining_up(higher: Dims, length: int) -> str:
    """The subscripts that give a vector the rank of `higher`, which ends in a 1, and the result that each leads to."""
    added = ["None"] * (len(higher) - 1)
    ways = [f"[{', '.join(added)}] for a result of {show((*higher[:-1], length))}"]
    # The last axis that the vector could run along, which for (B, 1) and (B) is most likely the one that was meant.
    along = next((axis for axis in reversed(range(len(higher) - 1)) if higher[axis] == length), None)
    if along is not None:
        ways.insert(0, f"[{', '.join([':', *added[along:]])}] for a result of {show(higher)}")
    return f"index it with {' or with '.join(ways)}, or line them up with squeeze or unsqueeze"


def _stretches(dim: int, other: int) -> bool:
    """Whether `dim` is a 1 that gives way to `other`. A named 1 gives way to no other name, nor to a bare 1."""
    if is_bare(dim):
        return dim == 1
    return is_literal(dim, 1) and not (is_literal(other, 1) or are_named_apart(dim, other))


def _advice(left: int, right: int) -> str:
    if are_named_apart(left, right):
        return "two names never match; use align_to or rename"
    return "only a 1 stretches"


def stretch(op: str, shape: Dims, target: Dims) -> Dims:
    """Check that `shape` broadcasts to `target` without changing it, except to name its bare sizes."""
    if shape is target or shape == ():
        return target
    lead = len(target) - len(shape)
    pairs = list(zip(shape, target[lead:], strict=False))
    clashes = [(a, b) for a, b in pairs if not _stretches(a, b) and a != b]
    if lead < 0 or clashes:
        raise ShapeError(
            f"{op}: shape {show(shape)} does not broadcast to {show(target)}: "
            f"axes line up from the last, and {_advice(*clashes[0]) if lead >= 0 else 'only a 1 stretches'}"
        )
    return (*target[:lead], *(better_known(b, a) if is_bare(b) and a == b else b for a, b in pairs))


def _fitted(op: str, x: Spec, *others: Operand) -> Spec:
    """`x`, which the others must broadcast to."""
    shape = x.shape
    for other in _shapes(*others):
        shape = stretch(op, other, shape)
    return Spec(shape, x.dtype)


def operand_dtype(op: str, *operands: Operand) -> ElementType:
    """The one dtype of the tensors among `operands`, which the Python numbers must fit."""
    dtypes = [operand.dtype for operand in operands if isinstance(operand, Spec)]
    numbers = [operand for operand in operands if not isinstance(operand, Spec)]
    for number in numbers:
        if number is ANYTHING or isinstance(number, AnyRank | Repeated):
            raise Undecided
        if not isinstance(number, int | float | complex | Symbolic):
            raise DTypeError(f"{op}: needs a Tensor or a number, got {kind_of(number)}")
    if any(isinstance(number, complex) for number in numbers) and (
        not dtypes or checks.is_kind(dtypes[0], Floating, Integer, bool_)
    ):
        raise DTypeError(f"{op}: a complex number needs a complex tensor beside it; use astype(c64) or tt.complex")
    has_float = any(isinstance(number, float) for number in numbers)
    if not dtypes:
        return f32 if has_float else bool_ if all(isinstance(number, bool) for number in numbers) else i64
    dtype = checks.common_dtype(op, *dtypes)
    if has_float and checks.is_kind(dtype, Integer, bool_):
        raise DTypeError(f"{op}: a float does not fit a tensor of {dtype}; use astype(f32)")
    return dtype


def _shapes(*operands: Operand) -> list[Dims]:
    return [operand.shape for operand in operands if isinstance(operand, Spec)]


def combine(op: str, *operands: Operand) -> Spec:
    dtype = operand_dtype(op, *operands)
    return Spec(broadcast(op, *_shapes(*operands)), dtype)


def _beside(other: Operand, x: Operand) -> Operand:
    """In arithmetic, a complex number makes a tensor of `f32` or `f64` complex."""
    if isinstance(other, complex) and isinstance(x, Spec) and (x.dtype is f32 or x.dtype is f64):
        return Spec(x.shape, complex_of(x.dtype))
    return x


@rule(*methods("__add__ __sub__ __mul__"), traits=Trait.POINTWISE | Trait.LINEAR)
@rule("Tensor.__pow__", traits=Trait.POINTWISE)
def arithmetic(op: str, a: Operand, b: Operand) -> Spec:
    result = combine(op, _beside(b, a), _beside(a, b))
    checks.require_arithmetic(op, result.dtype)
    return result


@rule(*methods("__floordiv__ __mod__"), "maximum", "minimum", traits=Trait.POINTWISE)
def real_arithmetic(op: str, a: Operand, b: Operand) -> Spec:
    result = arithmetic(op, a, b)
    checks.require_real(op, result.dtype)
    return result


@rule("Tensor.__truediv__", traits=Trait.POINTWISE | Trait.LINEAR_IN_FIRST)
def division(op: str, a: Operand, b: Operand) -> Spec:
    a, b = _beside(b, a), _beside(a, b)
    checks.require_inexact(op, operand_dtype(op, a, b))
    return combine(op, a, b)


@rule("atan2", "logaddexp", traits=Trait.POINTWISE)
def floating_pair(op: str, a: Operand, b: Operand) -> Spec:
    checks.require_floating(op, operand_dtype(op, a, b))
    return combine(op, a, b)


@rule(*methods("__lt__ __le__ __gt__ __ge__ __eq__ __ne__"), traits=Trait.POINTWISE)
def comparison(op: str, a: Operand, b: Operand) -> Spec:
    if op in ("eq", "ne") and isinstance(b, str | None):  # These never reach the op: they are just unequal.
        raise Undecided
    both = combine(op, a, b)
    if op not in ("eq", "ne"):
        checks.require_real(op, both.dtype)
    return Spec(both.shape, bool_)


@rule(*methods("__and__ __or__ __xor__ __invert__"), traits=Trait.POINTWISE)
def bitwise(op: str, *operands: Operand) -> Spec:
    result = combine(op, *operands)
    if checks.is_kind(result.dtype, Inexact):
        raise DTypeError(f"{op}: needs a bool_ or integer tensor, got {result.dtype}")
    return result


@rule(*methods("__lshift__ __rshift__"), traits=Trait.POINTWISE)
def shift(op: str, a: Operand, count: Operand) -> Spec:
    result = combine(op, a, count)
    checks.require_integer(op, result.dtype, "tensor")
    return result


@rule("Tensor.__neg__", *methods_and_functions("conj"), traits=Trait.POINTWISE | Trait.LINEAR)
@rule(*methods_and_functions("square"), traits=Trait.POINTWISE)
def signed(op: str, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    checks.require_arithmetic(op, x.dtype)
    return x


@rule("Tensor.__abs__", *methods_and_functions("abs"), traits=Trait.POINTWISE)
def absolute(op: str, x: Spec) -> Spec:
    return Spec(x.shape, x.dtype.real) if checks.is_kind(signed(op, x).dtype, Complex) else x


@rule(*methods("relu crelu screlu sqrrelu"), *methods_and_functions("sign floor ceil round"), traits=Trait.POINTWISE)
def numeric(op: str, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    checks.require_numeric(op, x.dtype)
    return x


@rule(*methods_and_functions("reciprocal sqrt rsqrt exp expm1 log log1p log2 log10"), traits=Trait.POINTWISE)
@rule(*methods_and_functions("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"), traits=Trait.POINTWISE)
def analytic(op: str, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    checks.require_inexact(op, x.dtype)
    return x


@rule("Tensor.silu", *methods_and_functions("sigmoid softplus erf"), traits=Trait.POINTWISE)
def floating(op: str, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    checks.require_floating(op, x.dtype)
    return x


@rule(*methods_and_functions("isnan isinf isfinite"), traits=Trait.POINTWISE)
def predicate(op: str, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    return Spec(x.shape, bool_)


@rule("Tensor.gelu", traits=Trait.POINTWISE)
def gelu(op: str, x: Spec, approximate: str = "none") -> Spec:
    if approximate not in ("none", "tanh"):
        raise ValueError(f'{op}: approximate must be "none" or "tanh", got {approximate!r}')
    return floating(op, x)


@rule("Tensor.clamp", traits=Trait.POINTWISE)
def clamp(op: str, x: Spec, lo: Operand | None = None, hi: Operand | None = None) -> Spec:
    bounds = [bound for bound in (lo, hi) if bound is not None]
    checks.require_numeric(op, operand_dtype(op, x, *bounds))
    return _fitted(op, x, *bounds)


@rule("where", traits=Trait.POINTWISE)
def where(op: str, mask: Spec, a: Operand, b: Operand) -> Spec:
    checks.require_tensors(op, mask)
    checks.require_mask(op, mask.dtype)
    dtype = operand_dtype(op, a, b)
    return Spec(broadcast(op, *_shapes(mask, a, b)), dtype)


@rule("Tensor.masked_fill", traits=Trait.POINTWISE | Trait.LINEAR_IN_FIRST)
def masked_fill(op: str, x: Spec, mask: Spec, value: Operand) -> Spec:
    checks.require_tensors(op, mask)
    checks.require_mask(op, mask.dtype)
    operand_dtype(op, x, value)
    return _fitted(op, x, mask, value)


@rule("Tensor.astype", traits=Trait.ELEMENTWISE)
def astype(op: str, x: Spec, dtype: Any) -> Spec:
    if checks.is_kind(checks.element_type(op, dtype), Floating, Integer) and checks.is_kind(x.dtype, Complex):
        raise DTypeError(f"{op}: from {x.dtype} to {dtype} would drop the imaginary part; use .real or abs()")
    return Spec(x.shape, dtype)


@rule(*methods("apply_fn unary_ew"), traits=Trait.POINTWISE)
def closure(op: str, x: Spec, f: object = None, df: object = None) -> Spec:
    return numeric(op, x)


def matching(op: str, a: Spec, b: Spec) -> Spec:
    """Two tensors of one shape and dtype."""
    checks.require_tensors(op, a, b)
    dtype = checks.common_dtype(op, a.dtype, b.dtype)
    return Spec(checks.common_shape(op, a.shape, b.shape), dtype)


@rule("Tensor.linear_comb", traits=Trait.POINTWISE | Trait.LINEAR)
def linear_comb(op: str, a: Spec, alpha: float, b: Spec, beta: float) -> Spec:
    checks.require_tensors(op, b)
    result = combine(op, a, alpha, b, beta)
    checks.require_numeric(op, result.dtype)
    return result


@rule("Tensor.abs_pow", traits=Trait.POINTWISE)
def abs_pow(op: str, x: Spec, p: float) -> Spec:
    return floating(op, combine(op, x, p))


@rule("Tensor.power_error", traits=Trait.ELEMENTWISE | Trait.COPIES)
def power_error(op: str, x: Spec, t: Spec, p: float) -> Spec:
    return abs_pow(op, matching(op, x, t), p)


@rule("Tensor.squared_error", traits=Trait.ELEMENTWISE | Trait.COPIES)
def squared_error(op: str, x: Spec, t: Spec) -> Spec:
    return floating(op, matching(op, x, t))


@rule("Tensor.softmax_crossentropy_loss", traits=Trait.KEEPS_AXES | Trait.COPIES)
def softmax_crossentropy_loss(op: str, x: Spec, t: Spec) -> Spec:
    result = squared_error(op, x, t)
    checks.axis_of(op, x.shape, -1)
    return result


@rule("Tensor.pairwise_mul", traits=Trait.KEEPS_ALL_BUT_LAST | Trait.COPIES)
def pairwise_mul(op: str, x: Spec) -> Spec:
    checks.require_numeric(op, x.dtype)
    last = checks.axis_of(op, x.shape, -1)
    half = divide_exactly(x.shape[last], 2, f"{op}: the last dimension of {show(x.shape)} must be even")
    return Spec(checks.replaced(x.shape, last, half), x.dtype)
