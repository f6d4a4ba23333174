"""Holding a value to an annotation. What the value leaves unknown, the annotation supplies."""

import ast
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from typedtensor.evaluator.annotations.forms import (
    ANY,
    LITERAL,
    SPARSE,
    TENSOR,
    TUPLE,
    annotations_of,
    arguments_of,
    is_variadic,
    jaxtyping_form,
    members_of,
    parts_of,
    path_of,
)
from typedtensor.evaluator.annotations.making import NUMBERS, SEQUENCES, Maker, is_dim, type_function_of
from typedtensor.evaluator.ops.meetings import Meetings
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import (
    ITEMS,
    Applied,
    Choice,
    Class,
    Function,
    Instance,
    List,
    Many,
    Method,
    Opaque,
    Tensor,
    TypeVariable,
    Value,
    is_size,
    spelled,
)
from typedtensor.evaluator.values.symbols import DTypeVariable, Kind, OpenShape, lone_symbol, symbols_in
from typedtensor.shapes.axes import name_of
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dims import UNKNOWN, Unknown, show
from typedtensor.shapes.dtypes import DType
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.polynomials import Size, same


class _Misfit(Exception):
    pass


class Matcher:
    """Holds the values of one call, one `return` or one assignment to their annotations, and binds `variables`."""

    def __init__(self, ev: Machine, variables: dict[Value, Value], op: str, annotation: str) -> None:
        self.ev, self.variables, self.op, self.annotation = ev, variables, op, annotation
        self.maker = Maker(ev, variables)
        self.has_failed = False
        self._is_typed = True  # Whether mypy's own types show the fault, which they do not of an inferred dim.
        self._later: list[tuple[Callable[[], object], tuple[str, Value, Value]]] = []
        self._subject: tuple[str, Value, Value] = ("", None, None)
        self._is_checked = True  # Whether all that the annotation says of shapes was compared with something.

    def fit(self, role: str, form: Value, value: Value, label: str, node: ast.AST | None = None) -> Value:
        """The value, with what the annotation adds. Dims that are computed from others wait for `finish`."""
        self._subject, self._is_checked = (role, form, value), type(value) is not Opaque
        fitted = self._guarded(lambda: self._value(form, value, label))
        if node is not None and not self.ev.stack and not self.ev.silence:
            self.ev.fitting[node] = self.ev.fitting.get(node, True) and self._is_checked and not self.has_failed
        return value if self.has_failed else fitted

    def finish(self) -> None:
        while self._later:
            check, self._subject = self._later.pop(0)
            self._guarded(check)

    def _guarded(self, check: Callable[[], Value]) -> Value:
        try:
            return None if self.has_failed else check()
        except ShapeError as error:  # A type function's.
            self.ev.report("shape", str(error))
        except (_Misfit, DTypeError) as error:
            role, form, value = self._subject
            wanted = self._spelled(form)
            message = f"{self.op}: {role} is {spelled(value)}, where {wanted} is needed: {error}".replace(
                "is Any, where", "does not fit where"
            )
            self.ev.report(
                "dtype" if isinstance(error, DTypeError) else "shape",
                message,
                self.annotation if self._is_typed else None,
            )
        self.has_failed = True
        return None

    def _spelled(self, form: Value) -> str:
        try:
            return spelled(Maker(self.ev, dict(self.variables)).value(form, "Any")).removeprefix("None | ")
        except ShapeError:
            return "its annotation"

    def _value(self, form: Value, value: Value, label: str) -> Value:
        kind, path = type(value), path_of(form)
        if path == ANY.path or value is None:
            return value
        if kind in (Instance, Function, Method) and (signature := self._signature(form)):
            return self._callable(signature, value)
        if kind is Opaque:
            return self._unknown(form, value, label)
        if kind is Choice:
            if not _says_something(form):
                return value
            return self.ev.each(value, lambda each: self._alternative(form, each, label))
        if len(members := [each for each in members_of(form) if each is not None]) != 1:
            return value
        if members[0] is not form:
            return self._value(members[0], value, label)
        if path.startswith("jaxtyping.") and type(form) is Applied:
            return self._value(jaxtyping_form(form), value, label)
        arguments = arguments_of(form)
        if kind is Tensor and path in (TENSOR.path, SPARSE.path) and arguments:
            return self._tensor(value, arguments[0], (*arguments, ANY)[1], label)
        if is_size(value) and is_dim(form):
            self._dim(form, value, label)
        elif type(form) is TypeVariable:
            self._variable(form, value)
        elif path == "builtins.type" and arguments and isinstance(value, type):
            self._dtype(arguments[0], value)
        elif kind is tuple and path == TUPLE.path and len(arguments) == len(value) and Ellipsis not in arguments[1:]:
            pairs = enumerate(zip(arguments, value, strict=True))
            return tuple(self._value(each, member, f"{label}[{at}]") for at, (each, member) in pairs)
        elif kind is List and path in SEQUENCES and arguments and path_of(arguments[0]) in NUMBERS:
            items = self.ev.joined(self.ev.read(value, ITEMS))
            for item in (*items.before, items.item, *items.after) if type(items) is Many else ():
                if type(item) is Opaque and item.kind in (None, object) and not item.is_failed:
                    item.kind = Real
        elif kind is List and path in SEQUENCES and arguments and _says_something(arguments[0]):
            items = self.ev.read(value, ITEMS)
            for item in items if type(items) is tuple else ():
                if type(item) is Tensor:  # Each alone, since one type is often all that can be written for a list.
                    self.ev.trial(partial(self._alternative, arguments[0], item, label))
        else:
            self._is_checked = self._is_checked and not _says_something(form)
        return value

    def _signature(self, form: Value) -> tuple[Value, Value, dict[Value, Value]] | None:
        """The parameters and result of a `Callable`, or of a protocol that is called, and their variables."""
        arguments, cls = arguments_of(form), form.origin if type(form) is Applied else form
        if path_of(form) == "typing.Callable" and len(arguments) == 2 and type(arguments[0]) is tuple:
            return arguments[0], arguments[1], dict(self.variables)
        if type(cls) is not Class or "typing.Protocol" not in map(path_of, cls.bases) or "__call__" not in cls.methods:
            return None
        forms = dict(annotations_of(self.ev, cls.methods["__call__"]))
        given = zip(cls.parameters, arguments, strict=False)
        variables = {variable: self.maker.dim(each, str(variable)) for variable, each in given if is_dim(variable)}
        result = forms.pop("return", ANY)
        return tuple(forms.values()), result, variables

    def _callable(self, signature: tuple[Value, Value, dict[Value, Value]], value: Value) -> Value:
        """An argument is checked where it is called. Any other is called here, when its function is checked alone."""
        parameters, result, variables = signature
        if self.annotation == "arg-type" or self.ev.stack or not all(map(_says_something, parameters)):
            return value
        ev, failures = self.ev, self.ev.failures

        def run() -> None:
            maker, matcher = Maker(ev, variables, True), Matcher(ev, variables, self.op, self.annotation)
            given = ev.call(value, tuple(maker.value(each, "x") for each in parameters))
            matcher.fit("the layer's result", result, given, "result")
            matcher.finish()

        ev.trial(run)
        self._is_checked = self._is_checked and ev.failures == failures
        return value

    def _unknown(self, form: Value, value: Opaque, label: str) -> Value:
        if value.is_failed:
            return value
        if is_dim(form) and type(form) is TypeVariable and form.kind == "TypeVar":
            return self._value(form, value.as_size(), label)
        if path_of(form) in (TENSOR.path, SPARSE.path) or path_of(form).startswith("jaxtyping."):
            is_ours = not path_of(form).startswith("jaxtyping.") or (
                type(form) is Applied and jaxtyping_form(form) != ANY
            )
            if path_of(form) == SPARSE.path or not is_ours:
                return self.maker.value(form, label, value)
            return self._value(form, value.as_tensor(), label)
        return (
            value
            if type(form) is TypeVariable and not is_dim(form)
            else self.maker.value(form, str(value) or label, value)
        )

    def _alternative(self, form: Value, value: Value, label: str) -> Value:
        apart = Matcher(self.ev, dict(self.variables), self.op, self.annotation)
        fitted = apart.fit(self._subject[0], form, value, label)
        apart.finish()
        return fitted

    def _variable(self, form: TypeVariable, value: Value) -> None:
        if type(value) in (tuple, OpenShape) and path_of(form.bound) == "typedtensor.Shape":
            self._whole_shape(form, value)
        elif type(value) is Tensor and form.is_of_class and type(self.variables.setdefault(form, value)) is Tensor:
            self._shapes(self.variables[form].shape, value.shape)

    def _tensor(self, tensor: Tensor, shape_form: Value, dtype_form: Value, label: str) -> Tensor:
        dtype = self._dtype(dtype_form, tensor.dtype)
        shape = self._shape(shape_form, self.ev.knowledge.shape(tensor.shape), f"{label}.shape")
        if self.ev.losses and (type(shape) is tuple or shape is not tensor.shape):
            self.ev.losses.pop(tensor, None)
        return tensor if shape is tensor.shape and dtype is tensor.dtype else tensor.like(shape, dtype)

    def _dtype(self, form: Value, dtype: Any) -> Any:
        if dtype is UNKNOWN:
            return self.maker.dtype(form)
        if type(form) is TypeVariable:
            form = self.variables.setdefault(form, dtype)
        if is_kind(form, DType) or type(form) is DTypeVariable:
            is_abstract = isinstance(form, type) and not hasattr(form, "itemsize")
            if not (is_kind(dtype, form) or not isinstance(dtype, type) if is_abstract else form == dtype):
                raise DTypeError(f"{dtype} is not {form}")
        return dtype

    def _shape(self, form: Value, shape: Any, label: str) -> Any:
        if type(form) is TypeVariable:
            return self._whole_shape(form, shape)
        if type_function_of(form):
            if type(shape) is OpenShape and not shape.lead.is_declared:
                self._is_checked = False
                return self.maker.shape(form, label)
            self._later.append((lambda: self._shapes(self.maker.shape(form, label), shape), self._subject))
            return shape
        dims = arguments_of(form)
        if type(form) is not Applied or path_of(form) != TUPLE.path or any(dim is Ellipsis for dim in dims):
            return shape
        at = next((at for at, dim in enumerate(dims) if is_variadic(dim)), None)
        before, after = (dims, ()) if at is None else (dims[:at], dims[at + 1 :])
        if type(shape) is OpenShape:
            shape = self._with_ends(shape, len(before), len(after), at is None)
            if shape is None:
                self._is_checked = False
                return self.maker.shape(form, label)
        elif len(shape) < len(before) + len(after) or (at is None and len(shape) != len(dims)):
            raise _Misfit(f"the rank must be {len(before) + len(after)}{'' if at is None else ' or more'}")
        head, tail = (shape, shape) if type(shape) is tuple else (shape.first, shape.last)
        first = tuple(
            self._dim(each, dim, f"{label}[{axis}]") for axis, (each, dim) in enumerate(zip(before, head, strict=False))
        )
        if at is None:
            return shape if all(a is b for a, b in zip(first, shape, strict=True)) else first
        cut = len(tail) - len(after)
        last = tuple(self._dim(each, dim, label) for each, dim in zip(after, tail[cut:], strict=True))
        middle = (
            shape[len(before) : cut] if type(shape) is tuple else OpenShape(head[len(before) :], shape.lead, tail[:cut])
        )
        middle = middle if dims[at] == "*" else self._whole_shape(dims[at], middle)
        return OpenShape(first, self.ev.unknown().as_tensor().shape.lead, last).around(middle)  # type: ignore[attr-defined]

    def _with_ends(self, shape: OpenShape, before: int, after: int, is_fixed: bool) -> Any:
        """A shape of unknown rank, with as many dims spelt out as an annotation has, if that can be done."""
        lead, ev = shape.lead, self.ev
        if is_fixed:
            rank = before - len(shape.first) - len(shape.last)
            if rank < 0:
                raise _Misfit(f"the rank must be {before}")
            self._is_checked = False
            if not (lead.is_declared or lead.birth.is_many):
                ev.knowledge = ev.knowledge.requiring(lead.rank(), rank)
            return None if lead.is_declared else shape.around(lead.dims(rank))
        return shape if len(shape.first) >= before and len(shape.last) >= after else None

    def _whole_shape(self, variable: Value, shape: Any) -> Any:
        bound = self.variables.get(variable)
        is_lost = type(shape) is OpenShape and not shape.lead.is_declared
        if type(bound) not in (tuple, OpenShape):
            self.variables[variable] = shape
            return shape
        bound = self.ev.knowledge.shape(bound)
        self._shapes(bound, shape)
        return bound if is_lost and (type(bound) is tuple or bound.lead.is_declared) else shape

    def _shapes(self, wanted: Any, shape: Any) -> None:
        if type(wanted) is type(shape) is tuple:
            if len(wanted) != len(shape):
                raise _Misfit(f"{show(shape)} is not {show(wanted)}")
            pairs = list(zip(wanted, shape, strict=True))
        else:
            leads = [each.lead if type(each) is OpenShape else None for each in (wanted, shape)]
            ends = [each.last if type(each) is OpenShape else each for each in (wanted, shape)]
            is_aligned = leads[0] is leads[1] and len(wanted.first) == len(shape.first) and len(ends[0]) == len(ends[1])
            if not is_aligned and _differ_in_rank(wanted, shape):
                raise _Misfit(f"the ranks of {show(shape)} and {show(wanted)} differ")
            self._is_checked = self._is_checked and all(each is None or each.is_declared for each in leads)
            pairs = list(zip(*map(reversed, ends), strict=False))
            pairs += zip(wanted.first, shape.first, strict=True) if is_aligned else ()
        for a, b in pairs:
            self._meet(a, b)

    def _dim(self, form: Value, dim: Size, label: str) -> Size:
        if isinstance(dim, Unknown):
            return (
                self.maker.dim(form, label)
                if dim is UNKNOWN and path_of(form) not in (ANY.path, "builtins.int")
                else dim
            )
        if type(form) is str or (type(form) is TypeVariable and form.kind == "TypeVar"):
            if is_size(self.variables.get(form)):
                self._meet(self.variables[form], dim)
            else:
                self.variables[form] = dim
        elif type(form) in (Class, TypeVariable):
            self._named(form, dim)
        elif path_of(form) == LITERAL.path and len(form.arguments) == 1 and type(form.arguments[0]) is int:
            self._meet(form.arguments[0], dim)
        elif type_function_of(form):
            self._later.append((lambda: self._computed(form, dim, label), self._subject))
        return dim

    def _computed(self, form: Value, dim: Size, label: str) -> None:
        """Meeting a type function's value may solve the variables in it."""
        known = set(self.variables)
        self._meet(self.maker.dim(form, label), dim)
        for variable in self.variables.keys() - known:
            self.variables[variable] = self.ev.knowledge.implied.applied(self.variables[variable])

    def _named(self, form: Class | TypeVariable, dim: Size) -> None:
        """An `Axis` or a `NewType` says what a size is of, and not that two such sizes are equal."""
        symbol = lone_symbol(dim)
        self.variables.setdefault(form, dim)
        own, wanted = (name_of(dim), form.axis) if isinstance(form, Class) else (symbol and symbol.new_type, form)
        if wanted is not None and own != wanted:
            self._is_checked = False
            if own is not None or (symbol and symbol.kind is Kind.DECLARED and not self.ev.stack):
                raise _Misfit(f"{dim!r} is not {form}")

    def _meet(self, wanted: Size, dim: Size) -> None:
        if not (isinstance(wanted, Unknown) or isinstance(dim, Unknown) or same(wanted, dim) or wanted is dim):
            is_chosen = any(each in self.ev.chosen for each in (wanted, dim) if type(each) is int)
            is_chosen = is_chosen or (int in map(type, self.ev.chosen) and len(symbols_in(wanted - dim)) > 1)
            meetings = Meetings(self.ev, self.op, has_chosen_numbers=is_chosen)
            if not meetings(wanted, dim):
                self._is_typed = not getattr(dim, "vagueness", 0)
                raise _Misfit(f"{dim} is not {wanted}{meetings.reason}")
            meetings.commit()


def _differ_in_rank(wanted: Any, shape: Any) -> bool:
    """Whether a declared shape has another rank than a second, whatever ranks the function is called with."""
    if type(wanted) is not OpenShape or not wanted.lead.is_declared:
        return False
    if type(shape) is not OpenShape:
        return wanted.lead.label != "..."
    extra = len(wanted.first) + len(wanted.last) - len(shape.first) - len(shape.last)
    ranks = [each.lead.ranks for each in (wanted, shape)]
    gaps = [ranks[1][given] - ranks[0][given] for given in ranks[0].keys() & ranks[1].keys()]
    return wanted.lead is shape.lead or (bool(gaps) and extra not in gaps)


def _says_something(form: Value) -> bool:
    """Whether a type has a shape in it."""
    return any(
        type(part) is Applied and (part.origin == TENSOR or path_of(part).startswith("jaxtyping."))
        for part in parts_of(form)
    )
