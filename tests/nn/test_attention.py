"""Attention against whole matrices of NumPy, on every kind of kernel."""

import tracemalloc

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import DTypeError, ShapeError, bf16, f16, f32, f64, i32, nn
from typedtensor.codegen.kernels.attention import staged, tiled
from typedtensor.runtime import pool
from typedtensor.runtime.array_kernels import attention as array_kernels
from typedtensor.testing import check_gradients

GENERATOR = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return GENERATOR.standard_normal(shape).astype(dtype)


def expected(q, k, v, g, mask=None, causal=False, offset=0, scale=None, grouped=False, kept=1):
    """The output and the gradients of q, k and v, in float64. `kept` multiplies the weights."""
    q, k, v, g = (x.astype("float64") for x in (q, k, v, g))
    shapes, scale = (k.shape, v.shape), q.shape[-1] ** -0.5 if scale is None else scale
    if grouped:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], offset, bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    slopes = g @ v.mT * kept
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True))
    shared = slopes.mT @ q * scale, (weights * kept).mT @ g
    summed = [x.reshape(*shape[:-2], -1, *shape[-2:]).sum(-3) for x, shape in zip(shared, shapes, strict=True)]
    return [(weights * kept) @ v, slopes @ k * scale, *summed]


def with_gradients(q, k, v, g, create_graph=False, **options):
    leaves = [x.trace() for x in (q, k, v)]
    output = nn.attention(*leaves, **options)
    grads = (output * g).sum().backward(create_graph=create_graph)
    return [output, *(grads[x] for x in leaves)]


def found(device, *arrays, mask=None, run=with_gradients, **options):
    mask = None if mask is None else tt.tensor(mask, device=device)
    return run(*(tt.tensor(x, device=device) for x in arrays), mask=mask, **options)


def agree(ours, theirs, tolerance=2e-5):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.detach().astype(f64).to("cpu").numpy(), b, rtol=tolerance, atol=tolerance)


def operands(heads, shared, queries, keys, key_width=16, value_width=16, dtype="float32"):
    shapes = (*heads, queries, key_width), (*shared, keys, key_width), (*shared, keys, value_width)
    return [normal(*shape, dtype=dtype) for shape in (*shapes, (*heads, queries, value_width))]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(array_kernels, "SMALLEST_BLOCK", 2000)
    monkeypatch.setattr(staged, "SMALLEST_BLOCK", 2000)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        (((), (), 5, 7, 3, 1), {}),
        (((2, 3), (2, 3), 70, 70), {"causal": True}),
        (((2,), (2,), 33, 150, 9, 13), {"scale": -0.7}),
        (((1,), (1,), 90, 40), {"causal": True, "offset": 0}),
        (((2, 4), (2, 2), 9, 20), {"causal": True, "offset": 5, "grouped": True}),
        (((4,), (1,), 1, 100), {"causal": True, "offset": 50, "grouped": True}),
        (((1, 2), (1, 2), 3, 50), {"causal": True, "offset": 1000}),
        (((2,), (2,), 1, 1), {}),
    ],
)
def test_values_and_gradients(device, sizes, options):
    arrays = operands(*sizes)
    agree(found(device, *arrays, **options), expected(*arrays, **options))
    agree(found(device, *arrays, create_graph=True, **options), expected(*arrays, **options))


@pytest.mark.parametrize("queries", [1, 3, 37])
@pytest.mark.parametrize("offset", [tiled.KEYS - 1, 2 * tiled.KEYS + 9])
def test_an_offset_diagonal_and_a_mask_cross_blocks(kernels, queries, offset):
    arrays, options = operands((2, 6), (2, 2), queries, 640), {"causal": True, "offset": offset, "grouped": True}
    agree(found("cpu", *arrays, **options), expected(*arrays, **options))
    options["mask"] = np.random.default_rng(0).random((queries, 640)) < 0.7
    agree(found("cpu", *arrays, **options), expected(*arrays, **options))


@pytest.mark.slow
def test_a_long_head_is_shared_out_among_threads(monkeypatch):
    monkeypatch.setattr(tiled, "thread_count", lambda: 3)
    arrays = operands((2,), (1,), 900, 901, 64, 40)
    with tt.use_kernels("compiled"):
        options = {"causal": True, "offset": 0, "grouped": True}
        agree(found("cpu", *arrays, **options), expected(*arrays, **options))


@pytest.mark.parametrize("queries", [1, 35])
@pytest.mark.parametrize("shape", ["2 1 1 K", "Q K", "2 2 Q 1", "", "transposed"])
def test_masks_broadcast(device, queries, shape):
    arrays = operands((2, 2), (2, 2), queries, 83)
    if shape == "transposed":
        mask = (normal(83, queries) > 0).T
        given = tt.tensor(mask.T, device=device).transpose(0, 1)
    else:
        mask = np.asarray(normal(*[{"Q": queries, "K": 83}.get(x) or int(x) for x in shape.split()]) > -0.5)
        given = tt.tensor(mask, device=device)
    agree(with_gradients(*(tt.tensor(x, device=device) for x in arrays), mask=given), expected(*arrays, mask))


@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 20, 1)])
def test_a_mask_is_broadcast_over_several_blocks_of_keys(device, shape):
    arrays, mask = operands((2,), (2,), 20, 2 * tiled.KEYS + 1), np.arange(np.prod(shape)).reshape(shape) % 3 == 0
    agree(found(device, *arrays, mask=mask), expected(*arrays, mask))


def test_an_added_mask_may_be_huge_or_infinite_for_a_whole_row(device):
    arrays, mask = operands((2,), (2,), 20, 90), normal(20, 90)
    mask[0], mask[1], mask[2, :80], mask[3, 5:] = np.finfo("float32").min, -np.inf, -np.inf, -1e9
    agree(found(device, *arrays, mask=mask), expected(*arrays, mask))


@pytest.mark.parametrize("queries", [1, 9])
def test_keys_past_the_offset_are_never_read(device, queries):
    q, k, v, g = operands((2,), (1,), queries, 90)
    options = {"causal": True, "grouped": True}

    def step(q, k, v, g, position):
        return with_gradients(q, k, v, g, offset=position, **options)

    compiled = tt.jit(step)
    for offset in (0, 66 // queries):
        spoilt = [np.where(np.arange(90)[:, None] < offset + queries, x, np.nan) for x in (k, v)]
        tensors = [tt.tensor(x, device=device) for x in (q, *spoilt, g)]
        answer, position = expected(q, k, v, g, offset=offset, **options), tt.tensor(offset, i32, device=device)
        agree(step(*tensors, position), answer)
        agree(compiled(*tensors, position), answer)
        agree(with_gradients(*tensors, create_graph=True, offset=position, **options), answer)


@pytest.mark.parametrize("queries", [1, 19])
def test_operands_may_have_any_strides(device, queries):
    q, k, v, g = operands((2, 3), (2, 3), queries, 19)
    v[:] = v[:1]
    views = [
        tt.tensor(q.swapaxes(1, 2).copy(), device=device).transpose(1, 2),
        tt.tensor(k.mT.copy(), device=device).transpose(2, 3),
        tt.tensor(v[:1, :, ::-1].copy(), device=device)[:, :, ::-1].broadcast_to(v.shape),
        tt.tensor(g.mT.copy(), device=device).transpose(2, 3),
    ]
    agree(with_gradients(*views), expected(q, k, v, g))


@pytest.mark.parametrize("queries", [1, 40])
def test_dropout_drops_the_same_weights_in_every_kernel_and_both_ways(device, queries):
    arrays = operands((1, 4), (1, 2), queries, 75)
    tt.seed(3)
    kept = nn.Dropout(0.25)(tt.ones((1, 4, queries, 75))).numpy()
    for create_graph in (False, True):
        tt.seed(3)
        ours = found(device, *arrays, dropout=0.25, grouped=True, create_graph=create_graph)
        agree(ours, expected(*arrays, grouped=True, kept=kept))


@pytest.mark.slow
@pytest.mark.parametrize("queries", [1, 600])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), (bf16.dtype, 3e-2), ("float64", 1e-12)])
def test_other_floats(device, queries, dtype, tolerance):
    arrays, mask = operands((1,), (1,), queries, 600, 24, 16, dtype), normal(queries, 600, dtype=dtype)
    agree(found(device, *arrays, mask=mask), expected(*arrays, mask), tolerance)


def test_narrow_scores_do_not_overflow(device):
    q, v = tt.full((3, 16), 300.0, f16, device=device), tt.tensor([[1.0], [2.0], [6.0]], f16, device=device)
    assert nn.attention(q, q, v).tolist() == [[3.0]] * 3


def test_nan_reaches_only_the_queries_that_see_it(device):
    q, k, v, _ = operands((), (), 6, 6)
    k[3, 0] = np.nan
    output = nn.attention(*(tt.tensor(x, device=device) for x in (q, k, v)), causal=True)
    assert np.isnan(output.tolist()).all(-1).tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("is_added", [False, True])
def test_what_a_mask_hides_has_no_effect(device, queries, is_added):
    arrays, visible = operands((4,), (2,), queries, 300), normal(4, queries, 300) > -1
    visible[..., 5] = visible[..., 290:] = visible[1, -1] = False
    mask = np.where(visible, 0, -np.inf).astype("float32") if is_added else visible
    q, k, v, g = (x.copy() for x in arrays)
    k[:, 5], k[:, 290:], v[:, 5], v[:, 290:], q[1, -1], g[1, -1] = np.inf, np.nan, np.nan, -np.inf, np.nan, np.nan

    def step(q, k, v, g, create_graph):
        output = nn.attention(q.trace(), k.trace(), v.trace(), tt.tensor(mask, device=device), grouped=True)
        grads = output.backward(g, create_graph=create_graph)
        return output, grads[q], grads[k], grads[v]

    for create_graph in (False, True):
        ours = step(*(tt.tensor(x, device=device) for x in (q, k, v, g)), create_graph)
        agree(ours, expected(*arrays, mask, grouped=True))


def test_a_value_reaches_only_the_queries_that_see_it(device):
    arrays = operands((), (), 40, 40)
    q, k, v, g = (x.copy() for x in arrays)
    v[30, 2] = np.inf
    output, to_q, _, to_v = found(device, q, k, v, g, causal=True)
    wanted = expected(*arrays, causal=True)
    wanted[0][30:, 2] = np.inf
    agree([output, to_q[:30], to_v], [wanted[0], wanted[1][:30], wanted[3]])


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("keys", [40, 300])
def test_a_saturated_softmax_has_the_right_gradient(device, queries, keys):
    """Each query picks one key, so q and k have no gradient. Rounding errors, times a large k, would give them one."""
    q, k, v, g = operands((2,), (2,), queries, keys)
    arrays = [1000 * q, 1000 * k, 1000 * v, g]
    agree(found(device, *arrays), expected(*arrays), 1e-4)
    arrays = [4 * q, 4 * k, v, g]
    agree(found(device, *arrays), expected(*arrays), 2e-4)


def test_the_layer_needs_an_offset_for_a_cache():
    layer, x = nn.MultiHeadAttention(8, 2), tt.randn((5, 8))
    with pytest.raises(ShapeError, match=r"MultiHeadAttention: .* needs offset="):
        layer(x[4:], x, causal=True)
    agree([layer(x[4:], x, causal=True, offset=4)], [layer(x, causal=True)[4:].detach().numpy()])


@pytest.mark.parametrize("empty", range(5))
def test_an_axis_may_be_empty(device, empty):
    heads, queries, keys, key_width, value_width = (0 if at == empty else 2 for at in range(5))
    arrays = operands((heads,), (heads,), queries, keys, key_width, value_width)
    for create_graph in (False, True):
        output, *grads = found(device, *arrays, create_graph=create_graph)
        assert [x.shape for x in (*grads, output)] == [x.shape for x in arrays]
        agree([output], [np.broadcast_to(arrays[2].sum(1, keepdims=True) / 2, output.shape)])


def test_a_float_mask_and_second_derivatives_match_finite_differences():
    q, k, v, _ = map(tt.tensor, operands((4,), (2,), 3, 5, 2, 3, "float64"))

    def attend(q, k, v, bias):
        return nn.attention(q, k, v, bias, causal=True, offset=1, grouped=True)

    def slope(q, k, v, bias):
        leaf = q.trace()
        return attend(leaf, k, v, bias).square().sum().backward(create_graph=True)[leaf]

    for function in (attend, slope):
        check_gradients(function, q, k, v, tt.randn((3, 5), f64))


def test_a_compiled_step_writes_the_heads_straight_into_their_joined_places(device):
    x, g = normal(2, 20, 3 * 2 * 16), normal(2, 20, 2 * 16)

    def step(x, g):
        x = x.trace()
        q, k, v = (part.reshape((2, 20, 2, 16)).transpose(1, 2) for part in x.split(3, 2))
        output = nn.attention(q, k, v, causal=True).transpose(1, 2).flatten(2) * 2
        return output, (output * g).sum().backward()[x] * 1.5

    by_head = [part.reshape(2, 20, 2, 16).swapaxes(1, 2) for part in (*np.split(x, 3, 2), 2 * g)]
    output, *grads = (part.swapaxes(1, 2).reshape(g.shape) for part in expected(*by_head, causal=True))
    agree(tt.jit(step)(*(tt.tensor(x, device=device) for x in (x, g))), [2 * output, 1.5 * np.concat(grads, 2)])


def test_a_compiled_function_is_differentiated_from_outside():
    arrays = operands((2,), (2,), 20, 20)
    *leaves, g = (tt.tensor(x).trace() for x in arrays)
    output = tt.jit(lambda q, k, v: nn.attention(q, k, v, causal=True))(*leaves)
    grads = (output * g).sum().backward()
    agree([output, *(grads[x] for x in leaves)], expected(*arrays, causal=True))


@pytest.mark.slow
def test_memory_is_linear_in_the_length(kernels):
    arrays = operands((1,), (1,), 16_384, 16_384, 64, 64)
    found("cpu", *(x[:, :600] for x in arrays), causal=True)  # Compiling takes memory too.
    q, k, v, g = map(tt.tensor, arrays)
    pool.POOL.reset()
    tracemalloc.start()
    with_gradients(q, k, v, g, causal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 7 * arrays[0].nbytes  # q, k, v, the output and three gradients.


@pytest.mark.parametrize(
    ("heads", "options", "error", "words"),
    [
        (2, {}, ShapeError, "grouped=True"),
        (3, {"grouped": True}, ShapeError, "4 query heads do not divide among 3"),
        (4, {"causal": True}, ShapeError, "3 queries and 5 keys needs offset="),
        (4, {"grouped": 1}, TypeError, "grouped must be True or False"),
        (4, {"offset": 1}, ValueError, "offset needs causal=True"),
        (4, {"causal": True, "offset": -1}, ShapeError, "offset must be at least 0"),
        (4, {"causal": True, "offset": 1.0}, ShapeError, "offset must be an int"),
        (4, {"causal": True, "offset": tt.tensor(-1)}, IndexError, "attention: Index out of bounds"),
        (4, {"causal": True, "offset": tt.tensor([1])}, ShapeError, "offset must have rank 0"),
        (4, {"causal": True, "offset": tt.tensor(1, f32)}, DTypeError, "offset must have an integer dtype"),
        (4, {"dropout": 1.5}, ValueError, "dropout must be a number from 0 to 1"),
    ],
)
def test_bad_arguments(heads, options, error, words):
    k = tt.zeros((heads, 5, 2))
    with pytest.raises(error, match=words):
        nn.attention(tt.zeros((4, 3, 2)), k, k, **options)


@pytest.mark.parametrize("wrap", [lambda function: function, tt.jit], ids=["eager", "jit"])
def test_each_rank_drops_its_share_of_the_whole_batch_s_weights(wrap, monkeypatch):
    def attended(q):
        tt.seed(3)
        return wrap(lambda q: nn.attention(q, q, q, dropout=0.5))(q)

    q = tt.randn((4, 2, 5, 3))
    whole = attended(q)
    monkeypatch.setattr("typedtensor.core.ops.random._rank", 1)
    tt.testing.assert_close(attended(q[2:]), whole[2:])
