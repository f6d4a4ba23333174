"""Globals, closures and classes are state like any other, and what no guard can follow is never frozen."""

import collections
import concurrent.futures
import contextlib
import contextvars
import dataclasses
import functools
import itertools
import multiprocessing
import os
import random
import sys
import textwrap
import threading
import time
import types

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.core.state.tree import flatten
from typedtensor.extend import Op, rule

CALLS = 5


@pytest.fixture(autouse=True)
def array_kernels():
    """These tests are about what surrounds the graph."""
    with tt.use_kernels("numpy"):
        yield


def run(script, wrap):
    """A script as its own module. It defines `step(x)`; `between()` runs after each call, and `seen()` says more."""
    config = sys.modules["jit_config"] = types.ModuleType("jit_config")
    config.gain = 2.0
    scope = vars(types.ModuleType("script"))
    scope |= {name: value for name, value in globals().items() if isinstance(value, types.ModuleType)}
    scope |= {"between": lambda: None, "seen": lambda: None}
    for seed in (tt.seed, random.seed, np.random.seed):
        seed(0)
    try:
        exec(textwrap.dedent(script), scope)
        step, found = wrap(scope["step"]), []
        for at in range(CALLS):
            leaves, structure = flatten((step(tt.full((2,), at + 1.0)), scope["seen"]()))
            found.append(structure.unflatten([np.round(x.tolist(), 4).tolist() for x in leaves]))
            scope["between"]()
        return found, step
    finally:
        del sys.modules["jit_config"]


# Each with the most traces that it may take.
FOLLOWED = {
    "a global number": (
        CALLS,
        """
        beta = 0.0
        def step(x): return x * beta
        def between(): globals()["beta"] += 0.5
        """,
    ),
    "a rebound tensor": (
        1,
        """
        mask, weight = tt.ones((2,)), nn.parameter(tt.ones((2,)))
        def step(x): return (x * mask * weight).sum().backward()[weight]
        def between():
            global mask, weight
            mask, weight = mask * 2, nn.parameter(weight + 1)
        """,
    ),
    "variables that the function rebinds": (
        1,
        """
        total, last = tt.zeros((2,)), None
        def make():
            pair = tt.ones((2,)), tt.zeros((2,))
            def step(x):
                global total, last
                nonlocal pair
                total, last, pair = total + x, x, (pair[1] + x, pair[0])
                return pair
            return step
        step, seen = make(), lambda: (total, last)
        """,
    ),
    "a store of what was there": (
        2,
        """
        mode = "train"
        def step(x):
            global mode
            mode = "train"
        def between(): globals()["mode"] = "eval"
        def seen(): return mode
        """,
    ),
    "a new model for each fold": (
        CALLS,
        """
        def between():
            global model, optimizer
            model = nn.Linear(2, 1)
            optimizer = optim.SGD(model.parameters(), lr=0.1)
        between()
        def step(x): optimizer.step(model(x).square().sum().backward())
        def seen(): return model.state_dict()
        """,
    ),
    "a model that is rebound at each step": (
        2,
        """
        model = nn.Linear(2, 1)
        def step(x):
            global model
            model = tt.tree_map(lambda p, g: p - 0.01 * g, model, tt.grad(lambda m: m(x).square().sum())(model))
        def seen(): return model.state_dict()
        """,
    ),
    "a redefined helper and a patched method": (
        CALLS,
        """
        class Net(nn.Module):
            def __call__(self, x): return self.act(x) + helper(x)
            def act(self, x): return x
        net, helper = Net(), lambda x: x
        changes = iter([
            lambda: globals().update(helper=lambda x: -x * 3),
            lambda: setattr(Net, "act", lambda self, x: x * 5),
            lambda: setattr(net, "act", lambda x: x * 7),
            lambda: setattr(Net, "__call__", lambda self, x: x * 11),
        ])
        def step(x): return net(x)
        def between(): next(changes, int)()
        """,
    ),
    "class attributes": (
        CALLS,
        """
        class Config:
            gain, total = 1.0, tt.zeros((2,))
            @classmethod
            def add(cls, x): cls.total = cls.total + x * cls.gain
        def step(x): Config.add(x)
        def between(): Config.gain += 1
        def seen(): return Config.total
        """,
    ),
    "an imported config": (
        CALLS,
        """
        import jit_config
        def step(x): return x * jit_config.gain
        def between(): jit_config.gain += 1
        """,
    ),
    "an import in the function": (
        CALLS,
        """
        def step(x):
            from jit_config import gain
            return x * gain
        def between(): sys.modules["jit_config"].gain += 1
        """,
    ),
    "a closure in a library's registry": (
        CALLS,
        """
        def make(gain=1):
            def between():
                nonlocal gain
                gain += 1
            return lambda x: x * gain, between
        scaled, between = make()
        dispatched = functools.singledispatch(id)
        dispatched.register(tt.Tensor, scaled)
        def step(x): return dispatched(x)
        """,
    ),
    "a partial, a default, a property and a format": (
        CALLS,
        """
        class Settings:
            a = b = c = d = 1
            @property
            def twice(self): return self.a * 2
        settings, names = Settings(), iter("abcda")
        def scale(x, held, other=settings): return x * held.twice * other.b * int("{0.c}".format(held)) * read(held)
        read = __import__("operator").attrgetter("d")
        step = functools.partial(scale, held=settings)
        def between(): setattr(settings, next(names), 3)
        """,
    ),
    "sets, arrays and the environment": (
        CALLS,
        """
        chosen, table, rows = {1}, np.ones(2, "f4"), [[1], [2]]
        changes = iter([lambda: chosen.add(2), lambda: table.fill(3), lambda: rows[1].append(5)])
        def step(x): return x * sum(chosen) * tt.tensor(table) * sum(map(sum, rows)) * int(os.getenv("GAIN", "1"))
        def between(): next(changes, lambda: os.environ.update(GAIN="2"))()
        os.environ.pop("GAIN", None)
        """,
    ),
    "lists that are only appended to": (
        1,
        """
        losses, recent, logs = [], collections.deque(maxlen=3), {"loss": [], "epoch": 0}
        class Trainer:
            history = []
            def step(self, x):
                losses.append(x.sum())
                recent.append(x * 2)
                logs["loss"].extend([x, 1])
                self.history.append({"x": x + 1})
        step = Trainer().step
        def between(): logs["epoch"] += 1
        def seen(): return losses, list(recent), logs, Trainer.history
        """,
    ),
    "lists that are picked from a dict, or named anew": (
        2,
        """
        logs, others, kept, config = collections.defaultdict(list), {}, [], {"gain": 2, "epoch": 0}
        def step(x):
            for name, value in {"a": x, "b": x * config.get("gain", 1)}.items():
                logs[name].append(value)
            others.setdefault("x", []).append(x)
            alias = kept
            alias.append(x + 1)
        def between(): config["epoch"] += 1
        def seen(): return dict(logs), others, kept
        """,
    ),
    "lists that are read under another name": (
        CALLS,
        """
        first, second, third, ns = [], [], {"a": []}, types.SimpleNamespace()
        def gain(held):
            try:
                return held.gain
            except AttributeError:
                return 1
        def step(x, key="a"):
            alias = first
            alias.append(1)
            third[key].append(1)
            return x * len(alias) * gain(ns), len(other := second), other.append(1), len(third[key])
        def between(): ns.gain = 3
        """,
    ),
    "a list that is read too": (
        CALLS,
        """
        past = []
        def step(x):
            past.append(x)
            return tt.stack(past).sum() / len(past)
        """,
    ),
    "counters that the function advances": (
        1,
        """
        calls, stats = 0, {"steps": 0}
        class Net(nn.Module):
            made = 0
            def __init__(self): self.seen, self.layer = 0, nn.Linear(2, 1)
            def __call__(self, x):
                global calls
                calls += 1
                stats["steps"] -= 2
                self.seen += 3
                Net.made += 4
                return self.layer(x) + sum(p.sum() for p in self.parameters())
        step = Net()
        def seen(): return calls, stats, step.seen, Net.made
        """,
    ),
    "a counter that is read too": (
        CALLS,
        """
        calls = 0
        def step(x):
            global calls
            calls += 1
            return x * calls
        """,
    ),
    "counters that no line that runs reads": (
        1,
        """
        epoch, verbose, data = 0, False, np.zeros((3, 2))
        options = types.SimpleNamespace(gain=2, epoch=0)
        @dataclasses.dataclass
        class Stats: count: int = 4
        class Trainer:
            def __init__(self): self.count, self.stats, self.rng = 0, Stats(), random.Random()
            def step(self, x):
                if verbose:
                    print(epoch, time.time(), self.rng.random())
                return x * self.stats.count * options.gain / len(data) / data.shape[1]
        trainer = Trainer()
        step = trainer.step
        def between():
            global epoch
            epoch += 1
            trainer.count += 1
            options.epoch += 1
            data[0] += 1
        """,
    ),
    "caches": (
        3,
        """
        tables = {}
        @functools.lru_cache
        def mask(size): return tt.arange(size, tt.f32)
        class Table:
            @functools.cached_property
            def values(self): return tt.full((2,), 3.0)
        table = Table()
        def step(x):
            if x.size not in tables:
                tables[x.size] = tt.ones((2,)) * 2
            with contextlib.nullcontext():
                return x * mask(x.size) * tables[x.size] * table.values
        def seen(): return mask(2), tables, table.values
        """,
    ),
    "a frozen dataclass that sets itself": (
        1,
        """
        @dataclasses.dataclass(frozen=True)
        class State: h: object
        state = State(tt.zeros((2,)))
        def step(x): object.__setattr__(state, "h", state.h + x)
        def seen(): return state.h
        """,
    ),
    "arrays that the function makes": (
        1,
        """
        def step(x):
            total = tt.from_numpy(np.zeros(2, "f4"))
            total.write(total + x)
            return total
        """,
    ),
}


@pytest.mark.parametrize(("traces", "script"), FOLLOWED.values(), ids=FOLLOWED)
def test_a_script_does_the_same_compiled(traces, script, monkeypatch):
    monkeypatch.setenv("GAIN", "1")  # So that it is put back.
    (expected, _), (found, step) = run(script, lambda step: step), run(script, tt.jit)
    assert found == expected
    assert step.traces <= traces


UNFOLLOWED = {
    "random.random": ("", "random.random()"),
    "`random`": ("pick = np.random.default_rng", "pick().integers(1) + 1"),
    "np.random.beta": ("", "np.random.beta(2, 2)"),
    "rng, a Generator": ("rng = np.random.default_rng(0)", "rng.random()"),
    "rates, a count": ("rates = itertools.count()", "next(rates)"),
    "rates, a generator": ("rates = (at / 2 for at in range(9))", "next(rates)"),
    "upcoming, a count": ("upcoming = itertools.count().__next__", "upcoming()"),
    "view, a memoryview": ("view = memoryview(bytearray(b'a'))", "view[0]"),
    "a file": ("import pathlib; path = pathlib.Path(os.devnull)", "len(path.read_bytes())"),
    "time.time": ("", "(time.time() > 0)"),
    "gain, a ContextVar": (
        "gain = contextvars.ContextVar('gain', default=1); between = lambda: gain.set(gain.get() + 1)",
        "gain.get()",
    ),
    "gain, a c_double": (
        "gain = multiprocessing.RawValue('d'); between = lambda: setattr(gain, 'value', gain.value + 1)",
        "gain.value",
    ),
    "counts, an array that it changes": ("counts = np.zeros(1)", "np.add(counts, 1, out=counts).item()"),
    "ThreadPoolExecutor": ("", "concurrent.futures.ThreadPoolExecutor(1).submit(x.sum).result()"),
}


@pytest.mark.parametrize("name", UNFOLLOWED)
def test_what_cannot_be_followed_runs_op_by_op(name):
    script = "{}\nsums = []\ndef step(x):\n    sums.append(x.sum())\n    return x * {}"
    script = script.format(*UNFOLLOWED[name]) + "\nseen = lambda: sums"
    with pytest.warns(RuntimeWarning, match=f"jit: step uses .*{name}.*runs op by op") as caught:
        found, _ = run(script, tt.jit)
    assert (found, len(caught)) == (run(script, lambda step: step)[0], 1)


def test_a_number_that_never_settles_stops_costing_traces():
    step = tt.jit(lambda x: x * beta)
    with pytest.warns(RuntimeWarning, match="beta was 8, and is now 9"):
        for beta in range(50):
            assert step(tt.ones(())).item() == beta
    assert step.traces == 10
    assert ([step(tt.ones(())).item() for _ in range(3)], step.traces) == ([49] * 3, 11)


def test_a_tool_that_traces_lines_goes_on_hearing_them():
    lines = []

    def tool(frame, event, _):
        lines.extend([frame.f_lineno] if event == "line" and frame.f_code.co_name == "step" else [])
        return tool

    before, script = sys.gettrace(), FOLLOWED["variables that the function rebinds"][1]
    sys.settrace(tool)
    try:
        found, _ = run(script, tt.jit)
        assert sys.gettrace() is tool
    finally:
        sys.settrace(before)
    assert (found, lines) == (run(script, lambda step: step)[0], [8, 9])


def test_another_thread_s_changes_are_not_the_function_s():
    class Trainer:
        loaded = 0

    trainer, has_begun, has_loaded = Trainer(), threading.Lock(), threading.Lock()
    trainer.gain = 2

    def load():
        with has_begun:
            trainer.loaded += 1
            has_loaded.release()

    @tt.jit
    def step(x):
        y = x * trainer.gain
        has_begun.release()
        has_loaded.acquire()
        return y

    has_begun.acquire(), has_loaded.acquire()
    (thread := threading.Thread(target=load)).start()
    step(tt.ones(()))
    thread.join()
    trainer.loaded += 1
    assert (step(tt.ones(())).item(), trainer.loaded) == (2, 2)
    assert "__getattribute__" not in vars(Trainer)


def test_a_module_that_is_an_argument_is_keyed_by_its_structure():
    def make():
        return nn.Input((2,)).then(nn.Linear(2, 3)).then(nn.Tanh()).then(nn.Linear(3, 1))

    def descend(model, x):
        loss, grads = tt.value_and_grad(lambda model: model(x).square().sum())(model)
        return tt.tree_map(lambda p, g: p - 0.1 * g, model, grads), loss

    step, x = tt.jit(descend), tt.ones((2,))
    for _ in range(2):
        model = other = make()
        for _ in range(3):
            (model, loss), (other, expected) = step(model, x), descend(other, x)
            assert loss.item() == pytest.approx(expected.item())
        assert list(model.state_dict()) == list(other.state_dict())
        optim.SGD(model.parameters()).step(model(x).sum().backward())
    assert step.traces == 1
    assert step(model.freeze(), x)[1].item() == pytest.approx(model(x).square().item())


def test_gradients_reach_the_parameters_of_each_module_that_is_passed():
    forward, train = tt.jit(lambda m, x: m(x).sum()), tt.jit(lambda m, opt, x: opt.step(m(x).sum().backward()))
    x = tt.tensor([1.0, 2.0])
    for layer in (nn.Linear(2, 1), nn.Linear(2, 1)):
        assert forward(layer, x).backward()[layer.weight].tolist() == [[1, 2]]
        optimizer, before = optim.SGD(layer.parameters(), lr=1.0), layer.bias.item()
        for _ in range(2):
            train(layer, optimizer, x)
        assert layer.bias.item() == pytest.approx(before - 2)
    assert (forward.traces, train.traces) == (1, 2)


def test_gradients_that_are_passed_are_looked_up_for_each_call_s_tensor():
    a, b = tt.ones(()), tt.ones(())
    grads, pick = (a.trace() * 2 + b.trace() * 3).backward(), tt.jit(lambda x, grads: grads[x] + 0)
    assert [pick(x, grads).item() for x in (a, b, a)] == [2, 3, 2]


@pytest.mark.parametrize("pure", [False, True])
def test_a_user_s_op_is_merged_with_its_twin_only_if_it_is_pure(pure):
    rule(name := f"test.ticket_{pure}")(lambda op, x: x)
    tickets = itertools.count(1)
    scaled = Op(name, lambda xp, x: x * next(tickets), lambda g, x: (g,), pure=pure)
    with tt.use_kernels("auto"):
        assert tt.jit(lambda x: scaled(x) - scaled(x))(tt.ones(())).item() == (0 if pure else -1)
        if not pure:  # Nor does a backward pass run it again.
            x = tt.ones(())
            square = tt.jit(lambda x: scaled(x).square())(x.trace())
            assert square.backward()[x].item() == 2 * square.item() ** 0.5


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
@pytest.mark.parametrize("wrap", [tt.jit, tt.jit(dynamic=True), tt.checked])
def test_a_name_that_only_a_type_checker_imports(wrap):
    scope = {"tt": tt, "dataclasses": dataclasses, "__name__": __name__}
    exec("def f(x: tt.Tensor, batch: Batch, path: list[Path] | None = None) -> Result: return x + 1", scope)
    exec("@tt.checked\n@dataclasses.dataclass\nclass Record:\n x: tt.Tensor\n path: Path", scope)
    assert wrap(scope["f"])(tt.ones(()), scope["Record"](tt.ones(()), None)).item() == 2


USED_BY_SCRIPTS = collections, concurrent, contextlib, contextvars, functools, multiprocessing, os, time
