"""Embed sentences with a pretrained MiniLM from Hugging Face. Every axis has a name, and no op takes a position."""

import argparse
import json
import re
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import TypeAlias

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import typedtensor as tt
from typedtensor import Rank2, Rank3, Rank4, Tensor, bool_, f32, i64, nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # What the model was published to read; the rest of a sentence is cut off.


class Rows(tt.BatchAxis): ...


class Time(tt.Axis): ...


class Keys(tt.Axis): ...


class Width(tt.Axis): ...


class Heads(tt.Axis): ...


class HeadWidth(tt.Axis): ...


class Hidden(tt.Axis): ...


Tokens: TypeAlias = Tensor[Rank2[Rows, Time], i64]
Real: TypeAlias = Tensor[Rank2[Rows, Time], bool_]  # False at padding.
Stream: TypeAlias = Tensor[Rank3[Rows, Time, Width], f32]


@dataclass(frozen=True)
class Config:
    """The defaults are those of the published model."""

    vocabulary: int = 30522
    positions: int = 512
    width: int = 384
    heads: int = 12
    hidden: int = 1536
    depth: int = 6
    eps: float = 1e-12


class Attention(nn.Module):
    def __init__(self, width: Width, heads: Heads) -> None:
        self.heads, self.head_width = heads, HeadWidth(width // heads)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)

    def split_heads(self, x: Stream) -> Tensor[Rank4[Rows, Heads, Time, HeadWidth], f32]:
        rows, time, _ = x.shape
        return x.reshape(rows, time, self.heads, self.head_width).transpose(Time, Heads)

    def __call__(self, x: Stream, real: Real) -> Stream:
        queries = self.split_heads(self.query(x))
        keys = self.split_heads(self.key(x)).rename(Time, Keys)
        values = self.split_heads(self.value(x)).rename(Time, Keys)
        scores = queries @ keys.transpose(Keys, HeadWidth) * self.head_width**-0.5
        padding: Tensor[Rank2[Rows, Keys], bool_] = ~real.rename(Time, Keys)
        weights = scores.masked_fill(padding.align_to(scores), -inf).softmax(Keys)
        mixed = (weights @ values).transpose(Heads, Time)
        return self.output(mixed.reshape(x.shape))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        width, hidden = Width(config.width), Hidden(config.hidden)
        self.attention = Attention(width, Heads(config.heads))
        self.attention_norm = nn.LayerNorm(width, config.eps)
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)
        self.output_norm = nn.LayerNorm(width, config.eps)

    def __call__(self, x: Stream, real: Real) -> Stream:
        x = self.attention_norm(x + self.attention(x, real))
        return self.output_norm(x + self.down(self.up(x).gelu()))


class Encoder(nn.Module):
    """From tokens to one unit vector for each sentence. `Encoder(Config())` has random weights."""

    def __init__(self, config: Config) -> None:
        width = Width(config.width)
        self.word = nn.Embedding(config.vocabulary, width)
        self.position = nn.Embedding(config.positions, width)
        self.token_type = nn.Embedding(2, width)
        self.norm = nn.LayerNorm(width, config.eps)
        self.blocks = [Block(config) for _ in range(config.depth)]

    def __call__(self, tokens: Tokens, real: Real) -> Tensor[Rank2[Rows, Width], f32]:
        positions = tt.arange(tokens.shape[1], device=tokens.device)
        x = self.norm(self.word(tokens) + self.position(positions) + self.token_type.weight[0])
        for block in self.blocks:
            x = block(x, real)
        counted = real.astype(f32).align_to(x)
        pooled = (x * counted).sum(Time) / counted.sum(Time).clamp(1)
        return pooled.normalize(Width)


# The published names of the weights, and ours.
RENAMED = {
    r"embeddings\.(\w+)_embeddings": r"\1",
    r"embeddings\.LayerNorm": "norm",
    r"encoder\.layer": "blocks",
    r"attention\.self": "attention",
    r"attention\.output\.dense": "attention.output",
    r"attention\.output\.LayerNorm": "attention_norm",
    r"intermediate\.dense": "up",
    r"output\.dense": "down",
    r"output\.LayerNorm": "output_norm",
}


def our_name(name: str) -> str:
    for pattern, replacement in RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name


def load(config_path: str | Path, weights_path: str | Path) -> Encoder:
    published = json.loads(Path(config_path).read_bytes())
    config = Config(
        vocabulary=published["vocab_size"],
        positions=published["max_position_embeddings"],
        width=published["hidden_size"],
        heads=published["num_attention_heads"],
        hidden=published["intermediate_size"],
        depth=published["num_hidden_layers"],
        eps=published["layer_norm_eps"],
    )
    with nn.skip_init():
        model = Encoder(config)
    unused = ("pooler.", "embeddings.position_ids")
    weights = tt.load(weights_path)
    model.load_state_dict(
        {our_name(name): value for name, value in weights.items() if not name.startswith(unused)}, assign=True
    )
    return model


def tokenize(tokenizer: Tokenizer, sentences: list[str]) -> tuple[Tokens, Real]:
    """The sentences' tokens, padded to the longest."""
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    encoded = tokenizer.encode_batch(sentences)
    shape = Rows(len(encoded)), Time(len(encoded[0].ids))
    tokens = tt.tensor([each.ids for each in encoded], i64).as_shape(shape)
    return tokens, tt.tensor([each.attention_mask for each in encoded], i64).as_shape(shape) == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+", help="the sentences to rank by their likeness to the query")
    parser.add_argument("--model", default=MODEL, help="a BERT encoder on Hugging Face")
    given = parser.parse_args()
    model = load(hf_hub_download(given.model, "config.json"), hf_hub_download(given.model, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(given.model, "tokenizer.json"))
    with tt.no_grad():
        vectors = model(*tokenize(tokenizer, [given.query, *given.sentences]))
    likeness: list[float] = (vectors @ vectors[0]).tolist()
    for score, sentence in sorted(zip(likeness[1:], given.sentences, strict=True), reverse=True):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
