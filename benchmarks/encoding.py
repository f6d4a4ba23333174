"""all-MiniLM-L6-v2, the real weights: embedding sentences beside PyTorch and ONNX Runtime, and what compiling costs."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download

import typedtensor as tt
from benchmarks.harness import HAS_JAX, OURS, Case
from benchmarks.ops import inferring
from examples import minilm
from typedtensor import optim


def onnx_session(quantized: bool = False) -> Any:
    """With attention, layer norm and GELU fused by ONNX Runtime's own optimiser for BERT."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    fused = optimize_model(path, model_type="bert", num_heads=12, hidden_size=384, opt_level=0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    if not quantized:
        return onnxruntime.InferenceSession(fused.model.SerializeToString(), options)
    with tempfile.TemporaryDirectory() as folder:
        floats = {"DefaultTensorType": 1}  # It cannot infer the types of its own fused ops.
        fused.save_model_to_file(f"{folder}/fused.onnx")
        quantize_dynamic(f"{folder}/fused.onnx", f"{folder}/quantized.onnx", per_channel=True, extra_options=floats)
        return onnxruntime.InferenceSession(f"{folder}/quantized.onnx", options)


def encoder() -> minilm.Encoder:
    return minilm.load(*(hf_hub_download(minilm.MODEL, name) for name in ("config.json", "model.safetensors")))


def random_batch(rows: int, length: int) -> tuple[Any, Any]:
    tokens = tt.randint(30_000, (minilm.Rows(rows), minilm.Time(length)))
    return tokens, tokens >= 0


def pooled(states: Any) -> list[Any]:
    means = states.mean(1)
    return [means / (means * means).sum(1, keepdims=True) ** 0.5]


def weights_in_layers(model: minilm.Encoder) -> int:
    return sum(weight.size for block in model.blocks for weight in block.parameters())


def sentences(rows: int, length: int, device: str) -> Case:
    from transformers import AutoModel

    model, theirs, session = tt.jit(encoder()), AutoModel.from_pretrained(minilm.MODEL).eval(), onnx_session()
    tokens, real = random_batch(rows, length)
    ids = tokens.numpy()
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    given = {name: torch.tensor(value) for name, value in feed.items()}

    def in_torch() -> list[Any]:
        return pooled(theirs(**given).last_hidden_state)

    contenders = {
        OURS: lambda: [model.evaluate(tokens, real)],
        **inferring(in_torch),
        "ONNX Runtime": lambda: pooled(session.run(None, feed)[0]),
    }
    if HAS_JAX:
        from benchmarks.jax_models import bert

        state, config = {key: x.numpy() for key, x in theirs.state_dict().items()}, theirs.config
        states = bert(state, config.num_hidden_layers, config.num_attention_heads)
        contenders["jax.jit"] = lambda: pooled(np.asarray(states(ids)))
    name, layers = f"MiniLM, {rows} × {length} tokens", weights_in_layers(model)
    return Case(name, contenders, operations=2 * layers * rows * length, bytes_read=4 * layers)


def exported(device: str) -> Case:
    """ONNX Runtime on our export, and on PyTorch's."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    theirs = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options)
    model, (tokens, real) = encoder(), random_batch(32, 24)
    with tempfile.TemporaryDirectory() as folder:
        tt.export_onnx(model, (tokens, real), path := f"{folder}/minilm.onnx", dynamic=True)
        ours = onnxruntime.InferenceSession(path, options)
    ids = tokens.numpy()
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    contenders = {
        OURS: partial(ours.run, None, {"tokens": ids, "real": real.numpy()}),
        "ONNX Runtime": lambda: pooled(theirs.run(None, feed)[0]),
    }
    name = "MiniLM, 32 × 24 tokens, our export in ONNX Runtime"
    return Case(name, contenders, operations=2 * weights_in_layers(model) * tokens.size)


def training_costs() -> dict[str, float]:
    """The seconds of a first training step, and what a new length adds to one under `dynamic=True`."""
    model = encoder()
    optimizer = optim.AdamW(model.parameters(), lr=1e-5)

    @tt.jit(dynamic=True)
    def step(tokens: minilm.Tokens, real: minilm.Real) -> None:
        optimizer.step(model(tokens, real).sin().mean().backward())

    def seconds(batch: tuple[Any, Any]) -> float:
        started = time.perf_counter()
        step(*batch)
        return time.perf_counter() - started

    first = seconds(random_batch(8, 16))
    extra = [seconds(batch) - seconds(batch) for batch in map(partial(random_batch, 8), range(17, 57))]
    return {"first": first, "median": statistics.median(extra), "mean": statistics.mean(extra), "most": max(extra)}


CASES: dict[str, Callable[[str], Case]] = {
    "sentence": partial(sentences, 1, 11),
    "sentences": partial(sentences, 32, 24),
    "exported": exported,
}

if __name__ == "__main__":
    costs = training_costs()
    print(f"a first MiniLM training step: {costs.pop('first'):.1f} s")
    print("a new length adds:", ", ".join(f"{1e3 * seconds:.0f} ms ({name})" for name, seconds in costs.items()))
