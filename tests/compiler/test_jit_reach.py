"""Which state a compiled function follows: all that its code can read, however indirectly, and no more."""

import argparse
import array
import dataclasses
import operator
import threading
import types
import weakref
from copy import copy as duplicate

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn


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


def setting(target):
    return lambda value: setattr(target, "gain", value)


def gain_of(held):
    return held.gain


def ways_to_hold():
    """What a module holds, how it reads a number from that, and how the number is changed."""
    box, table, numbers = Box(), {"gain": 1.0}, array.array("d", [1.0])
    kind, child = type("Settings", (), {"gain": 1.0}), type("Child", (Box,), {})
    module, local = types.ModuleType("settings"), threading.local()
    box.gain = module.gain = local.gain = 1.0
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
