"""A check runs its function on made-up inputs, which must not end up in a model's running statistics."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import ref

from typedtensor.core.autograd.tape import WRITES
from typedtensor.core.state.parameters import Owned
from typedtensor.runtime.addresses import owner_of
from typedtensor.runtime.devices import Array


@contextmanager
def buffers_restored() -> Iterator[None]:
    """Put back every buffer that is written inside, eagerly or by a compiled function."""
    saved: dict[int, tuple[Any, Array]] = {}

    def save(owner: Array) -> None:
        if (key := id(owner)) not in saved and hasattr(owner, "nbytes"):
            saved[key] = ref(owner, lambda _: saved.pop(key, None)), owner.copy()

    WRITES.watchers.append(save)
    try:
        yield
    finally:
        WRITES.watchers.remove(save)
        # Memory does not know whose it is. Few functions write to any that lasts, so the search is seldom made.
        identities = [each for each in gc.get_objects() if type(each) is Owned] if saved else []
        for tensor in [each.tensor() for each in identities if each.role != "parameter"]:
            if tensor is not None and id(owner := owner_of(tensor._data)) in saved:
                WRITES.stamp([WRITES.entry(owner)])
                with tensor._spec.device.current():
                    owner[...] = saved[id(owner)][1]
