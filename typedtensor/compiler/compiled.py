"""One trace of a function, compiled: what it assumes, and how it is run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from typedtensor.backends import index_errors, settings
from typedtensor.backends.devices import BY_VALUE, META, Array
from typedtensor.compiler import profiling
from typedtensor.compiler.differentiation import CompiledResult, leaves_behind
from typedtensor.compiler.fusion import group_ops
from typedtensor.compiler.graph import Node
from typedtensor.compiler.guards import Aliasing, overlap
from typedtensor.compiler.lowering import fixed_view, lower
from typedtensor.compiler.passes import optimise
from typedtensor.compiler.passes.cleaning import dead_code
from typedtensor.compiler.replay import replay
from typedtensor.compiler.tracer import Tracer, Uncompilable
from typedtensor.compiler.trees import Outline, flatten, rebuild
from typedtensor.compiler.workspace import Workspace
from typedtensor.core import tape
from typedtensor.core.base import identity_of, wrap
from typedtensor.core.dispatch import interpreting, no_grad
from typedtensor.core.random import next_key
from typedtensor.core.watching import watching
from typedtensor.core.writes import require_writable, write
from typedtensor.primitives.launching import allocate, given_view


class Compiled:
    def __init__(self, function: Callable[..., Any], outline: Outline, tensors: Sequence[Any], jit: Any) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        tracer = Tracer()
        self.guards, self.runs_eagerly = tracer.guards, False
        try:
            self._trace(tracer, function, outline, tensors, jit)
        except Uncompilable:
            self.runs_eagerly = True
        held = [leaf for leaf in tracer.leaves if leaf.role or leaf not in map(identity_of, tensors)]
        self._aliasing = Aliasing(list(tracer.captured.values()), held)
        self._shared = self._aliasing.of(tensors)
        if not self.runs_eagerly:
            self._compile(tracer, tensors)

    def fits(self, tensors: Sequence[Any]) -> bool:
        return self.guards.hold() and self._aliasing.of(tensors) == self._shared

    def _trace(
        self, tracer: Tracer, function: Callable[..., Any], outline: Outline, tensors: Sequence[Any], jit: Any
    ) -> None:
        proxies = [tracer.argument(tensor) for tensor in tensors]
        first = dict(zip(tensors[::-1], proxies[::-1], strict=True))  # A tensor that is passed twice is one input.
        proxies = [first[tensor] for tensor in tensors]
        args, kwargs = rebuild(outline, iter(proxies), lambda leaf: leaf)
        results: list[Any] = []
        with interpreting(tracer), watching():
            self._outline = flatten(function(*args, **kwargs), results)
            results = [result.clone() for result in results]
        self._graph = graph = dead_code(tracer.finish(results))
        self._arguments, self._captured, self._keys = tracer.arguments, tracer.captured, tracer.keys
        outside = tracer.outside_arrays()
        if any(
            x is not target and overlap(outside[target], array)
            for target in graph.writes
            for x, array in outside.items()
        ):
            raise Uncompilable

        # Identities that belong to arguments stand for those of each call's arguments.
        self._argument_of: dict[object, int] = {identity_of(proxy): at for at, proxy in enumerate(proxies)}
        self._argument_of |= {
            x._node.parents[0]: at for at, x in enumerate(proxies) if isinstance(x._node, tape.Record)
        }
        self._origins = {leaf: node for leaf, node in tracer.origins.items() if leaf not in self._argument_of}
        self._recorded: list[tuple[int, CompiledResult]] = []
        for at, result in enumerate(results):
            leaves = [leaf for leaf in leaves_behind(result._node) if leaf in tracer.leaves]
            sources = {tracer.leaves[leaf]: leaf for leaf in leaves}
            if len(sources) < len(leaves):
                raise Uncompilable
            if any(node in outside for node in sources) and not any(node in graph.writes for node in sources):
                self._recorded.append((at, CompiledResult(graph, graph.outputs[at], sources, jit)))

    def _compile(self, tracer: Tracer, tensors: Sequence[Any]) -> None:
        graph = self._graph
        self._written = [at for at, node in enumerate(self._arguments) if node in graph.writes]
        self._entries = [tape.WRITES.entry(array) for node, array in self._captured.items() if node in graph.writes]
        self._results = [node.spec for node in graph.outputs]
        devices = {node.spec.device for node in graph.nodes} - {BY_VALUE}
        self._executable = None
        if settings.current == "numpy" or len(devices) != 1 or META in devices:
            return
        (self._device,) = devices
        views = {node: fixed_view(node, array) for node, array in self._captured.items()}
        views |= {node: given_view(at, node.spec, tensors[at]._data.strides) for at, node in enumerate(self._arguments)}
        views |= {node: given_view(at, node.spec) for at, node in enumerate(self._keys, len(tensors))}
        optimised = optimise(graph)
        self.groups = group_ops(optimised)
        self.program = lower(optimised, self.groups, self._device, views, len(tensors) + len(self._keys))
        self._executable = self.program.load()

    def _inputs(self, tensors: Sequence[Any], keys: Sequence[int]) -> dict[Node, Array]:
        arrays = zip([*self._arguments, *self._keys], [*(tensor._data for tensor in tensors), *keys], strict=True)
        return self._captured | dict(arrays)

    def _identity(self, leaf: tape.Leaf, tensors: Sequence[Any]) -> tape.Record | tape.Leaf:
        if leaf not in self._argument_of:
            return self._origins.get(leaf, leaf)
        tensor = tensors[self._argument_of[leaf]]
        found: tape.Record | tape.Leaf = tensor._node or tensor.trace()._node
        return found

    def _replay(self, tensors: Sequence[Any], keys: Sequence[int]) -> list[Array]:
        """Run the traced graph with the eager kernels."""
        graph, arrays = self._graph, self._inputs(tensors, keys)
        inputs = {x: arrays[x] if x.spec.device is BY_VALUE else wrap(arrays[x], x.spec) for x in graph.inputs}
        with no_grad():
            values = [value.clone() for value in replay(graph, list(inputs.values()))]
        for spec in {value._spec for value in values}:
            index_errors.raise_any(spec.device)
        for target, value in zip(graph.writes, values[len(graph.outputs) :], strict=False):
            write(inputs[target], value)
        return [value._data for value in values[: len(graph.outputs)]]

    def _execute(self, tensors: Sequence[Any], keys: Sequence[int], workspace: Workspace) -> list[Array]:
        if self._executable is None:
            return self._replay(tensors, keys)
        if self._device.is_cuda:
            index_errors.raise_any(self._device)
        outputs = list(map(allocate, self._results))
        arrays = [*[tensor._data for tensor in tensors], *map(np.int64, keys), *outputs]
        if self._entries or self._written:
            tape.WRITES.stamp(self._entries + [tape.WRITES.entry(tensors[at]._data) for at in self._written])
        arena = workspace.borrow(self._device, self.program.arena_size)
        finished = self._executable.run(arrays, arena, profiling.clock(self))
        workspace.give_back(self._device, arena)
        # After a bad index nothing has been written, so the eager kernels can find it and say which it was.
        return outputs if finished else self._replay(tensors, keys)

    def run(self, tensors: Sequence[Any], workspace: Workspace) -> Any:
        for at in self._written:
            require_writable(self.name, tensors[at])
        keys = [next_key() for _ in self._keys]
        kept = self._inputs(tensors, keys) if self._recorded else {}
        if self._recorded:
            needed = {node for _, result in self._recorded for node in result.graph.inputs}
            kept |= {node: kept[node].copy() for node in needed.intersection(self._graph.writes)}
        results = list(map(wrap, self._execute(tensors, keys, workspace), self._results))
        for at, result in self._recorded:
            parents = [leaf and self._identity(leaf, tensors) for leaf in result.sources]
            results[at]._node = result.record([kept[node] for node in result.graph.inputs], parents)
        return rebuild(self._outline, iter(results), lambda leaf: self._identity(leaf, tensors))
