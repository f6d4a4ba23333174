"""Seeing what the compiler made of a function, and where the time goes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import NamedTuple, Protocol, Self

from typedtensor.codegen.program.program import Program
from typedtensor.compiler.backend.fusion import Group
from typedtensor.compiler.ir.graph import Node


class Profiled(Protocol):
    """What a profile reads of a compiled function."""

    name: str
    program: Program
    groups: list[Group]


class KernelTime(NamedTuple):
    """One line of a plan."""

    ops: tuple[str, ...]
    result: str
    reads: tuple[int, ...]  # The lines whose results it reads.
    seconds: float  # For one call.


class _Active(threading.local):
    profile: profile | None = None


_active = _Active()


def clock(compiled: Profiled) -> list[float] | None:
    """Where this call adds its steps' times, if it is being profiled."""
    if _active.profile is None:
        return None
    calls = _active.profile._calls
    count, times = calls.get(compiled, (0, [0.0] * len(compiled.program.steps)))
    calls[compiled] = count + 1, times
    return times


def _kernels(compiled: Profiled, calls: int, times: list[float]) -> list[KernelTime]:
    steps, groups = compiled.program.steps, compiled.groups
    # A group that runs tile by tile after a product shares that product's line. No label is the final copies.
    merged = {step.label: steps[at - 1].label for at, step in enumerate(steps) if step.follows}
    seconds: dict[int | None, float] = {}
    for step, spent in zip(steps, times, strict=True):
        label = merged.get(step.label, step.label)
        seconds[label] = seconds.get(label, 0) + spent / calls
    members = {label: [] if label is None else list(groups[label].nodes) for label in seconds}
    for follower, leader in merged.items():
        members[leader] += [] if follower is None else groups[follower].nodes
    line_of = {node: line for line, nodes in enumerate(members.values()) for node in nodes}

    def sources(node: Node) -> set[int]:
        """A view has no line, and nor has a concat whose parts were computed in their places."""
        return {line_of[node]} if node in line_of else {at for x in node.inputs for at in sources(x)}

    return [
        KernelTime(
            tuple(str(node.primitive) for node in nodes) or ("copy",),
            str(nodes[-1].spec) if nodes else "",
            tuple(sorted({at for node in nodes for x in node.inputs for at in sources(x)} - {line})),
            seconds[label],
        )
        for line, (label, nodes) in enumerate(members.items())
    ]


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))


class profile:
    """Times each kernel of the compiled functions that this thread calls inside a `with` block.

    `str()` gives the fused plan as text, and `dot()` as Graphviz source. A prime marks an op's gradient.

    >>> step = tt.jit(lambda x: (x * 2).tanh().sum(-1))
    >>> with tt.profile() as report:
    ...     _ = step(tt.ones((4, 8)))
    >>> [kernel.ops for kernel in report.kernels()]
    [('mul', 'tanh', 'sum')]
    """

    def __init__(self) -> None:
        self._calls: dict[Profiled, tuple[int, list[float]]] = {}

    def __enter__(self) -> Self:
        self._outer, _active.profile = _active.profile, self
        return self

    def __exit__(self, *_: object) -> None:
        _active.profile = self._outer

    def _plans(self) -> Iterator[tuple[str, list[KernelTime]]]:
        for compiled, (calls, times) in self._calls.items():
            kernels = _kernels(compiled, calls, times)
            total = 1e3 * sum(kernel.seconds for kernel in kernels)
            size = compiled.program.arena_size / 2**20
            yield (
                f"{compiled.name}: {len(kernels)} kernels, {total:.3f} ms a call, {size:.1f} MiB of workspace",
                kernels,
            )

    def kernels(self) -> list[KernelTime]:
        """Every kernel, in running order: its `ops`, its last `result`, the lines it `reads`, and its `seconds`."""
        return [kernel for _, kernels in self._plans() for kernel in kernels]

    def __str__(self) -> str:
        lines = []
        for title, kernels in self._plans():
            lines.append(title)
            for at, (ops, result, reads, seconds) in enumerate(kernels):
                sources = f"  <- {', '.join(map(str, reads))}" if reads else ""
                lines.append(f"{at:4} {1e3 * seconds:9.3f} ms  {result:24} {' + '.join(ops)}{sources}")
        return "\n".join(lines) or "No compiled function ran."

    def dot(self) -> str:
        """The plan as a Graphviz digraph."""
        lines = ["digraph plan {", "node [shape=box];"]
        for plan, (title, kernels) in enumerate(self._plans()):
            lines.append(f"subgraph cluster_{plan} {{ label={_quoted(title)};")
            for at, (ops, result, reads, seconds) in enumerate(kernels):
                label = _quoted("\n".join([" + ".join(ops), result, f"{1e3 * seconds:.3f} ms"]))
                lines += [f"k{plan}_{at} [label={label}];", *(f"k{plan}_{x} -> k{plan}_{at};" for x in reads)]
            lines.append("}")
        return "\n".join([*lines, "}"])
