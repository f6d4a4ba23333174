"""Programs give the same numbers after `typedtensor port`, with no edit. The scripts are model-written."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, torchlike

torch = pytest.importorskip("torch")
port = pytest.importorskip("typedtensor.porting.source").port

SCRIPTS = Path(__file__).parent / "scripts"
LAYERS = {name: getattr(nn, name) for name in ("Linear", "Conv2d", "ConvTranspose2d", "Embedding", "LSTM", "GRU")}
LAYERS["MultiheadAttention"] = nn.MultiHeadAttention
LAYERS |= {name: getattr(torchlike, name) for name in ("RNN", "Transformer", "TransformerDecoderLayer")}


def after_making(monkeypatch, classes, act):
    """Call `act` on each new layer that is not a part of another."""
    open_calls = []

    def watch(cls, make):
        def made(self, *arguments, **named):
            open_calls.append(self)
            make(self, *arguments, **named)
            open_calls.pop()
            if not open_calls:
                act(self)

        monkeypatch.setattr(cls, "__init__", made)

    for cls in classes:
        watch(cls, cls.__init__)


@pytest.fixture
def both(monkeypatch, capsys, tmp_path):
    """What a program prints before and after the port. Our layers start from the weights that PyTorch's drew."""
    states = []
    monkeypatch.chdir(tmp_path)

    def keep(layer):
        states.append({name: tt.tensor(each.numpy()) for name, each in layer.state_dict().items()})

    after_making(monkeypatch, [getattr(torch.nn, name) for name in LAYERS], keep)
    after_making(monkeypatch, LAYERS.values(), lambda layer: layer.load_state_dict(states.pop(0)))

    def printed(source):
        exec(compile(source, "program", "exec"), {"__name__": "__main__"})
        return np.array(capsys.readouterr().out.split(), float)

    def run(source):
        ported = port(source.encode())
        assert ported.marks == []
        assert not re.search(rb"(import|from) torch\b", ported.source)
        assert port(ported.source).source == ported.source
        torch.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            theirs = printed(source)
        return printed(ported.source), theirs

    return run


@pytest.mark.parametrize("name", ["mlp", "cnn", "gpt", "vae", "tagger", "gan"])
def test_a_training_script_prints_the_same_losses(name, both):
    ours, theirs = both((SCRIPTS / f"{name}.py.txt").read_text())
    assert len(theirs) > 15
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-5)


GIVEN = """
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
rng = np.random.default_rng(0)
x = torch.tensor(rng.normal(size=(2, 3, 4)), dtype=torch.float)
y = torch.tensor(rng.normal(size=(2, 3, 4)), dtype=torch.float)
image = torch.tensor(rng.normal(size=(2, 4, 6, 6)), dtype=torch.float) * 3
i = torch.tensor(rng.integers(0, 2, (2, 3, 4)), dtype=torch.long)
labels = torch.tensor(rng.integers(0, 4, (2, 6, 6)), dtype=torch.long)
rows = torch.tensor([1, 0, 1])
{}
for each in r if isinstance(r, (tuple, list)) else [r]:
    each = np.array(each.tolist() if hasattr(each, "tolist") else each, float)
    print(each.ndim, *each.shape, *each.flatten())
"""
CASES = [line for line in (SCRIPTS / "spellings.txt").read_text().splitlines() if line]


@pytest.mark.parametrize("case", CASES)
def test_a_spelling_means_the_same(case, both):
    ours, theirs = both(GIVEN.format(case.replace(" ;; ", "\n") if "r = " in case else f"r = {case}"))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_loader_converts_the_items_of_a_dataset_of_pytorchs():
    dataset = torch.utils.data.TensorDataset(torch.arange(6.0).view(3, 2), torch.arange(3))
    rows, labels = next(iter(torchlike.DataLoader(dataset, 2)))
    assert isinstance(rows, tt.Tensor)
    assert (rows.tolist(), labels.tolist()) == ([[0, 1], [2, 3]], [0, 1])
