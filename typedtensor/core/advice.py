"""What to write in place of a PyTorch spelling."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar

_Method = TypeVar("_Method", bound=Callable[..., Any])

METHODS = {
    "index_select": "x.gather(index), whose index picks the axis by its rank",
    "take_along_dim": "x.gather(index), for the last axis",
    "masked_select": "x.flatten().compress(mask.flatten())",
    "multinomial": "tt.categorical(logits), which takes logits",
    "index_fill": "x.index_copy(axis, index, number)",
    "scatter_reduce": "x.segment_sum(ids, count), segment_mean or segment_max",
    "index_reduce": "x.segment_sum(ids, count), segment_mean or segment_max",
    "bincount": "tt.bincount(x, weights, minlength)",
    "kthvalue": "x.topk(k, largest=False)",
    "amax": "x.max(axis)",
    "amin": "x.min(axis)",
    "repeat": "x.tile(n, axis) or x.repeat_interleave(count, axis)",
    **{
        f"{name}_": f"x = x.{name}(...), which gives a new tensor"
        for name in ("scatter", "scatter_add", "index_add", "index_copy", "tril", "triu")
    },
}
_ONLY_METHODS = "topk sort argsort cumsum cumprod flip roll tril triu nonzero one_hot scatter index_add"
FUNCTIONS = {
    "cat": "tt.concat(tensors, axis)",
    "multinomial": METHODS["multinomial"],
    **{name: f"the method, x.{name}(...)" for name in _ONLY_METHODS.split()},
}


class _Misspelt:
    """Stands where a method would. A `__getattr__` would slow down every look-up on every tensor."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, *_: object) -> NoReturn:
        raise AttributeError(f"Tensor: there is no {self.name}; use {METHODS[self.name]}")


def advise_on(tensor_class: type) -> None:
    for name in METHODS:
        setattr(tensor_class, name, _Misspelt(name))


def takes_no_axis(method: _Method) -> _Method:
    """For a method whose namesake in PyTorch takes an axis first."""

    @wraps(method)
    def advised(self: object, *arguments: Any, **named: Any) -> Any:
        if "dim" in named or "axis" in named or (arguments and type(arguments[0]) is int):
            raise TypeError(
                f"{method.__name__}: takes no axis, since the index's rank picks it; "
                "leave it out, or use index_copy or index_add"
            )
        return method(self, *arguments, **named)

    return advised  # type: ignore[return-value]
