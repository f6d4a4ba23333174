"""Functions that capture a part of a value, and how to make them again around that part's replacement."""

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import islice
from types import BuiltinMethodType, CellType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

from typedtensor.core.state.nodes import ATOMS, Contents, Stateful, is_owned, is_table, tree_node_of


class Capturer(NamedTuple):
    """A kind of callable or reference: what one holds, and how to make one like it that holds other things."""

    parts: Callable[[Any], Sequence[Any]]
    made: Callable[..., Any]


def _function(old: Any, defaults: Any, keywords: Any, attributes: Any, *cells: CellType) -> Any:
    new = FunctionType(old.__code__, old.__globals__, old.__name__, defaults, cells)
    new.__kwdefaults__, new.__dict__ = keywords, attributes
    for name in ("__qualname__", "__module__", "__doc__", "__annotations__"):
        setattr(new, name, getattr(old, name))
    return new


def _partial(old: Any, *state: Any) -> Any:
    new: Any = partial.__new__(type(old), state[0])
    new.__setstate__(state)
    return new


def _behind(proxy: Any) -> Sequence[Any]:
    with suppress(ReferenceError, AttributeError):
        return (proxy.__init__.__self__,)
    return ()


CAPTURERS: dict[Any, Capturer] = {
    FunctionType: Capturer(lambda f: (f.__defaults__, f.__kwdefaults__, vars(f), *(f.__closure__ or ())), _function),
    MethodType: Capturer(lambda f: (f.__func__, f.__self__), lambda _, *parts: MethodType(*parts)),
    (BuiltinMethodType, MethodWrapperType): Capturer(lambda f: (f.__self__,), lambda f, x: getattr(x, f.__name__)),
    partial: Capturer(lambda f: (f.func, f.args, f.keywords, vars(f)), _partial),
    type(cache(id)): Capturer(lambda f: (f.__wrapped__,), lambda f, x: lru_cache(**f.cache_parameters())(x)),
    weakref.ref: Capturer(lambda ref: (ref(),), lambda ref, x: type(ref)(x)),
    weakref.ProxyTypes: Capturer(_behind, lambda _, x: weakref.proxy(x)),
}


@lru_cache(maxsize=4096)
def _capturer_of(kind: type) -> Capturer | None:
    return next((capturer for base, capturer in CAPTURERS.items() if issubclass(kind, base)), None)


def may_capture(value: Any) -> bool:
    """Whether it is a function, a method or a weak reference that could lead to a layer, as `tt.relu` cannot."""
    kind: Any = type(value)
    if kind is FunctionType:
        return bool(value.__closure__) or not value.__globals__.get("__name__", "").startswith("typedtensor.")
    if kind is BuiltinMethodType:
        return not isinstance(value.__self__, ModuleType | None)
    return _capturer_of(kind) is not None


def _parts(value: Any) -> Sequence[Any]:
    kind: Any = type(value)
    if kind is CellType:
        with suppress(ValueError):  # It has no value yet.
            return (value.cell_contents,)
    elif (capturer := _capturer_of(kind)) is not None:
        return capturer.parts(value) if may_capture(value) else ()
    elif (node := tree_node_of(kind)) is not None and not is_table(value):
        return node.contents(value).values()
    return ()


class Rebinding:
    """The ways from `roots` to the objects that are being replaced. Only what lies on one is made again."""

    def __init__(
        self, roots: Iterable[Any], is_replaced: Callable[[Any], bool], enters: Callable[[Any], bool] | None = None
    ) -> None:
        self.met: dict[int, Any] = {}
        self.replaced: set[int] = set()
        holders, pending = defaultdict[int, list[int]](list), list(roots)
        while pending:
            if id(value := pending.pop()) in self.met:
                continue
            self.met[id(value)] = value
            if is_replaced(value):
                self.replaced.add(id(value))
            elif enters is None or enters(value):
                for part in _parts(value):
                    if type(part) not in ATOMS:
                        holders[id(part)].append(id(value))
                        pending.append(part)
        self.on_the_way = level = set(self.replaced)
        while level := {holder for each in level for holder in holders[each]} - self.on_the_way:
            self.on_the_way |= level

    def of(self, value: Any, replacement: Callable[[Any], Any], made: dict[int, Any]) -> Any:
        """`value` around the replacements. `made` has what has been made so far, by the id of the original."""
        key = id(value)
        kind: Any = type(value)
        if key not in self.on_the_way:
            return value
        if key in made:
            return made[key]
        again = partial(self.of, replacement=replacement, made=made)
        if key in self.replaced:
            made[key] = replacement(value)
        elif kind is CellType:
            made[key] = CellType()
            made[key].cell_contents = again(value.cell_contents)
        elif (capturer := _capturer_of(kind)) is not None:
            made.setdefault(key, capturer.made(value, *map(again, capturer.parts(value))))
        else:
            node: Any = tree_node_of(kind)
            node.made(partial(node.contents(value).mapped, again), partial(made.setdefault, key))
        return made[key]


_COPYING = "typedtensor: copying"  # In a memo, while the outermost module is being copied.


def deep_copy(value: Any, memo: dict[Any, Any]) -> Any:
    """What `copy.deepcopy` gives, but that functions, which it shares, capture copies of modules and their parts."""
    is_outermost, first = not memo.get(_COPYING), len(memo)
    memo[_COPYING] = True
    twin = vars(copy)["_reconstruct"](value, memo, *value.__reduce_ex__(4))
    if is_outermost:
        memo[_COPYING] = False
        copies = [new for key, new in islice(memo.items(), first, None) if key != id(memo)]
        _rebind_copies(copies, memo)
        _require_none_shared(copies, memo)
    return twin


def _require_none_shared(copies: list[Any], memo: dict[Any, Any]) -> None:
    """A layer that wraps a function counts the layers among its globals as its own, and those cannot be rebound."""
    wrappers = [x for x in copies if issubclass(type(x), Stateful) and getattr(x, "_wraps_function", False)]
    new = set(map(id, memo.values())) if wrappers else ()
    for name, tensor in (each for wrapper in wrappers for each in wrapper._named_tensors()):
        if is_owned(tensor) and tensor._node is not None and id(tensor) not in new:
            raise TypeError(
                f"deepcopy: a function in the model reaches {name} through a global variable, so the copy would train "
                "the original; pass the layer itself, or bind it as in `lambda x, layer=layer: ...`"
            )


def _is_fixed(value: Any) -> bool:
    """Whether it may hold a function that cannot be changed in place."""
    return issubclass(type(value), tuple) or may_capture(value)


def _rebind_copies(copies: list[Any], memo: dict[Any, Any]) -> None:
    nodes = [(x, node) for x in copies if (node := tree_node_of(type(x))) and node.is_mutable and not is_table(x)]
    held = [(x, node, node.contents(x)) for x, node in nodes]
    roots = [x for *_, old in held for x in (*old.items, *old.values()) if _is_fixed(x)]
    new = {id(x) for x in copies if not _is_fixed(x)}

    def is_replaced(value: Any) -> bool:
        if id(value) in new or _is_fixed(value):
            return False
        return id(value) in memo or issubclass(type(value), Stateful) or is_owned(value)

    rebinding = Rebinding(roots, is_replaced, lambda value: id(value) not in new)
    again = partial(rebinding.of, replacement=lambda old: copy.deepcopy(old, memo), made={})
    for twin, node, old in held:
        if not rebinding.on_the_way.isdisjoint(map(id, (*old.items, *old.values()))):
            contents: Contents = old.mapped(again)
            node.set_items(twin, {again(key) if may_capture(key) else key: x for key, x in contents.items.items()})
            for name, attribute in contents.attributes.items():
                node.set_attribute(twin, name, attribute)
