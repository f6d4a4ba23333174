"""For all that an argument or a module leads to, a compiled call does what the eager call does, or says why not."""

import collections
import copy
import dataclasses
import functools
import itertools
import pickle
import threading
import types

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.compiler.capture.scopes import Scopes
from typedtensor.compiler.jit import TRACES_BEFORE_WARNING
from typedtensor.core.state.tree import flatten

pytestmark = pytest.mark.usefixtures("array_kernels")


@pytest.fixture
def array_kernels():
    """These tests are about what surrounds the graph."""
    with tt.use_kernels("numpy"):
        yield


def plain(value):
    """A copy with lists for tensors, which `==` can compare and no later call can change."""
    leaves, structure = flatten(value)
    return structure.unflatten([each.tolist() for each in leaves])


def agree(story):
    """`story` takes what to wrap its step in, and yields what it sees."""
    eager, compiled = ([plain(seen) for seen in story(wrap)] for wrap in (lambda step: step, tt.jit))
    assert eager
    assert compiled == eager


def numbers(count=4):
    return [tt.tensor(float(value)) for value in range(1, count + 1)]


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("h", "later")

    def __init__(self, h):
        self.h = h


@dataclasses.dataclass
class Fields:
    h: object


def by_key(state, x):
    state["h"] = state["h"] + x
    return state["h"]


def by_attribute(state, x):
    state.h = state.h + x
    return state.h


def by_position(state, x):
    state[-1] = state[-1] + x
    return state[-1]


HOLDERS = {
    "dict": (lambda h: {"h": h}, by_key),
    "ordered": (lambda h: collections.OrderedDict(h=h), by_key),
    "default": (lambda h: collections.defaultdict(float), by_key),
    "user dict": (lambda h: collections.UserDict(h=h), by_key),
    "own attributes": (lambda h: Attributes(h=h), by_attribute),
    "dataclass": (Fields, by_attribute),
    "plain": (lambda h: Plain(h=h), by_attribute),
    "slots": (Slotted, by_attribute),
    "namespace": (lambda h: types.SimpleNamespace(h=h), by_attribute),
    "list": (lambda h: [1, h], by_position),
    "deque": (lambda h: collections.deque([h], 2), by_position),
}


@pytest.mark.parametrize("owner", ["argument", "keyword", "module", "method", "partial", "closure"])
@pytest.mark.parametrize(("make", "advance"), HOLDERS.values(), ids=HOLDERS)
def test_a_running_total_in_any_holder(make, advance, owner):
    class Total(nn.Module):
        def __call__(self, x):
            return advance(self.nested[0], x)

    class Counter:
        def add(self, x):
            return advance(self.nested[0], x)

    state = make(tt.zeros(()))
    module, counter = Total(), Counter()
    module.nested = counter.nested = (state,)
    add = tt.jit(advance)
    step = {
        "argument": lambda x: add(state, x),
        "keyword": lambda x: add(x=x, state=state),
        "module": tt.jit(lambda x: module(x)),
        "closure": tt.jit(lambda x: advance(state, x)),
        "method": tt.jit(counter.add),
        "partial": tt.jit(functools.partial(advance, state)),
    }[owner]
    assert [step(x).item() for x in numbers(12)] == list(itertools.accumulate(range(1, 13)))
    assert advance(state, tt.zeros(())).item() == 78
    assert getattr(step, "traces", add.traces) <= 2


@pytest.mark.parametrize(("make", "advance"), HOLDERS.values(), ids=HOLDERS)
def test_fresh_arguments_and_results_keep_their_types_and_share_a_trace(make, advance):
    step = tt.jit(lambda state, x: (advance(state, x), make(x), state))
    for x in numbers():
        given = make(tt.zeros(()))
        total, made, same = step(given, x)
        assert (total.item(), type(made), same is given) == (x.item(), type(given), True)
        assert advance(made, x).item() == advance(make(x), x).item()
    assert step.traces == 1


def test_containers_grow_shrink_and_keep_their_limits():
    def story(wrap):
        @wrap
        def step(state, x):
            state["window"].append(x)
            state["seen"].add(len(state["all"]))
            state["all"].append((x * 2, {"at": len(state["all"])}))
            state.pop("once", None)
            return tt.stack(list(state["window"])).sum()

        for _ in range(2):
            state = {"window": collections.deque(maxlen=2), "all": [], "seen": set(), "once": 1}
            for x in numbers():
                yield step(state, x), state, state["window"][-1] is x

    agree(story)


def test_a_cache_with_a_counter_serves_a_second_prompt():
    class Cache(nn.Module):
        calls = 0

        def __init__(self):
            self.keys, self.position = nn.buffer(tt.zeros((4,))), 0

        def __call__(self, x):
            self.keys[self.position].write(x)
            self.position += 1
            type(self).calls += 1
            return self.keys[: self.position].sum()

    def story(wrap):
        cache = Cache()
        step = wrap(cache)
        for _ in range(3):
            cache.position = Cache.calls = 0
            yield [step(x) for x in numbers()], cache.position, Cache.calls

    agree(story)


def test_attributes_that_come_and_go():
    class Lazy(nn.Module):
        def __call__(self, x):
            if not hasattr(self, "layer"):
                self.layer = nn.Linear(1, 1)
            if hasattr(self, "previous"):
                x = x + self.previous
                del self.previous
            else:
                self.previous = x * 2
            self.mode = "called"
            return self.layer(x[None]) * getattr(self, "gain", 1)

    def story(wrap):
        tt.seed(0)
        module = Lazy()
        step = wrap(module)
        for at, x in enumerate(numbers(7)):
            module.mode = "called" if at < 4 else "idle"
            if at == 5:
                module.gain = 3
            yield step(x), module.mode, sorted(vars(module)), len(module.parameters())

    agree(story)


def test_modes_and_frozen_flags_that_the_function_sets():
    def story(wrap):
        tt.seed(0)
        net = nn.Input((2,)).then(layer := nn.Linear(2, 2)).then(nn.Dropout(0.5))
        step = wrap(lambda x: net.eval().freeze()(x))
        for at in range(4):
            if at % 2:
                net.train().unfreeze()
            yield step(tt.ones((2,))), net.training, layer.weight in layer(tt.ones((2,))).sum().backward()

    agree(story)


def test_a_step_that_puts_things_back_is_traced_once():
    maker, critic = nn.Linear(2, 2), nn.Linear(2, 1).train()
    optimizer = optim.SGD(maker.parameters())

    def train(z):
        critic.freeze().eval()
        optimizer.step(critic(maker(z)).mean().backward())
        critic.unfreeze().train()

    step = tt.jit(train)
    for _ in range(3):
        step(tt.ones((3, 2)))
    assert step.traces == 1


def test_what_the_code_never_names_may_change_freely():
    class Trainer:
        def __init__(self):
            self.model, self.history, self.step, self.source = nn.Linear(2, 1), [], 0, iter(range(99))
            self.optimizer = optim.SGD(self.model.parameters())

        @tt.jit
        def learn(self, x):
            self.optimizer.step((loss := self.model(x).square().sum()).backward())
            return loss

    trainer = Trainer()
    for _ in range(4):
        trainer.history.append(trainer.learn(tt.ones((2,))).item())
        trainer.step = next(trainer.source)
        trainer.optimizer.lr /= 2
    assert trainer.learn.traces == 1
    assert trainer.history == sorted(set(trainer.history), reverse=True)


class Scale(nn.Module):
    def __init__(self):
        self.settings, self.table = Plain(factor=2.0), np.ones(2, "f4")

    @property
    def factor(self):
        return self.settings.factor

    def __call__(self, x):
        return x * self.factor + tt.tensor(self.table).sum()


REGISTRY = {}


@functools.cache
def shared_scale():
    return Scale()


def by_helper(x):
    return REGISTRY["scale"](x)


@pytest.mark.parametrize(
    "function", [lambda x: by_helper(x), lambda x: shared_scale()(x), tt.no_grad()(by_helper), tt.jit(by_helper)]
)
def test_a_module_is_followed_however_the_function_comes_by_it(function):
    def story(wrap):
        shared_scale.cache_clear()
        scale = REGISTRY["scale"] = shared_scale()
        step = wrap(function)
        for x in numbers():
            yield step(x)
            scale.settings.factor += 1
            yield step(x)
            scale.table[0] += 1

    agree(story)


def test_an_argument_that_the_function_also_reaches_in_another_way():
    def story(wrap):
        module = nn.Module()
        module.cache, captured = {"h": tt.ones(())}, {"h": tt.ones(())}

        @wrap
        def step(first, second, x):
            by_key(first, x)
            return second["h"] + 10 * module.cache["h"] + 100 * captured["h"]

        fresh = {"h": tt.zeros(())}
        for pair in [(fresh, {"h": tt.ones(())}), (fresh, fresh), (module.cache, fresh), (fresh, captured)] * 2:
            yield step(*pair, tt.ones(())), fresh, module.cache
        yield wrap(lambda state, x: by_key(state, x) + captured["h"])(captured, tt.ones(())), captured

    agree(story)


def test_a_first_state_that_is_also_captured_stays_two_things():
    def story(wrap):
        start, module = tt.ones(()), nn.Module()
        module.h = start
        step = wrap(lambda x: by_attribute(module, x) + 100 * start)
        yield from map(step, numbers())

    agree(story)


def test_stored_tensors_share_memory_as_they_do_eagerly():
    def story(wrap):
        module, buffer = nn.Module(), tt.zeros((2, 2))

        @wrap
        def step(x):
            doubled = x * 2
            module.views = [buffer[1], x[0], x.detach(), doubled, doubled[1:]]

        for _ in range(2):
            step(x := tt.ones((2,)))
            module.views[0].write([5, 6])
            module.views[3].write([7, 8])
            x.clear()
            yield module.views, buffer

    agree(story)


def test_gradients_pass_through_state_from_call_to_call():
    def story(wrap):
        module = nn.Module()
        module.weight = nn.parameter(tt.tensor(0.5))

        @wrap
        def step(x):
            module.h = module.h * module.weight + x

        for _ in range(2):
            module.h = start = tt.ones(()).trace()
            for x in numbers():
                step(x)
            grads = module.h.backward()
            yield grads[module.weight], grads[start]

    agree(story)


def test_a_failed_call_changes_nothing():
    state, table = {"h": tt.zeros(())}, tt.ones((2,))
    step = tt.jit(lambda state, index: by_key(state, table.select(index)))
    for _ in range(2):
        with pytest.raises(IndexError):
            step(state, tt.tensor(5))
    with pytest.raises(tt.ShapeError):
        tt.jit(lambda state: by_key(state, 1) @ table)(state)
    assert state["h"].item() == 0


class Ticking(nn.Module):
    ticks = 0

    def __call__(self, x, scale=1):
        self.ticks += 1
        return x * self.ticks


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (lambda x, rate: x * rate, lambda at: (tt.ones(()), at / 2), r"rate was 4\.0, and is now 4\.5"),
        (lambda batch: batch["x"], lambda at: ({"x": tt.ones((at,))},), r"batch\['x'\] was a f32\(8\) tensor"),
        (Ticking(), lambda at: (tt.ones(()),), r"self\.ticks was 8, and is now 9"),
    ],
)
def test_tracing_again_and_again_warns_once_with_the_cause(function, arguments, cause):
    step = tt.jit(function)
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        for at in range(3 * TRACES_BEFORE_WARNING):
            step(*arguments(at))
    assert [warning.filename for warning in caught] == [__file__]


class Holder(nn.Module):
    def __init__(self):
        self.layer, self.only = nn.Linear(2, 1), tt.jit(nn.Linear(2, 1))
        self.fast = [tt.jit(self.layer), self.only, tt.jit(self.both)]

    def both(self, x):
        return self.layer(x) + self.only(x)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_runs_its_own_weights(duplicate):
    model, x = Holder(), tt.ones((2,))
    before = [each(x).item() for each in model.fast]
    twin = duplicate(model)
    assert list(twin.state_dict()) == ["layer.weight", "layer.bias", "only.weight", "only.bias"]
    twin.set_weights(twin.get_weights().scale(0))
    assert [each(x).item() for each in twin.fast] == [0, 0, 0]
    assert [each(x).item() for each in model.fast] == before


def test_a_compiled_module_is_still_that_module():
    model = nn.Input((nn.BATCH, 2)).then(nn.Linear(2, 2)).then(nn.Dropout(0.5))
    fast, x = tt.jit(model), tt.ones((3, 2))
    assert isinstance(fast, nn.Net)
    assert fast.eval() is fast
    assert (model.training, str(fast), list(fast.state_dict())) == (False, str(model), list(model.state_dict()))
    optim.SGD(fast.parameters()).step(fast(x).sum().backward())
    with tt.use_kernels("auto"), tt.profile() as report:
        assert fast.evaluate(x).numpy() == pytest.approx(model(x).numpy())
    assert report.kernels()
    fast.note = "set through it"
    assert model.note == "set through it"


def test_a_compiled_module_s_evaluate_follows_its_layers_and_keeps_their_modes():
    class Model(nn.Module):
        def __init__(self):
            self.drop, self.norm = nn.Dropout(0.5), nn.BatchNorm1d(3).eval()

        def __call__(self, x):
            return self.norm(self.drop(x))

    model, x = Model(), tt.randn((8, 3))
    fast = tt.jit(model)
    for _ in range(2):
        assert fast.evaluate(x).numpy() == pytest.approx(x.numpy(), rel=1e-4)
    assert (fast.traces, model.training, model.drop.training, model.norm.training) == (1, True, True, False)
    model.drop, model.norm = nn.Dropout(0.9), nn.BatchNorm1d(3)
    assert fast.evaluate(x).numpy() == pytest.approx(x.numpy(), rel=1e-4)
    assert (model.drop.training, model.norm.training, model.norm.num_batches_tracked.item()) == (True, True, 0)
    assert (fast(x) != fast.evaluate(x)).any()


def test_a_wrapper_around_a_compiled_module_is_evaluated_too():
    model, x = nn.Sequential(nn.Dropout(0.5), nn.Flatten()), tt.randn((2, 3, 4, 5))
    for each in (tt.vmap(tt.jit(model)), tt.jit(tt.vmap(model))) * 2:
        assert each.evaluate(x).tolist() == x.reshape((2, 3, 20)).tolist()


def test_a_compiled_evaluate_depends_only_on_what_the_call_reads():
    class Model(nn.Module):
        def __init__(self):
            self.drop, self.noise, self.losses = nn.Dropout(0.5), nn.Dropout(0.5), []

        def __call__(self, x):
            return self.drop(x), self.noise.train()(x)

    model, x = Model(), tt.ones((64,))
    fast = tt.jit(model)
    for mode in (True, False, True, False):
        model.train(mode).losses.append(x.sum())
        assert [set(y.tolist()) for y in fast.evaluate(x)] == [{1.0}, {0.0, 2.0}]
        assert {module.training for _, module in model.named_modules()} == {mode}
    assert fast.traces == 1


def test_a_compiled_evaluate_switches_a_module_that_it_is_given_only_if_that_is_its_own():
    class Model(nn.Module):
        def __init__(self):
            self.drop = nn.Dropout(0.5)

        def __call__(self, x, layer):
            return layer(x)

    model, x = Model(), tt.ones((64,))
    fast = tt.jit(model)
    for _ in range(2):
        assert set(fast.evaluate(x, nn.Dropout(0.5)).tolist()) == {0.0, 2.0}
        assert set(fast.evaluate(x, model.drop).tolist()) == {1.0}


def test_a_trace_of_evaluate_keeps_the_modes_while_another_thread_evaluates(monkeypatch):
    entered, may_leave = threading.Event(), threading.Event()

    class Model(nn.Module):
        def __init__(self):
            self.drop = nn.Dropout(0.5)

        def __call__(self, x, wait=int):
            wait()
            return self.drop(x) + 0 * self.drop.p

    def attribute(scopes, instance, name, *rest, hear=Scopes.attribute):
        if name == "p":  # In the middle of the trace.
            may_leave.set()
            other.join()
        hear(scopes, instance, name, *rest)

    monkeypatch.setattr(Scopes, "attribute", attribute)
    model, x = Model(), tt.ones((64,))
    other = threading.Thread(target=model.evaluate, args=(x, lambda: (entered.set(), may_leave.wait(30))))
    other.start()
    entered.wait(30)
    fast = tt.jit(model)
    for mode in (True, False):
        assert fast.evaluate(x).tolist() == x.tolist()
        assert (model.training, model.drop.training) == (mode, mode)
        model.eval()
