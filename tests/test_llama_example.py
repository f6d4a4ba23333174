"""The Llama example, on a tiny model with random weights. parity/ has the published one."""

import json
import subprocess
import sys

import pytest

import typedtensor as tt

tokenizers = pytest.importorskip("tokenizers")
llama = pytest.importorskip("examples.llama")

WORDS = ["end", "user", "reply", *"abcdefghijkl"]
CONFIG = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
CONFIG |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 600, "rope_scaling": None}
GREEDY = llama.Sampler(0, 1, 1)


@pytest.fixture
def folder(tmp_path):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "a"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    template = "{% for m in messages %}{{ m.role }} {{ m.content }} {{ eos_token }}{% endfor %} reply"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "end"}))
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    layout = llama.Llama(llama.Config.read(tmp_path / "config.json")).state_dict()
    weights = {f"model.{name}": (tt.randn(value.shape) / 2).astype(tt.bf16) for name, value in layout.items()}
    tt.save(weights, tmp_path / "model.safetensors")
    return tmp_path


@pytest.fixture
def output_of(monkeypatch, capsys, folder):
    def main(*arguments):
        monkeypatch.setattr(sys, "argv", ["llama", "--model", *map(str, (folder, *arguments))])
        with tt.use_kernels("numpy"):
            llama.main()
        return capsys.readouterr().out

    return main


def without_a_cache(model, tokens, count):
    for _ in range(count):
        tokens = [*tokens, model.lm_head(model(tt.tensor([tokens]), tt.tensor(0)))[0, -1].argmax(0).item()]
    return tokens[-count:]


def test_the_reply_is_what_the_model_gives_with_no_cache_up_to_its_end_token(output_of, folder):
    tokens = without_a_cache(llama.load(folder), [WORDS.index(word) for word in ["user", "b", "c", "end", "reply"]], 8)
    words = [WORDS[token] for token in tokens]
    for options in (["--temperature", 0], ["--top-k", 1, "--bf16"], ["--top-p", 1e-6, "--temperature", 5]):
        assert output_of("b c", "--tokens", 8, *options).split() == words
    last = next(token for token in tokens if token != tokens[0])
    (folder / "config.json").write_text(json.dumps(CONFIG | {"eos_token_id": [last]}))
    assert output_of("b c", "--tokens", 8, "--temperature", 0).split() == words[: tokens.index(last)]


@pytest.mark.parametrize("bits", [8, 4])
def test_matrices_are_quantized_as_they_are_read(folder, bits):
    ours, wanted = llama.load(folder, bits).state_dict(), llama.load(folder).quantize(bits).state_dict()
    assert {name: x.tolist() for name, x in ours.items()} == {name: x.tolist() for name, x in wanted.items()}
    with pytest.raises(ValueError, match="has no tensor named 'norm'"):
        tt.load(folder / "model.safetensors", names=["norm"])


@pytest.mark.parametrize("kernels", ["numpy", pytest.param("compiled", marks=pytest.mark.slow)], indirect=True)
def test_500_tokens_make_one_trace_for_the_prompt_and_one_for_the_step(folder, kernels, monkeypatch):
    model, compiled, jit = llama.load(folder, bits=16), [], tt.jit
    monkeypatch.setattr(tt, "jit", lambda function: compiled.append(jit(function)) or compiled[-1])
    tokens = list(llama.generate(model, [3, 4, 5], 500, GREEDY))
    assert sum(each.traces for each in compiled) == 2
    assert tokens[-3:] == without_a_cache(model, [3, 4, 5, *tokens[:-3]], 3)


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"), [(9, 1, [0, 1, 2, 3]), (2, 1, [1, 3]), (9, 0.75, [0, 1, 3]), (2, 0.5, [3])]
)
def test_sampling_keeps_the_likeliest_tokens_in_proportion(top_k, top_p, kept):
    shares = [0.2, 0.3, 0.1, 0.4]
    drawn = llama.Sampler(2, top_k, top_p)((tt.tensor(shares).log() * 2).broadcast_to((4000, 4))).tolist()
    assert sorted(set(drawn)) == kept
    for token in kept:
        assert drawn.count(token) / 4000 == pytest.approx(shares[token] / sum(shares[at] for at in kept), abs=0.03)


@pytest.mark.slow
def test_it_is_clean_in_strict_mode(tmp_path):
    command = [sys.executable, "-m", "typedtensor", "check", "--strict-shapes", llama.__file__]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_fine_tuning_saves_only_adapters_with_which_the_model_says_the_text(output_of, folder):
    text, adapters = folder / "text.txt", folder / "new" / "adapters.safetensors"
    text.write_bytes("\ufeffuser b end reply\r\ng h i j k\r\n".encode())
    output_of("--fine-tune", text, "--adapters", adapters, "--steps", 150, "--lr", 0.02, "--rank", 4, "--bits", 8)
    assert {name.split(".")[2] for name in tt.load(adapters)} == {"q_down", "q_up", "v_down", "v_up"}
    chat = "b", "--tokens", 5, "--temperature", 0
    assert output_of(*chat, "--adapters", adapters).split() == list("ghijk") != output_of(*chat).split()


@pytest.mark.parametrize(
    ("config", "arguments", "words"),
    [
        ({}, ["--tokens", 599], "600 tokens"),
        ({}, ["--top-p", 0], "--top-p above 0"),
        ({}, ["--fine-tune", "absent.txt"], "absent.txt"),
        ({"hidden_size": 8}, [], "wrong shape"),
        ({"vocab_size": None}, [], "vocab_size"),
        ({"rope_scaling": {"rope_type": "yarn"}}, [], "rope_type is 'yarn'"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(output_of, folder, capsys, config, arguments, words):
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    with pytest.raises(SystemExit):
        output_of(*arguments)
    assert words in capsys.readouterr().err
