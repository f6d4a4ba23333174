"""One of our modules as one of PyTorch's, over the same memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from typedtensor.core.autograd.backward import propagate
from typedtensor.core.autograd.tape import WRITES
from typedtensor.core.autograd.views import current
from typedtensor.core.base import wrap
from typedtensor.core.dispatch import recording
from typedtensor.core.ops.makers import from_dlpack
from typedtensor.core.state.parameters import is_frozen, is_parameter, role_of, set_frozen
from typedtensor.core.state.tree import Structure, flatten, never
from typedtensor.core.tensor import AnyTensor
from typedtensor.nn.members import members_of
from typedtensor.nn.module import Module
from typedtensor.nn.saving import saved_members
from typedtensor.pickling import restore


class _Call:
    """One call of our module: what it was given, and what it gave."""

    def __init__(self, module: Module, arguments: Structure, parameters: Sequence[AnyTensor]) -> None:
        self.module, self.arguments, self.parameters = module, arguments, parameters
        self.results: Structure | None = None


@contextmanager
def _training_only(parameters: Sequence[AnyTensor], trained: Sequence[bool]) -> Iterator[None]:
    """PyTorch's `requires_grad` says which parameters are frozen."""
    changed = [(x, wanted) for x, wanted in zip(parameters, trained, strict=True) if is_frozen(x) == wanted]
    for x, wanted in changed:
        set_frozen(x, not wanted)
    try:
        yield
    finally:
        for x, wanted in changed:
            set_frozen(x, wanted)


def _ours(x: Any) -> AnyTensor:
    """PyTorch may hold a conjugate or a negation as a flag, which is not in the memory."""
    return from_dlpack(x.detach().resolve_conj().resolve_neg())


class _Crossing(torch.autograd.Function):  # type: ignore[misc]
    """Our tape as one node of PyTorch's. It takes the call's tensors, and then the parameters."""

    @staticmethod
    def forward(ctx: Any, call: _Call, records: bool, *tensors: Any) -> tuple[Any, ...]:
        count, wanted = call.arguments.size, [records and each for each in ctx.needs_input_grad[2:]]
        given = [_ours(x) for x in tensors[:count]]
        with recording(records), _training_only(call.parameters if records else (), wanted[count:] if records else ()):
            sources = [x.trace() if is_wanted else x for x, is_wanted in zip(given, wanted, strict=False)]
            # A write to a source would just set its value. One step later on the tape, it is recorded.
            given = [wrap(x._data, x._spec, x[...]._node) for x in sources]
            args, kwargs = call.arguments.unflatten(given)
            results = flatten(call.module(*args, **kwargs), ties=never)
        call.results = results.structure
        # Copies, since PyTorch may write over a result that our tape or a parameter shares.
        outputs = tuple(torch.from_dlpack(x.detach().clone()) for x in results.leaves)
        # An argument that was written to is a result too, as it is for PyTorch's own ops that work in place.
        written = {y: current(x) for x, y in zip(given, tensors, strict=False) if WRITES.last_write(x._data)}
        ctx.mark_dirty(*written)
        ends, outputs = [*results.leaves, *written.values()], (*outputs, *written)
        ctx.mark_non_differentiable(*(y for x, y in zip(ends, outputs, strict=True) if x._node is None))
        ctx.set_materialize_grads(False)
        # Hung on a saved tensor, our tape is freed when PyTorch frees its own.
        anchor = torch.empty(0)
        anchor.ends = [*sources, *call.parameters], ends
        ctx.save_for_backward(anchor)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        sources, results = ctx.saved_tensors[0].ends
        seeded = [(x, _ours(g)) for x, g in zip(results, seeds, strict=True) if g is not None and x._node]
        gradients = propagate(seeded, keep_graph=True, create_graph=False)
        return None, None, *(torch.from_dlpack(gradients[x]) if x in gradients else None for x in sources)


class TorchModule(torch.nn.Module):  # type: ignore[misc]
    """Its parameters and buffers have our module's names, and lie in our module's memory."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._ours, self.training = module, module.training
        self._shared: dict[str, tuple[AnyTensor, Any, int]] = {}
        twins: dict[AnyTensor, Any] = {}
        for name, x, _ in saved_members(members_of(module)):
            if role_of(x) is None:
                continue
            if x not in twins:
                twin = torch.from_dlpack(x.detach())
                twins[x] = torch.nn.Parameter(twin, not is_frozen(x)) if is_parameter(x) else twin
                self._shared[name] = x, x._data, twin.data_ptr()
            owner, own_name = self._owner_of(name)
            (owner.register_parameter if is_parameter(x) else owner.register_buffer)(own_name, twins[x])

    def _owner_of(self, name: str) -> tuple[Any, str]:
        """The nested module that a dotted name leads to, and the name within it."""
        owner, (*path, last) = self, name.split(".")
        for step in path:
            if step not in owner._modules:
                owner._modules[step] = torch.nn.Module()
            owner = owner._modules[step]
        return owner, last

    def _twin(self, name: str) -> Any:
        (owner, own_name), (x, memory, address) = self._owner_of(name), self._shared[name]
        twin = (owner._parameters | owner._buffers)[own_name]
        if x._data is not memory or twin.data_ptr() != address:
            raise RuntimeError(
                f"to_torch: {name} has been moved, converted or replaced, so the two modules no longer share it; "
                "call to or astype on the typedtensor module, and then to_torch"
            )
        return twin

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        twins = {x: self._twin(name) for name, (x, _, _) in self._shared.items()}
        parameters = list(filter(is_parameter, twins))
        given = flatten((args, kwargs), torch.is_tensor, ties=never)
        call = _Call(self._ours, given.structure, parameters)
        outputs = _Crossing.apply(call, torch.is_grad_enabled(), *given.leaves, *map(twins.__getitem__, parameters))
        assert call.results is not None
        return call.results.unflatten(outputs[: call.results.size])

    def train(self, mode: bool = True) -> Any:
        self._ours.train(mode)
        return super().train(mode)

    def extra_repr(self) -> str:
        return repr(self._ours)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy shares memory with a copy of our module."""
        return restore, ("to_torch", self._ours)
