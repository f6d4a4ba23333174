"""llama.cpp's time for one token or a prompt, by its own `llama-bench`, on random weights of a model's sizes."""

import atexit
import json
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.ops import normal
from examples.llama import Config

FORMATS = {32: "F32", 16: "BF16", 8: "Q8_0", 4: "Q4_0"}  # By our bits. Every matrix is in that format.


def _write_model(path: Path, config: Config, storage: str) -> None:
    import gguf

    width, hidden = config.hidden_size, config.intermediate_size
    shared = config.num_key_value_heads * config.head_dim
    file = gguf.GGUFWriter(path, "llama")
    file.add_tokenizer_model("none")
    file.add_vocab_size(config.vocab_size)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(width)
    file.add_feed_forward_length(hidden)
    file.add_block_count(config.num_hidden_layers)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    layer = {"attn_q": (width, width), "attn_k": (shared, width), "attn_v": (shared, width)}
    layer |= {"attn_output": (width, width), "ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    layer |= {"ffn_down": (width, hidden), "attn_norm": (width,), "ffn_norm": (width,)}
    shapes = {f"blk.{at}.{name}": shape for at in range(config.num_hidden_layers) for name, shape in layer.items()}
    for name, shape in (shapes | {"token_embd": (config.vocab_size, width), "output_norm": (width,)}).items():
        kind = gguf.GGMLQuantizationType[storage if len(shape) == 2 else "F32"]
        file.add_tensor(f"{name}.weight", gguf.quantize(normal(*shape) * np.float32(0.03), kind), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


@cache
def _model(config: Config, storage: str) -> Path:
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    _write_model(path := Path(folder, "random.gguf"), config, storage)
    return path


def _seconds(config: Config, storage: str, work: dict[str, int]) -> float:
    """One turn's mean, after a run to warm up."""
    options = {"-m": _model(config, storage), **work, "-t": torch.get_num_threads(), "-r": 2, "-o": "json"}
    command = ["llama-bench", *(str(part) for option in options.items() for part in option)]
    (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return float(result["avg_ns"]) / 1e9


def seconds_a_token(config: Config, seen: int, bits: int) -> float:
    return _seconds(config, FORMATS[bits], {"-p": 0, "-n": 16, "-d": seen}) / 16


def seconds_a_prompt(config: Config, length: int) -> float:
    """In its fastest format."""
    return min(_seconds(config, storage, {"-p": length, "-n": 0}) for storage in FORMATS.values())
