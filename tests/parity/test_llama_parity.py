"""The Llama example beside the transformers library: on a published model, and on small ones with random weights."""

import numpy as np
import pytest

import typedtensor as tt

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
llama = pytest.importorskip("examples.llama")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def compare(folder, tokens, narrow=False):
    """The logits in one go and in pieces through the cache, and the greedy text."""
    ours = llama.load(folder, 16 if narrow else 32)
    theirs = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    with torch.no_grad():
        expected = theirs(torch.tensor([tokens])).logits.numpy()
        continued = theirs.generate(torch.tensor([tokens]), max_new_tokens=8, do_sample=False, eos_token_id=None)

    caches, cuts = ours.new_caches(1, 200), [(0, 11), (11, 12), (12, None)]
    pieces = [ours(tt.tensor([tokens[start:stop]]), tt.tensor(start), caches) for start, stop in cuts]
    for hidden in (ours(tt.tensor([tokens]), tt.tensor(0)), tt.concat(pieces, 1)):
        logits = ours.lm_head(hidden).numpy()
        print("largest error in a logit:", np.abs(logits - expected).max())
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    assert list(llama.generate(ours, tokens, 8, llama.Sampler(0, 1, 1))) == continued[0, len(tokens) :].tolist()


@pytest.mark.parametrize("narrow", [False, True])
def test_smollm2_and_its_chat_template(narrow):
    try:
        folder = llama.folder_of("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    tokenizer, chat = transformers.AutoTokenizer.from_pretrained(folder), [{"role": "user", "content": "What is {x}?"}]
    prompt = llama.chat_prompt(folder, chat[0]["content"])
    assert prompt == tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    compare(folder, tokenizer.encode(prompt), narrow)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64, "rope_theta": 500.0}


@pytest.mark.parametrize("options", [{"tie_word_embeddings": True}, {"head_dim": 20, "rope_parameters": LLAMA3}])
def test_a_sharded_model_that_transformers_made(tmp_path, options):
    sizes = {"vocab_size": 50, "hidden_size": 48, "intermediate_size": 40, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 6, "num_key_value_heads": 2, "initializer_range": 0.3}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **options))
    model.save_pretrained(tmp_path, max_shard_size="30KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    compare(tmp_path, np.random.default_rng(0).integers(3, 50, 90).tolist())
