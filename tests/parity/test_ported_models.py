"""Model files of torchvision and timm after `typedtensor port`, with no edit.

`PORTED_PACKAGES` names a folder into which both were installed with `pip install --no-deps --target`.
"""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from ported_packages import importing_from, supply

import typedtensor as tt
from typedtensor.cli import main

torch = pytest.importorskip("torch")
pytest.importorskip("libcst")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("PORTED_PACKAGES" not in os.environ, reason="`nox -s parity` installs the packages"),
    pytest.mark.filterwarnings("ignore"),
]

# A small model of each file, and the size of its images.
TORCHVISION = {
    "alexnet": ("AlexNet(10)", 64),
    "convnext": ("ConvNeXt([CNBlockConfig(8, 16, 1), CNBlockConfig(16, None, 1)], 0.1, 1.0, 10)", 32),
    "densenet": ("DenseNet(8, (2, 2, 2), 16, num_classes=10)", 64),
    "efficientnet": ("EfficientNet([MBConvConfig(4, 3, 2, 8, 16, 2)], 0.1, num_classes=10)", 32),
    "googlenet": ("GoogLeNet(10, aux_logits=False, init_weights=True)", 64),
    "mnasnet": ("MNASNet(0.5, 10)", 64),
    "mobilenetv2": ("MobileNetV2(10, 0.25)", 64),
    "regnet": ("RegNet(BlockParams.from_init_params(4, 24, 24.48, 2.54, 8, se_ratio=0.25), 10)", 32),
    "resnet": ("ResNet(Bottleneck, [1, 1, 1, 1], 10)", 64),
    "shufflenetv2": ("ShuffleNetV2([2, 2, 2], [24, 48, 96, 192, 64], 10)", 64),
    "squeezenet": ("SqueezeNet('1_1', 10)", 64),
    "swin_transformer": ("SwinTransformer([4, 4], 8, [2, 2], [2, 2], [4, 4], num_classes=10)", 32),
    "vision_transformer": ("VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=10)", 32),
}
TIMM = {
    "convmixer": ("ConvMixer(16, 2, num_classes=10)", 28),
    "xception": ("Xception(10)", 72),
}
MODELS = {f"torchvision.models.{name}": model for name, model in TORCHVISION.items()}
MODELS |= {f"timm.models.{name}": model for name, model in TIMM.items()}
# These have code for PyTorch's own machinery, which the port marks and the checker reports.
WITH_MARKS = {"mnasnet", "vision_transformer"}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    for module in MODELS:
        supply(folder, module)
    return folder


@pytest.fixture(scope="module")
def ours(theirs, tmp_path_factory):
    folder = shutil.copytree(theirs, tmp_path_factory.mktemp("ours"), dirs_exist_ok=True)
    assert main(["port", "--write", str(folder)]) == 0
    # A helper with marks still imports PyTorch, which would take mypy minutes.
    (folder / "mypy.ini").write_text("[mypy]\n[mypy-torch.*]\nfollow_imports = skip\n")
    return folder


def path_of(module):
    return f"{module.replace('.', '/')}.py"


def as_if_trained(model, images):
    """New models have weights of 0 and statistics that fit nothing, which would hide mistakes."""
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.02 * torch.randn_like(weight)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        model.train()(images)
    return model.eval()


@pytest.mark.parametrize("module", MODELS)
def test_it_loads_the_originals_state_and_gives_its_outputs(module, theirs, ours):
    making, size = MODELS[module]
    torch.manual_seed(0)
    images = torch.randn(4, 3, size, size)
    with importing_from(theirs) as load:
        original = as_if_trained(eval(making, vars(load(module))), images)
    with importing_from(ours) as load:
        model = eval(making, vars(load(module)))
    model.load_state_dict({name: tt.tensor(each.numpy()) for name, each in original.state_dict().items()})
    wanted = original(images).detach().numpy()
    np.testing.assert_allclose(model.evaluate(tt.tensor(images.numpy())).numpy(), wanted, atol=2e-3 * abs(wanted).max())
    assert ("# port:" in (ours / path_of(module)).read_text()) == (module.rpartition(".")[2] in WITH_MARKS)


def checked(folder, *paths):
    command = [sys.executable, "-m", "typedtensor", "check", "--follow-imports=silent", *paths]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_torchvisions_files_with_no_marks_pass_the_checker(ours):
    """timm's have a marked line in their pooling helper, which the checker reports where they call it."""
    done = checked(ours, *(path_of(f"torchvision.models.{each}") for each in TORCHVISION if each not in WITH_MARKS))
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("alexnet", "nn.Linear(256 * 6 * 6, 4096)", "nn.Linear(256 * 5 * 5, 4096)"),
        ("squeezenet", "Fire(128, 32, 128, 128)", "Fire(128, 32, 128, 64)"),
        ("googlenet", "inception_block(256, 128", "inception_block(224, 128"),
    ],
)
def test_a_planted_shape_bug_is_reported_after_the_port(name, right, wrong, theirs, ours):
    source = (theirs / path_of(f"torchvision.models.{name}")).read_text()
    assert right in source
    planted = ours / path_of(f"torchvision.models.planted_{name}")
    planted.write_text(source.replace(right, wrong))
    assert main(["port", "--write", str(planted)]) == 0
    assert "[shape]" in checked(ours, planted).stdout
