"""Data-parallel training over MPI. Run a script under `mpiexec`; run plainly, it is a world of one."""

import atexit
import json
import os
import sys
from functools import cache
from itertools import accumulate
from types import TracebackType
from typing import Any

import numpy as np

from typedtensor.core.autograd.writes import write
from typedtensor.core.dispatch import apply, no_grad
from typedtensor.core.ops.functions import concat
from typedtensor.core.ops.makers import from_numpy, tensor, zeros_like
from typedtensor.core.ops.random import set_rank
from typedtensor.core.state.parameters import owned_identity
from typedtensor.core.state.state_dicts import State, on_host
from typedtensor.core.state.tree import is_owned
from typedtensor.core.tensor import AnyTensor
from typedtensor.nn.members import members_of, replace_tensors
from typedtensor.nn.saving import saved_members
from typedtensor.optim import Optimizer
from typedtensor.optim.arguments import Gated, GradientSource
from typedtensor.pickling import Restorable
from typedtensor.primitives.base import ArrayFunction, Call, Primitive
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import f32, f64
from typedtensor.shapes.errors import ShapeError

__all__ = ["DataParallel", "rank", "size"]

# MPICH and Intel MPI set the first; Open MPI, and Slurm with PMIx, the others.
_LAUNCHER_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK")

LONGEST_MESSAGE = 1 << 30  # Bytes. Before MPI 4, and still in Open MPI, a count is a 32-bit integer.


def _pieces(vector: Any) -> list[slice]:
    step = LONGEST_MESSAGE // vector.itemsize
    return [slice(start, start + step) for start in range(0, len(vector), step)]


class _World:
    """This job's processes, arranged so that when one stops early the others fail and do not wait for ever."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise ImportError("distributed: running under mpiexec needs mpi4py; install the `mpi` extra") from error
        self._mpi = MPI
        self._ranks = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._ranks.rank, self._ranks.size
        self._exchanges = 0
        self._fewest_exchanges = np.full(1, np.iinfo(np.int64).max)
        self._farewell = np.zeros(1, np.int64)
        self._departed = 0
        self._departure = self._listen()
        self._report, sys.excepthook = sys.excepthook, self._abort
        atexit.register(self._leave)

    def _listen(self) -> Any:
        return self._ranks.Irecv(self._farewell) if self._departed < self.size - 1 else self._mpi.REQUEST_NULL

    def _note_departure(self) -> None:
        np.minimum(self._fewest_exchanges, self._farewell, out=self._fewest_exchanges)
        self._departed += 1
        self._departure = self._listen()

    def _abort(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        self._report(kind, error, traceback)
        sys.stdout.flush()
        sys.stderr.flush()
        self._ranks.Abort(1)

    def _leave(self) -> None:
        """Tell the others how many exchanges this rank took part in. `sys.exit` passes no hook but this one."""
        if self._mpi.Is_finalized():
            return
        count = np.full(1, self._exchanges, np.int64)
        notes = [self._ranks.Isend(count, other) for other in range(self.size) if other != self.rank]
        while self._departed < self.size - 1:
            self._departure.Wait()
            self._note_departure()
        self._mpi.Request.Waitall(notes)

    def _finish(self, request: Any) -> None:
        self._exchanges += 1
        while self._fewest_exchanges[0] >= self._exchanges:
            if self._mpi.Request.Waitany([request, self._departure]) == 0:
                return
            self._note_departure()
        raise RuntimeError(f"distributed: another rank has exited while rank {self.rank} is still training")

    def total(self, values: Any) -> Any:
        """The sum of every rank's vector of `values`."""
        result = np.empty_like(values)
        for piece in _pieces(values):
            self._finish(self._ranks.Iallreduce(values[piece], result[piece]))
        return result

    def broadcast(self, content: bytes) -> bytearray:
        """Rank 0's `content`."""
        length = self.total(np.full(1, len(content) * (self.rank == 0), np.int64))
        received = bytearray(content if self.rank == 0 else int(length[0]))
        for piece in _pieces(memoryview(received)):
            self._finish(self._ranks.Ibcast(memoryview(received)[piece]))
        return received


@cache
def _world() -> _World | None:
    launched = any(name in os.environ for name in _LAUNCHER_VARIABLES) or "mpi4py.MPI" in sys.modules
    return _World() if launched else None


def rank() -> int:
    """This process's number, from 0.

    >>> distributed.rank()
    0
    """
    world = _world()
    return world.rank if world else 0


def size() -> int:
    """How many processes are in the job.

    >>> distributed.size()
    1
    """
    world = _world()
    return world.size if world else 1


class _AllReduce(Primitive):
    """The sum of a vector over all ranks. As a primitive, it is replayed by `tt.jit` like any other op."""

    def kernel(self, call: Call) -> ArrayFunction:
        world: Any = _world()
        if not call.output.device.has_host_memory:  # Through the host, in case MPI was not built for CUDA.
            return lambda bucket: call.xp.asarray(world.total(bucket.get()))
        return lambda bucket: world.total(np.ascontiguousarray(bucket))


_ALL_REDUCE = _AllReduce("all_reduce", lambda bucket: bucket)


class DataParallel(Restorable):
    """An optimiser whose `step` first averages the gradients over all ranks, in one all-reduce.

    Making it copies rank 0's model to every rank. Every rank must make it, and step it equally often.

    >>> w = nn.parameter(tt.ones((1,)))
    >>> distributed.DataParallel(optim.SGD([w], lr=0.25)).step(w.sum().backward())
    >>> w.tolist()
    [0.75]
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"DataParallel: needs an optimiser, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        world = _world()
        if world is None or world.size == 1:
            return
        _require_same_parameters(world, optimizer)
        set_rank(world.rank)
        for weight in optimizer.parameters():
            write(weight, _from_first_rank(world, weight))
        for model in _models_of(optimizer):
            _copy_the_rest(world, model, set(optimizer.parameters()))

    lr: float

    def __getattr__(self, name: str) -> Any:
        """The wrapped optimiser's settings, such as `lr`, are this one's."""
        if name == "optimizer" or name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: object) -> None:
        if "optimizer" in vars(self) and name != "optimizer" and hasattr(self.optimizer, name):
            setattr(self.optimizer, name, value)
        else:
            super().__setattr__(name, value)

    def average(self, grads: GradientSource) -> dict[AnyTensor, AnyTensor]:
        """Each parameter's gradient, averaged over the ranks. To clip it, pass it on to `self.optimizer.step`."""
        parameters = self.optimizer.parameters()
        found = {parameters[position]: each for position, each in self.optimizer._gradients(grads).items()}
        # Another rank may have used what this one did not, and every rank must send a bucket of one size.
        moving = list(self.optimizer._unfrozen().values())
        if size() == 1 or not moving:
            return found
        dtype: Any = f64 if any(weight.dtype == f64 for weight in moving) else f32
        device = moving[0].device
        with no_grad():
            parts = [found[weight] if weight in found else zeros_like(weight) for weight in moving]
            if self.optimizer.allow_unused:
                parts.append(tensor([weight in found for weight in moving], device=device))
            bucket = concat([part.astype(dtype).to(device).reshape((part.size,)) for part in parts])
            mean = apply(_ALL_REDUCE, bucket) / size()
            starts = accumulate((weight.size for weight in moving), initial=0)
            averaged = {
                weight: mean.narrow(0, start, weight.size).reshape(weight.shape).astype(weight.dtype).to(weight.device)
                for weight, start in zip(moving, starts, strict=False)
            }
            if not self.optimizer.allow_unused:
                return averaged
            is_used = mean[-len(moving) :] > 0
            return Gated(averaged, {weight: is_used[at] for at, weight in enumerate(moving)})

    def step(self, grads: GradientSource) -> None:
        """Step the optimiser by the averaged gradients."""
        self.optimizer.step(self.average(grads))

    def state_dict(self) -> dict[str, AnyTensor]:
        """The optimiser's state, which is the same on every rank."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state: State) -> None:
        """Load the optimiser's state. Call it on every rank."""
        self.optimizer.load_state_dict(state)


def _from_first_rank(world: _World, value: AnyTensor) -> AnyTensor:
    if not value.size:
        return value.detach()
    values = np.frombuffer(world.broadcast(on_host(value).tobytes()), value.dtype)
    return from_numpy(values.reshape(value.shape)).to(value.device)


def _models_of(optimizer: Optimizer) -> list[Any]:
    """The modules whose `parameters()` it was given."""
    identities = map(owned_identity, optimizer.parameters())
    models = (each.listed_by() for each in identities if each and each.listed_by)
    return list({id(model): model for model in models if model is not None}.values())


def _copy_the_rest(world: _World, model: Any, stepped: set[AnyTensor]) -> None:
    """Frozen layers, buffers and plain tensors may have been drawn at random too."""
    members = members_of(model)
    rest = {name: value for name, value, _ in saved_members(members) if value not in stepped}
    _require_same(world, "tensor", [f"{name}: {value._spec}" for name, value in rest.items()])
    plain = {}
    for value in dict.fromkeys(rest.values()):
        if is_owned(value):
            write(value, _from_first_rank(world, value).as_shape(value.shape))
        else:
            plain[id(value)] = _from_first_rank(world, value).as_shape(value.shape)
    replace_tensors(members, plain)


def _require_same_parameters(world: _World, optimizer: Optimizer) -> None:
    moving = optimizer._unfrozen()
    own = [
        f"{'' if at in moving else 'frozen '}{weight._spec.dtype}{show(weight.shape)}"
        for at, weight in enumerate(optimizer.parameters())
    ]
    _require_same(world, "parameter", own)


def _require_same(world: _World, kind: str, own: list[str]) -> None:
    first = json.loads(world.broadcast(json.dumps(own).encode()))
    differing = np.flatnonzero(world.total(np.eye(1, world.size, world.rank, np.int64)[0] * (own != first)))
    if not differing.size:
        return
    detail = f"those of rank {differing[0]} differ from rank 0's"
    if len(own) != len(first):
        detail = f"rank 0 has {len(first)} and rank {world.rank} has {len(own)}"
    elif own != first:
        at = next(at for at in range(len(own)) if own[at] != first[at])
        detail = f"{kind} {at} is {first[at]} on rank 0 and {own[at]} on rank {world.rank}"
    raise ShapeError(f"DataParallel: every rank needs {kind}s of the same shapes and dtypes, but {detail}")
