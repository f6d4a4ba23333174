"""The pretrained examples beside PyTorch's versions of the same checkpoints, which are downloaded."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import typedtensor as tt

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors_torch = pytest.importorskip("safetensors.torch")
download = pytest.importorskip("huggingface_hub").hf_hub_download
Image = pytest.importorskip("PIL.Image")
datasets = pytest.importorskip("sklearn.datasets")

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_gpt2_logits_with_and_without_the_cache_and_its_greedy_text():
    name = "distilbert/distilgpt2"
    example = runpy.run_path(str(EXAMPLES / "gpt2.py"))
    ours = example["load"](download(name, "config.json"), download(name, "model.safetensors"))
    theirs = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    tokens = np.array([[464, 1266, 1517, 546, 9037, 3858, 318], [15496, 11, 616, 1438, 318, 257, 3290]])
    with torch.no_grad():
        expected = theirs(torch.tensor(tokens)).logits.numpy()
        continued = theirs.generate(torch.tensor(tokens), max_new_tokens=5, do_sample=False, pad_token_id=0)

    whole = ours.evaluate(tt.tensor(tokens), ours.new_caches(2))
    caches = ours.new_caches(2)
    pieces = [ours.evaluate(tt.tensor(part), caches) for part in np.split(tokens, [3, 4], axis=1)]
    for logits in (whole, tt.concat(pieces, 1)):
        print("largest error in a logit:", np.abs(logits.numpy() - expected).max())
        np.testing.assert_allclose(logits.numpy(), expected, rtol=0, atol=1e-3)
    assert tt.stack(list(example["generate"](ours, tt.tensor(tokens), 5, 0.0)), 1).tolist() == continued[:, 7:].tolist()


def pytorch_resnet18(weights, x):
    functional = torch.nn.functional

    def stage(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        statistics = [weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = functional.max_pool2d(stage(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in [f"layer{layer}.{position}" for layer in range(1, 5) for position in range(2)]:
        halves = f"{block}.downsample.0.weight" in weights
        shortcut = stage(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        inner = stage(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        x = (shortcut + stage(inner, f"{block}.conv2", f"{block}.bn2", 1)).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_resnet_logits_on_a_photograph(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "resnet.py"))
    Image.fromarray(datasets.load_sample_image("flower.jpg")).save(tmp_path / "flower.png")
    image = example["read_image"](tmp_path / "flower.png").unsqueeze(0)
    weights = safetensors_torch.load_file(download(example["WEIGHTS"], "model.safetensors"))
    expected = pytorch_resnet18(weights, torch.tensor(image.numpy().copy())).numpy()
    logits = example["pretrained"]().evaluate(image).numpy()
    print("largest error in a logit:", np.abs(logits - expected).max())
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
