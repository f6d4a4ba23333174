"""Classify an image file with a pretrained ResNet-18 from Hugging Face."""

import argparse
import json
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar
from typing import Literal as L

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import typedtensor as tt
from typedtensor import Add, Dim, FloorDiv, Rank2, Rank3, Rank4, Tensor, f32, nn

B = TypeVar("B", bound=Dim)
C = TypeVar("C", bound=Dim)
H = TypeVar("H", bound=Dim)
W = TypeVar("W", bound=Dim)
Out = TypeVar("Out", bound=Dim)

Images: TypeAlias = Tensor[Rank4[B, C, H, W], f32]
Half: TypeAlias = FloorDiv[Add[H, L[1]], L[2]]

WEIGHTS = "timm/resnet18.a1_in1k"
# That repository numbers ImageNet's classes but does not name them; this one's configuration does.
CLASS_NAMES = "microsoft/resnet-50"


class Block(nn.Module, Generic[C]):
    """Two convolutions and a shortcut, keeping the image's size."""

    def __init__(self, channels: C) -> None:
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)

    def __call__(self, x: Images[B, C, H, W]) -> Images[B, C, H, W]:
        return (x + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


class HalvingBlock(nn.Module, Generic[C, Out]):
    """A block with a stride of 2, whose shortcut must be resized to match."""

    def __init__(self, channels: C, out: Out) -> None:
        self.conv1 = nn.Conv2d(channels, out, 3, stride=2, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out)
        self.conv2 = nn.Conv2d(out, out, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out)
        self.downsample = nn.Conv2d(channels, out, 1, stride=2, bias=False), nn.BatchNorm2d(out)

    def __call__(self, x: Images[B, C, H, W]) -> Images[B, Out, Half[H], Half[W]]:
        resize, normalize = self.downsample
        return (normalize(resize(x)) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


class ResNet18(nn.Module):
    """The attributes have the names that timm's and torchvision's checkpoints use."""

    def __init__(self) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = Block(64), Block(64)
        self.layer2 = HalvingBlock(64, 128), Block(128)
        self.layer3 = HalvingBlock(128, 256), Block(256)
        self.layer4 = HalvingBlock(256, 512), Block(512)
        self.fc = nn.Linear(512, 1000)

    def __call__(self, images: Images[B, L[3], H, W]) -> Tensor[Rank2[B, L[1000]], f32]:
        stem = self.pool(self.bn1(self.conv1(images)).relu())
        first = self.layer1[1](self.layer1[0](stem))
        second = self.layer2[1](self.layer2[0](first))
        third = self.layer3[1](self.layer3[0](second))
        fourth = self.layer4[1](self.layer4[0](third))
        return self.fc(fourth.mean((2, 3)))


def pretrained() -> ResNet18:
    with nn.skip_init():
        model = ResNet18()
    model.load_state_dict(tt.load(hf_hub_download(WEIGHTS, "model.safetensors")), assign=True)
    return model.eval()


def read_image(path: Path) -> Tensor[Rank3[L[3], L[224], L[224]], f32]:
    """The picture's central square, upright, scaled and standardised as the model's training images were."""
    with Image.open(path) as file:
        upright = ImageOps.exif_transpose(file).convert("RGB")
    square = ImageOps.fit(upright, (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    pixels = tt.tensor(np.asarray(square), f32).as_shape((224, 224, 3)) / 255
    return ((pixels - tt.tensor([0.485, 0.456, 0.406])) / tt.tensor([0.229, 0.224, 0.225])).permute(2, 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    try:
        image = read_image(parser.parse_args().image)
    except OSError as error:
        parser.error(str(error))
    chances: list[float] = pretrained().evaluate(image.unsqueeze(0)).softmax(1)[0].tolist()
    names = json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_bytes())["id2label"]
    for label in sorted(range(1000), key=lambda label: -chances[label])[:5]:
        print(f"{chances[label]:6.1%}  {names[str(label)]}")


if __name__ == "__main__":
    main()
