"""The pretrained examples, exported and run in ONNX Runtime."""

import pytest
from export.onnx_runs import Exported, assert_same
from huggingface_hub import hf_hub_download

import typedtensor as tt
from examples import gpt2, minilm, resnet


def files(repository):
    return [hf_hub_download(repository, name) for name in ("config.json", "model.safetensors")]


def minilm_case():
    def batch(rows, length):
        tokens = tt.randint(30_000, (minilm.Rows(rows), minilm.Time(length)))
        return tokens, tokens > 5000

    return minilm.load(*files(minilm.MODEL)), batch(2, 8), batch(5, 19)


def resnet_case():
    return resnet.pretrained(), [tt.randn((1, 3, 224, 224))], [tt.randn((2, 3, 97, 64))]


def gpt2_case():
    model = gpt2.load(*files("distilbert/distilgpt2"))

    def logits(tokens: tt.Tensor[tt.Rank2[gpt2.B, gpt2.T], tt.i64]):
        return model(tokens, model.new_caches(tokens.shape[0]))

    return logits, [tt.randint(50_000, (1, 5))], [tt.randint(50_000, (2, 9))]


@pytest.mark.parametrize("case", [minilm_case, resnet_case, gpt2_case])
def test_an_example_matches_at_other_sizes(case, tmp_path):
    model, examples, others = case()
    with tt.no_grad():
        assert_same(Exported(tmp_path, model, *examples, dynamic=True)(*others), model(*others), 2e-3)
