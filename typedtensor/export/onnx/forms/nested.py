"""Ops that hold a graph."""

from typedtensor.export.onnx.printing import Site, form, print_graph
from typedtensor.export.onnx.writer import Value
from typedtensor.transforms.loops import Loop
from typedtensor.transforms.recompute import Recomputed
from typedtensor.transforms.stepping import Stepping


@form(Recomputed)
def _recomputed(site: Site, *inputs: Value) -> list[Value]:
    return print_graph(site.writer, site.call.params[0], inputs)


@form(Loop)
def _loop(site: Site, *inputs: Value) -> list[Value]:
    writer, (body, carries, length, reverse) = site.writer, Stepping(*site.call.params)
    ranks = zip(site.call.inputs, body.inputs, strict=True)
    sliced = [at for at, (spec, node) in enumerate(ranks) if len(spec.shape) > len(node.shape)]
    own = {at: Value(writer.name("step"), inputs[at].dtype) for at in [*range(carries), *sliced]}
    turns = writer.arange(length)  # ONNX needs something to scan, even where the body reads nothing.
    graph = writer.body(
        [*own.values(), Value(writer.name("turn"), turns.dtype)],
        lambda: print_graph(writer, body, [own.get(at, x) for at, x in enumerate(inputs)]),
    )
    stacked = len(body.outputs) - carries
    return writer.ops(
        "Scan",
        [*map(inputs.__getitem__, own), turns],
        [node.spec.dtype for node in body.outputs],
        body=graph,
        num_scan_inputs=len(sliced) + 1,
        scan_input_directions=[int(reverse)] * (len(sliced) + 1),
        **({"scan_output_directions": [int(reverse)] * stacked} if stacked else {}),
    )
