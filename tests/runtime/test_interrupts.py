"""Ctrl-C, arriving at any point of a write that is all or nothing, leaves it whole or not begun."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import typedtensor as tt
from typedtensor import nn, optim


@pytest.fixture(autouse=True)
def _usual_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def interrupted(action, after):
    """Run `action`, with Ctrl-C at the start of its nth call. False if it makes fewer."""
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        calls += 1
        if calls == after:
            signal.raise_signal(signal.SIGINT)

    sys.settrace(count)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    assert calls < after, "the interrupt was swallowed"
    return False


def values(*holders):
    return [(each.dtype, each.device, each.tolist()) for holder in holders for each in holder.state_dict().values()]


def doubled(holder):
    return {name: 2 * each + 1 for name, each in holder.state_dict().items()}


ACTIONS = {
    "step": lambda model, optimizer: (optimizer.step, {each: tt.ones_like(each) for each in model.parameters()}),
    "load the model": lambda model, optimizer: (model.load_state_dict, doubled(model)),
    "load the optimiser": lambda model, optimizer: (optimizer.load_state_dict, doubled(optimizer)),
    "astype": lambda model, optimizer: (model.astype, tt.f64),
    "update_weights": lambda model, optimizer: (model.update_weights, doubled(model)),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_whole_or_not_begun(name):
    def attempt(after):
        tt.seed(0)
        model = nn.Linear(2, 2)
        optimizer = optim.Adam(model.parameters())
        method, argument = ACTIONS[name](model, optimizer)
        before = values(model, optimizer), optimizer.lr
        stopped = interrupted(lambda: method(argument), after)
        return stopped, before, (values(model, optimizer), optimizer.lr)

    _, untouched, whole = attempt(10**9)
    seen = []
    for after in range(1, 10**9, 11):
        stopped, _, outcome = attempt(after)
        if not stopped:
            break
        seen.append(outcome)
    assert untouched != whole and whole in seen
    assert all(outcome in (untouched, whole) for outcome in seen)


def test_a_step_runs_on_another_thread():
    weight = nn.parameter(tt.zeros(()))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(optim.SGD([weight], lr=1).step, {weight: tt.ones(())}).result()
    assert weight.item() == -1
