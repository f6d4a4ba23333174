"""The encoder with named axes beside the `transformers` library's version of the same checkpoint."""

import numpy as np
import pytest

import typedtensor as tt
from examples import minilm

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SENTENCES = [
    "A cat sleeps.",
    "The committee postponed its decision until the auditors had finished reading the accounts.",
    "",
    "Où est la gare ?",
]


def test_embeddings_of_a_padded_batch():
    files = [minilm.hf_hub_download(minilm.MODEL, name) for name in ("config.json", "model.safetensors")]
    tokenizer = minilm.Tokenizer.from_file(minilm.hf_hub_download(minilm.MODEL, "tokenizer.json"))
    ours, (tokens, real) = minilm.load(*files), minilm.tokenize(tokenizer, SENTENCES)
    assert not real.all().item()

    theirs = transformers.BertModel.from_pretrained(minilm.MODEL).eval()
    batch = transformers.AutoTokenizer.from_pretrained(minilm.MODEL)(SENTENCES, padding=True, return_tensors="pt")
    with torch.no_grad():
        mask = batch["attention_mask"][..., None]
        pooled = (theirs(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
    expected = torch.nn.functional.normalize(pooled).numpy()

    with tt.no_grad():
        alone = tt.concat([ours(*minilm.tokenize(tokenizer, [sentence])) for sentence in SENTENCES])
        for vectors in (ours(tokens, real), tt.jit(ours)(tokens, real), alone):
            print("largest error in a component:", np.abs(vectors.numpy() - expected).max())
            np.testing.assert_allclose(vectors.numpy(), expected, rtol=0, atol=1e-5)
            assert list(map(type, vectors.shape)) == [minilm.Rows, minilm.Width]
