"""From a function and its examples to an ONNX model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from warnings import warn

from onnx import ModelProto, helper

from typedtensor.checking.annotations import signature_of
from typedtensor.compiler.capture.cache_keys import cache_key
from typedtensor.compiler.capture.trace import Trace
from typedtensor.compiler.capture.tracer import Uncompilable
from typedtensor.compiler.dynamic.symbols import Annotations
from typedtensor.compiler.passes.cleaning import dead_code, simplify_views
from typedtensor.core.state.tree import Flat, dotted, flatten, never
from typedtensor.core.tensor import AnyTensor
from typedtensor.export.onnx import forms  # noqa: F401
from typedtensor.export.onnx.printing import print_graph
from typedtensor.export.onnx.sizes import OpenSizes
from typedtensor.export.onnx.writer import Value, Writer, declared
from typedtensor.shapes.errors import ShapeError
from typedtensor.transforms.tracing import Argument, Closure, trace

OPSET, IR_VERSION = 23, 11  # The first with Attention and RMSNormalization.


class Exported(NamedTuple):
    model: ModelProto  # It has no initializers yet.
    weights: dict[str, AnyTensor]


def _input_names(function: Callable[..., Any], examples: tuple[Any, ...], given: Flat) -> list[str]:
    signature = signature_of(function)
    try:
        bound = signature.bind(*examples).arguments
    except TypeError as error:
        raise TypeError(f"export_onnx: {len(examples)} examples do not fit {signature}: {error}") from None
    names: list[str] = []
    for name, value in bound.items():
        is_many = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}_{at}" for at in range(len(value))] if is_many else [name]
    return [dotted((names[first], *rest)) for first, *rest in given.paths]


def _dim_name(dim: tuple[Any, int] | None, owner: str) -> str | None:
    """`dim` is what an annotation has for an axis, with the axis's place if that stands for several."""
    if dim is None:
        return None
    symbol, place = dim
    name = str(getattr(symbol, "__name__", symbol))
    stem = owner if name.startswith("_") else name  # A built-in layer's dims have no names.
    return f"{stem}_{place}" if place or name.startswith("_") else stem


def _require_no_effects(function: Callable[..., Any], examples: tuple[Any, ...]) -> None:
    """`tt.jit`'s trace finds what a function does to Python's own state, and undoes it."""
    run = Trace(cache_key(examples, True)[1], {}, ())
    with suppress(Uncompilable):
        run.run(function, {f"examples[{at}]": each for at, each in enumerate(examples)}, (), False)
    run.close()
    if run.unfollowed:
        raise ValueError(f"export_onnx: the function uses {run.unfollowed}, which no graph can hold")
    if run.changed:
        raise ValueError(
            f"export_onnx: the function changes {', '.join(run.changed)}, and ONNX holds no state; "
            "if that fills a cache, call the function once first"
        )


class Exporter:
    def __init__(self, function: Callable[..., Any], examples: tuple[Any, ...], dynamic: bool) -> None:
        self._function, self._given = function, flatten(examples, ties=never)
        self._names = _input_names(function, examples, self._given)
        _require_no_effects(function, examples)
        dims = Annotations(function).varying(examples, {}) if dynamic else {}
        self._dims = [
            [_dim_name(dim, name) for dim in dims.get(id(x), [None] * x.ndim)]
            for x, name in zip(self._given.leaves, self._names, strict=True)
        ]
        if dynamic and not any(map(any, self._dims)):
            warn("export_onnx: no dim varies; annotate the arguments' shapes with type variables", stacklevel=3)

    def _example_sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for x, names in zip(self._given.leaves, self._dims, strict=True):
            for name, size in zip(names, x._spec.bare.shape, strict=True):
                if name is not None and sizes.setdefault(name, size) != size:
                    raise ShapeError(f"export_onnx: {name} is both {sizes[name]} and {size} in the examples")
        return sizes

    def export(self) -> Exported:
        wanted = self._example_sizes()
        sizes = {name: size for name, size in wanted.items() if size > 1}
        # Ops treat sizes of 0 and 1 apart, so such a dim is traced at a size of its own, if the function takes one.
        for name in wanted.keys() - sizes.keys():
            larger = sizes | {name: min(set(range(2, len(wanted) + 3)) - set(sizes.values()))}
            try:
                self._traced(OpenSizes(self._dims, larger))
            except ShapeError:
                continue
            sizes = larger
        while True:
            open_sizes = OpenSizes(self._dims, sizes)
            exported = self._printed(open_sizes, *self._traced(open_sizes))
            if not (pinned := open_sizes.pinned()):
                return exported
            sizes = {name: size for name, size in sizes.items() if name not in pinned}

    def _traced(self, sizes: OpenSizes) -> tuple[Closure, list[str]]:
        """The graph, and the names of its results."""
        results: list[Flat] = []

        def call(*tensors: AnyTensor) -> Sequence[AnyTensor]:
            results.append(flatten(self._function(*self._given.structure.unflatten(tensors)), ties=never))
            return results[0].leaves

        closure = trace("export_onnx", call, [Argument(sizes.spec(*each)) for each in enumerate(self._given.leaves)])
        if closure.keys:
            raise ValueError(
                "export_onnx: the function draws random numbers, as dropout does in training; call eval() first"
            )
        if closure.written:
            names = [*self._names, *self._weight_names(closure.captured, "a tensor from outside it")]
            written = ", ".join(dict.fromkeys(names[at] for at in closure.written))
            raise ValueError(
                f"export_onnx: the function writes to {written}, and ONNX holds "
                "no state; call eval() first, or write to a clone and return that"
            )
        if not closure.results:
            raise ValueError("export_onnx: the function returns no tensor")
        paths = results[0].paths
        return closure, [
            dotted(path) if path and isinstance(path[0], str) else "_".join(["output", *map(str, path)])
            for path in paths
        ]

    def _weight_names(self, captured: Sequence[AnyTensor], nameless: str = "tensor") -> list[str]:
        held = flatten(getattr(self._function, "__self__", self._function))
        names: Mapping[int, str] = {id(x): dotted(path) for x, path in zip(held.leaves, held.paths, strict=True)}
        return [names.get(id(x), nameless) for x in captured]

    def _printed(self, sizes: OpenSizes, closure: Closure, result_names: list[str]) -> Exported:
        writer, graph = Writer(), dead_code(simplify_views(closure.graph._replace(checks=[])))
        inputs = [
            Value(writer.name(name), node.spec.dtype) for name, node in zip(self._names, graph.inputs, strict=False)
        ]
        result_names = list(map(writer.name, result_names))
        weights = dict(zip(map(writer.name, self._weight_names(closure.captured)), closure.captured, strict=True))
        sizes.read_from(writer, inputs)
        results = print_graph(
            writer, graph, [*inputs, *(Value(name, x._spec.dtype, True) for name, x in weights.items())]
        )
        outputs = list(map(writer.output, sizes.guarded(writer, results), result_names))
        ends = [
            [declared(x, sizes.declared(node.shape, x.name)) for x, node in zip(values, nodes, strict=False)]
            for values, nodes in ((inputs, graph.inputs), (outputs, graph.outputs))
        ]
        proto, read = writer.graph(getattr(self._function, "__name__", type(self._function).__name__), *ends)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(proto, producer_name="typedtensor", opset_imports=opsets, ir_version=IR_VERSION)
        return Exported(model, {name: x for name, x in weights.items() if name in read})
