"""The buffer pool never hands out memory that anything can still reach."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.runtime import pool

HOLDERS = {
    "tensor": lambda y: y,
    "view": lambda y: y[5:][::2],
    "numpy": lambda y: y.numpy()[3:],
    "dlpack": np.from_dlpack,
    "memoryview": lambda y: memoryview(y.numpy()),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_held_memory_is_never_reused(hold):
    x = tt.ones((pool.SMALLEST,))
    with tt.use_kernels("compiled"):
        held = hold(x * 2)
        for _ in range(3):
            x * 7
    assert (np.asarray(held) == 2).all()


@pytest.mark.parametrize("shape", [(2**22 + 5,), (2**18 + 1, 16)])
def test_results_too_large_for_the_cache_are_stored_whole(shape):
    data = np.random.default_rng(0).random(shape, np.float32)
    x, backwards = tt.tensor(data), tt.arange(shape[0])[::-1]
    np.testing.assert_array_equal(x * 2, data * 2)
    np.testing.assert_array_equal(x.gather(backwards), data[::-1])


def test_released_memory_is_reused_and_the_pool_is_bounded():
    small = pool.Pool(capacity=4096)
    address = small.take(1024).ctypes.data
    assert small.take(1024).ctypes.data == address
    blocks = [small.take(size) for size in (1024, 1024, 2048, 2048, 8192)]
    assert len({block.ctypes.data for block in blocks}) == 5
    assert small.held() <= 4096
