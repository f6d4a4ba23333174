"""Every row of the op table beside PyTorch, on random shapes."""

import numpy as np
import pytest
from op_table import OPS, SIZES, members

import typedtensor as tt
from typedtensor.testing import assert_close

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
@pytest.mark.parametrize("seed", range(4))
def test_values_and_gradients_match(op, seed):
    random = np.random.default_rng(seed)
    dtype = tt.i32 if tt.f64 not in op.dtypes else (tt.f32, tt.f64)[seed % 2]
    arrays = op.arrays(dtype, {letter: int(random.integers(1, 8)) for letter in SIZES}, seed)
    ours = [tt.tensor(x).trace() if x.dtype.kind == "f" else tt.tensor(x) for x in arrays]
    theirs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    tolerance = {tt.f32: 1e-4, tt.f64: 1e-10, tt.i32: 0}[dtype]
    expected = op.torch(torch, *theirs) if op.torch else op.ours(*theirs)
    for result, wanted in zip(members(op.ours(*ours)), members(expected), strict=True):
        assert_close(result, tt.from_dlpack(wanted.detach()), rtol=tolerance, atol=tolerance)
        if not (wanted.requires_grad and op.recorded and op.torch_gradient):
            continue
        g = random.normal(size=result.shape)
        gradients = result.backward(tt.tensor(g, result.dtype), keep_graph=True)
        for x, twin in zip(ours, theirs, strict=True):
            if twin.requires_grad:
                (slope,) = torch.autograd.grad(wanted, twin, torch.tensor(g, dtype=wanted.dtype), retain_graph=True)
                assert_close(gradients[x], slope.numpy(), rtol=tolerance, atol=tolerance)
