"""The mirror law: mypy rejects an op on literal shapes exactly when running it raises, in the same words.

Otherwise it infers exactly the shape that comes out. Hypothesis writes the programs, and one mypy run reads them all.
"""

import sys
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import BITS, OPS, SPARSE

import typedtensor as tt
from typedtensor import nn
from typedtensor.runtime.dtypes import marker
from typedtensor.shapes.dtypes import DTYPES
from typedtensor.shapes.registry import RULES, op_name

pytest.importorskip("mypy")

from typecheck import run

LOSSES = "mse_loss l1_loss huber_loss kl_div bce"
ACTIVATIONS = "ReLU CReLU SCReLU SqrReLU LeakyReLU ELU GELU SiLU Sigmoid Tanh Softplus"
ACTIVATIONS += " ReLU6 Hardsigmoid Hardswish Mish Dropout2d"
# An IndexError is about values, but for a subscript or a range that is written out.
BY_CONSTANTS = ("getitem: Index out of bounds", "copy_slice")
WINDOW = "{window}, stride={window}, padding={padding}"

# For each rule that has no row in the op table, the source of calls on `x`. A line may guard several rules.
CALLS = {
    **{f"Tensor.{name}": f"x.{name}()" for name in ("item", "trace")},
    **{name: f"tt.{name}({{shape}}, {{dtype}})" for name in ("zeros", "ones", "rand", "randn")},
    "Tensor.__iter__": "next(x.__iter__())",
    "Tensor.copy_slice_to": "x.copy_slice_to({rows}, {like}, {rows})",
    "Tensor.copy_slice_all": "x.copy_slice_all({like}, [({rows}, {rows})])",
    "Tensor.write": "tt.zeros_like(x).write({like}) ;; tt.zeros_like(x).write({nested})",
    "Tensor.write_at": "tt.zeros_like(x).write_at({axis}, 0, {like})",
    "Tensor.backward": "x.backward() ;; x.backward({like})",
    "add_unary_grad": "tt.add_unary_grad(x, {like}, {like}, lambda v: v)",
    "tensor": "tt.tensor({nested}) ;; tt.tensor({nested}, {dtype}) ;; tt.tensor(x)",
    "full": "tt.full({shape}, {number}, {dtype})",
    "arange": "tt.arange({size} - 1, {dtype}) ;; tt.arange({axis}, {size}, {axis}, dtype={dtype})",
    "full_like": "tt.full_like(x, {number})",
    **{name: f"tt.{name}(x)" for name in ("rand_like", "randn_like")},
    "eye": "tt.eye({size} - 1, {dtype})",
    "linspace": "tt.linspace({number}, 3, {size} - 1, {dtype})",
    "randint": "tt.randint({size}, {shape}) ;; tt.randint(2, {shape}, {dtype})",
    "categorical": "tt.categorical(x)",
    "randperm": "tt.randperm({size} - 1)",
    "Sparse": SPARSE + ".to_dense()",
    **{f"nn.{name}.__call__": f"nn.{name}()(x)" for name in ACTIVATIONS.split()},
    **{f"nn.{name}": f"nn.{name}(x, {{like}}{{reduction}})" for name in LOSSES.split()},
    **{f"nn.init.{name}": f"nn.init.{name}(x)" for name in nn.init.__all__},
    "nn.init.constant": "nn.init.constant(x, {number})",
    "nn.interpolate": "nn.interpolate(x, {window}) ;; nn.interpolate(x, ({size}, {size}), 'cubic', antialias={flag})",
    "nn.grid_sample": "nn.grid_sample(x, tt.ones(({first_or_so}, {size}, {size}, {size}), {own_dtype}))",
    **{
        f"nn.conv{rank}d": f"nn.conv{rank}d(x, tt.ones((2, {{second_or_so}}, {'{size}, ' * rank}), {{own_dtype}}), "
        "tt.ones(({size},)), {window}, {padding})"
        for rank in (1, 2, 3)
    },
    "nn.Dropout.__call__": "nn.Dropout(0.5)(x)",
    "nn.cross_entropy": "nn.cross_entropy(x, {labels}{reduction}) ;; nn.cross_entropy(x, {like}{reduction})"
    " ;; nn.cross_entropy(x, x, weight=tt.ones(({last_or_so},), {own_dtype}))",
    "nn.nll_loss": "nn.nll_loss(x, {labels}{reduction}) ;; nn.nll_loss(x, {labels}, axis={axis})",
    "nn.layer_norm": "nn.layer_norm(x) ;; nn.layer_norm(x, tt.ones(({last_or_so},), {own_dtype}), {like})",
    "nn.bce_with_logits": "nn.bce_with_logits(x, {like}{reduction}) ;; nn.bce_with_logits(x, x, pos_weight={like})",
    "nn.attention": "nn.attention(x, {like}, {like}, grouped={flag}) ;; nn.attention(x, x, x, {mask})"
    " ;; nn.attention(x, x, x, causal=True, offset={axis})",
}
LAYERS = {
    "Linear": "({last_or_so}, {size}, dtype={own_dtype})(x)",
    "SparseLinear": "({last_or_so}, {size})(" + SPARSE + ")",
    "Embedding": "(3, {size}, {axis})({index})",
    "Flatten": "({axis}, {axis})(x)",
    "MultiHeadAttention": "({last_or_so}, {size})(x, {like})",
    **dict.fromkeys(
        ("ConvTranspose1d", "ConvTranspose2d"), f"({{second_or_so}}, {{size}}, {WINDOW}, output_padding={{padding}})(x)"
    ),
    "LSTMCell": "({last_or_so}, {last_or_so})(x, (x, {like}))",
    "GRUCell": "({last_or_so}, {last_or_so})(x, {like})",
    "AdaptiveAvgPool2d": "({window})(x)",
    "GroupNorm": "({size}, {second_or_so})(x)",
    "Upsample": "({window})(x)",
    "Input": "({shape}, {own_dtype})(x)",
    **dict.fromkeys(("LayerNorm", "RMSNorm"), "({last_or_so})(x)"),
    **dict.fromkeys(("Softmax", "LogSoftmax"), "({axis})(x)"),
    **dict.fromkeys(("LSTM", "GRU"), "({last_or_so}, {size}, bidirectional={flag})(x)"),
    **dict.fromkeys(("Conv1d", "Conv2d", "Conv3d"), f"({{second_or_so}}, {{size}}, {WINDOW}, dilation={{window}})(x)"),
    "MaxPool2d": f"({WINDOW}, ceil_mode={{flag}})(x)",
    "AvgPool2d": f"({WINDOW})(x)",
    **dict.fromkeys(("BatchNorm1d", "BatchNorm2d"), "({second_or_so}).eval()(x)"),
}
CALLS |= {f"nn.{name} nn.{name}.__call__": f"nn.{name}{call}" for name, call in LAYERS.items()}
# The rank that a layer needs, where it is likely to be refused with any other.
RANKS = {"3d": 5, "2d": 4, "grid_sample": 4, "Upsample": 4, "1d": 3, "LSTM": 3, "GRU": 3, "Sparse": 2}
# einops raises errors of its own, so test_einops.py holds mypy to those.
OURS = {
    name: rule
    for name, rule in RULES.items()
    if rule.func.__module__.startswith("typedtensor.shapes.") and not name.startswith("einops.")
}
ROWS = {op.op_name: op for op in OPS if op.mirror}
SOURCES = CALLS | {name: op.mirror for name, op in ROWS.items()}


class Draws:
    """Source text for arguments, which mostly fit the tensor and now and then do not."""

    def __init__(self, random, shape, dtype):
        self.random, self.own_shape, self.dtype_name = random, shape, dtype

    def __getitem__(self, name):
        return getattr(self, name)()

    def mostly(self, usual, *others):
        return self.random.choice(others) if self.random.random() < 0.15 else usual

    def size(self):
        return self.mostly(self.random.randint(1, 3), 0, 4)

    def dim(self, axis):
        usual = self.own_shape[axis] if -len(self.own_shape) <= axis < len(self.own_shape) else 2
        return self.mostly(usual, 1, usual + 1)

    def first_or_so(self):
        return self.dim(0)

    def second_or_so(self):
        return self.dim(1)

    def last_or_so(self):
        return self.dim(-1)

    def shape(self):
        dims = tuple(map(self.dim, range(len(self.own_shape))))
        return self.mostly(dims, dims[1:], dims[::-1], (*dims, 1), (2, *dims))

    def dtype(self):
        return f"tt.{self.random.choice(DTYPES)}"

    def own_dtype(self):
        return self.mostly(self.dtype_name, self.dtype())

    def flag(self):
        return self.random.choice([False, True])

    def number(self):
        return self.mostly(2, 0.5, True)

    def axis(self):
        rank = len(self.own_shape)
        return self.mostly(self.random.randint(-rank, max(rank - 1, 0)), rank, -rank - 1)

    def axes(self):
        return self.random.choice([None, self.axis(), (self.axis(), self.axis()), ()])

    def order(self):
        order = self.random.sample(range(len(self.own_shape)), len(self.own_shape))
        return ", ".join(map(str, self.mostly(order, order[1:], [0, *order[1:]])))

    def like(self):
        return f"tt.ones({self.shape()}, {self.own_dtype()})"

    def operand(self):
        return self.mostly(self.like(), self.number())

    def factor(self):
        shape = (*self.shape()[:-2], self.dim(-1), self.size())
        return f"tt.ones({self.random.choice([shape, shape[-2:], shape[-2:-1]])}, {self.own_dtype()})"

    def mask(self):
        return f"tt.ones({self.shape()}, {self.mostly('tt.bool_', self.dtype())})"

    def integers(self, shape):
        return f"tt.zeros({shape}, {self.mostly('tt.i64', self.dtype())})"

    def index(self):
        return self.integers(self.shape()[: self.random.randint(0, len(self.own_shape))])

    def integers_like(self):
        return self.integers(self.shape())

    def ids(self):
        return self.integers(self.mostly((self.dim(0),), self.shape()))

    def row_mask(self):
        return self.ids().replace("tt.zeros", "tt.ones").replace("tt.i64", "tt.bool_")

    def einsum(self):
        """A pattern and its operands."""
        own = list("abcdefgh"[: len(self.own_shape)])
        own = self.mostly(own, own[1:], ["...", *own[1:]], [*own[:-1], "a"], [*own, "?"])
        other = self.mostly(own, own[::-1], [*own[:-1], "z"])
        result = self.random.sample(own, self.random.randint(0, len(own)))
        space = self.random.choice(["", " "])
        own, other, result = (space.join(term) for term in (own, other, self.mostly(result, [*result, "z"])))
        usual = self.random.choice([f"'{own}->{result}', x", f"'{own},{other}->{result}', x, {self.like()}"])
        return self.mostly(usual, f"'{own}', x", f"'{own},{other}->{result}', x")

    def labels(self):
        return self.integers(self.shape()[:-1])

    def reduction(self):
        return self.random.choice(["", ", reduction='sum'", ", reduction='none'"])

    def positions(self):
        return self.integers(self.mostly((3, 2), (3,)))

    def values(self):
        return self.random.choice(["", f", tt.ones({self.mostly((3, 2), (2, 3))}, {self.own_dtype()})"])

    def rows(self):
        return f"slice({self.mostly(0, None, 1)}, {self.mostly(1, None, 2)})"

    def subscript(self):
        choices = ["0", "-1", ":", "1:", ":-1", "::2", "::-1", "5:1:-2", "1:9", "None", "..."]
        return ", ".join(self.random.choices(choices, k=self.random.randint(1, 3)))

    def key(self):
        """A subscript with lists and indices in it."""
        choices = ["0", ":", "None", "...", "[0, 0]", "[[-1], [0]]", self.integers((2,)), self.integers((3, 1))]
        return ", ".join(self.random.choices(choices, k=self.random.randint(1, 3)))

    def key_value(self):
        return f"({self.key().replace(':', 'slice(None)')},)"

    def value(self):
        return self.random.choice([self.number(), f"tt.ones({self.shape()[1:]}, {self.own_dtype()})"])

    def nested(self, shape=None):
        shape = self.shape()[:2] if shape is None else shape
        if not shape:
            return self.number()
        return [self.nested(shape[1:]) for _ in range(self.mostly(shape[0], shape[0], shape[0], 1))]

    def window(self):
        return self.mostly(self.random.randint(1, 2), (1, 2), 3, 0)

    def padding(self):
        return self.mostly(0, 1, (0, 1))


def annotation(value):
    """The exact type of a result, if it is made of tensors."""
    if isinstance(value, tt.Tensor):
        dims = ", ".join(f"L[{dim}]" for dim in value.shape)
        return f"Tensor[tuple[{dims or '()'}], tt.{marker(value.dtype)}]"
    if isinstance(value, tuple):
        return f"tuple[{', '.join(map(annotation, value))}]"
    return None


def program(random, names):
    """Run a call of each row in turn on the last result, and give lines that state what happened."""
    row, rank = ROWS.get(names[0]), random.randint(1, 3)
    rank = next((needed for word, needed in RANKS.items() if word in names[0]), rank)
    if row and random.random() < 0.5:
        rank = row.arrays()[0].ndim
    draws = Draws(random, (), "tt.f32")
    shape = tuple(draws.mostly(random.randint(2, 4), 1, 1, 0) for _ in range(draws.mostly(rank, 0, 2, 4)))
    if row and "linalg" in row.mirror and len(shape) > 1:
        shape = (*shape[:-1], draws.mostly(shape[-2], shape[-1]))
    usual = "tt.i32" if row and set(row.dtypes) <= set(BITS) else "tt.f32"
    source, lines, x = f"tt.ones({shape}, {draws.mostly(usual, draws.dtype())})", [], None
    for name in [*names, None]:
        try:
            result = eval(source, {"tt": tt, "nn": nn, "x": x})
        except (tt.ShapeError, tt.DTypeError) as error:
            code = "shape" if isinstance(error, tt.ShapeError) else "dtype"
            lines.append(f"{source}  # error: {error} [{code}]")
        except (IndexError, ValueError, TypeError, ArithmeticError, RuntimeError, StopIteration) as error:
            if isinstance(error, IndexError) and str(error).startswith(BY_CONSTANTS):
                lines.append(f"{source}  # error: {error} [shape]")
                break
            # An error about values: mypy must have nothing to say, unless it stopped the run before a later call.
            lines.append("pass" if "tt.Sparse(" in source else source)
        else:
            exact = annotation(result)
            lines.append(f"assert_type({source}, {exact})" if exact else source)
            if isinstance(result, tt.Tensor):
                lines.append(f"x = {source}")
                x = result
        if name:
            template = random.choice(SOURCES[name].split(" ;; "))
            source = template.format_map(Draws(random, x.shape, f"tt.{marker(x.dtype)}"))
    return lines


def test_every_rule_has_a_row():
    in_the_table = {name for name in OURS if op_name(name) in ROWS and not name.startswith("nn.")}
    assert {name for names in CALLS for name in names.split()} == OURS.keys() - in_the_table


def test_run_time_runs_every_rule():
    """A rule that only mypy ran could drift from the checks that its op really makes."""
    rules = {(rule.func.__code__, op_name(name)): name for name, rule in OURS.items()}
    ran = set()

    def note(frame, event, _):
        if event == "call" and isinstance(op := frame.f_locals.get("op"), str):
            ran.add((frame.f_code, op))

    random = Random(0)
    with tt.use_kernels("numpy"):  # This also empties the caches of rules' answers.
        sys.setprofile(note)
        try:
            for name in [*SOURCES] * 8:
                program(random, [name])
        finally:
            sys.setprofile(None)
    never_ran = [name for key, name in rules.items() if key not in ran]
    assert not never_ran, " ".join(never_ran)


def test_every_op_has_a_rule():
    # These keep the shape and dtype, which their signatures say, or do not give a tensor.
    plain = "at clear clone detach device dtype is_recording ndim numpy shape size to tolist"
    public = {name for name in dir(tt.Tensor) if not name.startswith("_") and hasattr(tt.Tensor, name)}
    assert {name for name in public if f"Tensor.{name}" not in RULES} == set(plain.split())
    layers = {name for name in nn.__all__ if isinstance(vars(nn)[name], type) and issubclass(vars(nn)[name], nn.Module)}
    composed = {"Module", "Net", "Identity", "Constant", "Weight", "Parallel", "Each", "Sequential", "Residual"}
    assert {name for name in layers if f"nn.{name}.__call__" not in RULES} == {*composed, "PReLU"}


def test_mypy_and_run_time_agree(tmp_path, mypy_folder):
    programs = []

    @settings(max_examples=6)
    @given(st.randoms(use_true_random=True))
    def write_one_for_each_op(random):
        programs.extend(program(random, [name, random.choice(list(SOURCES))]) for name in SOURCES)

    with tt.use_kernels("numpy"):
        write_one_for_each_op()
    path = tmp_path / "mirror.py"
    path.write_text(
        '# mypy: disable-error-code="reshape-order, useless-axis, func-returns-value"\n'
        "from typing import Literal as L, assert_type\nimport typedtensor as tt\nfrom typedtensor import Tensor, nn\n"
        + "".join(f"def f{at}() -> None:\n    " + "\n    ".join(lines) + "\n" for at, lines in enumerate(programs))
    )
    lines = path.read_text().splitlines()
    assert min(sum(mark in line for line in lines) for mark in ("# error", "assert_type")) > 300
    # A line that makes a layer and calls it may hold two mistakes, of which a run meets only the first.
    found = run.differences([path], run.reported([path], mypy_folder), once=False)
    assert not found, "\n".join(f"{lines[int(each.split(':')[1]) - 1]}\n    {each}" for each in found)
