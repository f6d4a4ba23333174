"""Products in pairs of `bf16` and in bytes, against plain sums of the same rounded factors, for each instruction."""

import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding

import typedtensor as tt
from typedtensor import bf16, nn
from typedtensor.codegen import builder
from typedtensor.codegen.cpu.features import Processor, processor
from typedtensor.codegen.cpu.module import llvm_source
from typedtensor.codegen.ir import targets
from typedtensor.codegen.ir.targets import AVX2, AVX512, NEON
from typedtensor.codegen.kernels.matmul import integers, panels, products
from typedtensor.codegen.kernels.packing import Storage
from typedtensor.codegen.kernels.tiles import PAIRS
from typedtensor.core.ops.layers import convolve
from typedtensor.shapes.rules.windows import Window

RANDOM = np.random.default_rng(0)
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TO_AVX2 = "sse3 ssse3 sse4.1 sse4.2 avx f16c fma avx2"
# For each instruction: the family that has it, and a processor's features.
MACHINES = {
    targets.AVX512_BF16: (AVX512, X86, f"{TO_AVX2} avx512f avx512bw avx512bf16"),
    targets.BFDOT: (NEON, ARM, "neon bf16"),
    targets.AVX512_VNNI: (AVX512, X86, f"{TO_AVX2} avx512f avx512bw avx512vnni"),
    targets.AVX_VNNI: (AVX2, X86, f"{TO_AVX2} avxvnni"),
    targets.AVX2_BYTES: (AVX2, X86, TO_AVX2),
    targets.SDOT: (NEON, ARM, "neon dotprod"),
}
PAIR_DOTS, BYTE_DOTS = list(MACHINES)[:2], list(MACHINES)[2:]


def on_each(dots):
    """The first is in the default suite."""
    cases = [
        pytest.param(x, id=x and f"{x.name} {8 * x.register_bytes}", marks=[pytest.mark.slow] * (x != dots[0]))
        for x in dots
    ]
    return pytest.mark.parametrize("dot", cases, indirect=True)


@pytest.fixture
def dot(request, monkeypatch):
    """Kernels are described for an instruction, which is spelt out if this processor lacks it."""
    family, _, features = MACHINES.get(request.param, (NEON, None, ""))
    chosen = request.param and request.param._replace(is_spelt_out=not all(map(processor().has, features.split())))
    field = "pair_dot" if request.param in PAIR_DOTS else "byte_dot"
    monkeypatch.setattr(builder, "target_of", lambda _: family._replace(name="a shape only", **{field: chosen}))
    with tt.use_kernels("compiled"):
        yield chosen


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def rounded(x):
    return x.astype(bf16.dtype).astype(np.float64)


def close(actual, wanted, tolerance=2e-6):
    actual = actual.detach().astype(tt.f64).numpy()
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


@on_each(PAIR_DOTS)
@pytest.mark.parametrize(("stack", "rows", "depth", "columns"), [((), 403, 801, 127), ((3,), 54, 33, 64)])
def test_products_round_their_factors_both_ways(dot, stack, rows, depth, columns):
    a, b, g = normal(*stack, rows, depth), normal(*stack, depth, columns), normal(*stack, rows, columns)
    x, w = tt.tensor(a).trace(), tt.tensor(b).trace()
    with tt.matmul_precision("bf16"):
        y = x @ w
        grads = y.backward(tt.tensor(g))
    assert y.dtype == tt.f32
    close(y, rounded(a) @ rounded(b))
    close(grads[x], rounded(g) @ rounded(b).mT)
    close(grads[w], rounded(a).mT @ rounded(g))
    close(x @ w, a.astype(np.float64) @ b)


@on_each(PAIR_DOTS)
def test_products_of_bf16_tensors_round_only_their_sums(dot):
    a, b = (RANDOM.integers(-9, 10, shape).astype(bf16.dtype) for shape in ((70, 99), (99, 64)))
    wanted = (a.astype(np.float64) @ b.astype(np.float64)).astype(bf16.dtype)
    assert (tt.tensor(a) @ tt.tensor(b)).tolist() == wanted.tolist()


@on_each(PAIR_DOTS)
@pytest.mark.parametrize(
    ("images", "channels", "outputs", "groups", "stride", "tolerance"),
    [(3, 17, 19, 2, 2, 2e-6), (5, 48, 80, 1, 1, 1e-2)],
)
def test_convolutions_round_their_factors(dot, images, channels, outputs, groups, stride, tolerance):
    """Winograd's form, in the second case, rounds its transformed factors."""
    window = Window((3, 3), (stride, stride), (1, 1), (1, 1), (1, 1))
    places = window.positions("convolve", (11, 12))
    arrays = normal(images, channels * groups, 11, 12), normal(outputs * groups, channels, 3, 3)
    arrays += (normal(images, outputs * groups, *places),)

    def results(x, w, g):
        y = convolve(x.trace(), w.trace(), window, groups)
        grads = y.backward(g)
        return y, grads[x], grads[w]

    with tt.matmul_precision("bf16"):
        ours = results(*map(tt.tensor, arrays))
    with tt.use_kernels("numpy"):
        wanted, exact = results(*(tt.tensor(rounded(x)) for x in arrays)), results(*map(tt.tensor, arrays))
    for actual, plain, unrounded in zip(ours, wanted, exact, strict=True):
        close(actual, plain.detach().numpy(), tolerance)
        assert (actual - unrounded).abs().max().item() > 1e-3


@on_each(PAIR_DOTS)
def test_attention_rounds_its_factors_and_still_hides(dot):
    q, k, v, g = normal(2, 45, 33), normal(2, 301, 33), normal(2, 301, 40), normal(2, 45, 40)
    mask = tt.arange(301) != 7

    def results(*arrays):
        *leaves, g = (tt.tensor(x).trace() for x in arrays)
        y = nn.attention(*leaves, mask, causal=True, offset=256)
        grads = y.backward(g.detach())
        return [y.detach(), *(grads[x] for x in leaves)]

    with tt.use_kernels("numpy"):
        wanted = results(q, k, v, g)
    for hidden in (0, np.nan):
        k[1, 7] = v[1, 7] = hidden
        with tt.matmul_precision("bf16"):
            for actual, plain in zip(results(q, k, v, g), wanted, strict=True):
                close(actual, plain.numpy(), 1.5e-2)
                assert (actual - plain).abs().max().item() > 1e-5


def in_bytes(x, block=32):
    """Each block of each row as whole numbers up to 127, times its scale."""
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    largest = np.abs(blocks).max(2, keepdims=True)
    wholes = np.rint(blocks.astype(np.float64) * (np.float32(127) / np.where(largest, largest, 1)))
    return (wholes * largest / 127).reshape(len(x), -1)[:, : x.shape[1]]


@on_each([*BYTE_DOTS, None])
@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_products_against_a_plain_sum(dot, bits):
    for rows, depth, columns in [(1, 200, 1000), (1, 3, 5), (7, 64, 17), (integers.BAND + 11, 97, 50), (9, 130, 900)]:
        with tt.use_kernels("numpy"):
            layer = nn.Linear(depth, columns, bias=False).freeze().quantize(bits)
            w = layer.weight.numpy().astype(np.float64)
        a, g = normal(rows, depth), normal(rows, columns)
        a[0, :2], a[-1, 64:] = [50, -50], 0
        x = tt.tensor(a).trace()
        y = layer(x)
        close(y, (in_bytes(a) if dot else a) @ w.T)
        close(y.backward(tt.tensor(g))[x], g @ w)


@on_each(BYTE_DOTS[:1])
def test_a_row_that_is_not_finite_is_not_rounded(dot):
    layer, a = nn.Linear(70, 40, bias=False).freeze().quantize(8), normal(9, 70)
    a[2, 69], a[8, 0] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(layer(tt.tensor(a)).numpy(), a @ layer.weight.numpy().T, atol=0.03)


ASSEMBLE = """
import sys
from llvmlite import binding
binding.initialize_all_targets(), binding.initialize_all_asmprinters()
machine = binding.Target.from_triple(sys.argv[1]).create_target_machine(features=sys.argv[2])
print(machine.emit_assembly(binding.parse_assembly(sys.stdin.read())))
"""


@pytest.mark.slow
@pytest.mark.parametrize("instruction", MACHINES, ids=lambda x: f"{x.name} {8 * x.register_bytes}")
def test_llvm_selects_the_instruction(instruction):
    """In another process, since LLVM aborts on an instruction that it cannot select."""
    _, triple, features = MACHINES[instruction]
    machine = Processor(triple, "", tuple(f"+{name}" for name in features.split()))
    target = machine.target
    assert instruction in (target.pair_dot, target.byte_dot)
    binding.initialize_all_targets()
    try:
        binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this llvmlite was built without {triple}")
    form = products._Form(tt.f32, False, Storage(tt.f32, True, 4), integers.tile_for(target, 100), None)
    if instruction in PAIR_DOTS:
        form = products._Form(tt.f32, False, None, panels.tile_for(target, 96, 64), PAIRS)
    source = llvm_source(products._describe(target, form), "product")
    command = [sys.executable, "-c", ASSEMBLE, triple, ",".join(machine.features)]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert assembly.count(instruction.name) >= form.tile.rows * form.tile.columns * 4 // instruction.register_bytes
