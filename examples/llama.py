"""Chat with a pretrained Llama from Hugging Face, or fine-tune LoRA adapters for it on a text file."""

import argparse
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Generic, Literal, NewType, TypeAlias, TypeVar

from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from tqdm import trange

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Rank3, Rank4, Tensor, f32, i64, nn, optim

B = TypeVar("B", bound=Dim)
T = TypeVar("T", bound=Dim)
H = TypeVar("H", bound=Dim)
# The names that signatures give to sizes. The sizes themselves are plain ints, which mypy follows as they are spelt.
Width = NewType("Width", int)
HeadWidth = NewType("HeadWidth", int)
QueryWidth = NewType("QueryWidth", int)
ValueWidth = NewType("ValueWidth", int)
Bottleneck = NewType("Bottleneck", int)
SharedHeads = NewType("SharedHeads", int)
Capacity = NewType("Capacity", int)
Half = NewType("Half", int)
Vocabulary = NewType("Vocabulary", int)

Tokens: TypeAlias = Tensor[Rank2[B, T], i64]
Stream: TypeAlias = Tensor[Rank3[B, T, Width], f32]
PerHead: TypeAlias = Tensor[Rank4[B, H, T, HeadWidth], f32]
Angles: TypeAlias = Tensor[Rank3[T, Literal[2], Half], f32]
Position: TypeAlias = Tensor[Rank0, i64]


@dataclass(frozen=True)
class Config:
    """The fields have the names that `config.json` uses."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10_000
    tie_word_embeddings: bool = False
    # From Llama 3.1 on, the slowest rotations are slowed further by `factor`, to reach past the length of training.
    factor: float = 1
    low_freq_factor: float = 1
    high_freq_factor: float = 4
    original_max_position_embeddings: int = 8192

    @staticmethod
    def read(path: Path) -> "Config":
        given = {name: value for name, value in json.loads(path.read_bytes()).items() if value is not None}
        given |= given.get("rope_scaling", {}) | given.get("rope_parameters", {})
        given.setdefault("rope_type", given.get("type", "default"))
        supported = {"model_type": ["llama"], "hidden_act": ["silu"], "rope_type": ["default", "llama3"]}
        for name, known in supported.items():
            if given.get(name, known[0]) not in known:
                raise ValueError(f"{path}: {name} is {given[name]!r}, and this example has only {' and '.join(known)}")
        try:
            given.setdefault("num_key_value_heads", given["num_attention_heads"])
            given.setdefault("head_dim", given["hidden_size"] // given["num_attention_heads"])
            return Config(**{field.name: given[field.name] for field in fields(Config) if field.name in given})
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} lacks a size: {error}") from None

    def rotation_rates(self) -> list[float]:
        """In radians a token, for each pair of a head's elements."""
        rates = []
        for pair in range(self.head_dim // 2):
            rate = self.rope_theta ** (-2 * pair / self.head_dim)
            turns = rate * self.original_max_position_embeddings / math.tau
            kept = min(max((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor), 0), 1)
            rates.append(rate * (kept + (1 - kept) / self.factor))
        return rates


class Cache(Generic[B]):
    """Room for one block's keys and values. Attention reads only as far as they have been written."""

    keys: PerHead[B, SharedHeads, Capacity]
    values: PerHead[B, SharedHeads, Capacity]

    def __init__(self, config: Config, batch: B, capacity: int) -> None:
        self.keys = tt.zeros((batch, config.num_key_value_heads, capacity, config.head_dim))
        self.values = tt.zeros((batch, config.num_key_value_heads, capacity, config.head_dim))


class Adapter(nn.Module):
    """Low-rank changes to one block's query and value projections. They start as no change."""

    q_up: nn.Linear[Bottleneck, QueryWidth, f32]
    v_up: nn.Linear[Bottleneck, ValueWidth, f32]

    def __init__(self, config: Config, rank: int) -> None:
        self.q_down = nn.Linear(config.hidden_size, rank, bias=False)
        self.v_down = nn.Linear(config.hidden_size, rank, bias=False)
        self.q_up = nn.Linear(rank, config.num_attention_heads * config.head_dim, bias=False)
        self.v_up = nn.Linear(rank, config.num_key_value_heads * config.head_dim, bias=False)
        self.q_up.weight.clear()
        self.v_up.weight.clear()


def rotated(x: PerHead[B, H, T], cos: Angles[T], sin: Angles[T]) -> PerHead[B, H, T]:
    """Rotary positions: element i of a head's first half turns with element i of its second half."""
    assert x.shape[3] == 2 * cos.shape[2]
    halves = x.reshape((*x.shape[:3], 2, cos.shape[2]))
    return (halves * cos + halves.flip(3) * sin).reshape(x.shape)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.q_proj = nn.Linear(config.hidden_size, config.num_attention_heads * config.head_dim, bias=False)
        self.k_proj = nn.Linear(config.hidden_size, config.num_key_value_heads * config.head_dim, bias=False)
        self.v_proj = nn.Linear(config.hidden_size, config.num_key_value_heads * config.head_dim, bias=False)
        self.o_proj = nn.Linear(config.num_attention_heads * config.head_dim, config.hidden_size, bias=False)
        self.adapter: Adapter | None = None

    def __call__(
        self, x: Stream[B, T], cos: Angles[T], sin: Angles[T], cache: Cache[B] | None, position: Position
    ) -> Stream[B, T]:
        (b, t, _), config = x.shape, self.config
        queries, keys, values = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        if (adapter := self.adapter) is not None:
            queries, values = queries + adapter.q_up(adapter.q_down(x)), values + adapter.v_up(adapter.v_down(x))
        q = rotated(queries.reshape(b, t, config.num_attention_heads, config.head_dim).transpose(1, 2), cos, sin)
        k = rotated(keys.reshape(b, t, config.num_key_value_heads, config.head_dim).transpose(1, 2), cos, sin)
        v = values.reshape(b, t, config.num_key_value_heads, config.head_dim).transpose(1, 2)
        if cache is None:
            mixed = nn.attention(q, k, v, causal=True, grouped=True)
        else:
            assert cache.keys.shape[1] == config.num_key_value_heads and cache.keys.shape[3] == config.head_dim
            cache.keys.write_at(2, position, k)
            cache.values.write_at(2, position, v)
            mixed = nn.attention(q, cache.keys, cache.values, causal=True, offset=position, grouped=True)
        assert mixed.shape[3] == config.head_dim
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def __call__(self, x: Stream[B, T]) -> Stream[B, T]:
        return self.down_proj(self.gate_proj(x).silu() * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = FeedForward(config)

    def __call__(
        self, x: Stream[B, T], cos: Angles[T], sin: Angles[T], cache: Cache[B] | None, position: Position
    ) -> Stream[B, T]:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, cache, position)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """The attributes have the names that the published checkpoints use. `lm_head` turns the result into logits."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight
        rates = tt.tensor(config.rotation_rates(), f32)
        self.rates = tt.stack((-rates, rates), 0).unsqueeze(0)

    def new_caches(self, batch: B, capacity: int) -> list[Cache[B]]:
        return [Cache(self.config, batch, capacity) for _ in self.layers]

    def __call__(self, tokens: Tokens[B, T], position: Position, caches: list[Cache[B]] | None = None) -> Stream[B, T]:
        """The tokens start at `position`, and the caches hold what came before."""
        angles = (tt.arange(tokens.shape[1]) + position).astype(f32)[:, None, None] * self.rates
        cos, sin = angles.cos(), angles.sin()
        x: Stream[B, T] = self.embed_tokens(tokens)
        for at, block in enumerate(self.layers):
            x = block(x, cos, sin, None if caches is None else caches[at], position)
        return self.norm(x)


class Adapters(nn.Module):
    """New adapters in each block of a model, gathered so that they train, save and load on their own."""

    def __init__(self, model: Llama, rank: int) -> None:
        self.layers = [Adapter(model.config, rank) for _ in model.layers]
        for block, adapter in zip(model.layers, self.layers, strict=True):
            block.self_attn.adapter = adapter


def folder_of(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


class Checkpoint(Mapping[str, Tensor]):
    """A folder's tensors under our names. Each is read when it is asked for, so they need not all fit in memory."""

    def __init__(self, folder: Path, bits: int) -> None:
        index = folder / "model.safetensors.index.json"
        self.path, self.bits = index if index.exists() else folder / "model.safetensors", bits
        self.names = {name.removeprefix("model."): name for name in tt.load(self.path, "meta")}

    def __getitem__(self, name: str) -> Tensor:
        (value,) = tt.load(self.path, widen=self.bits == 32, names=[self.names[name]]).values()
        return value.astype(tt.bf16) if value.ndim == 2 and self.bits == 16 else value

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def load(folder: Path, bits: int = 32) -> Llama:
    """A frozen model whose matrices are kept in f32, in bf16, or as integers. Each is narrowed as it is read."""
    with nn.skip_init():
        model = Llama(Config.read(folder / "config.json")).freeze()
    model = model.quantize(bits) if bits < 16 else model.store_as(tt.bf16 if bits == 16 else f32)
    model.load_state_dict(Checkpoint(folder, bits), assign=True)
    return model


def load_adapters(model: Llama, path: Path) -> None:
    weights = tt.load(path)
    if "layers.0.q_down.weight" not in weights:
        raise ValueError(f"{path} holds no adapters")
    first: Tensor[Rank2[Bottleneck, Width], f32] = weights["layers.0.q_down.weight"]
    Adapters(model, rank=len(first)).load_state_dict(weights)


@dataclass(frozen=True)
class Sampler:
    """Draws from the `top_k` likeliest tokens, and of those from the fewest whose probabilities reach `top_p`."""

    temperature: float
    top_k: int
    top_p: float

    def __call__(self, logits: Tensor[Rank2[B, Vocabulary], f32]) -> Tensor[Rank1[B], i64]:
        if not self.temperature:
            return logits.argmax(1)
        count = min(self.top_k, logits.shape[1])
        best, tokens = (logits / self.temperature).topk(count)
        probabilities = best.softmax(1)
        is_spare = probabilities.cumsum(1) - probabilities >= self.top_p
        return tokens.select(tt.categorical(best.masked_fill(is_spare, -math.inf)))


def generate(model: Llama, prompt: list[int], count: int, sample: Sampler) -> Iterator[int]:
    """The next `count` tokens. The step is traced twice: for the prompt, and for one token at any position."""
    caches: list[Cache[Literal[1]]] = model.new_caches(1, len(prompt) + count)

    @tt.jit
    def step(tokens: Tokens[Literal[1], T], position: Position) -> Tensor[Rank1[Literal[1]], i64]:
        with tt.no_grad():
            return sample(model.lm_head(model(tokens, position, caches)[:, -1]))

    position, unread = 0, prompt
    for _ in range(count):
        token = int(step(tt.tensor(unread, i64).unsqueeze(0), tt.tensor(position)).item())
        yield token
        position, unread = position + len(unread), [token]


def fine_tune(model: Llama, adapters: Adapters, text: list[int], steps: int, length: int, lr: float) -> list[float]:
    """Train the adapters on windows of the text, drawn at random. Gives each step's loss."""
    optimizer = optim.AdamW(adapters.parameters(), lr=lr)
    tokens = tt.tensor(text, i64)

    @tt.jit
    def step() -> Tensor[Rank0, f32]:
        window = tokens.narrow(0, tt.randint(len(text) - length, ()), length + 1).unsqueeze(0)
        loss = nn.cross_entropy(model.lm_head(model(window[:, :-1], tt.tensor(0))), window[:, 1:])
        optimizer.step(loss.backward())
        return loss

    losses = []
    for _ in (progress := trange(steps, desc="fine-tuning")):
        losses.append(step().item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    return losses


def chat_prompt(folder: Path, message: str) -> str | None:
    """The message in the model's own chat template, if it has one."""
    settings, beside = json.loads((folder / "tokenizer_config.json").read_bytes()), folder / "chat_template.jinja"
    source = beside.read_text("utf-8-sig") if beside.exists() else settings.get("chat_template")
    if source is None:
        return None
    special = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    prompt: str = template.render(
        {name: token if isinstance(token, str) else token["content"] for name, token in special.items()},
        messages=[{"role": "user", "content": message}],
        add_generation_prompt=True,
    )
    return prompt


def reply(model: Llama, folder: Path, message: str, count: int, sample: Sampler) -> None:
    """Print the answer as it comes. A model with no chat template carries on from the message."""
    tokenizer, chat = Tokenizer.from_file(str(folder / "tokenizer.json")), chat_prompt(folder, message)
    prompt = tokenizer.encode(chat or message, add_special_tokens=chat is None).ids
    if not 0 < len(prompt) <= model.config.max_position_embeddings - count:
        raise ValueError(f"the prompt and --tokens must make 1 to {model.config.max_position_embeddings} tokens")
    ends, text = (
        json.loads((folder / "config.json").read_bytes()).get("eos_token_id"),
        DecodeStream(skip_special_tokens=True),
    )
    for token in generate(model, prompt, count, sample):
        if token in (ends if isinstance(ends, list) else [ends]):
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("message", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--bits", type=int, choices=[32, 16, 8, 4], default=32, help="of each weight in a matrix")
    parser.add_argument("--bf16", dest="bits", action="store_const", const=16, help="the same as --bits 16")
    parser.add_argument("--adapters", type=Path, metavar="FILE", help="the adapters to chat with, or to save")
    parser.add_argument("--seed", type=int, default=0)
    chat = parser.add_argument_group("chatting")
    chat.add_argument("--tokens", type=int, default=200, help="the most to generate")
    chat.add_argument("--temperature", type=float, default=0.3, help="0 always takes the likeliest token")
    chat.add_argument("--top-k", type=int, default=50)
    chat.add_argument("--top-p", type=float, default=0.9)
    tuning = parser.add_argument_group("fine-tuning")
    tuning.add_argument("--fine-tune", type=Path, metavar="TEXT", help="a UTF-8 file to train new adapters on")
    tuning.add_argument("--steps", type=int, default=100)
    tuning.add_argument("--length", type=int, default=128, help="tokens in a step")
    tuning.add_argument("--rank", type=int, default=8)
    tuning.add_argument("--lr", type=float, default=1e-3)
    options = parser.parse_args()
    if min(options.tokens, options.top_k, options.steps, options.length, options.rank) < 1:
        parser.error("--tokens, --top-k, --steps, --length and --rank must be at least 1")
    if not (options.temperature >= 0 and 0 < options.top_p <= 1):
        parser.error("--temperature must be 0 or more, and --top-p above 0 and at most 1")
    try:
        run(options)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


def run(options: argparse.Namespace) -> None:
    tt.seed(options.seed)
    folder = folder_of(options.model)
    if options.fine_tune is None:
        model = load(folder, options.bits)
        if options.adapters:
            load_adapters(model, options.adapters)
        reply(
            model, folder, options.message, options.tokens, Sampler(options.temperature, options.top_k, options.top_p)
        )
        return
    destination = options.adapters or Path("adapters.safetensors")
    destination.parent.mkdir(parents=True, exist_ok=True)
    text = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(options.fine_tune.read_text("utf-8-sig")).ids
    if len(text) < 2:
        raise ValueError(f"{options.fine_tune} has too little text to learn from")
    model = load(folder, options.bits)
    adapters = Adapters(model, options.rank)
    losses = fine_tune(model, adapters, text, options.steps, min(options.length, len(text) - 1), options.lr)
    tt.save(adapters.state_dict(), destination)
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}. The adapters are in {destination}.")


if __name__ == "__main__":
    main()
