"""Generate text with a pretrained GPT-2 from Hugging Face, using a key-value cache."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, NewType, TypeAlias, TypeVar

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import typedtensor as tt
from typedtensor import Dim, Div, Rank1, Rank2, Rank3, Rank4, Tensor, f32, i64, nn

B = TypeVar("B", bound=Dim)
T = TypeVar("T", bound=Dim)
Unread = TypeVar("Unread", bound=Dim)
# These sizes come from the model's configuration file, and mypy follows them by name.
Width = NewType("Width", int)
Heads = NewType("Heads", int)
Vocabulary = NewType("Vocabulary", int)
Context = NewType("Context", int)
Prompt = NewType("Prompt", int)

Stream: TypeAlias = Tensor[Rank3[B, T, Width], f32]
PerHead: TypeAlias = Tensor[Rank4[B, Heads, T, Div[Width, Heads]], f32]


class Cache(Generic[B]):
    """Room for one block's keys and values, and how many tokens it has seen."""

    def __init__(self, batch: B, context: Context, width: Width, heads: Heads) -> None:
        self.keys = tt.zeros((batch, heads, context, width // heads))
        self.values, self.seen = tt.zeros_like(self.keys), tt.zeros((), i64)


class Attention(nn.Module):
    def __init__(self, width: Width, heads: Heads) -> None:
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def split_heads(self, x: Stream[B, T]) -> PerHead[B, T]:
        b, t, width = x.shape
        return x.reshape(b, t, self.heads, width // self.heads).transpose(1, 2)

    def __call__(self, x: Stream[B, T], cache: Cache[B]) -> Stream[B, T]:
        queries, keys, values = self.c_attn(x).split(3, 2)
        cache.keys.write_at(2, cache.seen, self.split_heads(keys))
        cache.values.write_at(2, cache.seen, self.split_heads(values))
        mixed = nn.attention(self.split_heads(queries), cache.keys, cache.values, causal=True, offset=cache.seen)
        cache.seen.write(cache.seen + x.shape[1])
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width: Width) -> None:
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def __call__(self, x: Stream[B, T]) -> Stream[B, T]:
        return self.c_proj(self.c_fc(x).gelu("tanh"))


class Block(nn.Module):
    def __init__(self, width: Width, heads: Heads) -> None:
        self.ln_1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = FeedForward(width)

    def __call__(self, x: Stream[B, T], cache: Cache[B]) -> Stream[B, T]:
        x = x + self.attn(self.ln_1(x), cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    """The attributes have the names that the published checkpoints use."""

    def __init__(self, vocabulary: Vocabulary, context: Context, width: Width, heads: Heads, depth: int) -> None:
        self.context, self.width, self.heads = context, width, heads
        self.wte = nn.Embedding(vocabulary, width)
        self.wpe = nn.Embedding(context, width)
        self.h = [Block(width, heads) for _ in range(depth)]
        self.ln_f = nn.LayerNorm(width)

    def new_caches(self, batch: B) -> list[Cache[B]]:
        return [Cache(batch, self.context, self.width, self.heads) for _ in self.h]

    def __call__(
        self, tokens: Tensor[Rank2[B, T], i64], caches: list[Cache[B]]
    ) -> Tensor[Rank3[B, T, Vocabulary], f32]:
        x = self.wte(tokens) + self.wpe(tt.arange(tokens.shape[1]) + caches[0].seen)
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, cache)
        return self.ln_f(x) @ self.wte.weight.T


def load(config_path: str | Path, weights_path: str | Path) -> GPT2:
    config = json.loads(Path(config_path).read_bytes())
    model = GPT2(
        Vocabulary(config["vocab_size"]),
        Context(config["n_positions"]),
        Width(config["n_embd"]),
        Heads(config["n_head"]),
        config["n_layer"],
    )
    # GPT-2's files keep each block's matrices as (in, out), and hold a causal mask that is not a weight.
    model.load_state_dict(
        {
            name.removeprefix("transformer."): value.T if ".c_" in name and value.ndim == 2 else value
            for name, value in tt.load(weights_path).items()
            if not name.endswith((".attn.bias", ".attn.masked_bias"))
        }
    )
    return model


def generate(
    model: GPT2, prompt: Tensor[Rank2[B, T], i64], count: int, temperature: float
) -> Iterator[Tensor[Rank1[B], i64]]:
    """The next `count` tokens of each prompt. After the prompt, the model reads one token a step."""
    caches = model.new_caches(prompt.shape[0])

    @tt.jit
    def step(tokens: Tensor[Rank2[B, Unread], i64]) -> Tensor[Rank1[B], i64]:
        logits = model.evaluate(tokens, caches)[:, -1]
        return tt.categorical(logits / temperature) if temperature else logits.argmax(1)

    token = step(prompt)
    for remaining in reversed(range(count)):
        yield token
        if remaining:
            token = step(token.unsqueeze(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best thing about static types is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    arguments = parser.parse_args()

    model = load(hf_hub_download(arguments.model, "config.json"), hf_hub_download(arguments.model, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(arguments.model, "tokenizer.json"))
    ids: list[int] = tokenizer.encode(arguments.prompt).ids
    if not ids or len(ids) + arguments.tokens > model.context:
        parser.error(f"the prompt must not be empty, and with --tokens must fit in {model.context} tokens")
    tt.seed(arguments.seed)
    prompt = tt.tensor(ids, i64).as_shape((Prompt(len(ids)),)).unsqueeze(0)
    ids += [int(token.item()) for token in generate(model, prompt, arguments.tokens, arguments.temperature)]
    print(tokenizer.decode(ids))


if __name__ == "__main__":
    main()
