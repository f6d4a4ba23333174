"""Classify an image file with a pretrained ResNet-18 from Hugging Face, or fine-tune it on a folder of images."""

import argparse
import json
from pathlib import Path
from typing import Generic, NewType, TypeAlias, TypeVar
from typing import Literal as L

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import typedtensor as tt
from typedtensor import Add, Dim, FloorDiv, Rank0, Rank1, Rank2, Rank3, Rank4, Tensor, f32, i64, nn, optim

B = TypeVar("B", bound=Dim)
C = TypeVar("C", bound=Dim)
H = TypeVar("H", bound=Dim)
W = TypeVar("W", bound=Dim)
Out = TypeVar("Out", bound=Dim)
AnyBlock = TypeVar("AnyBlock", bound=nn.Module)
Classes = NewType("Classes", int)

Images: TypeAlias = Tensor[Rank4[B, C, H, W], f32]
Half: TypeAlias = FloorDiv[Add[H, L[1]], L[2]]

WEIGHTS = "timm/resnet18.a1_in1k"
# That repository numbers ImageNet's classes but does not name them; this one's configuration does.
CLASS_NAMES = "microsoft/resnet-50"
SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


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

    def features(self, images: Images[B, L[3], H, W], recompute: bool = False) -> Tensor[Rank2[B, L[512]], f32]:
        """With `recompute`, the backward pass keeps only the input of each block."""

        def run(block: AnyBlock) -> AnyBlock:
            return tt.recompute(block) if recompute else block

        stem = self.pool(self.bn1(self.conv1(images)).relu())
        first = run(self.layer1[1])(run(self.layer1[0])(stem))
        second = run(self.layer2[1])(run(self.layer2[0])(first))
        third = run(self.layer3[1])(run(self.layer3[0])(second))
        return run(self.layer4[1])(run(self.layer4[0])(third)).mean((2, 3))

    def __call__(self, images: Images[B, L[3], H, W]) -> Tensor[Rank2[B, L[1000]], f32]:
        return self.fc(self.features(images))


class Classifier(nn.Module):
    """A ResNet's features under a new last layer. The classes' names are saved with it."""

    def __init__(self, body: ResNet18, names: list[str]) -> None:
        body.fc.freeze()
        self.body, self.head = body, nn.Linear(512, Classes(len(names)))
        self.names = nn.buffer(tt.tensor(list(json.dumps(names).encode()), tt.u8))

    def __call__(self, images: Images[B, L[3], H, W], recompute: bool = False) -> Tensor[Rank2[B, Classes], f32]:
        return self.head(self.body.features(images, recompute))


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


class ImageFolder:
    """The pictures in a folder that has a folder for each class. Half of those read are mirrored."""

    def __init__(self, folder: Path) -> None:
        pictures = [
            path.relative_to(folder) for path in sorted(folder.glob("*/**/*")) if path.suffix.lower() in SUFFIXES
        ]
        self.folder, self.paths = folder, [path for path in pictures if not any(part[0] == "." for part in path.parts)]
        self.names = sorted({path.parts[0] for path in self.paths})
        if len(self.names) < 2:
            raise ValueError(f"{folder} needs a folder of images for each class, and two classes or more")

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor[Rank3[L[3], L[224], L[224]], f32], int]:
        image = read_image(self.folder / self.paths[index])
        return image.flip(2) if tt.rand(()).item() < 0.5 else image, self.names.index(self.paths[index].parts[0])


def part_of(checkpoint: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in checkpoint.items() if name.startswith(prefix)}


def restored(path: Path, checkpoint: dict[str, Tensor]) -> tuple[Classifier, list[str]]:
    if "model/names" not in checkpoint:
        raise ValueError(f"{path} is not a checkpoint of a fine-tuned ResNet")
    names: list[str] = json.loads(bytes(checkpoint["model/names"].tolist()))
    with nn.skip_init():
        model = Classifier(ResNet18(), names)
    model.load_state_dict(part_of(checkpoint, "model/"), assign=True)
    return model, names


def fine_tune(folder: Path, path: Path, options: argparse.Namespace) -> None:
    """Train until `options.epochs`, saving to `path` after each epoch. If `path` is there, go on from it."""
    tt.seed(0)
    dataset = ImageFolder(folder)
    checkpoint = tt.load(path) if path.exists() else None
    if checkpoint is None:
        model = Classifier(pretrained().train(), dataset.names)
    else:
        model, names = restored(path, checkpoint)
        if names != dataset.names:
            raise ValueError(f"{path} was trained on the classes {names}, but {folder} has {dataset.names}")

    weights = model.named_parameters()
    groups = [optim.Group(weights)]
    if options.groups:  # The pretrained layers move gently, and biases and norms do not decay.
        groups = [
            optim.Group(
                {name: each for name, each in weights.items() if name.startswith(part) and (each.ndim > 1) == decays},
                lr_scale=scale,
                weight_decay=None if decays else 0.0,
            )
            for part, scale in (("body.", 0.1), ("head.", 1.0))
            for decays in (True, False)
        ]
    optimizer = optim.AdamW(groups, weight_decay=0.05, skip_nonfinite=True)
    loader = tt.batches(dataset, size=min(options.batch, len(dataset)), workers=options.workers)
    schedule = optim.cosine_schedule(options.lr, max(1, options.epochs * len(loader)))
    done = 0
    if checkpoint is not None:
        optimizer.load_state_dict(part_of(checkpoint, "optimizer/"))
        tt.set_random_state(checkpoint["run/random"])
        done = int(checkpoint["run/epochs"].item())
        print(f"Resuming after epoch {done}")
        del checkpoint

    recompute, narrow = options.recompute, options.bf16

    @tt.jit
    def step(images: Images[B, L[3], H, W], labels: Tensor[Rank1[B], i64]) -> Tensor[Rank0, f32]:
        with tt.matmul_precision("bf16" if narrow else "full"):
            loss = nn.cross_entropy(model(images, recompute), labels)
            optimizer.step(loss.backward())
        return loss

    for epoch in range(done, options.epochs):
        total = 0.0
        for count, (images, labels) in enumerate(loader, epoch * len(loader)):
            optimizer.lr = schedule(count)
            total += float(step(images, labels))
        run: dict[str, Tensor] = {"random": tt.random_state(), "epochs": tt.tensor(epoch + 1)}
        parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "run": run}
        tt.save({f"{part}/{name}": each for part, state in parts.items() for name, each in state.items()}, path)
        print(f"Epoch {epoch + 1}: loss {total / len(loader):.4f}", flush=True)


def classify(picture: Path, checkpoint: Path | None) -> None:
    image = read_image(picture).unsqueeze(0)
    if checkpoint is None:
        chances: list[float] = pretrained().evaluate(image).softmax(1)[0].tolist()
        labels = json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_bytes())["id2label"]
        names = [labels[str(label)] for label in range(1000)]
    else:
        model, names = restored(checkpoint, tt.load(checkpoint))
        chances = model.evaluate(image).softmax(1)[0].tolist()
    for label in sorted(range(len(names)), key=lambda label: -chances[label])[:5]:
        print(f"{chances[label]:6.1%}  {names[label]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("image", type=Path, nargs="?")
    task.add_argument("--fine-tune", type=Path, metavar="FOLDER", help="it has a folder of images for each class")
    parser.add_argument("--checkpoint", type=Path, help="the fine-tuned model to classify with, or to save and resume")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--workers", type=int, default=2, help="threads that read images")
    parser.add_argument("--groups", action="store_true", help="a tenth of the rate for the pretrained layers")
    parser.add_argument("--bf16", action="store_true", help="round the factors of products to bf16")
    parser.add_argument("--recompute", action="store_true", help="save memory by running each block twice")
    options = parser.parse_args()
    if min(options.epochs, options.batch) < 1:
        parser.error("--epochs and --batch must be at least 1")
    try:
        if options.image:
            classify(options.image, options.checkpoint)
        elif options.checkpoint is None or not options.checkpoint.parent.is_dir():
            parser.error("--fine-tune needs --checkpoint, a file to save to in a folder that exists")
        else:
            fine_tune(options.fine_tune, options.checkpoint, options)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
