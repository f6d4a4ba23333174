"""Narrow arithmetic beside the peers' own, each row with what its rounding costs. As a script, only that cost."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import typedtensor as tt
from benchmarks import encoding, language
from benchmarks.harness import OURS, Case
from benchmarks.llama_cpp import seconds_a_prompt
from benchmarks.models import Gpt, Workload
from benchmarks.ops import inferring
from benchmarks.torch_models import torch_step
from examples import llama, minilm
from typedtensor import nn

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# English that every Python has: some topics of its own manual.
TEXTS = [" ".join(topics[name].split()) for name in ("objects", "naming", "exceptions", "assignment")]
PROMPT, TRAINING_STEPS = 128, 60


def _gpt(width: int) -> Workload:
    tt.seed(0)
    text = np.frombuffer(" ".join(TEXTS).encode(), np.uint8)[: 16 * 129].astype(np.int64).reshape(16, 129)
    return Workload(Gpt(width), (text[:, :-1].copy(), text[:, 1:].copy()), True)


def _in_bf16(step: Callable[[], Any]) -> Callable[[], Any]:
    return tt.matmul_precision("bf16")(step)


def training_loss(width: int) -> str:
    steps = _in_bf16(_gpt(width).our_step("cpu")), _gpt(width).our_step("cpu")
    rounded, full = ([step()[0].item() for _ in range(TRAINING_STEPS)][-1] for step in steps)
    return f"loss {rounded:.4f} after {TRAINING_STEPS} steps, and {full:.4f} in f32"


def training(width: int, device: str) -> Case:
    work, autocast = _gpt(width), torch.autocast("cpu", torch.bfloat16)
    peers = {
        peer: autocast(torch_step("gpt", work, device, peer != "PyTorch")) for peer in ("PyTorch", "torch.compile")
    }
    return Case(
        f"GPT, 4 layers, width {width}, 16 × 128 tokens, bf16 products against autocast",
        {OURS: _in_bf16(work.our_step(device)), **peers},
        steps_compared=4,
        tolerance=2e-2,
        accuracy=training_loss(width),
    )


def _embedded(session: Any, tokens: Any, real: Any) -> Any:
    ids, counted = tokens.numpy(), real.numpy()
    feed = {"input_ids": ids, "attention_mask": counted.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
    sums = (session.run(None, feed)[0] * counted[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def least_cosine(embed: Callable[[Any, Any], Any]) -> float:
    """Between 32 sentences' embeddings and those that MiniLM gives in f32."""
    tokenizer = Tokenizer.from_file(hf_hub_download(minilm.MODEL, "tokenizer.json"))
    batch = minilm.tokenize(tokenizer, " ".join(TEXTS).split(". ")[:32])
    return float((np.asarray(embed(*batch)) * encoding.encoder().evaluate(*batch).numpy()).sum(1).min())


def sentences(rows: int, length: int, device: str) -> Case:
    model = encoding.encoder()
    layers = encoding.weights_in_layers(model)
    ours, theirs = tt.jit(model.freeze().quantize(8)), partial(_embedded, encoding.onnx_session(quantized=True))
    batch = encoding.random_batch(rows, length)
    return Case(
        f"MiniLM, {rows} × {length} tokens, 8 bits",
        {OURS: lambda: [ours(*batch)], "ONNX Runtime": lambda: [theirs(*batch)]},
        tolerance=0.5,
        operations=2 * layers * rows * length,
        bytes_read=layers,
        accuracy=f"least cosine {least_cosine(ours):.4f}, and ONNX Runtime's {least_cosine(theirs):.4f}",
    )


def _tokens(length: int) -> Any:
    tokenizer = Tokenizer.from_file(str(llama.folder_of(SMOLLM2) / "tokenizer.json"))
    return tt.tensor([tokenizer.encode(text).ids[:length] for text in TEXTS])


def _perplexity(model: llama.Llama) -> float:
    tokens = _tokens(257)
    loss = tt.jit(lambda row: nn.cross_entropy(model.lm_head(model(row[:, :-1], tt.tensor(0))), row[:, 1:]))
    return math.exp(sum(loss(tokens[at : at + 1]).item() for at in range(len(TEXTS))) / len(TEXTS))


def _plainly_rounded(model: llama.Llama) -> llama.Llama:
    """Each block of 32 in steps of an eighth of its extreme, as llama.cpp's Q4_0 is."""
    for weight in (each for each in model.parameters() if each.ndim == 2):
        blocks = weight.numpy().reshape(-1, 32)
        step = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
        weight.write(tt.tensor((np.rint(blocks / step).clip(-8, 7) * step).reshape(weight.shape)))
    return model


def perplexities(bits: int) -> str:
    load = partial(llama.load, llama.folder_of(SMOLLM2))
    found = f"perplexity {_perplexity(load(bits)):.2f}, and {_perplexity(load()):.2f} in f32"
    return found + (f", {_perplexity(_plainly_rounded(load())):.2f} with plain rounding" if bits == 4 else "")


def token(bits: int, device: str) -> Case:
    return replace(language.token(bits, device), accuracy=perplexities(bits))


def prompt(device: str) -> Case:
    from transformers import AutoModelForCausalLM

    model, tokens = llama.load(llama.folder_of(SMOLLM2), 8), _tokens(PROMPT)[:1]
    theirs, given = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.bfloat16), torch.tensor(tokens.numpy())
    caches = model.new_caches(1, language.CAPACITY)
    step = tt.jit(lambda tokens, position: [model.lm_head(model(tokens, position, caches)[:, -1])])
    contenders = {
        OURS: partial(step, tokens, tt.tensor(0)),
        **inferring(lambda: [theirs(given, logits_to_keep=1).logits[:, 0]]),
    }
    return Case(
        f"SmolLM2-135M, a prompt of {PROMPT} tokens, 8 bits",
        contenders,
        tolerance=0.1,
        accuracy=perplexities(8),
        programs={"llama.cpp": partial(seconds_a_prompt, model.config, PROMPT)} if shutil.which("llama-bench") else {},
    )


CASES: dict[str, Callable[[str], Case]] = {
    "gpt_bf16": partial(training, 384),
    "sentences_8": partial(sentences, 32, 24),
    "token_8": partial(token, 8),
    "token_4": partial(token, 4),
    "prompt_8": prompt,
}

if __name__ == "__main__":
    print("MiniLM, 8 bits:", sentences(1, 8, "cpu").accuracy, flush=True)
    for bits in (8, 4):
        print(f"SmolLM2, {bits} bits:", perplexities(bits), flush=True)
    print("GPT, bf16 products:", training_loss(128))
