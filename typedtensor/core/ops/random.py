"""Random tensors. The whole state is a seed and a count of draws, shared by all threads and devices."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from math import inf, prod, sqrt
from typing import Any, Literal, overload

import numpy as np

from typedtensor import forking
from typedtensor.core.base import TensorBase, require_tensor
from typedtensor.core.dispatch import STATE, apply, require_data, run_rule
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops.makers import arange, full, tensor
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import DTypeLike, E, OtherDType, S
from typedtensor.expr.nodes import Expr, fit_number
from typedtensor.primitives import random
from typedtensor.primitives.fusible.elementwise import COMPLEX
from typedtensor.primitives.fusible.formulas import typed_formula
from typedtensor.runtime.devices import META, device_named
from typedtensor.runtime.dtypes import marker, translated
from typedtensor.shapes.aliases import Shape
from typedtensor.shapes.axes import name_of
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Complex, f32, i64
from typedtensor.shapes.rules.elementwise import matching
from typedtensor.shapes.spec import Spec


class _Stream:
    def __init__(self, seed: int, draws: int = 0) -> None:
        self.seed, self.draws = seed, draws
        self.forks = 0  # Since the last draw, so that a saved state decides its workers' streams too.


class _Streams(threading.local):
    """The process's one stream, unless this thread has been given its own."""

    current = _Stream(int.from_bytes(os.urandom(8)) >> 1)
    next_key: Callable[[], int] | None = None  # See `keys_from`.


_lock = forking.Lock()
_streams = _Streams()
_rank = 0


def _continue_from(seed: int, draws: int) -> None:
    with _lock:
        stream = _streams.current
        stream.seed, stream.draws, stream.forks = seed, draws, 0


def _branch(seed: int, number: int) -> int:
    return random.key_of(seed, -2 - number) % 2**63


def _count_fork() -> None:
    _streams.current.forks += 1


def _branch_off() -> None:
    stream = _streams.current
    seed = _branch(random.key_of(stream.seed, stream.draws), stream.forks)
    for each in (stream, _Streams.current):
        each.seed, each.draws, each.forks = seed, 0, 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_count_fork, after_in_child=_branch_off)


@contextmanager
def own_stream(key: int, number: int) -> Iterator[None]:
    """Give this thread random numbers that depend on `key` and `number` alone."""
    previous, _streams.current = _streams.current, _Stream(_branch(key, number))
    try:
        yield
    finally:
        _streams.current = previous


def set_rank(rank: int) -> None:
    """Say which share of each batch this process has, so that its dropout masks are that share's."""
    global _rank
    _rank = rank


@contextmanager
def keys_from(source: Callable[[Callable[[], int]], int]) -> Iterator[None]:
    """Take this thread's keys from `source`, which is given the function that they would have come from."""
    outer = _streams.next_key
    _streams.next_key = partial(source, outer or _counted_key)
    try:
        yield
    finally:
        _streams.next_key = outer


def next_key() -> int:
    return (_streams.next_key or _counted_key)()


def _counted_key() -> int:
    with _lock:
        stream = _streams.current
        stream.draws, stream.forks = stream.draws + 1, 0
        return random.key_of(stream.seed, stream.draws)


def seed(n: int) -> None:
    """Restart the random numbers from `n`, a whole number from 0 to 2**63 - 1.

    Each process that is forked after this has numbers of its own, which repeat from `n`.

    >>> tt.seed(1); first = tt.rand((3,)).tolist()
    >>> tt.seed(1); first == tt.rand((3,)).tolist()
    True
    """
    require_data("seed")
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or not 0 <= n < 2**63:
        raise ValueError(f"seed: needs a whole number from 0 to 2**63 - 1, got {n!r}")
    _continue_from(int(n), 0)


def random_state() -> Tensor[tuple[Literal[2]], i64]:
    """The generator's state, to save with a checkpoint.

    >>> state = tt.random_state()
    >>> first = tt.rand((3,)).tolist()
    >>> tt.set_random_state(state)
    >>> tt.rand((3,)).tolist() == first
    True
    """
    require_data("random_state")
    return tensor([_streams.current.seed, _streams.current.draws], i64)


def set_random_state(state: Tensor[Any, Any]) -> None:
    """Continue from a state that `random_state` gave.

    >>> state, drawn = tt.random_state(), tt.rand((2,))
    >>> tt.set_random_state(state)
    >>> tt.rand((2,)).tolist() == drawn.tolist()
    True
    """
    require_tensor("set_random_state", state)
    matching("set_random_state", Spec((2,), i64), state._spec)
    _continue_from(*state.tolist())


def fresh_key(device: str) -> Any:
    """The key of a new draw: a number, or under `tt.jit` an input that each call gives anew."""
    if STATE.interpreter is not None:
        return STATE.interpreter.random_key(device)
    return 0 if device_named(device) is META else next_key()


def dropout_key(shape: Dims, device: str) -> Any:
    """A fresh key that gives this rank's share of the mask of a whole batch, of which `shape` is one share."""
    key = fresh_key(device)
    return full((), _rank * prod(shape), i64, device=device) * random.STRIDE + key if _rank else key


def _places(shape: Dims, device: str, _names: object) -> tuple[Any, Any]:
    """Where each row starts, and the columns. A named size equals a bare one, so a cache needs the names too."""
    width = shape[-1] if shape else 1
    rows = (arange(prod(shape[:-1]), device=device) * width).reshape((*shape[:-1], 1) if shape else ())
    return rows, arange(width, device=device).reshape(shape[-1:])


_kept_places, _LONGEST_KEPT = lru_cache(maxsize=32)(_places), 1 << 13


def draw(
    op: str, function: Callable[..., Expr], shape: Dims, device: str, *leading: Any, key: Any = None
) -> Tensor[Any, Any]:
    """`function` of the `leading` operands, a key (fresh unless given), and each element's row start and column."""
    key = fresh_key(device) if key is None else key
    is_kept = device == "cpu" and STATE.interpreter is None and max(prod(shape[:-1]), *shape[-1:], 0) <= _LONGEST_KEPT
    operands = (*leading, key, *(_kept_places if is_kept else _places)(shape, device, tuple(map(name_of, shape))))
    formula = typed_formula(op, function, *(x._spec if isinstance(x, TensorBase) else x for x in operands))
    return apply(formula, *operands)


@overload
def rand(shape: Shape, *, device: str = "cpu") -> Tensor[Any, f32]: ...
@overload
def rand(shape: Shape, dtype: DTypeLike[OtherDType], device: str = "cpu") -> Tensor[Any, OtherDType]: ...
def rand(shape: Any, dtype: Any = f32, device: str = "cpu") -> Any:
    """Numbers drawn evenly from [0, 1).

    >>> tt.rand((2, 3)).shape
    (2, 3)
    """
    spec = run_rule("rand", shape, marker(dtype, "rand"))
    return draw("rand", random.uniform(spec.dtype), spec.shape, device)


@overload
def randn(shape: Shape, *, device: str = "cpu") -> Tensor[Any, f32]: ...
@overload
def randn(shape: Shape, dtype: DTypeLike[OtherDType], device: str = "cpu") -> Tensor[Any, OtherDType]: ...
def randn(shape: Any, dtype: Any = f32, device: str = "cpu") -> Any:
    """Numbers drawn from the standard normal distribution. Each part of a complex one has half the variance.

    >>> tt.randn((2, 3)).shape
    (2, 3)
    """
    spec = run_rule("randn", shape, marker(dtype, "randn"))
    if issubclass(spec.dtype, Complex):
        return apply(COMPLEX, *(randn(shape, spec.dtype.real, device) * sqrt(0.5) for _ in range(2)))
    return draw("randn", random.normal(spec.dtype), spec.shape, device)


def rand_like(model: Tensor[S, E]) -> Tensor[S, E]:
    """`rand`, with the model's shape, dtype and device.

    >>> tt.rand_like(tt.zeros((2, 3))).shape
    (2, 3)
    """
    spec = run_rule("rand_like", model)
    return rand(spec.shape, model.dtype, model.device)


def randn_like(model: Tensor[S, E]) -> Tensor[S, E]:
    """`randn`, with the model's shape, dtype and device.

    >>> tt.randn_like(tt.zeros((2, 3), f64)).dtype == f64
    True
    """
    spec = run_rule("randn_like", model)
    return randn(spec.shape, model.dtype, model.device)


def randperm(n: int, *, device: str = "cpu") -> Tensor[tuple[Any], i64]:
    """0, 1, ..., n - 1 in random order.

    >>> sorted(tt.randperm(4).tolist())
    [0, 1, 2, 3]
    """
    return draw("randperm", random.random_bits, run_rule("randperm", n).shape, device).argsort()


@overload
def randint(high: int, shape: Shape, *, device: str = "cpu") -> Tensor[Any, i64]: ...
@overload
def randint(high: int, shape: Shape, dtype: DTypeLike[OtherDType], device: str = "cpu") -> Tensor[Any, OtherDType]: ...
def randint(high: int, shape: Any, dtype: Any = i64, device: str = "cpu") -> Any:
    """Whole numbers drawn evenly from 0 to `high` - 1.

    >>> tt.randint(1, (3,)).tolist()
    [0, 0, 0]
    """
    spec = run_rule("randint", high, shape, translated(dtype))
    fit_number("randint", high - 1, spec.dtype)
    return draw("randint", random.below, spec.shape, device, int(high)).astype(spec.dtype)


def categorical(logits: Tensor[Any, Any]) -> Tensor[Any, i64]:
    """One class for each row of the last axis, drawn with the probabilities `logits.softmax(-1)`.

    A class at -inf is never drawn. A row with no other class, or with a NaN, is a `ValueError`.

    >>> tt.categorical(tt.tensor([[-float("inf"), 0.0], [90.0, 0.0]])).tolist()
    [1, 0]
    """
    run_rule("categorical", logits)
    scores = draw("categorical", random.with_gumbel_noise, logits.shape, logits.device, widen(logits.detach()))
    drawn = scores.argmax(-1)
    apply(random.REQUIRE_A_CLASS, scores.select(drawn) > -inf, params=("categorical", 1, 2))
    return drawn
