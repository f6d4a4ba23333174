"""What is reported where, and on what the verdict depends."""

import pytest
from evaluator.marked import HEADER, analysis, reports

from typedtensor.evaluator import Project

HEAD = """
class Head(nn.Module):
    def __init__(self, width):
        self.out = nn.Linear(width, 3)
    def __call__(self, x):
        return self.out(x)
"""


def codes(text, strict=False):
    return [code for _, code, _ in reports(text, strict)]


def test_a_fault_that_needs_a_callers_values_is_reported_once_at_the_call_with_the_way_to_the_op():
    text = HEAD + "def loss(x):\n    return Head(5)(x)\n"
    text += "def main():\n    for _ in range(3):\n        loss(tt.ones((8, 4)))\nmain()"
    (finding,) = analysis(text).findings
    places = [(each.function, each.span.line - HEADER.count("\n")) for each in (finding.place, *finding.trail)]
    assert places == [("main", 11), ("loss", 8), ("Head.__call__", 6)]
    assert finding.message.startswith("Linear: the last dimension of the input (8, 4) must be 5 (at program.py:")


def test_a_fault_that_a_function_shows_alone_is_not_reported_again_for_its_callers():
    text = "def f(x):\n    return x + tt.ones((2,)) @ tt.ones((3,))\nf(tt.ones(()))\nf(tt.ones((1,)))"
    assert [line for line, _, _ in reports(text)] == [2]
    (finding,) = analysis("from helper import f\nf(tt.ones(()))", helper=text).findings
    assert finding.is_inherited


@pytest.mark.parametrize(
    ("body", "plain", "strict"),
    [
        ("tt.ones((a,)) + tt.ones((b,))", [], ["assumed-equal"]),
        ("tt.ones((a,)) + tt.ones((7,))", [], ["assumed-equal"]),
        ("assert a == b; tt.ones((a,)) + tt.ones((b,))", [], []),
        ("tt.ones((a,)) + tt.ones((7,)); tt.ones((a,)) + tt.ones((8,))", ["shape"], ["assumed-equal", "shape"]),
        ("tt.ones((a * b,)) + tt.ones((a,))", ["shape"], ["shape"]),
        ("tt.ones((a + b,)) + tt.ones((a,))", ["shape"], ["shape"]),
        ("tt.ones((2 * a,)) + tt.ones((7,))", ["shape"], ["shape"]),
        ("nn.Linear(a, 3)(x)", [], []),
        ("nn.Linear(a, 3)(x); nn.Linear(a + 1, 3)(x)", ["shape"], ["shape"]),
        ("nn.Linear(a, 3)(x); nn.Linear(a, 3)(x.T)", [], ["assumed-equal"]),
        ("x @ tt.ones((4, 3))", ["shape"], ["shape"]),
        ("nn.Linear(4, 3)(x)", [], []),
        ("nn.Linear(4, 3)(x); nn.Linear(5, 3)(x)", ["shape"], ["shape"]),
        ("nn.Conv1d(1, 3, 1)(x[..., None])", [], []),
        ("nn.Linear(1, 3)(x)", ["shape"], ["shape"]),
        ("n = 4; nn.Linear(n, 3)(x)", [], []),
    ],
)
def test_sizes_that_meet_are_a_requirement(body, plain, strict):
    text = f"def f(a: int, b: int, x: Tensor[Rank2[B, D], f32]):\n    {body}"
    assert (codes(text), codes(text, strict=True)) == (plain, strict)


@pytest.mark.parametrize(
    ("body", "is_wrong"),
    [
        ("y = x.T if flag else x\n    (y.T if flag else y) + x", False),
        ("y = x.T if flag else x\n    (y if flag else y.T) + x", True),
        ("is_square = x.shape[0] == x.shape[1]\n    if is_square and flag:\n        x + x.T", False),
        ("is_square = x.shape[0] == x.shape[1]\n    if is_square or flag:\n        x + x.T", True),
        ("y = x if past is None else tt.concat((past, x))\n    y + x", True),
        ("y = x if past is None else tt.concat((past, x))\n    if past is not None:\n        return\n    y + x", False),
        ("y = x.T if random.random() < 2 else x\n    (y.T if random.random() < 2 else y) + x", False),
    ],
)
def test_branches_stay_apart(body, is_wrong):
    text = f"def f(x: Tensor[Rank2[B, D], f32], past: Tensor[Rank2[T, D], f32] | None, flag: bool):\n    {body}"
    assert codes(text) == ["shape"] * is_wrong


def test_a_size_prints_as_it_was_spelt():
    text = "def f(h: int, w: int):\n    tt.ones((h - 2, w - 2, 16)).flatten().sum(1)"
    assert "((h-2)*(w-2)*16)" in reports(text)[0][2]


@pytest.mark.parametrize("size", ["tt.ones((5, 3))", "x"])
def test_vmap_adds_a_batch_dim(size):
    text = (
        f"def f(x: Tensor[Rank2[T, D], f32]):\n    y = tt.vmap(lambda row: row * 2)({size})\n    y.softmax(%d) + {size}"
    )
    assert (codes(text % 0), codes(text % 1)) == (["batch-mixing"], [])


def test_an_error_that_the_program_expects_is_not_reported():
    assert codes("import pytest\nwith pytest.raises(tt.ShapeError):\n    tt.ones((2,)) + tt.ones((3,))") == []


def test_an_installed_package_is_followed_only_if_it_uses_us(tmp_path, monkeypatch):
    installed = tmp_path / "site-packages"
    for name, text in {"ours": "import typedtensor\n", "theirs": ""}.items():
        (installed / name).mkdir(parents=True)
        (installed / name / "__init__.py").write_text("from .ops import *\n")
        (installed / name / "ops.py").write_text(f"{text}def gram(x):\n    return x @ x\n")
    monkeypatch.syspath_prepend(installed)
    path = tmp_path / "program.py"
    path.write_text(
        "import ours, theirs, typedtensor as tt\nours.gram(tt.ones((2, 3)))\ntheirs.gram(tt.ones((2, 3)))\n"
    )
    found = Project().analyse(path)
    assert [each.place.span.line for each in found.findings] == [2]
    assert not any("theirs" in each.parts and digest for each, digest in found.sources.items())


def test_the_verdict_follows_edits_to_any_file_and_the_program_is_never_run(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/__init__.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nfrom . import model\n")
    model, sizes = tmp_path / "pkg/model.py", tmp_path / "pkg/sizes.py"
    text = "import typedtensor as tt\r\nfrom .sizes import WIDTH\r\ntt.ones((WIDTH,)) + tt.ones((3,))\r\n"
    model.write_bytes(text.encode("utf-8-sig"))
    project = Project()
    counts = [len(project.analyse(model).findings)]
    sizes.write_text("from . import model\nWIDTH = 4\n")
    counts.append(len(project.analyse(model).findings))
    project.unsaved[sizes] = "WIDTH = 3\n"
    counts.append(len(project.analyse(model).findings))
    assert counts == [0, 1, 0]
    assert not (tmp_path / "ran").exists()


def test_source_that_is_broken_or_absurd_costs_only_itself():
    assert analysis("def f(:").syntax_error is not None
    absurd = """
        x = 2 ** 10 ** 12, "a" * 10 ** 12, [0] * 10 ** 12, list(range(10 ** 30))
        y = 1 // 0, 1 << 10 ** 12, "{:9999999999}".format(1)
        def f(n): return f(n + 1) + f(n + 2)
        class A(A): pass
        loop = []
        loop.append(loop)
        f(0), tt.tensor(loop), copy.deepcopy(loop), loop == loop, A()
        from broken import anything
        tt.ones((2,)) + tt.ones((3,))
    """
    assert [code for _, code, _ in reports(absurd, broken="def f(:")] == ["shape"]


@pytest.mark.parametrize(
    ("body", "found"),
    [("q[:, action] - y", ["lost-axis"]), ("q[:, action] - y[:, None]", []), ("q[tt.arange(len(q)), action] - y", [])],
)
def test_taking_every_action_from_every_row_is_reported_where_it_meets_a_vector_of_rows(body, found):
    signature = "q: Tensor[Rank2[B, C], f32], action: Tensor[Rank1[B], i64], y: Tensor[Rank1[B], f32]"
    assert codes(f"def f({signature}):\n    {body}") == found


def test_an_op_on_two_shapes_of_unknown_rank_keeps_every_rank_that_it_allows():
    assert codes("def f(x: Tensor, ids: Tensor):\n    return x.segment_softmax(ids, 3).unsqueeze(2)") == []


@pytest.mark.parametrize(
    ("body", "strict"),
    [
        ("if p: assert a == b\nif p: x + y", []),
        ("if p: assert a == b\nif q: x + y", ["assumed-equal"]),
        ("if p: assert a == b\nx + y", ["assumed-equal"]),
        ("if p: assert a == b\nelse: assert b == a\nx + y", []),
        ("if p:\n  if q: assert a == b\nif q and p: x + y", []),
        ("if p: assert a == b; x = y\nx + tt.ones((a,))", []),
        ("z = y if p else x\nassert z.shape[0] == a\nz + x", []),
        ("if p: x + tt.ones((7,))\nif p: x + tt.ones((8,))", ["assumed-equal", "shape"]),
        ("if p: x + tt.ones((7,))\nif not p: x + tt.ones((8,))", ["assumed-equal"] * 2),
    ],
)
def test_what_a_branch_shows_holds_wherever_its_test_goes_the_same_way(body, strict):
    lines = ["def f(a: int, b: int, p: bool, q: bool):", "x, y = tt.ones((a,)), tt.ones((b,))", *body.splitlines()]
    assert codes("\n    ".join(lines), strict=True) == strict


@pytest.mark.parametrize(
    ("data", "shape"),
    [
        ("ids", "i64(len(ids))"),
        ("rows", "f32(len(rows), len(rows[i]))"),
        ("[ids, ids]", "i64(2, len(ids))"),
        ("[0.5 * at for at in range(100)]", "f32(100)"),
        ("rates(ids), f32", "f32(len(ids))"),
    ],
)
def test_a_tensor_of_a_list_of_numbers_has_its_shape(data, shape):
    text = "def rates(ids) -> list[float]:\n    return [math.fsum(each) for each in ids]\n"
    found = analysis(f"{text}def f(ids: list[int], rows: list[list[float]]):\n    x = tt.tensor({data})", strict=True)
    assert (found.findings, [str(each.seen) for each in found.bindings]) == ([], [shape])


NET = """
class Net(nn.Module):
    def __init__(self, inputs, hidden{}):
        self.first, self.second = nn.Linear(inputs, hidden), nn.Linear(64, 2)
    def __call__(self, x, scale=1.0):
        return self.second(self.first(x)) * scale
"""


@pytest.mark.parametrize(
    ("default", "rest", "lines"),
    [
        ("", "", []),
        ("=64", "", []),
        ("=32", "", [3]),
        ("", "def small(**options):\n    return Net(3, 64, **options)", []),
        ("", "def small():\n    return Net(3, 32)\ndef tiny():\n    return Net(3, 16)", [8]),
        ("=32", "Net(3, 64)", []),
        ("=0", "", []),
        ("=32", "Net(3)(tt.ones((1, 3)))", [7]),
    ],
)
def test_a_model_that_nothing_calls_is_tried_as_its_defaults_or_its_factory_make_it(default, rest, lines):
    assert [line for line, _, _ in reports(NET.format(default) + rest)] == lines


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("Head(3).modules()", ["named_modules"]),
        ("nn.Linear(2, 3).zero_grad()", ["never build up"]),
        ("nn.Sequential().forward(1)", ["__call__"]),
        ("head = Head(3); head.modules = []; head.modules", []),
        ("getattr(Head(3), 'zero_grad', None)", []),
        ("if hasattr(head := Head(3), 'zero_grad'): head.zero_grad()", []),
    ],
)
def test_pytorchs_methods_of_a_module_get_advice(line, advice):
    found = reports(HEAD + line)
    assert [code for _, code, _ in found] == ["attr-defined"] * len(advice)
    assert all(words in message for words, (_, _, message) in zip(advice, found, strict=True))
