"""Starting, stopping and reading the recording."""

from __future__ import annotations

from typing import TYPE_CHECKING

from typedtensor.core.autograd.backward import Gradients, backward
from typedtensor.core.autograd.tape import DeadEnd, Leaf, Record
from typedtensor.core.autograd.views import current
from typedtensor.core.base import TensorBase, link_view, wrap
from typedtensor.core.type_variables import E, S
from typedtensor.shapes.registry import RULES

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class GradientMethods(TensorBase[S, E]):
    __slots__ = ()

    @property
    def is_recording(self) -> bool:
        """Whether a gradient can reach it. A frozen parameter does not record.

        >>> x = tt.tensor(3.0)
        >>> x.is_recording, (x.trace() * 2).is_recording
        (False, True)
        """
        return current(self)._node is not None

    def trace(self) -> Tensor[S, E]:
        """A recording handle that shares this tensor's memory and identity.

        On a tensor that already records, it keeps that tensor's gradient without cutting the graph.

        >>> x = tt.tensor(3.0)
        >>> (x.trace() * x.trace()).backward()[x].item()
        6.0
        """
        RULES["Tensor.trace"](self._spec)
        used = current(self)
        node = used._node
        if isinstance(node, Record):
            node.retained = True
        elif node is None or type(node) is DeadEnd:
            if self._identity is None:
                self._identity = Leaf()
            node = self._identity
        handle = wrap(used._data, used._spec, node)
        link_view(handle, self, None)
        return handle

    def detach(self) -> Tensor[S, E]:
        """The same memory with a new identity, through which no gradient passes.

        >>> x = tt.tensor(3.0).trace()
        >>> (x * x.detach()).backward()[x].item()
        3.0
        """
        used = current(self)
        return wrap(used._data, used._spec)

    def backward(
        self, seed: Tensor[S, E] | None = None, *, keep_graph: bool = False, create_graph: bool = False
    ) -> Gradients:
        """The gradients of this scalar, or of its product with `seed`.

        The graph is freed on the way unless `keep_graph`. With `create_graph`, the gradients record too.

        >>> x = tt.tensor(2.0).trace()
        >>> (x**3).backward(create_graph=True)[x].backward()[x].item()
        12.0
        """
        return backward(self, seed, keep_graph, create_graph)
