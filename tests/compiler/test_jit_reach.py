"""Which state a compiled function follows: all that its code can read, however indirectly, and no more."""

import argparse
import array
import dataclasses
import enum
import operator
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import copy as duplicate

import numpy as np
import pytest
import scipy.special

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.compiler.capture.reach import Reach


@pytest.fixture(autouse=True)
def array_kernels():
    with tt.use_kernels("numpy"):
        yield


class Box:
    gain = 1.0


class Scaled(nn.Module):
    def __init__(self, held, read):
        self.held, self.read = held, read

    def __call__(self, x):
        return x * self.read(self.held)


ONE = types.SimpleNamespace(gain=1.0)


def setting(target):
    return lambda value: setattr(target, "gain", value)


def gain_of(held):
    return held.gain


def ways_to_hold():
    """What a module holds, how it reads a number from that, and how the number is changed."""
    box, table, numbers = Box(), {"gain": 1.0}, array.array("d", [1.0])
    kind, child = type("Settings", (), {"gain": 1.0}), type("Child", (Box,), {})
    module, local = types.ModuleType("settings"), threading.local()
    space, function, meta = types.SimpleNamespace(), lambda gain=1.0: gain, type("Meta", (type,), {"gain": 1.0})
    member = enum.Enum("Mode", "first").first
    member.gain = box.gain = module.gain = local.gain = space.gain = function.gain = 1.0
    getter = operator.attrgetter("gain")

    def matched(held):
        match held:
            case object(gain=gain):
                return gain

    return {
        "class": (kind, gain_of, setting(kind)),
        "inherited": (child(), gain_of, setting(child)),
        "python module": (module, gain_of, setting(module)),
        "thread local": (local, gain_of, setting(local)),
        "set": ({box}, lambda held: sum(map(gain_of, held)), setting(box)),
        "key": ({box: 0}, lambda held: sum(map(gain_of, held)), setting(box)),
        "weak": (weakref.ref(box), lambda held: held().gain, setting(box)),
        "getter": (box, operator.attrgetter("gain"), setting(box)),
        "literal getattr": (box, lambda held: getattr(held, "gain", 0.0), setting(box)),
        "computed getattr": (box, lambda held, end="in": getattr(held, "ga" + end), setting(box)),
        "formatted": (space, lambda held: float(f"{held}"[15:-1]), setting(space)),
        "repr": (space, lambda held: float(repr([held])[16:-2]), setting(space)),
        "compared": (space, lambda held: 1.0 if held == ONE else 3.0, setting(space)),
        "namespace's getter": (space, lambda held: getter(held), setting(space)),
        "class's getter": (kind, lambda held: getter(held), setting(kind)),
        "namespace's dict": (None, lambda _: space.__dict__["gain"], setting(space)),
        "member": (member, gain_of, setting(member)),
        "pattern": (space, matched, setting(space)),
        "past the hook": (box, lambda held: object.__getattribute__(held, "gain"), setting(box)),
        "metaclass": (meta("Settings", (), {}), gain_of, setting(meta)),
        "function's attribute": (function, gain_of, setting(function)),
        "default": (function, operator.call, lambda value: setattr(function, "__defaults__", (value,))),
        "slot's method": (table.__len__, lambda held: held() * 2 - 1, lambda value: table.update(more=value)),
        "array of objects": (np.array([box]), lambda held: held[0].gain, setting(box)),
        "built-in method": (table.get, lambda held: held("gain"), lambda value: table.update(gain=value)),
        "view": (table.values(), sum, lambda value: table.update(gain=value)),
        "array": (numbers, sum, lambda value: numbers.__setitem__(0, value)),
    }


@pytest.mark.parametrize("way", ways_to_hold())
def test_a_change_is_seen_however_the_module_holds_it(way):
    held, read, change = ways_to_hold()[way]
    model = tt.jit(Scaled(held, read))
    assert model(tt.tensor(2.0)).item() == 2.0
    change(3.0)
    assert model(tt.tensor(2.0)).item() == 6.0


def test_a_dict_may_be_keyed_by_tensors():
    model = Scaled({}, lambda held: sum(key * value for key, value in held.items()))
    compiled = tt.jit(model)
    for value in (1.0, 2.0):
        model.held = {tt.full((2,), value): 5.0}
        assert compiled(tt.ones((2,))).tolist() == [5 * value] * 2


@dataclasses.dataclass
class Progress:
    gain: float = 2.0
    epoch: int = 0


@pytest.mark.parametrize("kind", [Progress, argparse.Namespace, types.SimpleNamespace])
def test_fields_that_the_code_never_names_change_freely(kind):
    held = kind(gain=2.0, epoch=0)
    step = tt.jit(lambda x, held: x * getattr(held, "gain", 1.0))
    for held.epoch in range(3):
        assert step(tt.tensor(1.0), held).item() == 2.0
    assert step.traces == 1


FIRST = Progress()


@pytest.mark.parametrize("look", [duplicate, lambda held: dataclasses.replace(held), lambda held: held == FIRST])
def test_code_that_copies_or_compares_a_dataclass_sees_every_field(look):
    step = tt.jit(lambda held: look(held))
    for epoch in range(3):
        assert step(Progress(epoch=epoch)) == look(Progress(epoch=epoch))


def test_an_equal_numpy_scalar_needs_no_new_trace():
    model = Scaled(None, lambda held: float(held))
    compiled = tt.jit(model)
    for value in (2, 2, 3):
        model.held = np.float64(value)
        assert compiled(tt.tensor(1.0)).item() == value
    assert compiled.traces == 2


def test_a_namespace_that_is_only_asked_for_fields_may_count_beside_a_comparison():
    @tt.jit
    def step(x, state):
        state.steps += 1
        return x if x.shape == state.shape else -x

    state = types.SimpleNamespace(shape=(), steps=0)
    for _ in range(3):
        step(tt.ones(()), state)
    assert (state.steps, step.traces) == (3, 1)


INSTALLED = """
class Config:
    gain = 1.0
gain, table, config, calls = 1.0, {"gain": 1.0}, Config(), 0
config.scale = 1.0
def read(): return gain * table["gain"]
def current(): return config
def gain_of(held): return held.gain
def counted():
    global calls
    calls += 1
    return 1.0
"""


@pytest.mark.parametrize(
    ("read", "change"),
    [
        ("package.gain", "package.gain = 3.0"),
        ("package.read()", "package.gain = 3.0"),
        ("package.read()", "package.table['gain'] = 3.0"),
        ("package.current().scale", "package.config.scale = 3.0"),
        ("package.Config.gain", "package.Config.gain = 3.0"),
        ("package.gain_of(kind)", "kind.gain = 3.0"),
        ("held.gain * package.read()", "held.gain = 3.0"),
        ("package.gain_of(space) * package.counted()", "space.gain = 3.0"),
    ],
)
def test_an_installed_package_s_settings_are_followed(read, change, monkeypatch):
    package = types.ModuleType("installed_settings")
    package.__file__ = "site-packages/installed_settings.py"
    monkeypatch.setitem(sys.modules, package.__name__, package)
    exec(INSTALLED, vars(package))
    scope = {"__name__": __name__, "package": package, "space": types.SimpleNamespace(gain=1.0)}
    counting = type("Counting", (Box,), {"made": 0})
    scope |= {"kind": type("Settings", (), {"gain": 1.0}), "held": counting()}
    step = tt.jit(eval(f"lambda x: x * {read}", scope))
    for counting.made in range(2):
        assert step(tt.ones(())).item() == 1
    exec(change, scope)
    assert (step(tt.ones(())).item(), step.traces) == (3, 2)


def test_a_package_that_calls_compiled_code_is_traced_once():
    step = tt.jit(lambda x: x * float(scipy.special.comb(4, 2)))
    assert ([step(tt.ones(())).item() for _ in range(2)], step.traces) == ([6, 6], 1)


def test_threads_that_trace_at_once_lose_no_changes():
    results, barrier = [], threading.Barrier(2)

    @tt.jit
    def step(x):
        results.append(x * 2)
        time.sleep(0.01)

    def work(first):
        barrier.wait()
        for size in (first, first, first + 1):
            step(tt.ones((size,)))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (1, 3)))
    assert sorted(each.tolist() for each in results) == [[2] * size for size in (1, 1, 2, 3, 3, 4)]


def test_tracing_an_optimiser_takes_work_in_proportion_to_its_parameters(monkeypatch):
    uses, use = [], Reach.use
    monkeypatch.setattr(Reach, "use", lambda *arguments: uses.append(None) or use(*arguments))

    def uses_for(count):
        model = nn.Sequential(*[nn.Linear(2, 2) for _ in range(count)])
        optimizer = optim.AdamW(model.parameters(), lr=0.1)
        uses.clear()
        tt.jit(lambda x: optimizer.step(model(x).sum().backward()))(tt.ones((1, 2)))
        return len(uses)

    assert 0 < uses_for(40) < 5 * uses_for(10)
