"""Every row of the op table: values, gradients, errors and the meta device."""

import numpy as np
import pytest
from op_table import EVERY, FLOATS, OPS, SIZES, members

import typedtensor as tt
from typedtensor.shapes.registry import RULES, op_name
from typedtensor.testing import assert_close, check_gradients

TOLERANCES = {tt.bf16: 5e-2, tt.f16: 1e-2, tt.f32: 2e-5, tt.f64: 1e-10}


def each(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


def tensors(arrays, device="cpu"):
    return [tt.tensor(array, device=device) for array in arrays]


def compare(op, arrays, device, dtype, inputs=None):
    results = members(op.ours(*(inputs or tensors(arrays, device))))
    for result, expected in zip(results, members(op.expected(arrays)), strict=True):
        assert result.device == device
        assert (result.numpy().shape, result.numpy().dtype) == (result.shape, result.dtype)
        if dtype in FLOATS and result.dtype in FLOATS and op.name != "astype":
            assert result.dtype == dtype
        assert_close(result, expected, rtol=TOLERANCES.get(dtype), atol=TOLERANCES.get(dtype))
    return results


def differentiable(op):
    return op.recorded and tt.f64 in op.dtypes and np.asarray(members(op.expected(op.arrays()))[0]).dtype.kind == "f"


@each(OPS)
def test_values_in_every_dtype(op, any_device):
    for dtype in op.dtypes:
        compare(op, op.arrays(dtype), any_device, dtype)


@pytest.mark.slow
@each([op for op in OPS if not op.variant])
def test_values_in_every_dtype_from_generated_kernels(op):
    with tt.use_kernels("compiled"):
        test_values_in_every_dtype(op, "cpu")


@each(OPS)
def test_values_from_reversed_and_transposed_memory(op, any_device):
    dtype = op.dtypes[1]
    arrays = op.arrays(dtype)
    backwards = [(slice(None, None, -1),) * array.ndim for array in arrays]
    stored = tensors([array[key].T for array, key in zip(arrays, backwards, strict=True)], any_device)
    inputs = [x.permute(*reversed(range(x.ndim)))[key] for x, key in zip(stored, backwards, strict=True)]
    compare(op, arrays, any_device, dtype, inputs)


@each([op for op in OPS if op.takes_empty])
def test_an_empty_batch(op, any_device):
    dtype = op.dtypes[1]
    arrays = op.arrays(dtype, SIZES | {"a": 0})
    compare(op, arrays, any_device, dtype)
    if differentiable(op):
        inputs = [x.trace() if x.dtype == dtype else x for x in tensors(arrays, any_device)]
        gradients = members(op.ours(*inputs))[0].sum().backward()
        assert all(gradients[x].numpy().shape == x.shape for x in inputs if x.dtype == dtype)


@each([op for op in OPS if differentiable(op)])
def test_gradients_to_second_order(op, any_device):
    check_gradients(op.ours, *tensors(op.arrays(), any_device), order=2, samples=6)


def values_and_gradients(op, arrays, device):
    inputs = [x.trace() if x.dtype.kind == "f" else x for x in tensors(arrays, device)]
    result = members(op.ours(*inputs))[0]
    if not differentiable(op):
        return [result]
    gradients = result.backward(tt.tensor(np.cos(np.arange(result.size)).reshape(result.shape), result.dtype, device))
    return [result, *(gradients[x] for x in inputs if x.dtype.kind == "f")]


@each([op for op in OPS if not op.variant])
@pytest.mark.parametrize("device", ["compiled", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_generated_kernels_match_the_array_kernels(op, device):
    arrays = op.arrays(op.dtypes[1], {"a": 5, "b": 19, "c": 3, "d": 7})
    generated = values_and_gradients(op, arrays, device)
    with tt.use_kernels("numpy"):
        reference = values_and_gradients(op, arrays, "cpu")
    for result, expected in zip(generated, reference, strict=True):
        tolerance = 3e-5 if result.dtype.kind == "f" else 0
        assert_close(result, expected, rtol=tolerance, atol=tolerance)


@each([op for op in OPS if not op.reads_values])
def test_the_meta_device_gives_the_same_shapes(op):
    arrays = op.arrays(op.dtypes[1])
    real, meta = (values_and_gradients(op, arrays, device) for device in ("cpu", "meta"))
    assert [(x.shape, x.dtype, x.device) for x in meta] == [(x.shape, x.dtype, "meta") for x in real]


@each([op for op in OPS if op.misfit])
def test_shapes_that_do_not_fit_are_refused(op):
    messages = set()
    for device in ("cpu", "meta"):
        with pytest.raises(tt.ShapeError, match=r"^\w+: .*\d|\(\)") as caught:
            op.ours(*tensors(op.arrays(op.dtypes[1], inputs=op.misfit), device))
        messages.add(str(caught.value))
    assert len(messages) == 1


@each(OPS)
def test_other_and_mixed_dtypes_are_refused(op):
    for dtype in set(EVERY) - set(op.dtypes):
        with pytest.raises(tt.DTypeError, match=r"^\w+: "):
            op.ours(*tensors(op.arrays(dtype)))
    first, second = (tensors(op.arrays(dtype)) for dtype in op.dtypes[:2])
    if sum(a.dtype != b.dtype for a, b in zip(first, second, strict=True)) > 1:
        with pytest.raises(tt.DTypeError, match="never promote"):
            op.ours(*first[:-1], second[-1])


@each([op for op in OPS if " " in op.inputs])
def test_mixed_devices_are_refused(op):
    *others, last = tensors(op.arrays(op.dtypes[1]))
    with pytest.raises(tt.DeviceError, match="move one with"):
        op.ours(*others, last.to("meta"))


def test_the_table_has_a_row_for_every_op():
    rows = {op.op_name for op in OPS}
    # These compute no new values, and have tests of their own.
    others = {"trace", "write", "write_at", "copy_slice_to", "copy_slice_all", "item", "iter", "backward"}
    assert {op_name(name) for name in RULES if name.startswith(("Tensor.", "Sparse."))} - others <= rows
