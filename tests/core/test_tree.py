import dataclasses
from collections import OrderedDict, deque, namedtuple

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.core.state.tree import MISSING, dotted, flatten, is_owned, lookup, never, spelt

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: object
    name: str = "train"


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def test_every_kind_of_node_is_rebuilt_around_new_leaves():
    a, b, c, d, e = (tt.zeros((n,)) for n in range(5))
    value = {"pair": Pair(a, 1.5), "batch": Batch(b), "rest": [Plain(t=c), OrderedDict(k=d), deque([e], maxlen=2)]}
    flat = flatten(value)
    assert list(map(spelt, flat.paths)) == [
        *("['pair'][0]", "['batch'].x", "['rest'][0].t", "['rest'][1]['k']", "['rest'][2][0]")
    ]
    assert [lookup(value, path).size for path in flat.paths] == [0, 1, 2, 3, 4]
    assert lookup(value, ("pair", 2, 0)) is MISSING
    new = flat.structure.unflatten("abcde")
    assert (new["pair"].left, new["pair"].right, new["batch"]) == ("a", 1.5, Batch("b"))
    assert (new["rest"][0].t, new["rest"][1], new["rest"][2].maxlen) == ("c", OrderedDict(k="d"), 2)
    with pytest.raises(ValueError, match="has 5 leaves, got 1"):
        flat.structure.unflatten("a")


def test_a_rebuilt_module_is_whole_and_keeps_its_ties():
    model = nn.Module()
    model.first, model.last, model.drop = nn.Linear(2, 2), nn.Linear(2, 2), nn.Dropout()
    model.last.weight, model.again = model.first.weight, model.first
    flat = flatten(model, is_owned)
    assert list(map(dotted, flat.paths)) == ["first.weight", "first.bias", "last.bias"]
    new = flat.structure.unflatten([nn.parameter(each * 2) for each in flat.leaves])
    assert new.last.weight is new.first.weight and new.again is new.first and new.drop is not model.drop
    assert list(new.state_dict()) == list(model.state_dict())
    assert new.first(tt.ones((2,))).tolist() == (model.first(tt.ones((2,))) * 2).tolist()
    assert flatten(new, is_owned).structure == flat.structure
    assert len(flatten(model, is_owned, ties=never).leaves) == 6


def test_cycles_are_kept_and_objects_without_leaves_are_not_copied():
    settings = Plain(sizes=[1, 2])
    value = Plain(settings=settings, sizes=settings.sizes, t=tt.ones(()))
    value.children = [Plain(parent=value)]
    for ties in (never, lambda _: True):
        new = flatten(value, ties=ties).structure.unflatten([7])
        assert new.children[0].parent is new and new.settings is settings and (new.t, new.sizes) == (7, [1, 2])


def test_structures_differ_by_all_but_their_leaves():
    x, y, array = tt.ones((2,)), tt.zeros((3,)), np.ones(2)
    others = [1, 1.0, True, 0.0, -0.0, float("nan"), array, np.ones(2), x, y, {x: 1}, {y: 1}, (), [], len]
    structures = [flatten([x, each]).structure for each in others]
    assert len(set(structures)) == len(others)
    assert flatten([y, float("nan")]).structure in set(structures)
    assert flatten([y, array]).structure in set(structures)


def test_a_rebuilt_compiled_module_runs_its_own_weights():
    compiled, x = tt.jit(nn.Linear(2, 1)), tt.ones((2,))
    before = compiled(x).item()
    flat = flatten(compiled, is_owned)
    new = flat.structure.unflatten([nn.parameter(-each) for each in flat.leaves])
    assert new(x).item() == pytest.approx(-before)
