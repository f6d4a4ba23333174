"""What `typedtensor port` writes. tests/parity holds the results to PyTorch's."""

import ast
import subprocess
import sys
from functools import reduce

import pytest

import typedtensor as tt
from scripts import generate_pytorch_table
from typedtensor import nn, optim, torchlike
from typedtensor.cli import main
from typedtensor.porting import names
from typedtensor.porting.table import TABLE

port = pytest.importorskip("typedtensor.porting.source").port

HEAD = "import numpy as np\nimport torch\nfrom torch import nn\nx = torch.ones(4, 4)\n"
SAMPLE = "import torch\n\n# Größe\ndef f(x: torch.Tensor):\n\treturn x.sum(dim=0)  # é\n"
WANTED = "import typedtensor as tt\n\n# Größe\ndef f(x: tt.Tensor):\n\treturn x.sum(axis=0)  # é\n"


def ported(body):
    result = port((HEAD + body + "\n").encode())
    assert port(result.source) == result
    return result.source.decode().partition("x = tt.ones((4, 4))\n")[2].rstrip()


@pytest.mark.parametrize(
    "body",
    [
        "'a b'.split(' ')",
        "def f(line, seen, rows):\n    seen.add(line.split(',')[0]), line.split(), rows.sort(key=len)",
        "a = np.ones((2, 2))\na.std(), a.max(1), a[0].repeat(2), a.size, x.numpy().var(0)",
        "class Box:\n    def size(self): ...\n    def forward(self): ...\nBox().size(), Box().forward()",
        "def f(torch):\n    return torch.zeros(1, 2)",
        "s = 'torch.cat(x, dim=1)'  # x.view(1)",
        "def f(table, reply):\n    return table.drop('a', inplace=True), reply.data",
        "def f(step, text, opt):\n    step += 1\n    text += 'a'\n    opt.lr *= 0.1\n    return step, text",
        "def f(g, rows):\n    for row in rows:\n        loss = g(row)\n        loss += g(row)\n        rows = [loss]",
        "def f(rows):\n    total = 0\n    for row in rows:\n        total += row\n    return total",
        "def f(opt, args):\n    opt.lr = args.stride = 2",
        "class M(nn.Module):\n    def f(self):\n        self.stride = 2\nM().stride",
    ],
)
def test_what_is_no_tensor_stays(body):
    assert ported(body) == body


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("def f(y):\n    return y.std()", "cannot tell whether this is a tensor"),
        ("def f(y):\n    return y.split(2)", "cannot tell whether this is a tensor"),
        ("def f(y):\n    return x.max(y)", "max: "),
        ("y = x.add_(1)\nprint(x)", "changed x in place"),
        ("act = nn.ReLU(inplace=True)\ny = act(x) + x", "changed x in place"),
        ("x.lu()", "no counterpart"),
        ("nn.Conv2d(1, 1, 3, padding_mode='reflect')", "padding_mode can only be 'zeros'"),
        ("torch.randn(2, generator=None)", "generator= has no counterpart"),
        ("def f(loss):\n    loss.backward()", "nothing here uses these gradients"),
        ("def f(optimizer):\n    optimizer.step()", "no backward() here"),
        ("def f(optimizer):\n    for loss in x:\n        loss.backward()\n        optimizer.step()", "no zero_grad()"),
        ("layer = nn.LSTM(4, 4)", "batch first now"),
        ("a = x.numpy()\na[0] = 1\nprint(x)", "gives a copy"),
        ("class M(nn.Module):\n    def __init__(self):\n        self.a = [nn.ReLU()]", "in a plain list"),
        ("torch.set_grad_enabled(False)", "no such switch"),
        ("with torch.autocast('cuda'):\n    x @ x", "full precision"),
        ("import random\nrandom.choice([x]).std()", "cannot tell whether this is a tensor"),
        ("from torchvision import models\nmodels.resnet18()", "torchvision.models.resnet18 works on PyTorch's"),
        ("def f(y: torch.Tensor):\n    y.unsqueeze_(0)", "changed y in place"),
        ("def f(y):\n    y += 1", "if y is a tensor"),
        ("def f(y, z):\n    y *= z\n    return y", "if y is a tensor"),
        ("def f(ys):\n    for y in ys:\n        y -= 1", "if y is a tensor"),
        ("def f(box):\n    y = box.total\n    y += x\n    return y", "if y is a tensor"),
        ("def f(box):\n    box.total += x", "if box.total is a tensor"),
        ("def f(g, ys):\n    y = g()\n    while g():\n        y += g()\n        ys.append(y)", "if y is a tensor"),
        ("sgd = torch.optim.SGD([x])\nsgd.lr = 0.1", "ignored this attribute"),
        ("def f(optimizer):\n    a, optimizer.momentum = 1, 0.5", "ignored this attribute"),
        ("class M(nn.Module):\n    def f(self):\n        self.n, self.a = 1, [nn.ReLU()]", "in a plain list"),
        ("class M(nn.Module):\n    def f(self):\n        self.a: list = [[nn.ReLU()]]", "in a plain list"),
        ("class M(nn.Module):\n    def f(self):\n        self.a = [nn.Parameter(x)]", "parameters in a plain list"),
        ("conv = nn.Conv2d(1, 1, 3)\nconv.stride[0]", "no such attribute"),
        ("nn.MaxPool2d(2).kernel_size", "no such attribute"),
        ("def f(model):\n    model.layer[0].conv.stride = (1, 1)", "no such attribute"),
        ("nn.BatchNorm2d(4, momentum=None)", "momentum=None"),
        ("nn.BatchNorm1d(4, 1e-5, None)", "momentum=None"),
    ],
)
def test_a_doubt_is_marked(body, reason):
    result = port((HEAD + body).encode())
    ((line, found),) = result.marks
    assert reason in found
    assert result.source.decode().splitlines()[line - 1].strip() == f"# port: {found}"
    assert port(result.source) == result


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (
            "nn.Conv2d(\n    1,  # in\n    2,\n    kernel_size=3,  # k\n)",
            "nn.Conv2d(\n    1,  # in\n    2,\n    kernel=3,  # k\n)",
        ),
        ("y = torch.exp(  # why\n    x + 1\n)", "# why\ny = (x + 1).exp()"),
        ("y = (\n    x.view(-1)\n    .float()\n)", "y = (\n    x.reshape(-1)\n    .astype(tt.f32)\n)"),
        ("if x:\n    # free\n    torch.cuda.empty_cache()", "if x:\n    # free\n    pass"),
        ("y = x.exp().max(1)", "y = ((held := x.exp()).max(1), held.argmax(1))"),
        ("_, y = x.exp().max(1)", "y = x.exp().argmax(1)"),
        ("f'{x.size(0)}'", "f'{x.shape[0]}'"),
    ],
)
def test_comments_and_layout_stay(body, wanted):
    assert ported(body) == wanted


def test_the_files_own_names_are_not_taken():
    source = (
        b"import torch\ntt = grads = 1\nw = torch.ones((), requires_grad=True)\nw.backward()\ng = w.grad + tt + grads\n"
    )
    scope = {}
    exec(port(source).source, scope)
    assert scope["g"].item() == 3


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
        lambda text: text.rstrip().encode(),
    ],
)
def test_a_file_stays_as_it_was_saved(saved):
    assert port(saved(SAMPLE)).source == saved(WANTED)


def test_a_folder_is_ported_past_a_file_that_does_not_parse(tmp_path, capsys):
    files = {"a.py": "import torch\ndef (", "b.py": SAMPLE, "c.py": "import torch\ntorch.lu", ".venv/d.py": SAMPLE}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "b.py").chmod(0o755)
    assert main(["port", str(tmp_path)]) == main(["port", "--write", str(tmp_path)]) == 2
    report = capsys.readouterr().err
    assert "a.py:2: error: left as it was" in report
    assert report.endswith("Ported 2 files, with 1 mark to look at; 1 file failed\n")
    now = [(tmp_path / name).read_text(encoding="utf-8") for name in ("a.py", "b.py", ".venv/d.py")]
    assert now == [files["a.py"], WANTED, SAMPLE]
    assert (tmp_path / "b.py").stat().st_mode & 0o777 == 0o755


def test_a_read_only_file_is_left(tmp_path, capsys):
    (path := tmp_path / "a.py").write_text(SAMPLE, encoding="utf-8")
    path.chmod(0o444)
    assert main(["port", "--write", str(path)]) == 2
    assert "it is read-only" in capsys.readouterr().err
    assert path.read_text(encoding="utf-8") == SAMPLE


def test_it_prints_without_running_the_file_or_importing_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit(7)")
    (tmp_path / "a.py").write_text(f"{SAMPLE}raise SystemExit(8)\n", encoding="utf-8")
    printed = subprocess.check_output([sys.executable, "-m", "typedtensor", "port", "a.py"], cwd=tmp_path)
    assert printed.decode() == f"{WANTED}raise SystemExit(8)\n"
    assert (tmp_path / "a.py").read_text(encoding="utf-8").startswith(SAMPLE)


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("torch.tensor([np.float64(0.1)]).tolist()", [0.1]),
        ("torch.tensor(np.float64(0.1)).item()", 0.1),
        ("torch.tensor([[1.0, np.mean([0.1])]], device='cpu').tolist()", [[1.0, 0.1]]),
        ("torch.tensor([np.float32(1), 2.0, np.int64(3)]).dtype.name", "float32"),
        ("torch.as_tensor([np.int32(1)]).dtype.name", "int32"),
        ("torch.tensor([np.float64(1)], dtype=torch.float32).dtype.name", "float32"),
        ("[each.tolist() for each in torch.arange(5).chunk(2)]", [[0, 1, 2], [3, 4]]),
        ("[each.shape for each in torch.chunk(x, 3, dim=-1)]", [(4, 2), (4, 2)]),
    ],
)
def test_a_ported_expression_gives_what_it_gave(expression, wanted):
    result, scope = port(f"{HEAD}found = {expression}\n".encode()), {}
    exec(result.source, scope)
    assert (scope["found"], result.marks) == (wanted, [])


def test_module_lists_set_together_need_no_mark():
    body = "class M(nn.Module):\n    def f(self):\n        self.a, self.b = nn.ModuleList([nn.ReLU()]), [1]"
    assert "# port:" not in ported(body)


def test_every_name_of_ours_in_the_table_exists():
    rows = [row for section in TABLE for each in names.written_rows(section) for row in names.each_word(each)]
    used = {
        ast.unparse(node)
        for row in rows
        if not row.words
        for node in ast.walk(ast.parse(row.ours))
        if isinstance(node, ast.Attribute)
    }
    owners = {"tt": tt, "nn": nn, "optim": optim, "torchlike": torchlike, "x": tt.ones((1, 1))}
    paths = [each.split(".") for each in used if each.replace(".", "").isidentifier() and each.split(".")[0] in owners]
    assert len(paths) > 200
    for first, *rest in paths:
        reduce(getattr, rest, owners[first])


def test_the_manual_has_the_table():
    written = generate_pytorch_table.PAGE.read_text(encoding="utf-8")
    assert written == generate_pytorch_table.page(), "run `python scripts/generate_pytorch_table.py`"


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        (lambda x: x.size(0), r"x\.shape\[dim\]"),
        (lambda x: x.view(4), r"use x\.reshape"),
        (lambda x: x.sum(dim=0, keepdim=True), "sum: write axis= for dim=, and write keepdims= for keepdim="),
        (lambda x: tt.concat([x], dim=0), "concat: write axis="),
        (lambda x: tt.manual_seed(0), r"use tt\.seed"),
        (lambda x: nn.Parameter(x), r"use nn\.parameter"),
        (lambda x: nn.Conv2d(1, 1, kernel_size=3), "Conv2d: write kernel="),
        (lambda x: nn.ReLU(inplace=True), "ReLU: leave out inplace="),
        (lambda x: optim.SGD([nn.parameter(x)]).zero_grad(), r"optimizer\.step"),
    ],
)
def test_a_habit_gets_advice_at_run_time(habit, advice):
    with pytest.raises((TypeError, AttributeError), match=advice):
        habit(tt.ones((2, 2)))
