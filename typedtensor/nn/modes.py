"""Switching modules to `eval` mode for the length of a call."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typedtensor import forking
from typedtensor.core.state.tree import ATOMS, MISSING, Stateful, tree_node_of
from typedtensor.core.tensor import Tensor
from typedtensor.nn.members import FUNCTIONS, Owner
from typedtensor.shapes.dtypes import f32

# Threads may evaluate one model at once. The first to come notes each module's mode, and the last to go puts it back.
_lock = forking.Lock()
_callers: Counter[int] = Counter()
_modes: dict[int, object] = {}


_LEAD_NOWHERE = frozenset({*ATOMS, Tensor, type, type(f32)})


def plainly_held(root: Owner) -> list[Any] | None:
    """A module and those below it, in any order, if attributes and containers lead to them all.

    `evaluate` needs them at each call, and the search that also names them takes as long as a small model does.
    """
    modules: list[Any] = []
    seen, helpers = set[int](), list[Any]()
    for level, is_aside in (([root], False), (helpers, True)):
        while level:
            nodes = []
            for value in level:
                kind = type(value)
                if id(value) in seen:
                    continue
                if kind is not dict and kind is not tuple:
                    if tree_node_of(kind) is None:
                        if issubclass(kind, FUNCTIONS):
                            return None
                        continue
                    if issubclass(kind, Stateful):
                        if is_aside or not issubclass(kind, Owner) or value._wraps_function:
                            return None
                        modules.append(value)
                    elif not is_aside and not issubclass(kind, (tuple, list, dict)):
                        helpers.append(value)
                        continue
                seen.add(id(value))
                nodes.append(value)
            level = [each for each in gc.get_referents(*nodes) if type(each) not in _LEAD_NOWHERE]
    return modules


@contextmanager
def evaluating(modules: list[Any]) -> Iterator[list[Any]]:
    entered = []
    try:
        with _lock:
            for module in modules:
                _modes.setdefault(id(module), vars(module).get("training", MISSING))
                _callers[id(module)] += 1
                entered.append(module)
                vars(module)["training"] = False
        yield modules
    finally:
        with _lock:
            for module in entered:
                _callers[id(module)] -= 1
                if not _callers[id(module)]:
                    del _callers[id(module)]
                    vars(module)["training"] = mode = _modes.pop(id(module))
                    if mode is MISSING:
                        del vars(module)["training"]
