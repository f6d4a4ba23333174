"""Floats that no integer holds, and integer divisors of 0, on every kind of kernel."""

import math

import numpy as np
import pytest

import typedtensor as tt

EDGES = [0.0, -0.9, 1.9, 127.0, 128.0, 255.5, 256.0, 2.0**15, 2.0**31 - 128, 2.0**31, 2.0**63, 1e30, math.inf, math.nan]


@pytest.mark.parametrize("source", [tt.f32, tt.f64, tt.f16, tt.bf16])
def test_astype_saturates_and_takes_nan_to_zero(device, source):
    x, dtypes = tt.tensor([*EDGES, *(-x for x in EDGES)], tt.f64, device=device).astype(source), [tt.i8, tt.u8, tt.i64]
    dtypes += [tt.i16, tt.i32] * (source is tt.f32)
    compiled = tt.jit(lambda x: [x.astype(dtype) for dtype in dtypes])(x)
    for dtype, found in zip(dtypes, compiled, strict=True):
        limits = np.iinfo(dtype.dtype)
        wanted = [0 if v != v else int(max(limits.min, min(limits.max, v))) for v in x.astype(tt.f64).tolist()]
        assert found.tolist() == wanted
        if source is tt.f32:
            assert x.astype(dtype).tolist() == wanted
            assert x[11].astype(dtype).item() == limits.max


DIVISIONS = {
    "tensor": lambda a, b: a // b,
    "number": lambda a, b: a % 0,
    "reflected": lambda a, b: 5 % b,
    "summed": lambda a, b: (a // b).sum(),
    "closure": lambda a, b: b.apply_fn(lambda v: 7 // v + 1),
}


@pytest.mark.parametrize("name", DIVISIONS)
def test_an_integer_divisor_of_zero_raises(device, name):
    a, b = tt.arange(19, device=device), tt.arange(19, device=device) - 18
    for divide in (DIVISIONS[name], tt.jit(DIVISIONS[name])):
        with pytest.raises(ZeroDivisionError, match="an integer divisor is 0"):
            divide(a, b).tolist()
    assert (a // (b - 1)).tolist() == [at // (at - 19) for at in range(19)]
    assert (a.astype(tt.f32) // 0).tolist()[1] == math.inf


def test_a_compiled_division_by_zero_writes_nothing(device):
    counts, other = tt.tensor([8, 9], device=device), tt.tensor([1, 1], device=device)

    @tt.jit
    def step(divisor):
        other.write_at(0, 0, divisor[:1] + 5)
        counts.write(counts // divisor)

    with pytest.raises(ZeroDivisionError):
        step(tt.tensor([2, 0], device=device))
    assert (counts.tolist(), other.tolist()) == ([8, 9], [1, 1])
    step(tt.tensor([2, 3], device=device))
    assert (counts.tolist(), other.tolist()) == ([4, 3], [7, 1])
