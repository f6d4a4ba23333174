"""Element-wise ops and formulas over rows. A scalar function's form is in its record."""

import math
from collections.abc import Callable, Mapping

from onnx import TensorProto

from typedtensor.export.onnx.printing import Site, form, refuse
from typedtensor.export.onnx.writer import Value, Writer, element_type
from typedtensor.expr.integers import saturated, saturates
from typedtensor.expr.nodes import COMPARISONS, ROW, ROW_OPS, Expr
from typedtensor.expr.rewrite import variables
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.primitives.fusible.elementwise import ACTIVATIONS, GELU
from typedtensor.primitives.fusible.formulas import Formula, domain_of
from typedtensor.primitives.fusible.rows import LOG_SOFTMAX, SOFTMAX
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Floating, bool_
from typedtensor.shapes.spec import Spec

REDUCTIONS = {"add": "ReduceSum", "maximum": "ReduceMax", "minimum": "ReduceMin"}
_ON_BOOLS = {"BitwiseAnd": "And", "BitwiseOr": "Or", "BitwiseXor": "Xor", "BitwiseNot": "Not"}
_SHIFTS = {"shift_left": "LEFT", "shift_right": "RIGHT"}
_NORMS = {"layer_norm": "LayerNormalization", "rms_norm": "RMSNormalization"}


class FormulaPrinter:
    """Prints formulas of some variables, each of which has a value and a shape."""

    def __init__(self, writer: Writer, given: Mapping[Expr, tuple[Value, Dims]]) -> None:
        self._writer = writer
        self._values = {variable: value for variable, (value, _) in given.items()}
        self._specs = {variable: Spec(shape, variable.dtype) for variable, (_, shape) in given.items()}
        self._domain = domain_of(list(self._specs.values()))

    def whole(self, node: Expr) -> Value:
        """The value over all the domain, even along an axis that nothing in it depends on."""
        shape = domain_of([Spec((), node.dtype), *map(self._specs.__getitem__, variables([node]))])
        wanted = (*self._domain[:-1], 1) if node.level == ROW else self._domain
        is_whole = len(shape) == len(wanted) and all(a != 1 or b == 1 for a, b in zip(shape, wanted, strict=True))
        return self.value(node) if is_whole else self._writer.expanded(self.value(node), wanted)

    def value(self, node: Expr) -> Value:
        if node not in self._values:
            self._values[node] = self._writer.cast(self._printed(node), node.dtype)
        return self._values[node]

    def _printed(self, node: Expr) -> Value:
        writer, op = self._writer, node.op
        if op == "constant":
            return writer.number(node.value, node.dtype)
        first = node.operands[0]
        if op == "cast" and saturates(first.dtype, node.dtype):
            return self.value(saturated(first, node.dtype))
        if op in ("cast", "truncate"):
            return self.value(first)
        if op in ROW_OPS:
            rows = writer.expanded(self.value(first), self._domain) if first.level == ROW else self.whole(first)
            return writer.op(REDUCTIONS[ROW_OPS[op]], writer.wide(rows), writer.ints([-1]))
        if op in _SHIFTS:  # ONNX shifts unsigned integers alone.
            unsigned = [writer.op("Cast", self.value(x), to=TensorProto.UINT64) for x in node.operands]
            return writer.op(
                "Cast", writer.op("BitShift", *unsigned, direction=_SHIFTS[op]), to=element_type(node.dtype)
            )
        record = FUNCTIONS.get(op) or refuse(op)
        spellings = [each for each in (record.cuda, record.vector) if callable(each)]
        kind = record.onnx or next(iter(spellings), None) or refuse(op)
        return self._operator(kind, node) if isinstance(kind, str) else self.value(kind(*node.operands))

    def _operator(self, kind: str, node: Expr) -> Value:
        writer, operands = self._writer, list(map(self.value, node.operands))
        if kind in _ON_BOOLS and node.dtype is bool_:
            return writer.op(_ON_BOOLS[kind], *operands)
        wide = list(map(writer.wide, operands))
        if kind == "Where":
            return writer.op(kind, operands[0], *wide[1:], dtype=wide[1].dtype)
        if kind == "Sub" and wide[1].is_constant and issubclass(node.dtype, Floating):
            # Runtimes fold a constant sum, such as batch norm's, into the convolution before it, but no difference.
            return writer.op("Add", wide[0], writer.op("Neg", wide[1]))
        if kind == "Mod":
            return writer.op(kind, *wide, fmod=1) if issubclass(node.dtype, Floating) else self._remainder(*wide)
        return writer.op(kind, *wide, dtype=bool_ if node.op in COMPARISONS else None)

    def _remainder(self, a: Value, b: Value) -> Value:
        """C's remainder. Runtimes take `fmod` of integers in floating point, which rounds large ones."""
        op: Callable[..., Value] = self._writer.op
        return op("Sub", a, op("Mul", op("Div", a, b), b))


@form(Formula)
def _formula(site: Site, *inputs: Value) -> Value:
    if site.primitive.name in _NORMS:
        return _norm(site, *inputs)
    parameters, root = site.primitive.expression(site.call)
    given = {each: (x, spec.shape) for each, x, spec in zip(parameters, inputs, site.call.inputs, strict=True)}
    return FormulaPrinter(site.writer, given).whole(root)


def _norm(site: Site, x: Value, inverse_width: Value, eps: Value, *affine: Value) -> Value:
    writer, x = site.writer, site.writer.wide(x)
    weights = list(map(writer.wide, affine)) or [writer.full(site.node.shape[-1:], 1, x.dtype)]
    return writer.op(_NORMS[site.primitive.name], x, *weights, epsilon=float(site.node.inputs[2].value))


@form(ACTIVATIONS["relu"])
def _relu(site: Site, x: Value) -> Value:
    return site.writer.op("Relu", site.writer.wide(x)) if issubclass(x.dtype, Floating) else _formula(site, x)


@form(*GELU.values())
def _gelu(site: Site, x: Value) -> Value:
    approximate = next(name for name, primitive in GELU.items() if primitive is site.primitive)
    return site.writer.op("Gelu", site.writer.wide(x), approximate=approximate)


@form(SOFTMAX, LOG_SOFTMAX)
def _softmax(site: Site, x: Value) -> Value:
    """ONNX gives NaN for a row of nothing but -inf, where our probabilities are 0."""
    writer, x = site.writer, site.writer.wide(x)
    kind, nothing = ("Softmax", 0) if site.primitive is SOFTMAX else ("LogSoftmax", -math.inf)
    largest = writer.op("ReduceMax", x, writer.ints([-1]))
    is_hidden = writer.op("Equal", largest, writer.constant(-math.inf, x.dtype), dtype=bool_)
    return writer.op("Where", is_hidden, writer.constant(nothing, x.dtype), writer.op(kind, x), dtype=x.dtype)
