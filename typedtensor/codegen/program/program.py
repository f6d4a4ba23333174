"""A program: kernel launches and array calls over planned memory. One eager op is a short one."""

from collections.abc import Sequence
from typing import Any, Protocol

from typedtensor.codegen.ir.memory import Buffer, pack
from typedtensor.codegen.program.steps import Launch, ProductStep, Step
from typedtensor.runtime.devices import Array, Device

_LIBRARY_SCRATCH = 32 << 20  # What cuBLAS asks for on recent cards. It may not allocate inside a graph.


class Executable(Protocol):
    def run(self, arrays: Sequence[Any], arena: Array = None, times: list[float] | None = None) -> bool:
        """Run over the given arrays and NumPy scalars. False means a bad index, at which the run stopped.

        `arena` is `Program.arena_size` bytes to work in. `times` gains each step's seconds.
        """


class Program:
    def __init__(self, device: Device, steps: list[Step]) -> None:
        self.device = device
        self.steps = steps
        self.offsets, self.temporaries_size = self._plan()
        has_products = any(isinstance(step, ProductStep) for step in steps)
        self.arena_size = self.temporaries_size + _LIBRARY_SCRATCH * has_products

    def _plan(self) -> tuple[dict[Buffer, int], int]:
        lifetimes: dict[Buffer, tuple[int, int]] = {}
        times, now = [], 0
        for step in self.steps:
            now += not (step.follows or step.joins)
            times.append(now)
            for view in step.views:
                if view.buffer.is_temporary:
                    lifetimes[view.buffer] = lifetimes.get(view.buffer, (now,))[0], now
        hosts: dict[Buffer, Buffer] = {}
        for step, now in zip(self.steps, times, strict=True):
            for old, new in step.in_place if isinstance(step, Launch) else ():
                host = hosts.get(old, old)
                if host not in lifetimes or new not in lifetimes or host.size < new.size:
                    continue
                if lifetimes[host][1] == now == lifetimes[new][0] < lifetimes[new][1]:
                    lifetimes[host] = lifetimes[host][0], lifetimes.pop(new)[1]
                    hosts[new] = host
        offsets, size = pack(lifetimes)
        return offsets | {guest: offsets[host] for guest, host in hosts.items()}, size
