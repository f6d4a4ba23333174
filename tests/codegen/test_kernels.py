"""The CPU's generated kernels: their accuracy, their cache on disk, and threads and processes."""

import math
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import typedtensor as tt
from typedtensor.codegen.cpu import compiling, machine_code, routines
from typedtensor.expr.evaluate import evaluator
from typedtensor.expr.exact import exactly
from typedtensor.expr.nodes import variable
from typedtensor.runtime.dtypes import marker

FUNCTIONS = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sigmoid": special.expit, "erf": special.erf}
FUNCTIONS |= {"expm1": np.expm1, "log1p": np.log1p, "sin": np.sin, "cos": np.cos}
FUNCTIONS |= {name: getattr(np, name) for name in ("tan", "log2", "log10", "sinh", "cosh")}
FUNCTIONS |= {f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
EDGES = [0, -0.0, math.inf, -math.inf, math.nan, 88.72, 88.73, -87.4, -103.9, -104.1, 1e-45, -1, 3.4e38, -3.4e38]


def on_numpy_exactly(name, x):
    """As a small tensor gets it."""
    root = exactly(getattr(variable(0, marker(x.dtype)), name)())
    with np.errstate(all="ignore"):
        return evaluator(np, [root], 1)(x)[0]


def check_accuracy(name, stride=4099):
    x = np.concatenate([np.arange(0, 2**32, stride).astype(np.uint32).view(np.float32), np.float32(EDGES)])
    with tt.use_kernels("compiled"):
        ours = tt.from_numpy(x).apply_fn(lambda v: getattr(v, name)()).numpy()
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    for each in (ours, on_numpy_exactly(name, x)):
        np.testing.assert_array_equal(each[~finite], rounded[~finite])
        assert (np.abs(each[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= 4


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vector_functions_are_within_4_ulp_of_the_exact_value(name):
    check_accuracy(name)


WIDE = "exp log log2 log10 log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"


@pytest.mark.parametrize("name", WIDE.split())
def test_wide_vector_functions_are_within_4_ulp_of_numpys(name):
    random, edges = (
        np.random.default_rng(0),
        [*EDGES, 709.78, 709.79, 710.4, -710.5, -745.1, -745.2, 5e-324, 1.7e308, 155252.8595221312],
    )
    anywhere = random.integers(0, 2**64, 10**5, np.uint64).view(np.float64)
    x = np.concatenate(
        [
            anywhere,
            random.normal(size=10**5),
            1 + random.normal(size=10**4) * 10 ** random.uniform(-16, 0, 10**4),
            random.uniform(-750, 750, 10**5),
            np.arange(0, 10**6, 7) * np.pi / 2,
            edges,
        ]
    )
    with tt.use_kernels("compiled"), np.errstate(all="ignore"):
        ours, wanted = getattr(tt.tensor(x), name)().numpy(), (FUNCTIONS.get(name) or getattr(np, name))(x)
    finite = np.isfinite(wanted)
    for each in (ours, *([] if name in ("sin", "cos", "tan") else [on_numpy_exactly(name, x)])):
        np.testing.assert_array_equal(each[~finite], wanted[~finite])
        np.testing.assert_array_max_ulp(each[finite], wanted[finite], 4)


@pytest.mark.parametrize(("ours", "theirs"), [(pow, pow), (tt.atan2, np.arctan2)])
def test_functions_of_two_floats_are_within_an_ulp(ours, theirs):
    random, edges = np.random.default_rng(0), np.float32([*EDGES, 1, 2, 3, -3, 0.5, -0.5, 2.5])
    a, b = np.float32(random.normal(size=(2, 10**4)) * [[9], [20]])
    b[::2] = b[::2].round()
    a[: len(edges) ** 2], b[: len(edges) ** 2] = (x.ravel() for x in np.meshgrid(edges, edges))
    with tt.use_kernels("compiled"), np.errstate(all="ignore"):
        ours, wanted = ours(tt.tensor(a), tt.tensor(b)).numpy(), np.float32(theirs(a.astype(float), b))
    np.testing.assert_allclose(ours, wanted, rtol=2**-23, atol=1e-45)
    assert np.array_equal(np.signbit(ours[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize(("ours", "theirs", "ulps"), [(pow, pow, 1), (tt.atan2, np.arctan2, 4)])
def test_wide_functions_of_two_floats(ours, theirs, ulps):
    random, edges = (
        np.random.default_rng(0),
        [*EDGES, 1, -1, 2, 3, -3, 0.5, -0.5, 2.5, 5e-324, 1e-323, 1.7e308, 2.0**53 + 2],
    )
    a, b = random.normal(size=(2, 10**5)) * [[9], [20]]
    b[::3], b[1::3] = b[::3].round(), random.uniform(-760, 760, len(b) // 3) / np.log(abs(a[1::3]))
    a[: len(edges) ** 2], b[: len(edges) ** 2] = (x.ravel() for x in np.meshgrid(edges, edges))
    with tt.use_kernels("compiled"), np.errstate(all="ignore"):
        ours, wanted = ours(tt.tensor(a), tt.tensor(b)).numpy(), theirs(a, b)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(ours[~finite], wanted[~finite])
    np.testing.assert_array_max_ulp(ours[finite], wanted[finite], ulps)
    assert np.array_equal(np.signbit(ours[wanted == 0]), np.signbit(wanted[wanted == 0]))


def test_wide_powers_and_logarithms_are_exact_where_they_can_be():
    pairs = [(base, power) for base in range(-999, 1000) for power in range(54) if abs(base**power) < 2**53]
    bases, powers = (tt.tensor(each, tt.f64) for each in zip(*pairs, strict=True))
    tens, twos = range(-300, 300), range(-1074, 1024)
    with tt.use_kernels("compiled"):
        assert (bases**powers).tolist() == [base**power for base, power in pairs]
        assert tt.tensor([float(f"1e{power}") for power in tens], tt.f64).log10().tolist() == list(tens)
        assert tt.tensor([2.0**power for power in twos], tt.f64).log2().tolist() == list(twos)


@pytest.mark.parametrize(("shape", "axis"), [((13, 40, 37), 0), ((6, 3, 1001), 1), ((9, 5, 4, 3), (0, 3))])
def test_a_fold_of_few_terms_beside_what_it_folds(shape, axis):
    def step(x):
        x.write(doubled := x * 2)
        return doubled + 1, doubled.sum(axis), doubled.max(axis)

    values = np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)
    x, twice = tt.tensor(values), 2 * values
    for ours, wanted in zip((*tt.jit(step)(x), x), (twice + 1, twice.sum(axis), twice.max(axis), twice), strict=True):
        np.testing.assert_array_equal(ours.numpy(), wanted)


def test_the_remainder_of_floats_is_exact():
    random = np.random.default_rng(0)
    a, b = random.integers(0, 2**32, (2, 10**5), np.uint32).view(np.float32)
    a[: len(EDGES) ** 2], b[: len(EDGES) ** 2] = (x.ravel() for x in np.meshgrid(EDGES, EDGES))
    with tt.use_kernels("compiled"), np.errstate(all="ignore"):
        np.testing.assert_array_equal(tt.tensor(a) % tt.tensor(b), a % b)


@pytest.mark.parametrize("shape", [(1024, 3), (1089, 31), (4161, 2), (40, 33, 5), (300, 129)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_short_rows_and_transposed_operands(shape, is_transposed):
    random = np.random.default_rng(0)
    x, y, row = random.normal(size=shape[::-1]).T, random.normal(size=shape), random.normal(size=shape[-1])
    leading = tuple(range(len(shape) - 1))
    ours = tt.tensor(x.T.copy()).permute(*range(len(shape))[::-1]) if is_transposed else tt.tensor(x.copy())

    def work(x, y, row):
        z = x * row + y
        return z, z.sum(leading), x.max(leading), x * 2

    def only_sums(x, y, row):
        return (x * row).sum(-1), (x * y).sum(leading)

    def after_a_product(x, y, row):
        return (y @ (row[:, None] * row[None]) + x,)

    for each in (work, only_sums, after_a_product):
        for found, wanted in zip(tt.jit(each)(ours, tt.tensor(y), tt.tensor(row)), each(x, y, row), strict=True):
            np.testing.assert_allclose(found.numpy(), wanted, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("width", [128, 600])
def test_row_kernels_on_vectors_of_several_registers(width):
    x, labels = tt.randn((9, width)), tt.arange(9) * 13

    def loss_and_slope():
        loss = tt.nn.cross_entropy(x.trace().tanh().softmax(1) * x, labels)
        return loss, loss.backward()[x]

    with tt.use_kernels("numpy"):
        expected = loss_and_slope()
    for actual, wanted in zip(tt.jit(loss_and_slope)(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-8)


def _check_without(missing):
    """Narrow floats and the vector functions, on a processor that lacks every feature whose name starts so."""
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(missing)})
    binding.get_host_cpu_features = lambda: features
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    floats = np.arange(0, 2**32, 4096).astype(np.uint32).view(np.float32)  # With every tie between two halves.
    with tt.use_kernels("compiled"), np.errstate(all="ignore"):
        np.testing.assert_array_equal(tt.tensor(halves).astype(tt.f32), halves.astype(np.float32))
        np.testing.assert_array_equal(tt.tensor(floats).astype(tt.f16), floats.astype(np.float16))
        np.testing.assert_array_equal(tt.tensor(halves) < 0.5, halves < 0.5)
    for name in FUNCTIONS:
        check_accuracy(name, stride=40_999)


@pytest.mark.parametrize("missing", [("avx512", "avx10"), ("f16c",), ("sse4", "bmi")])
def test_processors_with_fewer_features(missing):
    program = f"import runpy; runpy.run_path({__file__!r})['_check_without']({missing})"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)


LOADER, PRINTER = "llvmlite", "typedtensor.codegen.cpu.module"
PROGRAM = """
import sys, typedtensor as tt
assert (tt.ones(({size},)) * 3).numpy().sum() == 3 * {size}
print(*[name for name in ("llvmlite", "typedtensor.codegen.cpu.module") if name in sys.modules])
"""


def start(cache, program=PROGRAM, size=1 << 20):
    environment = os.environ | {"TYPEDTENSOR_CACHE_DIR": str(cache), "TYPEDTENSOR_KERNELS": "auto"}
    command = [sys.executable, "-c", program.format(size=size)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def loaded_by(process):
    """Which of the loader and the printer the process needed."""
    output, _ = process.communicate(timeout=200)
    assert process.returncode == 0
    return output.split()


def test_small_tensors_never_wait_for_a_compiler(tmp_path):
    assert loaded_by(start(tmp_path, size=1000)) == []


def test_a_small_net_never_waits_for_a_compiler(tmp_path):
    step = "tt.nn.MaxPool2d(2)(tt.nn.Conv2d(2, 4, 3)(tt.ones((2, 2, 6, 6)))).cumsum(0) @ tt.ones((2, 3))"
    program = PROGRAM.replace("assert", f"({step}).sum().backward()\nassert")
    assert loaded_by(start(tmp_path, program, size=1000)) == []


def test_the_cache_survives_a_race_and_damage(tmp_path):
    assert [LOADER, PRINTER] in list(map(loaded_by, [start(tmp_path), start(tmp_path)]))
    assert loaded_by(start(tmp_path)) == [LOADER]
    for at, entry in enumerate(tmp_path.iterdir()):  # All of them, since a routine's needs no printer.
        entry.write_bytes(entry.read_bytes()[:100] if at % 2 else entry.read_bytes()[:-1] + b"?")
    assert loaded_by(start(tmp_path)) == [LOADER, PRINTER]
    assert loaded_by(start(tmp_path)) == [LOADER]


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder inside a file.
    assert loaded_by(start(tmp_path / "file" / "cache")) == [LOADER, PRINTER]


def test_an_entry_for_another_kernel_or_a_folder_in_its_place(tmp_path):
    loaded_by(start(tmp_path))
    first, second, *_ = tmp_path.iterdir()
    first.write_bytes(second.read_bytes())
    second.unlink()
    second.mkdir()
    assert loaded_by(start(tmp_path))[0] == LOADER


def test_settings_for_numba_do_not_reach_our_kernels(tmp_path, monkeypatch):
    for name, value in {"OPT": "0", "CPU_NAME": "generic", "ENABLE_AVX": "0", "DISABLE_JIT": "1"}.items():
        monkeypatch.setenv(f"NUMBA_{name}", value)
    assert loaded_by(start(tmp_path)) == [LOADER, PRINTER]


def gathered_both_ways(seed):
    random = np.random.default_rng(seed)
    table, index = tt.tensor(random.random((500, 64), np.float32)), tt.tensor(random.integers(0, 500, 20_000))
    rows = table.trace().gather(index)
    return rows.backward(rows.detach())[table].numpy().tobytes()


def test_threads_get_the_same_bits_as_one_caller():
    expected = [gathered_both_ways(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(gathered_both_ways, list(range(4)) * 5)) == expected * 5


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernels_run_after_a_fork():
    expected = gathered_both_ways(0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(gathered_both_ways, [0, 0]).get(timeout=100) == [expected] * 2


@pytest.mark.parametrize("width", [64, 75])
def test_the_gradient_of_a_large_table(width):
    random = np.random.default_rng(0)
    rows, seed = random.integers(0, 70_000, 9000), random.integers(-4, 5, (9000, width)).astype(np.float32)
    rows[:50] = 69_999
    wanted, table = np.zeros((70_000, width), np.float32), tt.zeros((70_000, width)).trace()
    np.add.at(wanted, rows, seed)
    with tt.use_kernels("compiled"):
        np.testing.assert_array_equal(table.gather(tt.tensor(rows)).backward(tt.tensor(seed))[table], wanted)
        rows[-1] = 70_000
        with pytest.raises(IndexError, match="70000"):
            tt.tensor(seed).segment_sum(tt.tensor(rows), 70_000)


@pytest.mark.parametrize("python", [sys.executable, "/no/such/python"], ids=["helpers", "no helpers"])
def test_many_new_kernels_are_compiled_side_by_side(monkeypatch, tmp_path, python):
    monkeypatch.setenv("TYPEDTENSOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setattr(compiling, "thread_count", lambda: 2)
    here, compile_here = [], machine_code.object_code
    for routine in (routines.RUNNER, routines.ENTRY):
        compiling.address_of(routine)
    monkeypatch.setattr(compiling, "_toolchain", python.encode)  # So that every kernel is new.
    monkeypatch.setattr(compiling, "_entry_points", {})
    monkeypatch.setattr(machine_code, "object_code", lambda *given: here.append(1) or compile_here(*given))

    def iterated(*inputs):
        return [reduce(lambda y, _: y * x + 0.5, range(len(x)), x) for x in inputs]

    inputs = [tt.rand((at + 2,)) for at in range(12)]
    for result, wanted in zip(tt.jit(iterated)(*inputs), iterated(*map(np.array, inputs)), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5)
    assert len(here) == (6 if Path(python).exists() else 12)


@pytest.mark.parametrize("dtype", [tt.f64, tt.f32, tt.bf16, tt.i8, tt.bool_])
@pytest.mark.parametrize("shape", [(300, 131), (3, 17, 260), (513, 5)])
def test_formulas_of_operands_that_lie_every_way(shape, dtype):
    def made(shape):
        return np.random.default_rng(len(shape)).integers(-9, 9, shape).astype(dtype)

    def work(across, backwards, stepped, column):
        return (across > 0) & (column > 0), (across > 0) ^ (backwards > 0) ^ (stepped > 0), across[...]

    def operands(wrap):
        across = wrap(made((*shape[:-2], shape[-1], shape[-2])))
        across = across.transpose(-1, -2) if isinstance(across, tt.Tensor) else across.swapaxes(-1, -2)
        stepped = wrap(made((*shape[:-1], 3 * shape[-1])))[..., ::3]
        return across, wrap(made(shape))[..., ::-1], stepped, wrap(made((*shape[:-1], 1)))

    def on_tensors(across, *others):
        *tests, _ = work(across.astype(tt.f32), *(x.astype(tt.f32) for x in others))
        return *tests, across.clone(), tt.stack([across, *others[:2]], -1)

    arrays = operands(np.asarray)
    wanted = *work(*(x.astype(float) for x in arrays)), np.stack(arrays[:3], -1)
    with tt.use_kernels("compiled"):
        for function in (on_tensors, tt.jit(on_tensors)):
            for found, each in zip(function(*operands(tt.tensor)), wanted, strict=True):
                np.testing.assert_array_equal(found.numpy().astype(float), each.astype(float))
