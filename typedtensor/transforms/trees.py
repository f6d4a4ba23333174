"""Trees of tensors as the transforms take them apart and put them together, and `tree_map`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from typedtensor.compiler.capture.watching import unheard
from typedtensor.core.autograd.views import current
from typedtensor.core.base import link_view, wrap
from typedtensor.core.dispatch import STATE
from typedtensor.core.state.parameters import give_role, is_parameter, is_quantized, names_of, role_of
from typedtensor.core.state.tree import MISSING, Flat, Stateful, flatten, is_owned, is_table, is_tensor, lookup, spelt
from typedtensor.core.tensor import AnyTensor
from typedtensor.runtime.addresses import owner_of
from typedtensor.runtime.devices import is_writable, placed
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.errors import DTypeError
from typedtensor.transforms.wrapping import require_function

_Tree = TypeVar("_Tree")


def _is_tied(value: object) -> bool:
    """A parameter that is met twice is one, but `(zeros, zeros)` is two leaves."""
    return is_owned(value) or not (is_tensor(value) or isinstance(value, list | dict))


def flat_tree(tree: object, modules: list[Any] | None = None) -> Flat:
    """`modules` gains the modules in the tree."""

    def enters(value: object) -> bool:
        if modules is not None and issubclass(type(value), Stateful):
            modules.append(value)
        return not is_table(value)

    return flatten(tree, enters=enters, ties=_is_tied)


def leaves_like(op: str, flat: Flat, other: object, names: tuple[str, str]) -> list[AnyTensor]:
    """The tensors of `other` at the places of those of `flat`. `names` is what a message calls the two trees."""
    own = flat_tree(other)
    if own.structure == flat.structure:
        return own.leaves
    leaves, tree = [lookup(other, path) for path in flat.paths], flat.structure.unflatten(flat.leaves)
    for paths, found, (having, lacking) in (
        (flat.paths, leaves, names),
        (own.paths, [lookup(tree, path) for path in own.paths], names[::-1]),
    ):
        for path, leaf in zip(paths, found, strict=True):
            if not is_tensor(leaf):
                there = "is missing" if leaf is MISSING else f"is a {type(leaf).__name__}"
                raise TypeError(f"{op}: {having}{spelt(path)} is a tensor, but {lacking}{spelt(path)} {there}")
    return leaves


def trains(tensor: AnyTensor) -> bool:
    return is_parameter(tensor) and tensor._node is not None


def shaped_like(value: AnyTensor, like: AnyTensor, shape: Dims | None = None, trains: bool = False) -> AnyTensor:
    """`value` with the role that `like` has in a module, and the names of its axes or else those in `shape`."""
    used = current(value)
    spec = placed(like._spec.shape if shape is None else shape, used._spec.dtype, used._spec.device)
    result = wrap(used._data, spec, used._node)
    if (role := role_of(like)) is None:
        if value._views is not None:
            link_view(result, value, None)
        return result
    identity: Any = give_role(result, role, trains)._identity
    identity.name, identity.path = names_of(like)
    return result


def as_member(value: AnyTensor, like: AnyTensor, shape: Dims | None = None) -> AnyTensor:
    """As `shaped_like`; and in place of a parameter that trains, it trains."""
    return shaped_like(value, like, shape, trains(like))


def _is_module(value: object) -> bool:
    return issubclass(type(value), Stateful)


def rebuilt(op: str, flat: Flat, leaves: Sequence[Any], must_be_new: Callable[[Any], bool]) -> Any:
    """The tree around `leaves`. It is refused if a module in it would keep an old tensor that `must_be_new`."""
    tree = flat.structure.unflatten(leaves)
    if flat.structure.functions is not None:
        own = set(map(id, leaves))
        with unheard():
            for module in flatten(tree, _is_module).leaves:
                for name, tensor in module._named_tensors():
                    if id(tensor) not in own and must_be_new(tensor):
                        raise TypeError(
                            f"{op}: {type(module).__name__} reaches {name} only through a function, so it cannot be "
                            "replaced; keep its layer in an attribute of a module, and use it from there"
                        )
    return tree


def _member(value: AnyTensor, sources: Sequence[AnyTensor]) -> AnyTensor:
    """`value` as a new module's parameter or buffer. It trains if any of those that it was made from does."""
    if not STATE.differentiating:
        value = value.detach()
        owner = owner_of(value._data)
        is_shared = any(owner is owner_of(x.detach()._data) for x in sources) or 0 in getattr(
            value._data, "strides", ()
        )
        value = value.clone() if is_shared or not is_writable(value._data) else value
    return as_member(value, next(filter(trains, sources), sources[0]), value._spec.shape)


def tree_map(f: Callable[..., Any], tree: _Tree, *others: Any) -> _Tree:
    """A tree like `tree`, with `f(tensor, *other tensors)` in place of each tensor. All else in it stays as it is.

    >>> tt.tree_map(lambda x, y: x + y, (tt.ones((2,)), "name"), (tt.arange(2, f32),))[0].tolist()
    [1.0, 2.0]

    A mapped module is a whole new module. Its parameters are its own, as if `nn.parameter` had made them; only inside
    `tt.grad` or another derivative do gradients flow on to those that they were made from. A count that it keeps, as
    batch norm does, is carried over if `f` is for floats alone. A quantised matrix is always carried over.

    >>> halved = tt.tree_map(lambda p: p / 2, nn.Linear(3, 2))
    >>> list(halved.state_dict()), len(halved.parameters())
    (['weight', 'bias'], 2)
    """
    require_function("tree_map", f)
    flat = flat_tree(tree)
    columns = [leaves_like("tree_map", flat, other, ("tree", f"others[{at}]")) for at, other in enumerate(others)]
    members = {id(x) for x in flat_tree(flatten(tree, _is_module).leaves).leaves if is_owned(x)}
    leaves = []
    for sources in zip(flat.leaves, *columns, strict=True):
        try:
            value = sources[0] if is_quantized(sources[0]) else f(*sources)
        except DTypeError:
            if id(sources[0]) not in members or sources[0].dtype.kind not in "iub":
                raise
            value = sources[0]
        leaves.append(_member(value, sources) if id(sources[0]) in members and is_tensor(value) else value)
    mapped: _Tree = rebuilt("tree_map", flat, leaves, is_owned)
    return mapped
