"""Convolutions at real sizes, with their gradients, under `tt.jit` on our side. PyTorch gets both its layouts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import typedtensor as tt
from benchmarks.harness import HAS_JAX, OURS, Case
from benchmarks.models import RATE, Workload
from benchmarks.ops import RANDOM, normal, with_jax, with_torch
from benchmarks.torch_models import Weights, linear
from typedtensor import nn

LAYOUTS = {"PyTorch": torch.channels_last, "PyTorch: channels first": torch.contiguous_format}
# Each block's input channels, output channels and stride.
BLOCKS = [(64, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1)]
BLOCKS += [(128, 256, 2), (256, 256, 1), (256, 512, 2), (512, 512, 1)]
# MobileNetV2's stages: expansion, output channels, blocks, and the first block's stride.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
BOTTLENECKS = [(times, outputs, 1 if at else stride) for times, outputs, count, stride in STAGES for at in range(count)]


def _placed(array: Any, device: str, layout: Any) -> Any:
    tensor = torch.tensor(array, device=device)
    return tensor.contiguous(memory_format=layout) if tensor.ndim == 4 else tensor


def _jax_convolution(images: Any, seed: Any, weight: Any, stride: int, groups: int) -> Callable[[], list[Any]]:
    """In XLA's own layouts. Its results are turned back as views, which takes no time."""
    from jax.lax import conv_general_dilated

    def convolve(x: Any, weight: Any) -> Any:
        layouts = "NHWC", "HWIO", "NHWC"
        return conv_general_dilated(x, weight, (stride, stride), [(1, 1)] * 2, None, None, layouts, groups)

    run = with_jax(convolve, [images.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)], seed.transpose(0, 2, 3, 1))
    turns = (0, 3, 1, 2), (0, 3, 1, 2), (3, 2, 0, 1)
    return lambda: [np.asarray(result).transpose(axes) for result, axes in zip(run(), turns, strict=True)]


def convolution(shape: tuple[int, ...], groups: int, device: str, stride: int = 1) -> Case:
    tt.seed(0)
    layer = nn.Conv2d(shape[1], shape[1], 3, stride, padding=1, groups=groups, bias=False, device=device)
    arrays = normal(*shape), normal(*shape[:2], *(-(-side // stride) for side in shape[2:]))

    @tt.jit
    def ours(x: Any, seed: Any) -> list[Any]:
        y = layer(x.trace())
        grads = y.backward(seed)
        return [y, grads[x], grads[layer.weight]]

    def convolve(x: Any, weight: Any) -> Any:
        return F.conv2d(x, weight, stride=stride, padding=1, groups=groups)

    contenders: dict[str, Callable[[], Any]] = {OURS: partial(ours, *(tt.tensor(x, device=device) for x in arrays))}
    for name, layout in LAYOUTS.items():
        x, seed, weight = (_placed(each, device, layout) for each in (*arrays, layer.weight.numpy()))
        leaves = x.requires_grad_(), weight.requires_grad_()
        contenders |= with_torch(convolve, leaves, seed, way=name.partition(": ")[2])
    if device == "cpu" and HAS_JAX:
        contenders["jax.jit"] = _jax_convolution(*arrays, layer.weight.numpy(), stride, groups)
    name = f"3 × 3 {'depthwise ' * (groups > 1)}convolution of {shape}" + f", stride {stride}" * (stride > 1)
    operations, bytes_read = 6 * arrays[1].size * layer.weight[0].size, arrays[0].nbytes + arrays[1].nbytes
    return Case(name, contenders, operations=operations, bytes_read=bytes_read)


class Normalised(nn.Module):
    def __init__(self, channels: int, outputs: int, kernel: int, stride: int, groups: int = 1) -> None:
        self.convolve = nn.Conv2d(channels, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def __call__(self, x: Any) -> Any:
        return self.norm(self.convolve(x))


class Block(nn.Module):
    def __init__(self, channels: int, outputs: int, stride: int) -> None:
        self.first, self.second = Normalised(channels, outputs, 3, stride), Normalised(outputs, outputs, 3, 1)
        self.shortcut = Normalised(channels, outputs, 1, stride) if stride > 1 else None

    def __call__(self, x: Any) -> Any:
        return (self.second(self.first(x).relu()) + (x if self.shortcut is None else self.shortcut(x))).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.stem, self.pool = Normalised(3, 64, 7, 2), nn.MaxPool2d(3, stride=2, padding=1)
        self.blocks, self.output = [Block(*sizes) for sizes in BLOCKS], nn.Linear(512, 1000)

    def __call__(self, images: Any, labels: Any) -> Any:
        x: Any = self.pool(self.stem(images).relu())
        for block in self.blocks:
            x = block(x)
        return nn.cross_entropy(self.output(x.mean((2, 3))), labels)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, times: int, outputs: int, stride: int) -> None:
        wide, self.adds = times * channels, stride == 1 and channels == outputs
        self.widen, self.activate = Normalised(channels, wide, 1, 1) if times > 1 else None, nn.ReLU6()
        self.blur, self.narrow = Normalised(wide, wide, 3, stride, groups=wide), Normalised(wide, outputs, 1, 1)

    def __call__(self, x: Any) -> Any:
        y = self.narrow(self.activate(self.blur(x if self.widen is None else self.activate(self.widen(x)))))
        return x + y if self.adds else y


class MobileNetV2(nn.Module):
    def __init__(self) -> None:
        self.stem, self.activate = Normalised(3, 32, 3, 2), nn.ReLU6()
        widths = [32, *(outputs for _, outputs, _ in BOTTLENECKS)]
        self.blocks = [Bottleneck(channels, *sizes) for channels, sizes in zip(widths, BOTTLENECKS, strict=False)]
        self.head, self.output = Normalised(320, 1280, 1, 1), nn.Linear(1280, 1000)

    def __call__(self, images: Any, labels: Any) -> Any:
        x: Any = self.activate(self.stem(images))
        for block in self.blocks:
            x = block(x)
        return nn.cross_entropy(self.output(self.activate(self.head(x)).mean((2, 3))), labels)


def _normalised(w: Weights, name: str, x: Any, stride: int = 1) -> Any:
    weight = w[f"{name}.convolve.weight"]
    norm = [w[f"{name}.norm.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
    y = F.conv2d(x, weight, None, stride, weight.shape[2] // 2, groups=x.shape[1] // weight.shape[1])
    return F.batch_norm(y, *norm, training=True)


def _mobilenet_loss(w: Weights, images: Any, labels: Any) -> Any:
    def activated(name: str, x: Any, stride: int = 1) -> Any:
        return F.relu6(_normalised(w, name, x, stride), inplace=True)

    x = activated("stem", images, 2)
    for at, (times, _, stride) in enumerate(BOTTLENECKS):
        y = activated(f"blocks.{at}.blur", activated(f"blocks.{at}.widen", x) if times > 1 else x, stride)
        y = _normalised(w, f"blocks.{at}.narrow", y)
        x = x + y if x.shape == y.shape else y
    return F.cross_entropy(linear(w, "output", activated("head", x).mean((2, 3))), labels)


def _resnet_loss(w: Weights, images: Any, labels: Any) -> Any:
    normalised = partial(_normalised, w)
    x = F.max_pool2d(normalised("stem", images, 2).relu_(), 3, 2, 1)
    for at, (_, _, stride) in enumerate(BLOCKS):
        y = normalised(f"blocks.{at}.second", normalised(f"blocks.{at}.first", x, stride).relu_(), 1)
        x = y.add_(normalised(f"blocks.{at}.shortcut", x, stride) if stride > 1 else x).relu_()
    return F.cross_entropy(linear(w, "output", x.mean((2, 3))), labels)


def _torch_step(work: Workload, device: str, layout: Any, loss_of: Callable[..., Any]) -> Callable[[], list[Any]]:
    weights = {key: _placed(value.numpy(), device, layout) for key, value in work.model.state_dict().items()}
    trained = [value.requires_grad_() for key, value in weights.items() if key.endswith(("weight", "bias"))]
    opt, batch = torch.optim.SGD(trained, lr=RATE, fused=True), [_placed(x, device, layout) for x in work.batch]

    def step() -> list[Any]:
        opt.zero_grad()
        loss = loss_of(weights, *batch)
        loss.backward()
        opt.step()
        return [loss]

    return step


def training(model: type[nn.Module], loss: Callable[..., Any], title: str, batch: int, device: str) -> Case:
    tt.seed(0)
    work = Workload(model(), (normal(batch, 3, 224, 224), RANDOM.integers(0, 1000, batch)), False)
    peers = {name: _torch_step(work, device, layout, loss) for name, layout in LAYOUTS.items()}
    peers["torch.compile"] = _torch_step(work, device, torch.channels_last, torch.compile(loss, dynamic=False))
    if device == "cpu" and HAS_JAX:
        from benchmarks.jax_models import jax_step

        peers["jax.jit"] = jax_step(title, work)
    title = f"{title}, batch {batch} at 224 × 224"
    return Case(title, {OURS: work.our_step(device), **peers}, steps_compared=2, tolerance=1e-2)


CASES: dict[str, Callable[[str], Case]] = {
    "convolution": partial(convolution, (8, 64, 56, 56), 1),
    "depthwise": partial(convolution, (8, 96, 56, 56), 96),
    "depthwise_strided": partial(convolution, (8, 144, 56, 56), 144, stride=2),
    "depthwise_small": partial(convolution, (16, 960, 7, 7), 960),
    "resnet": partial(training, ResNet18, _resnet_loss, "ResNet-18", 16),
    "mobilenet": partial(training, MobileNetV2, _mobilenet_loss, "MobileNetV2", 16),
}
