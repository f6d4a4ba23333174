"""Type functions reached through aliases, decorators, classes and higher-order functions raise no false alarm."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import (
    Any,
    Generic,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypeVar,
    assert_type,
    overload,
)
from typing import Literal as L

import typedtensor as tt
from typedtensor import (
    Add,
    Dim,
    Mul,
    Rank1,
    Tensor,
    f32,
    nn,
)

M = TypeVar("M", bound=Dim)
N = TypeVar("N", bound=Dim)
X = TypeVar("X")
Y = TypeVar("Y")

Vector: TypeAlias = Tensor[Rank1[N], f32]
Doubled: TypeAlias = Tensor[Rank1[Add[N, N]], f32]
V3: TypeAlias = Vector[L[3]]
V6: TypeAlias = Vector[L[6]]


def double(x: Vector[N]) -> Vector[Add[N, N]]:
    """A docstring, and then a body."""
    return tt.concat((x, x))


def by_alias(x: Vector[N]) -> Doubled[N]:
    return double(double(x))  # error: [return-value]


def unchanged(f: X) -> X:
    return f


def applied(f: Callable[[X], Y], x: X) -> Y:
    return f(x)


@unchanged
def decorated(x: Vector[N]) -> Doubled[N]:
    return double(x)


@tt.no_grad()
def unrecorded(x: Vector[N]) -> Doubled[N]:
    return double(x)


@tt.jit
@tt.checked
def compiled(x: Vector[N]) -> Doubled[N]:
    return double(x)


@functools.cache
def cached(x: Vector[N]) -> Doubled[N]:
    return double(x)


def repeated(x: Vector[N]) -> Iterator[Doubled[N]]:
    yield double(x)
    yield x  # error: [misc]


def recursive(x: Vector[N], depth: int) -> Doubled[N]:
    return double(x) if depth == 0 else recursive(x * 2, depth - 1)


@overload
def either(x: Vector[N]) -> Doubled[N]: ...
@overload
def either(x: None) -> None: ...
def either(x: Vector[N] | None) -> Doubled[N] | None:
    return None if x is None else double(x)


class Widening(Protocol[N]):
    def widen(self, x: Vector[N]) -> Doubled[N]: ...


class Wide(nn.Module, Generic[N]):
    declared: Vector[Mul[L[2], N]]

    def __init__(self, n: N) -> None:
        self.declared = tt.zeros((2 * n,))
        self.inferred = nn.Linear(n, 2 * n)
        self.several = [nn.Linear(2 * n, 2 * n) for _ in range(3)]

    @property
    def computed(self) -> Doubled[N]:
        return self.declared

    def widen(self, x: Vector[N]) -> Doubled[N]:
        return self.several[0](self.inferred(x)) + self.declared

    def __call__(self, x: Vector[N]) -> Doubled[N]:
        return self.widen(x)

    @classmethod
    def make(cls, n: N) -> "Wide[N]":
        return cls(n)


class Fixed(Wide[L[3]]):
    def __init__(self) -> None:
        super().__init__(3)

    def widen(self, x: V3) -> V6:
        return super().widen(x) + self.inferred(x)


class Twice(Wide[Mul[L[2], M]], Generic[M]):
    def __init__(self, m: M) -> None:
        super().__init__(2 * m)

    def widen(self, x: Doubled[M]) -> Vector[Mul[L[4], M]]:
        return super().widen(x) + self.declared


class Scaled(nn.Linear[M, N]):
    def doubled(self, x: Vector[M]) -> Vector[N]:
        return self(x) + super().__call__(x)


@dataclass
class Pair(Generic[N]):
    short: Vector[N]
    long: Doubled[N]


class Record(NamedTuple, Generic[N]):
    short: Vector[N]
    long: Doubled[N]


def uses(v: V3, six: V6, wide: Wide[L[3]], aliased: Doubled[L[3]], optional: V3 | None) -> None:
    alias, make = double, tt.zeros
    exact: Callable[[V3], V6] = double
    conforming: Widening[L[3]] = wide
    base: Wide[L[6]] = Twice(3)

    def nested(x: Vector[M]) -> Doubled[M]:
        return double(x)

    assert_type(aliased, V6)
    assert_type(alias(v), V6)
    assert_type(make((2 * 3,)), V6)
    assert_type(exact(v), V6)
    assert_type(nested(v), V6)
    assert_type(decorated(v), V6)
    assert_type(unrecorded(v), V6)
    assert_type(compiled(v), V6)
    assert_type(tt.jit(double)(v), V6)
    assert_type(tt.jit(wide)(v), V6)
    assert_type(either(v), V6)
    assert_type(either(optional), V6 | None)
    assert_type(applied(double, v), V6)
    assert_type(applied(lambda x: double(x).relu(), v), V6)
    assert_type(next(map(double, [v])), V6)
    assert_type(next(repeated(v)), V6)
    assert_type(functools.partial(double, v)(), V6)
    assert_type(functools.partial(recursive, depth=2)(v) + six, V6)
    assert_type(cached(v) + six, V6)
    assert_type(wide.declared, V6)
    assert_type(wide.computed, V6)
    assert_type(wide.inferred.bias, V6)
    assert_type(wide.several[0](six), V6)
    assert_type(wide(v), V6)
    assert_type(wide.evaluate(v), V6)
    assert_type(wide.check(v), Rank1[L[6]])
    assert_type(conforming.widen(v), V6)
    assert_type(Wide.make(1 + 2).widen(v), V6)
    assert_type(Twice(3)(six), Vector[L[12]])
    assert_type(base(six), Vector[L[12]])
    assert_type(Scaled(3, 2 * 3)(v), V6)
    assert_type(Pair(v, six).long, V6)
    assert_type(Record(v, six).long, V6)
    _, long = Record(v, six)
    assert_type(long, V6)
    wide.declared = six
    wide.declared = v  # error: [assignment]
    Pair(v, v)  # error: [arg-type]
    _ = alias(v) + v  # error: add: shapes (6) and (3)
    wide(six)  # error: [arg-type]
    Twice(3)(v)  # error: [arg-type]


def rebinding(x: V3) -> Vector[L[5]]:
    x = nn.Linear(3, 4)(x)
    x = nn.Linear(4, 5)(x)
    for _ in range(3):
        x = x + nn.Linear(5, 5)(x)
    nn.Linear(3, 4)(x)  # error: Linear: the last dimension of the input (5) must be 3
    return x


def nonsense(x: V3, anything: Any, things: list[Any], options: dict[str, Any], either: V3 | V6) -> None:
    """The plugin must come through whatever it is given."""
    x.reshape(anything).sum(*things).permute(*things).var(**options)
    x.reshape((anything, 1 // 0, 10**100))
    tt.zeros(*things)
    tt.concat([*things, x])
    tt.tensor([[], [anything], "text"])
    _ = x[anything, ...], x + anything, x == None, either * 2, either.sum(0)  # noqa: E711
    nn.Conv2d(anything, 1, anything, padding=anything)(anything)
    nn.Parallel(*things).then(anything).map(anything)(anything)
    double(*things)
    first: Vector[Add[str, None]]  # noqa: F842
    x.reshape("3")  # error: the shape must be a tuple of ints
    x.sum(lambda: 0)  # error: [arg-type]
    x.sum(0, True, 1)  # error: [call-arg]


@tt.jit(dynamic=True)
def for_any_size(x: Vector[N]) -> Doubled[N]:
    return double(x)


def counted(v: V3, wide: Wide[L[3]]) -> None:
    assert_type(compiled.traces + for_any_size.traces + tt.jit(wide).traces + tt.jit(double).traces, int)
    assert_type(for_any_size(v), V6)
    assert_type(abs(tt.complex(v, v)), V3)
    _ = double.traces  # error: [attr-defined]


def held_by_mypy_alone(unknown: Callable[[V3], None], v: V6) -> None:
    unknown(v.relu())  # error: [arg-type]
