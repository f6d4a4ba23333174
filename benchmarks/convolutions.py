"""Convolutions at real sizes, with their gradients, under `tt.jit` on our side. PyTorch gets both its layouts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import typedtensor as tt
from benchmarks.harness import OURS, Case
from benchmarks.models import RATE, Workload
from benchmarks.ops import RANDOM, normal
from benchmarks.torch_models import Weights, linear
from typedtensor import nn

LAYOUTS = {"PyTorch": torch.channels_last, "PyTorch: channels first": torch.contiguous_format}
# Each block's input channels, output channels and stride.
BLOCKS = [(64, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1)]
BLOCKS += [(128, 256, 2), (256, 256, 1), (256, 512, 2), (512, 512, 1)]


def _placed(array: Any, device: str, layout: Any) -> Any:
    tensor = torch.tensor(array, device=device)
    return tensor.contiguous(memory_format=layout) if tensor.ndim == 4 else tensor


def convolution(shape: tuple[int, ...], groups: int, device: str) -> Case:
    tt.seed(0)
    layer = nn.Conv2d(shape[1], shape[1], 3, padding=1, groups=groups, bias=False, device=device)
    arrays = normal(*shape), normal(*shape)

    @tt.jit
    def ours(x: Any, seed: Any) -> list[Any]:
        y = layer(x.trace())
        grads = y.backward(seed)
        return [y, grads[x], grads[layer.weight]]

    def theirs(x: Any, seed: Any, weight: Any) -> list[Any]:
        y = F.conv2d(x.requires_grad_(), weight.requires_grad_(), padding=1, groups=groups)
        return [y, *torch.autograd.grad(y, (x, weight), seed)]

    contenders: dict[str, Callable[[], Any]] = {OURS: partial(ours, *(tt.tensor(x, device=device) for x in arrays))}
    for name, layout in LAYOUTS.items():
        contenders[name] = partial(theirs, *(_placed(x, device, layout) for x in (*arrays, layer.weight.numpy())))
    name = f"3 × 3 {'depthwise ' * (groups > 1)}convolution of {shape}"
    operations, bytes_read = 6 * arrays[0].size * layer.weight[0].size, 2 * arrays[0].nbytes
    return Case(name, contenders, operations=operations, bytes_read=bytes_read)


class Normalised(nn.Module):
    def __init__(self, channels: int, outputs: int, kernel: int, stride: int) -> None:
        self.convolve = nn.Conv2d(channels, outputs, kernel, stride, kernel // 2, bias=False)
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


def _torch_loss(w: Weights, images: Any, labels: Any) -> Any:
    def normalised(name: str, x: Any, stride: int) -> Any:
        weight = w[f"{name}.convolve.weight"]
        norm = [w[f"{name}.norm.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[2] // 2), *norm, training=True)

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


def resnet(batch: int, size: int, device: str) -> Case:
    tt.seed(0)
    work = Workload(ResNet18(), (normal(batch, 3, size, size), RANDOM.integers(0, 1000, batch)), False)
    peers = {name: _torch_step(work, device, layout, _torch_loss) for name, layout in LAYOUTS.items()}
    peers["torch.compile"] = _torch_step(work, device, torch.channels_last, torch.compile(_torch_loss, dynamic=False))
    title = f"ResNet-18, batch {batch} at {size} × {size}"
    return Case(title, {OURS: work.our_step(device), **peers}, steps_compared=2, tolerance=1e-2)


CASES: dict[str, Callable[[str], Case]] = {
    "convolution": partial(convolution, (8, 64, 56, 56), 1),
    "depthwise": partial(convolution, (8, 96, 56, 56), 96),
    "resnet": partial(resnet, 16, 224),
}
