"""Calls every op in every dtype and checks nothing, so that the stand-in sees most kernels before it runs any."""

from contextlib import suppress

import pytest
from op_table import FLOATS, OPS, members

import typedtensor as tt


@pytest.mark.gpu
def test_rehearsal():
    for op in OPS:
        for dtype in op.dtypes:
            inputs = [tt.tensor(array, device="cuda") for array in op.arrays(dtype)]
            with suppress(IndexError, ValueError):  # Nothing is computed, and some ops look at their values.
                result = members(op.ours(*[x.trace() if x.dtype in FLOATS else x for x in inputs]))[0]
                if result.dtype in FLOATS:
                    result.backward(tt.ones_like(result))
