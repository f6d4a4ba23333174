"""Every row of the op table and every layer, forward and backward, at sizes drawn from a seed. Worst first."""

import argparse
import itertools
import math
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import typedtensor as tt
from benchmarks.harness import OURS, Case, check_agreement, in_turns, keep_freed_memory
from benchmarks.sweep_layers import LAYERS, LOSSES, unlisted_layers
from typedtensor import nn

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from op_table import OPS, Op, members

SCALES = {"small": (100, 1_000), "middling": (10_000, 200_000), "large": (1_000_000, 3_000_000)}
TOLERANCES = {tt.f64: 1e-6, tt.f32: 2e-3, tt.f16: 5e-2, tt.bf16: 2e-1}
ALONG_AN_AXIS = "sum mean max var logsumexp softmax log_softmax cumsum argmax"
COMPILED = "compiled"
_PAUSE = 0.012  # Seconds, after which PyTorch's threads have stopped spinning.


class Row(NamedTuple):
    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    arrays: list[np.ndarray[Any, Any]]
    our_weights: list[Any]
    their_weights: list[Any]
    has_gradient: bool = True
    compiles: bool = True


def _log_uniform(random: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def _sizes(random: np.random.Generator, op: Op, elements: int) -> dict[str, int]:
    """Sizes in random proportions, at which the largest input has about that many elements."""
    shares = {letter: random.uniform(0.2, 1) for letter in "abcd"}
    inputs = [re.match(r"[a-dA-D\d]*", text).group().lower() for text in op.inputs.split()]
    heaviest = max(sum(shares.get(letter, 0) for letter in dims) for dims in [*inputs, set("".join(inputs))])
    return {letter: max(5, round(elements ** (share / max(heaviest, 1)))) for letter, share in shares.items()}


def _along(name: str, inputs: str, axis: int) -> Op:
    their_name, options = {"max": ("amax", {}), "var": ("var", {"correction": 0})}.get(name, (name, {}))
    return Op(
        f"{name}({axis})", inputs, methodcaller(name, axis), torch=lambda _, x: getattr(x, their_name)(axis, **options)
    )


def _along_each_axis() -> list[Op]:
    return [
        _along(name, dims, axis)
        for name in ALONG_AN_AXIS.split()
        for dims in ("ab", "abc")
        for axis in range(len(dims))
    ]


def _op_row(op: Op, random: np.random.Generator, elements: int, dtype: Any) -> Row:
    dtype = dtype if dtype in op.dtypes else next(each for each in (tt.f32, tt.i32, *op.dtypes) if each in op.dtypes)
    arrays = op.arrays(dtype, _sizes(random, op, elements), int(random.integers(1 << 30)))
    theirs = partial(op.torch, torch) if op.torch else op.ours
    return Row(op.name, op.ours, theirs, arrays, [], [], op.recorded and op.torch_gradient, not op.reads_values)


def _layer_row(name: str, random: np.random.Generator, elements: int, dtype: Any) -> Row:
    arguments, shape = LAYERS[name](random, elements)
    kind = name.partition(" ")[0]
    ours = getattr(nn, kind)(*arguments).astype(dtype)
    theirs = getattr(torch.nn, kind)(*arguments, **({"batch_first": True} if kind in ("LSTM", "GRU") else {}))
    theirs.to(torch.from_dlpack(tt.zeros((), dtype)).dtype)
    theirs.load_state_dict({key: torch.from_dlpack(x) for key, x in ours.state_dict().items()})
    given = random.integers(0, arguments[0], shape) if kind == "Embedding" else random.normal(size=shape).astype(dtype)
    label = f"{kind}{arguments}".replace(",)", ")")
    return Row(label, ours, theirs, [given], ours.parameters(), list(theirs.parameters()))


def _loss_row(name: str, random: np.random.Generator, elements: int, dtype: Any) -> Row:
    classes = _log_uniform(random, 2, elements**0.7)
    scores = random.normal(size=(max(1, elements // classes), classes)).astype(dtype)
    target = (
        random.integers(0, classes, len(scores))
        if name == "cross_entropy"
        else random.random(scores.shape).astype(dtype)
    )
    return Row(name, getattr(nn, name), getattr(torch.nn.functional, LOSSES[name]), [scores, target], [], [])


def _tensor(array: np.ndarray[Any, Any], is_strided: bool) -> Any:
    """With `is_strided`, its axes lie in memory in the opposite order."""
    backwards = range(array.ndim)[::-1]
    return tt.tensor(array.T.copy()).permute(*backwards) if is_strided and array.ndim > 1 else tt.tensor(array)


def _for_pytorch(x: Any) -> torch.Tensor:
    """A copy with the same strides. While any memory is shared, each op that we record checks its inputs for that."""
    return torch.from_dlpack(x).clone()


def _first(result: Any) -> Any:
    return members(result)[0]


def _forward_of(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *given: [_first(function(*given))]


def _own(gradient: torch.Tensor, seed: torch.Tensor) -> torch.Tensor:
    """`autograd.grad` may give a view of the seed. Ours are dense and can be written, as those in `.grad` are."""
    return (
        gradient.clone(memory_format=torch.contiguous_format)
        if gradient._base is seed or gradient is seed
        else gradient
    )


def _case(row: Row, is_strided: bool) -> Case:
    ours = [_tensor(array, is_strided) for array in row.arrays]
    theirs = [_for_pytorch(_tensor(array, is_strided)) for array in row.arrays]
    sample = _first(row.ours(*ours))
    floats = [at for at, x in enumerate(theirs) if x.is_floating_point()]
    if not (row.has_gradient and torch.from_dlpack(sample.detach().clone()).is_floating_point()):
        floats, row = [], row._replace(our_weights=[], their_weights=[])
    seed = tt.randn(sample.shape).astype(sample.dtype)
    their_seed = _for_pytorch(seed)
    leaves = [*(theirs[at].requires_grad_() for at in floats), *row.their_weights]

    function, weights = row.ours, row.our_weights  # `tt.jit` could not follow PyTorch's, which the row holds too.

    def run_ours(seed: Any, *given: Any) -> list[Any]:
        traced = [x.trace() if at in floats else x for at, x in enumerate(given)]
        sources, y = [*(traced[at] for at in floats), *weights], _first(function(*traced))
        gradients = y.backward(seed) if y._node is not None else {}
        return [y.detach(), *(gradients[x] for x in sources if x in gradients)]

    def run_theirs() -> list[Any]:
        y = _first(row.theirs(*theirs))
        gradients = torch.autograd.grad(y, leaves, their_seed, allow_unused=True) if y.requires_grad else ()
        return [y, *(_own(x, their_seed) for x in gradients if x is not None)]

    step, operands = (run_ours, [seed, *ours]) if leaves else (_forward_of(function), ours)
    their_step = run_theirs if leaves else partial(_forward_of(row.theirs), *theirs)
    contenders = {OURS: partial(step, *operands), "PyTorch": their_step}
    if row.compiles:
        contenders[COMPILED] = partial(tt.jit(step), *operands)
    shapes = " ".join(str(array.shape).replace(",)", ")") for array in row.arrays)
    name = f"{row.name} of {ours[0]._spec.dtype} {shapes}{', strided' * is_strided}"
    return Case(name, contenders, tolerance=TOLERANCES.get(ours[0]._spec.dtype, 2e-1))


def cases(seed: int, pattern: str, scales: list[str]) -> Iterator[tuple[str, Callable[[], Case]]]:
    """Each draw has a stream of its own, so a row is the same whichever others are run."""
    makers = [(op.name, partial(_op_row, op)) for op in [*OPS, *_along_each_axis()] if not op.variant]
    makers += [(name, partial(_layer_row, name)) for name in LAYERS]
    makers += [(name, partial(_loss_row, name)) for name in LOSSES]
    for at, (name, make) in enumerate(makers):
        for scale in scales if re.search(pattern, name) else ():
            random = np.random.default_rng([seed, at, SCALES[scale][0]])
            dtype = [tt.f32, tt.f64, tt.bf16, tt.f16][random.choice(4, p=[0.7, 0.12, 0.12, 0.06])]
            draws = _log_uniform(random, *SCALES[scale]), dtype
            yield name, lambda make=make, random=random, draws=draws: _case(make(random, *draws), random.random() < 0.2)


def _warm(run: Callable[[], Any]) -> None:
    """Long enough for an eager op to have got its generated kernels."""
    spent = 0.0
    for turn in itertools.count():
        started = time.perf_counter()
        run()
        spent += min(time.perf_counter() - started, 0.002)
        if turn >= 3 and spent > 0.008:
            return


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows whose names match")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scales", nargs="+", choices=list(SCALES), default=list(SCALES))
    parser.add_argument("--turn", type=float, default=0.02, help="seconds a turn")
    parser.add_argument("--eager", action="store_true", help="leave tt.jit out")
    options = parser.parse_args()
    keep_freed_memory()
    timed, left_out = [], [f"{name}: it has no entry in sweep_layers.py" for name in unlisted_layers()]
    for name, make in cases(options.seed, options.pattern, options.scales):
        try:
            case = make()
            if options.eager:
                case.contenders.pop(COMPILED, None)
            if not name.startswith(("Dropout", "rand")):
                check_agreement(case)
        except Exception as error:  # A row's fixed arguments may not suit the sizes, or PyTorch may lack the dtype.
            left_out.append(f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:150]}")
            continue
        for run in case.contenders.values():
            _warm(run)
        times = in_turns(case.contenders, 3, lambda: None, options.turn, pause=_PAUSE)
        timed.append(
            (times["PyTorch"] / times[OURS], times["PyTorch"] / times.get(COMPILED, math.nan), case.name, times)
        )
    print("| Work | PyTorch, in µs | Eager | Compiled |\n|---|---|---|---|")
    for eager, compiled, name, times in sorted(timed, key=lambda row: row[0]):
        print(f"| {name} | {1e6 * times['PyTorch']:.0f} | {eager:.2f}× | {compiled:.2f}× |".replace("nan×", ""))
    for at, kind in enumerate(("Eager", "Compiled")):
        if ratios := [row[at] for row in timed if not math.isnan(row[at])]:
            mean, slow = statistics.geometric_mean(ratios), sum(ratio < 0.8 for ratio in ratios)
            print(f"\n{kind}: worst {min(ratios):.2f}×, mean {mean:.2f}×, {slow} of {len(ratios)} rows under 0.8×.")
    print("\nLeft out:" * bool(left_out), *left_out, sep="\n- ")


if __name__ == "__main__":
    main()
