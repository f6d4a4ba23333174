"""Random programs of writes, views and changes to Python state leave the same behind, compiled and eager."""

import collections
import dataclasses
import os

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor import nn
from typedtensor.core.state.tree import flatten, never

SIDE = 4


@dataclasses.dataclass
class Carry:
    h: tt.Tensor
    count: int = 0


class World(nn.Module):
    """Square tensors of one size, held in each way that a program may hold them."""

    def __init__(self, make):
        self.buffer, self.weight, self.plain = nn.buffer(make()), nn.parameter(make()), make()
        self.carry, self.window = Carry(make()), collections.deque([make()], 2)
        self.named = {"h": make()}
        type(self).shared = make()
        type(self).read, type(self).rebind = map(staticmethod, variables(make()))


# A global tensor, a global number and a global list, which each story starts afresh.
held, gain, log = None, 1, []


def variables(first):
    """The ways to read and to rebind a closure's variable."""

    def rebind(value):
        nonlocal first
        first = value

    return (lambda: first), rebind


def rebind_global(value):
    global held
    held = value


# Each gives a tensor. `state` is an argument, `world` a module, and `values` what the program has made so far.
PLACES = [
    lambda world, state, values: values[-1],
    lambda world, state, values: values[-2],
    lambda world, state, values: values[0],
    lambda world, state, values: state["h"],
    lambda world, state, values: state["list"][-1],
    lambda world, state, values: world.buffer,
    lambda world, state, values: world.plain,
    lambda world, state, values: world.carry.h,
    lambda world, state, values: world.window[0],
    lambda world, state, values: world.named["h"],
    lambda world, state, values: held,
    lambda world, state, values: world.read(),
    lambda world, state, values: World.shared,
]

# Each gives a view, which may be written to.
VIEWS = [
    lambda x: x,
    lambda x: x.transpose(0, 1),
    lambda x: x[::-1],
    lambda x: x[:, ::-1].transpose(0, 1)[None][0],
    lambda x: x.reshape((2, 2, SIDE)).transpose(0, 1).transpose(0, 1).reshape((SIDE, SIDE)),
    lambda x: x.detach(),
    lambda x: x.flatten().reshape((SIDE, SIDE)),
]
PARTS = [
    lambda x: x,
    lambda x: x[1],
    lambda x: x[:, 2],
    lambda x: x[1:3, ::2],
    lambda x: x[2][1:],
    lambda x: x[1:].transpose(0, 1)[0],
    lambda x: x.reshape((2, 2, SIDE))[1, 0],
    lambda x: x[3, 3],
    lambda x: x.flatten()[3:9],
    lambda x: x[1:3].reshape((SIDE, 2)),
]


def keep(holder, key, value):
    holder[key] = value


def count(world, x):
    world.carry.count = (world.carry.count + 1) % 3
    return x + world.carry.count


# Each takes the world, the argument, two tensors, a way to take a part, and a position. It may give a new value.
STEPS = [
    lambda world, state, x, y, part, at: (x * 0.5 + y).sin(),
    lambda world, state, x, y, part, at: (x @ y / SIDE).tanh(),
    lambda world, state, x, y, part, at: x.clone(),
    lambda world, state, x, y, part, at: x,
    lambda world, state, x, y, part, at: tt.zeros_like(x),
    lambda world, state, x, y, part, at: x + part(y).mean(),
    lambda world, state, x, y, part, at: tt.concat((x.narrow(0, at, 2), y[2:])),
    lambda world, state, x, y, part, at: part(x).write(part(y)),
    lambda world, state, x, y, part, at: part(x).write(part(x) * 0.5 + part(y).cos()),
    lambda world, state, x, y, part, at: part(x).clear(),
    lambda world, state, x, y, part, at: x.write_at(1, at, y[:, :2]),
    lambda world, state, x, y, part, at: x[1:].write_at(0, at, y[:1] + 1),
    lambda world, state, x, y, part, at: x.copy_slice_to(slice(0, 3), y, slice(1, 4)),
    lambda world, state, x, y, part, at: keep(state, "h", x),
    lambda world, state, x, y, part, at: state["list"].append(x) or state["list"].pop(0),
    lambda world, state, x, y, part, at: keep(world.named, "h", x),
    lambda world, state, x, y, part, at: setattr(world, "plain", x),
    lambda world, state, x, y, part, at: setattr(world, "later", part(x)),
    lambda world, state, x, y, part, at: setattr(world.carry, "h", x),
    lambda world, state, x, y, part, at: setattr(world, "carry", Carry(x, world.carry.count)),
    lambda world, state, x, y, part, at: world.window.append(x),
    lambda world, state, x, y, part, at: count(world, x),
    lambda world, state, x, y, part, at: rebind_global(x),
    lambda world, state, x, y, part, at: world.rebind(x),
    lambda world, state, x, y, part, at: setattr(World, "shared", x),
    lambda world, state, x, y, part, at: log.append(part(x)),
    lambda world, state, x, y, part, at: x * gain,
]


def choices(options):
    return st.integers(0, len(options) - 1)


steps = st.tuples(choices(STEPS), choices(PLACES), choices(VIEWS), choices(PLACES), choices(VIEWS), choices(PARTS))
# What each call is given: a new tensor or one of the places, and a position. Then what is rebound after it.
call = st.tuples(st.none() | st.integers(3, len(PLACES) - 1), st.integers(0, 2), st.integers(0, 4))
calls = st.lists(call, min_size=3, max_size=4)


def taken_apart(value):
    """A copy with no tensors, and the values that those had."""
    tensors, structure = flatten(value, ties=never)
    return structure.unflatten([None] * len(tensors)), [np.array(x.tolist()) for x in tensors]


def story(wrap, program, arguments, device):
    """All that can be seen after each call."""
    global held, gain, log
    numbers = np.random.default_rng(0)

    def make():
        return tt.tensor(numbers.normal(size=(SIDE, SIDE)), device=device)

    world, state = World(make), {"h": make(), "list": [make()]}
    held, gain, log = make(), 1, []

    @wrap
    def function(state, x, at):
        values = [x, x * 2]
        for step, first, first_view, second, second_view, part in program:
            a, b = (
                VIEWS[view](PLACES[place](world, state, values))
                for place, view in ((first, first_view), (second, second_view))
            )
            try:
                made = STEPS[step](world, state, a, b, PARTS[part], at)
            except ValueError as error:  # Both refuse a write through a reshape that copied, or neither does.
                assert "had to copy" in str(error)
                made = a - 1
            values += [] if made is None else [made]
        return values[-2:], (values[-1].clone() * world.weight).sum()

    for place, at, rebound in arguments:
        x = make() if place is None else PLACES[place](world, state, [])
        values, loss = function(state, x, tt.tensor(at, device=device))
        yield taken_apart((values, loss.backward()[world.weight], x, state, vars(world)))
        yield taken_apart((held, world.read(), World.shared, log))
        if rebound == 1:
            held, gain = make(), gain + 1
        elif rebound == 2:
            world.rebind(values[-1])
        elif rebound == 3:
            World.shared, log = held, []


@settings(max_examples=int(os.environ.get("JIT_EXAMPLES", "40")))
@given(program=st.lists(steps, min_size=1, max_size=8), arguments=calls)
def test_compiled_leaves_what_eager_leaves(device, program, arguments):
    with tt.use_kernels("numpy"):
        expected = list(story(lambda function: function, program, arguments, device))
    for (structure, arrays), (wanted, wanted_arrays) in zip(
        story(tt.jit, program, arguments, device), expected, strict=True
    ):
        assert structure == wanted
        for array, other in zip(arrays, wanted_arrays, strict=True):
            np.testing.assert_allclose(array, other, rtol=1e-9, atol=1e-9)
