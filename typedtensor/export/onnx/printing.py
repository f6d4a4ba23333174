"""From a graph to ONNX's nodes, by the table of each primitive's form."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.export.onnx.writer import Value, Writer
from typedtensor.primitives.base import Bundle, Call, Primitive


class Site(NamedTuple):
    """One op being printed. `values` has what each earlier node became."""

    writer: Writer
    node: Node
    values: dict[Node, Any]

    @property
    def call(self) -> Call:
        assert self.node.call is not None
        return self.node.call

    @property
    def primitive(self) -> Any:
        return self.node.primitive


# It takes the site and a value for each input. Its result, or list of several, may be in a wider dtype than the op's.
Form: TypeAlias = Callable[..., Any]
_Form = TypeVar("_Form", bound=Form)
_FORMS: dict[type[Primitive] | Primitive, Form] = {}


def form(*subjects: type[Primitive] | Primitive) -> Callable[[_Form], _Form]:
    """Register the ONNX form of some primitives, or of classes of them. The most particular one is used."""

    def register(function: _Form) -> _Form:
        _FORMS.update(dict.fromkeys(subjects, function))
        return function

    return register


def refuse(op: object) -> NoReturn:
    raise NotImplementedError(f"export_onnx: ONNX cannot hold the op {op}; do that step outside the exported function")


def printed(site: Site, *inputs: Any) -> Any:
    subjects = site.primitive, *type(site.primitive).__mro__
    found = next((_FORMS[subject] for subject in subjects if subject in _FORMS), None)
    return found(site, *inputs) if found else refuse(site.primitive)


def print_graph(writer: Writer, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if node.call is not None:
            result = printed(Site(writer, node, values), *map(values.__getitem__, node.inputs))
            if isinstance(node.spec, Bundle):
                values[node] = [writer.cast(x, spec.dtype) for x, spec in zip(result, node.spec.results, strict=False)]
            else:
                values[node] = writer.cast(result, node.spec.dtype)
        elif node not in values:
            values[node] = writer.number(node.value, node.spec.dtype)
    return [values[node] for node in graph.outputs]
