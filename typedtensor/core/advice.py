"""What to write in place of a PyTorch spelling, when one is met at run time."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar

from typedtensor.porting import names

_Method = TypeVar("_Method", bound=Callable[..., Any])


class _Misspelt:
    """Stands where a method would. A `__getattr__` would slow down every look-up on every tensor."""

    def __init__(self, owner: str, row: str) -> None:
        self.owner, self.row = owner, row

    def __get__(self, instance: object, _: object = None) -> NoReturn:
        name = self.row.partition(".")[2]
        raise AttributeError(f"{self.owner}: there is no {name}; use {names.advice(self.row)}", name=name, obj=instance)


class Count(int):
    """What `x.size` gives, since PyTorch's is a method."""

    __slots__ = ()

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"Tensor: size is the number of elements; use {names.advice('x.size')}")

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def advise_on(cls: type, owner: str) -> None:
    """Give advice for each member that PyTorch has and `cls` lacks, or has with other keywords."""
    for name in names.members(owner):
        row, home = f"{owner}.{name}", next((each for each in cls.__mro__ if name in vars(each)), None)
        if home and "dim" in names.renamed_keywords(row):
            setattr(home, name, with_advice(row)(vars(home)[name]))
        for lacking in (name, f"{name}_") if owner == "x" and not name.endswith("_") else (name,):
            if not any(lacking in vars(each) for each in cls.__mro__):
                setattr(cls, lacking, _Misspelt(cls.__name__, f"{owner}.{lacking}"))
    cls.__dir__ = _names_that_exist  # type: ignore[method-assign, assignment]


def _names_that_exist(value: object) -> list[str]:
    return [name for name in object.__dir__(value) if type(inspect.getattr_static(value, name, None)) is not _Misspelt]


def with_advice(row: str) -> Callable[[_Method], _Method]:
    """A call that fails with one of PyTorch's keywords for `row` is told ours."""

    def decorate(function: _Method) -> _Method:
        @wraps(function)
        def advised(*arguments: Any, **named: Any) -> Any:
            try:
                return function(*arguments, **named)
            except TypeError:
                foreign = [each for each in named if each not in inspect.signature(function).parameters]
                if found := [advice for each in foreign if (advice := names.keyword_advice(row, each))]:
                    op = row.rpartition(".")[2] if function.__name__ == "__init__" else function.__name__
                    raise TypeError(f"{op}: {', and '.join(found)}") from None
                raise

        return advised  # type: ignore[return-value]

    return decorate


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
