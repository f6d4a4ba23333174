"""How often a step calls the device, and with what, on the mocked driver."""

import cupy
import pytest
from mocked_driver import CALLS, CAPTURED, PRODUCTS

import typedtensor as tt
from benchmarks.models import workload
from typedtensor import nn
from typedtensor.codegen.cuda.executable import Executable

pytestmark = pytest.mark.gpu


def calls_of(work):
    CALLS.clear()
    CAPTURED.clear()
    PRODUCTS.clear()
    work()
    return dict(CALLS)


@pytest.mark.parametrize(("name", "most"), [("small_mlp", 18), ("nnue", 36), ("cnn", 45), ("gpt", 236)])
def test_a_compiled_step_is_one_graph_of_few_launches(name, most):
    step = workload(name).our_step("cuda")
    losses = [step()]
    calls_of(lambda: losses.append(step()))
    print(name, CAPTURED)
    assert 0 < CAPTURED.total() <= most
    # The kernel tells the graph where this call's loss goes, and the download is the flag of a bad index.
    assert calls_of(lambda: losses.append(step())) == {"kernel": 1, "graph": 1, "download": 1}


def test_a_product_whose_operand_moves_leaves_the_graph():
    w, batches = tt.ones((8, 8), device="cuda"), tt.ones((4, 2, 8), device="cuda")
    forward = tt.jit(lambda x: ((x @ w).tanh() @ w).exp())
    for at in range(3):
        forward(batches[at])
    assert calls_of(lambda: forward(batches[3])) == {"kernel": 1, "product": 1, "graph": 1}


@pytest.mark.parametrize(("dtype", "code"), [(tt.f32, 0), (tt.f16, 2), (tt.bf16, 14)])
def test_transposed_stacks_are_read_where_they_lie_and_as_narrow_as_they_are(dtype, code):
    a = tt.ones((3, 16, 8), dtype, "cuda")
    assert calls_of(lambda: a @ a.transpose(1, 2)) == {"product": 1}
    assert [(each.a.data_type, each.c.data_type) for each in PRODUCTS] == [(code, code)]


@pytest.mark.parametrize("wrap", [lambda function: function, tt.jit], ids=["eager", "jit"])
def test_precision_reaches_every_product(wrap):
    layer, x = nn.Conv2d(2, 2, 3).to("cuda"), tt.ones((2, 2, 8, 8), device="cuda")

    @wrap
    def slope(x):
        y = layer(x.trace())
        return (nn.attention(y, y, y) @ y).sum().backward()[x]

    for precision, code in [("tf32", 77), ("full", 68), ("bf16", 75)]:
        with tt.matmul_precision(precision):
            calls_of(lambda: slope(x))
        assert {each.compute_type for each in PRODUCTS} == {code}

    @wrap
    def mixed(x):
        with tt.matmul_precision("tf32"):
            y = x @ x.transpose(2, 3)
        return y @ x

    calls_of(lambda: mixed(x))
    assert [each.compute_type for each in PRODUCTS] == [77, 68]


def test_windows_take_no_launch_for_each_cell():
    layer, x = nn.Conv2d(2, 2, 7).to("cuda"), tt.ones((2, 2, 20, 20), device="cuda")

    def both_ways():
        y = nn.MaxPool2d(5)(layer(x.trace()))
        y.backward(y.detach())

    calls = calls_of(both_ways)
    assert sum(calls.values()) <= 14 and "upload" not in calls


@pytest.mark.parametrize(("dtype", "forward", "backward"), [(tt.f16, 2, 0), (tt.bf16, 14, 14)])
def test_attention_gives_the_library_narrow_factors(dtype, forward, backward):
    x, results = tt.ones((2, 32, 16), dtype, "cuda").trace(), []
    calls_of(lambda: results.append(nn.attention(x, x, x, causal=True)))
    assert [each.a.data_type for each in PRODUCTS] == [forward] * 2
    calls_of(lambda: results[0].backward(x.detach()))
    assert [each.a.data_type for each in PRODUCTS] == [backward] * 5


@pytest.mark.parametrize(("queries", "products"), [(1, 0), (32, 2)])
def test_a_prompt_with_a_tensor_offset_goes_to_the_library(queries, products):
    q, cache = tt.ones((2, queries, 16), device="cuda"), tt.ones((2, 64, 16), device="cuda")
    calls_of(lambda: nn.attention(q, cache, cache, causal=True, offset=tt.tensor(3, device="cuda")))
    assert len(PRODUCTS) == products


def test_a_depthwise_convolution_is_one_launch():
    layer = nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=8, bias=False, device="cuda")
    x = tt.ones((2, 8, 20, 20), device="cuda")
    assert calls_of(lambda: layer(x)) == {"kernel": 1}
    assert "product" not in calls_of(lambda: layer(x.trace()).sum().backward())


def test_each_stream_has_an_arena_of_its_own(monkeypatch):
    arenas = []
    monkeypatch.setattr(Executable, "run", lambda self, arrays, arena=None, times=None: arenas.append(arena) or True)
    x, square = tt.ones((8, 8), device="cuda"), tt.jit(lambda x: (x @ x).exp())
    for stream in [cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)] * 2:
        with stream:
            square(x)
    first, second, third, fourth = (arena.data.ptr for arena in arenas[-4:])
    assert first == third != second == fourth


def test_an_empty_view_exports_no_address():
    x = tt.ones((4,), device="cuda")
    assert x[2:2].__cuda_array_interface__["data"][0] == 0 != x[2:].__cuda_array_interface__["data"][0]
