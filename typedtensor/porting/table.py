"""PyTorch's names and ours. The port, the advice at run time and in the checker, and the manual all read this table.

A row is `theirs -> ours`, and an indented line continues it. Of the rows for one name, the first that fits is used.

| Notation | Meaning |
|---|---|
| `x.`, `module.` and so on | A member of one. A tensor's method also stands for PyTorch's function of that name. |
| `<a|b>`, then `<>` | A row for each word. |
| `p: Tensor`, `p: 'sum'` | The row fits only an argument of that kind, or that literal. |
| `p=...` | Optional, and left out of ours if it is left out of theirs. |
| `p=1` | That value if left out. If ours does not use `p`, the row fits only that value. |
| `*sizes` | Ints or one tuple. In ours, `sizes` is the tuple and `*sizes` the ints. |
| `f(...)` | Every argument that is required or optional, under its own name unless another follows. |
| `pass` | It means nothing here. |
| `# words` | No one spelling. `special.py` writes the call, or else the port marks the line with the words. |
"""

# Arguments that change no result.
IGNORED = {"inplace", "non_blocking", "memory_format", "pin_memory", "persistent_workers", "prefetch_factor", "foreach"}
IGNORED |= {"fused", "sparse", "use_reentrant", "weights_only", "sorted", "stable", "verbose"}
IGNORED |= {"enable_nested_tensor", "mask_check", "validate_args", "only_inputs"}

TABLE = {
    "Dtypes and devices": """
torch.<Tensor|FloatTensor|LongTensor|BoolTensor> -> tt.Tensor
torch.<float32|float> -> tt.f32
torch.<float64|double> -> tt.f64
torch.<float16|half> -> tt.f16
torch.bfloat16 -> tt.bf16
torch.<int64|long> -> tt.i64
torch.<int32|int> -> tt.i32
torch.<int16|short> -> tt.i16
torch.int8 -> tt.i8
torch.uint8 -> tt.u8
torch.bool -> tt.bool_
torch.dtype -> type[tt.DType]
torch.device -> str
torch.Size -> tuple
torch.Size(sizes) -> tuple(sizes)
torch.<pi|inf|nan|e> -> math.<>
torch.<finfo|iinfo>(dtype) -> tt.<>(...)
torch.get_default_dtype() -> tt.f32
torch.device(type) -> type
torch.device(type, index) -> "{}:{}".format(type, index)
torch.cuda.is_available() -> tt.has_device("cuda")
torch.<backends.mps|mps|xpu>.is_available() -> False
torch.is_tensor(obj) -> isinstance(obj, tt.Tensor)
x.float() -> x.astype(tt.f32)
x.double() -> x.astype(tt.f64)
x.half() -> x.astype(tt.f16)
x.bfloat16() -> x.astype(tt.bf16)
x.long() -> x.astype(tt.i64)
x.int() -> x.astype(tt.i32)
x.byte() -> x.astype(tt.u8)
x.bool() -> x.astype(tt.bool_)
x.is_floating_point() -> x.dtype in (tt.f16, tt.bf16, tt.f32, tt.f64)
x.element_size() -> x.dtype.itemsize
x.short() -> x.astype(tt.i16)
x.type(dtype: dtype) -> x.astype(dtype)
x.type(dtype: FloatTensor) -> x.astype(tt.f32)
x.type(dtype: LongTensor) -> x.astype(tt.i64)
x.type_as(other) -> x.astype(other.dtype)
x.to(dtype: dtype) -> x.astype(dtype)
x.to(*, dtype) -> x.astype(dtype)
x.to(other: Tensor) -> x.to(other.device).astype(other.dtype)
x.to(device) -> x.to(device)
x.to(device, dtype) -> x.to(device).astype(dtype)
x.cuda() -> x.to("cuda")
x.cpu() -> x.to("cpu")
x.is_cuda -> x.device.startswith("cuda")
""",
    "Making tensors": """
torch.<zeros|ones|rand|randn>(*size, dtype=..., device=...) -> tt.<>(size, dtype=dtype, device=device)
torch.empty(*size, dtype=..., device=...) -> tt.zeros(size, dtype=dtype, device=device)
torch.<zeros|ones|rand|randn>_like(input) -> tt.<>_like(input)
torch.<zeros|ones|rand|randn>_like(input, *, dtype=input.dtype, device=input.device)
    -> tt.<>(input.shape, dtype=dtype, device=device)
torch.empty_like(input) -> tt.zeros_like(input)
torch.full_like(input, fill_value, *, device=...) -> tt.full_like(input, fill_value, device=device)
torch.full_like(input, fill_value, *, dtype, device=input.device) -> tt.full(input.shape, fill_value, dtype, device)
torch.full(size, fill_value, *, dtype, device=...) -> tt.full(size, fill_value, dtype=dtype, device=device)
torch.full(size, fill_value: float, *, device=...) -> tt.full(size, fill_value, device=device)
torch.full(size, fill_value, *, device=...) -> tt.full(size, fill_value, tt.tensor(fill_value).dtype, device=device)
torch.tensor(data: Tensor, dtype=..., device=...) -> tt.tensor(data.detach(), dtype=dtype, device=device)
torch.<tensor|as_tensor>(data: numpy_items, *, device=...) -> torchlike.tensor(...)
torch.<tensor|as_tensor>(data, dtype=..., device=...) -> tt.tensor(...)
torch.<Tensor|FloatTensor>(*size: int) -> tt.zeros(size)
torch.<Tensor|FloatTensor>(data) -> tt.tensor(data, tt.f32)
torch.<Tensor|FloatTensor>(*size) -> tt.zeros(size)
torch.LongTensor(*size: int) -> tt.zeros(size, tt.i64)
torch.LongTensor(data) -> tt.tensor(data, tt.i64)
torch.DoubleTensor(data) -> tt.tensor(data, tt.f64)
torch.IntTensor(data: tuple) -> tt.tensor(data, tt.i32)
torch.BoolTensor(data) -> tt.tensor(data, tt.bool_)
torch.from_numpy(array) -> tt.from_numpy(...)
torch.arange(end, *, dtype=..., device=...) -> tt.arange(end, dtype=dtype, device=device)
torch.arange(start, end, step=..., *, dtype=..., device=...) -> tt.arange(..., stop=end)
torch.linspace(start, end, steps, *, dtype=..., device=...) -> tt.linspace(..., stop=end, count=steps)
torch.eye(n, *, dtype=..., device=...) -> tt.eye(...)
x.new_<zeros|ones>(*size, dtype=x.dtype, device=x.device) -> tt.<>(size, dtype, device)
x.new(*size: int) -> tt.zeros(size, x.dtype, x.device)
x.new(size, other, *others) -> tt.zeros((size, other, *others), x.dtype, x.device)
x.new_empty(*size, dtype=x.dtype, device=x.device) -> tt.zeros(size, dtype, device)
x.new_full(size, fill_value, *, dtype=x.dtype, device=x.device) -> tt.full(size, fill_value, dtype, device)
x.new_tensor(data, dtype=x.dtype, device=x.device) -> tt.tensor(data, dtype, device)
torch.<manual_seed|random.manual_seed>(seed) -> tt.seed(seed)
torch.randint(high, size, *, dtype=..., device=...) -> tt.randint(..., shape=size)
torch.randint(low: 0, high, size, *, dtype=..., device=...) -> tt.randint(high, size, dtype=dtype, device=device)
torch.randint(low, high, size, *, dtype=..., device=...)
    -> tt.randint(high - low, size, dtype=dtype, device=device) + low
torch.randperm(n, *, device=...) -> tt.randperm(...)
torch.normal(mean, std, size) -> tt.randn(size) * std + mean
torch.normal(mean: Tensor, std) -> tt.randn_like(mean) * std + mean
x.bernoulli() -> (tt.rand_like(x) < x).astype(x.dtype)
x.bernoulli(p) -> (tt.rand_like(x) < p).astype(x.dtype)
x.multinomial(num_samples: 1, replacement=...) -> tt.categorical(x.log()).unsqueeze(-1)
x.multinomial(num_samples, replacement=False) -> (x / -tt.rand_like(x).log()).topk(num_samples)[1]
x.multinomial(num_samples, replacement: True) -> torchlike.Categorical(x).sample([num_samples]).transpose(0, -1)
torch.distributions.<Categorical|categorical.Categorical>(probs=..., logits=...) -> torchlike.Categorical(...)
torch.distributions.<Normal|normal.Normal>(loc, scale) -> torchlike.Normal(...)
""",
    "Shapes": """
x.size(dim) -> x.shape[dim]
x.size() -> x.shape
x.<dim|ndimension>() -> x.ndim
x.<numel|nelement>() -> x.size
x.<view|reshape>(dtype: dtype) -> # NumPy's view, since no call here reads one dtype's bits as another's
x.<view|reshape>(shape) -> x.reshape(shape)
x.<view|reshape>(*shape) -> x.reshape(*shape)
x.<view_as|reshape_as>(other) -> x.reshape(other.shape)
x.contiguous() -> x
x.is_contiguous() -> True
x.flatten(start_dim=..., end_dim=...) -> x.flatten(start=start_dim, end=end_dim)
x.ravel() -> x.flatten()
x.unflatten(dim: -1, sizes) -> x.reshape(*x.shape[:-1], *sizes)
x.unflatten(dim, sizes) -> x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:])
x.<squeeze|unsqueeze>(dim) -> x.<>(axis=dim)
x.squeeze() -> x.reshape(tuple([size for size in x.shape if size != 1]))
x.<transpose|swapaxes>(dim0, dim1) -> x.transpose(dim0, dim1)
x.t() -> x.T
x.permute(*dims) -> x.permute(*dims)
x.expand(*size) -> # x.broadcast_to(shape), with no -1
x.expand_as(other) -> x.broadcast_to(other.shape)
x.broadcast_to(size) -> x.broadcast_to(size)
x.tile(*repeats) -> # x.tile(n, axis) for each axis
x.repeat(*repeats) -> # x.tile(n, axis) for each axis
x.repeat_interleave(repeats, dim) -> x.repeat_interleave(repeats, axis=dim)
x.repeat_interleave(repeats) -> x.flatten().repeat_interleave(repeats, 0)
x.chunk(chunks, dim=0) -> # x.split(chunks, axis) for equal parts, or torchlike.chunk(x, chunks, dim)
x.split(split_size: tuple, dim=...) -> x.split(axis=dim, sizes=split_size)
x.split(split_size, dim=0) -> # x.split(sizes=(a, b), axis=1), since x.split(n) gives n equal parts
x.unbind(dim=0) -> tuple(x)
x.unbind(dim) -> [part.squeeze(dim) for part in x.split(sizes=[1] * x.shape[dim], axis=dim)]
x.narrow(dim, start, length) -> x.narrow(dim, start, length)
x.unfold(dimension, size, step) -> x.windows(size, step, dimension)
x.flip(*dims) -> x.flip(dims)
x.diagonal(*, dim1: -2, dim2: -1) -> x.diagonal()
x.diagonal() -> x.permute(*range(2, x.ndim), 0, 1).diagonal()
x.diag() -> torchlike.diag(x)
x.trace() -> x.diagonal().sum()
x.roll(shifts) -> x.flatten().roll(shifts, 0).reshape(x.shape)
x.roll(shifts, dims) -> # x.roll(shift, axis) for each axis
x.<tril|triu>(diagonal=...) -> x.<>(...)
torch.<cat|concat|concatenate>(tensors, dim=...) -> tt.concat(..., axis=dim)
torch.stack(tensors, dim=...) -> tt.stack(..., axis=dim)
torch.vstack(tensors) -> tt.concat([each if each.ndim > 1 else each.reshape(1, -1) for each in tensors])
nn.utils.rnn.pad_sequence(sequences, batch_first=..., padding_value=...) -> torchlike.pad_sequence(...)
torch.meshgrid(*tensors, indexing="ij") -> tt.meshgrid(*tensors, indexing=indexing)
F.pad(input, pad, mode="constant", value=...) -> # x.pad(axis, before, after) for each axis
""",
    "Arithmetic": """
x.<abs|exp|expm1|log|log1p|log2|log10|sqrt|rsqrt|square|reciprocal|sign|floor|ceil|round|erf>() -> x.<>()
x.<sin|cos|tan|asin|acos|atan|sinh|cosh|tanh|asinh|acosh|atanh|sigmoid|isnan|isinf|isfinite>() -> x.<>()
x.<item|tolist|numpy|clone|detach>() -> x.<>()
x.round(*, decimals) -> (x * 10**decimals).round() / 10**decimals
x.nan_to_num(nan=0.0) -> x.masked_fill(x.isnan(), nan).clamp(tt.finfo(x.dtype).min, tt.finfo(x.dtype).max)
x.add(other, *, alpha=1) -> x + other
x.add(other, *, alpha) -> x + alpha * other
x.sub(other, *, alpha=1) -> x - other
x.sub(other, *, alpha) -> x - alpha * other
x.<mul|multiply>(other) -> x * other
x.<div|divide|true_divide>(other, *, rounding_mode=None) -> x / other
x.div(other, *, rounding_mode: 'floor') -> x // other
x.remainder(other) -> x % other
x.pow(exponent) -> x ** exponent
x.neg() -> -x
x.addcmul(tensor1, tensor2, *, value=1) -> x + value * tensor1 * tensor2
x.addcdiv(tensor1, tensor2, *, value=1) -> x + value * tensor1 / tensor2
x.lerp(end, weight) -> x + weight * (end - x)
x.<matmul|mm|bmm|mv|dot>(other) -> x @ other
x.<addmm|baddbmm>(first, second, *, beta=1, alpha=1) -> x + first @ second
x.eq(other) -> x == other
x.ne(other) -> x != other
x.lt(other) -> x < other
x.le(other) -> x <= other
x.gt(other) -> x > other
x.ge(other) -> x >= other
x.bitwise_and(other) -> x & other
x.bitwise_or(other) -> x | other
x.bitwise_not() -> ~x
x.logical_not() -> x == 0
x.logical_and(other) -> (x != 0) & (other != 0)
x.logical_or(other) -> (x != 0) | (other != 0)
x.equal(other) -> x.shape == other.shape and bool((x == other).all())
x.isclose(other, rtol=1e-5, atol=1e-8) -> (x == other) | ((x - other).abs() <= atol + rtol * other.abs())
x.allclose(other, rtol=1e-5, atol=1e-8) -> bool(((x - other).abs() <= atol + rtol * other.abs()).all())
x.<clamp|clip>(min=..., max=...) -> x.clamp(lo=min, hi=max)
x.clamp_min(min) -> x.clamp(lo=min)
x.clamp_max(max) -> x.clamp(hi=max)
x.<maximum|minimum|atan2|logaddexp|outer>(other) -> tt.<>(x, other)
torch.where(condition, input, other) -> tt.where(condition, input, other)
torch.where(condition) -> tuple(condition.nonzero().T)
x.where(condition, other) -> tt.where(condition, x, other)
torch.einsum(equation, *operands) -> # tt.einsum(pattern, a, b), whose pattern has a ->
torch.linalg.<inv|det|slogdet|cholesky|eigh|qr>(A) -> tt.linalg.<>(A)
torch.linalg.solve(A, B) -> tt.linalg.solve(A, B)
torch.cdist(x1, x2, p=...) -> (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(axis=-1, p=p)
torch.complex(real, imag) -> tt.complex(real, imag)
torch.polar(length, angle) -> tt.complex(length * angle.cos(), length * angle.sin())
x.conj() -> x.conj()
x.angle() -> x.angle()
torch.view_as_complex(input) -> tt.complex(input[..., 0], input[..., 1])
torch.view_as_real(input) -> tt.stack([input.real, input.imag], -1)
torch.fft.<fft|ifft|rfft|irfft>(input, n=..., dim=..., norm=...) -> tt.fft.<>(input, n=n, axis=dim, norm=norm)
torch.fft.<fft2|ifft2|rfft2|irfft2>(input, s=..., dim=..., norm=...) -> tt.fft.<>(input, s=s, axes=dim, norm=norm)
x.inverse() -> tt.linalg.inv(x)
""",
    "Reductions and order": """
x.<sum|mean|prod|any|all|logsumexp>(dim=..., keepdim=...) -> x.<>(axis=dim, keepdims=keepdim)
x.<sum|mean>(dim=..., keepdim=..., *, dtype) -> x.astype(dtype).<>(axis=dim, keepdims=keepdim)
x.count_nonzero(dim=...) -> (x != 0).sum(axis=dim)
x.median() -> x.flatten().sort()[(x.size - 1) // 2]
x.<var|std>(dim=..., *, unbiased: False, keepdim=...) -> x.<>(axis=dim, keepdims=keepdim)
x.<var|std>(dim, unbiased, keepdim=...) -> x.<>(axis=dim, keepdims=keepdim, ddof=int(unbiased))
x.<var|std>(unbiased: bool) -> x.<>(ddof=int(unbiased))
x.<var|std>(dim=..., *, keepdim=..., correction=1) -> x.<>(axis=dim, keepdims=keepdim, ddof=correction)
x.<max|min>() -> x.<>()
x.<max|min>(other: Tensor) -> tt.<>imum(x, other)
x.<max|min>(dim: int, keepdim=...) -> (x.<>(axis=dim, keepdims=keepdim), x.arg<>(axis=dim, keepdims=keepdim))
x.<max|min>(*, dim, keepdim=...) -> (x.<>(axis=dim, keepdims=keepdim), x.arg<>(axis=dim, keepdims=keepdim))
x.a<max|min>(dim=..., keepdim=...) -> x.<>(axis=dim, keepdims=keepdim)
x.arg<max|min>(dim: None) -> x.flatten().arg<>(0)
x.arg<max|min>(dim, keepdim=...) -> x.arg<>(axis=dim, keepdims=keepdim)
x.arg<max|min>() -> x.flatten().arg<>(0)
x.norm(p: 'fro', dim=..., keepdim=...) -> x.norm(axis=dim, keepdims=keepdim)
x.norm(p=..., dim=..., keepdim=...) -> x.norm(axis=dim, keepdims=keepdim, p=p)
torch.linalg.vector_norm(input, ord=..., dim=..., keepdim=...) -> input.norm(axis=dim, keepdims=keepdim, p=ord)
torch.linalg.norm(input, ord=None, dim=..., keepdim=...) -> input.norm(axis=dim, keepdims=keepdim)
x.<cumsum|cumprod>(dim) -> x.<>(axis=dim)
x.diff(n=..., dim=...) -> tt.diff(x, n=n, axis=dim)
x.sort(dim=..., descending=...)
    -> (x.sort(axis=dim, descending=descending), x.argsort(axis=dim, descending=descending))
x.argsort(dim=..., descending=...) -> x.argsort(..., axis=dim)
x.topk(k, dim=..., largest=..., sorted=...) -> x.topk(..., axis=dim)
x.kthvalue(k) -> # x.topk(k, largest=False)
x.bincount(weights=..., minlength=...) -> tt.bincount(x, weights=weights, minlength=minlength)
x.unique(*, return_inverse=..., return_counts=...)
    -> tt.unique(x, return_inverse=return_inverse, return_counts=return_counts)
torch.searchsorted(sorted_sequence, input) -> tt.searchsorted(sorted_sequence, input)
torch.bucketize(input, boundaries) -> tt.searchsorted(boundaries, input)
""",
    "Indexing": """
x.gather(dim: -1, index) -> x.gather(index)
x.gather(dim, index) -> x.transpose(dim, -1).gather(index.transpose(dim, -1)).transpose(dim, -1)
x.take_along_dim(indices, dim: -1) -> x.gather(indices)
x.index_select(dim: 0, index) -> x[index]
x.index_select(dim, index) -> x.transpose(0, dim)[index].transpose(0, dim)
x.select(dim, index) -> x.narrow(dim, index % x.shape[dim], 1).squeeze(dim)
x.masked_select(mask) -> x[mask.broadcast_to(x.shape)]
x.masked_fill(mask, value) -> x.masked_fill(...)
x.masked_scatter(mask, source) -> x.masked_scatter(...)
x.<scatter|scatter_add>(dim: -1, index, src) -> x.<>(index, src)
x.<scatter|scatter_add>(dim, index, src: float)
    -> x.transpose(dim, -1).<>(index.transpose(dim, -1), src).transpose(dim, -1)
x.<scatter|scatter_add>(dim, index, src: int)
    -> x.transpose(dim, -1).<>(index.transpose(dim, -1), src).transpose(dim, -1)
x.<scatter|scatter_add>(dim, index, src)
    -> x.transpose(dim, -1).<>(index.transpose(dim, -1), src.transpose(dim, -1)).transpose(dim, -1)
x.<index_add|index_copy>(dim, index, source) -> x.<>(dim, index, source)
x.index_fill(dim, index, value) -> x.index_copy(dim, index, value)
x.<scatter_reduce|index_reduce>() -> # x.segment_sum(ids, count), segment_mean or segment_max
x.nonzero(*, as_tuple=False) -> x.nonzero()
x.nonzero(*, as_tuple: True) -> tuple(x.nonzero().T)
x.copy_(src) -> x[...] = src
x.fill_(value) -> x[...] = value
x.zero_() -> x[...] = 0
F.one_hot(tensor, num_classes) -> tensor.one_hot(num_classes, tt.i64)
F.one_hot(tensor) -> tensor.one_hot(int(tensor.max()) + 1, tt.i64)
F.embedding(input, weight) -> weight[input]
F.embedding_bag() -> # tt.Sparse(bags, len(table)) @ table
""",
    "Functions of layers": """
nn.functional -> # a tensor's methods, and the functions of nn
x.relu() -> x.relu()
x.<softmax|log_softmax>(dim) -> x.<>(axis=dim)
x.<softmax|log_softmax>(dim, dtype) -> x.astype(dtype).<>(axis=dim)
F.<relu|silu>(input, inplace=...) -> input.<>()
F.<sigmoid|tanh|softplus>(input) -> input.<>()
F.gelu(input, approximate=...) -> input.gelu(approximate=approximate)
F.<softmax|log_softmax>(input, dim) -> input.<>(axis=dim)
F.<softmax|log_softmax>(input, dim, *, dtype) -> input.astype(dtype).<>(axis=dim)
F.logsigmoid(input) -> -(-input).softplus()
F.leaky_relu(input, negative_slope=..., inplace=...) -> nn.LeakyReLU(negative_slope)(input)
F.elu(input, alpha=..., inplace=...) -> nn.ELU(alpha)(input)
F.selu(input, inplace=...) -> 1.0507009873554805 * nn.ELU(1.6732632423543772)(input)
F.hardtanh(input, min_val=-1.0, max_val=1.0, inplace=...) -> input.clamp(min_val, max_val)
F.glu(input, dim=-1) -> input.split(2, dim)[0] * input.split(2, dim)[1].sigmoid()
F.relu6(input, inplace=...) -> nn.ReLU6()(input)
F.hardswish(input, inplace=...) -> nn.Hardswish()(input)
F.hardsigmoid(input, inplace=...) -> nn.Hardsigmoid()(input)
F.mish(input, inplace=...) -> nn.Mish()(input)
F.dropout(input, p=..., training=..., inplace=...) -> nn.Dropout(p).train(training)(input)
F.dropout2d(input, p=..., training=..., inplace=...) -> nn.Dropout2d(p).train(training)(input)
F.linear(input, weight, bias=None) -> input @ weight.T
F.linear(input, weight, bias) -> input @ weight.T + (0 if bias is None else bias)
F.conv<1|2|3>d(input, weight, bias=..., stride=..., padding=..., dilation=..., groups=...) -> nn.conv<>d(..., x=input)
F.max_pool2d(input, kernel_size, stride=..., padding=..., dilation=1, ceil_mode=...)
    -> nn.MaxPool2d(kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)(input)
F.avg_pool2d(input, kernel_size, stride=..., padding=..., ceil_mode=False, count_include_pad=True)
    -> nn.AvgPool2d(kernel_size, stride=stride, padding=padding)(input)
F.adaptive_avg_pool1d(input, output_size) -> nn.AdaptiveAvgPool2d((1, output_size))(input.unsqueeze(2)).squeeze(2)
F.avg_pool1d(input, kernel_size, stride=kernel_size, padding=0)
    -> nn.AvgPool2d((1, kernel_size), (1, stride), (0, padding))(input.unsqueeze(2)).squeeze(2)
F.max_pool1d(input, kernel_size, stride=kernel_size, padding=0)
    -> nn.MaxPool2d((1, kernel_size), (1, stride), (0, padding))(input.unsqueeze(2)).squeeze(2)
F.adaptive_avg_pool2d(input, output_size) -> nn.AdaptiveAvgPool2d(output_size)(input)
F.adaptive_max_pool2d(input, output_size: 1) -> input.max((-2, -1), keepdims=True)
F.layer_norm(input, normalized_shape: single, weight=..., bias=..., eps=...)
    -> nn.layer_norm(input, weight=weight, bias=bias, eps=eps)
F.layer_norm(input, normalized_shape: any, weight, bias=..., eps=...)
    -> nn.layer_norm(input, weight, bias=bias, eps=eps)
F.normalize(input, p=2, dim=1, eps=1e-12) -> input.normalize(axis=dim)
F.normalize(input, p=2, dim=1, eps=1e-12) -> input / input.norm(axis=dim, keepdims=True, p=p).clamp(eps)
F.cosine_similarity(x1, x2, dim=1) -> (x1.normalize(dim) * x2.normalize(dim)).sum(dim)
F.cosine_similarity(x1, x2, dim=1, eps=1e-8)
    -> (x1 * x2).sum(dim) / (x1.norm(axis=dim).clamp(eps) * x2.norm(axis=dim).clamp(eps))
F.pairwise_distance(x1, x2, p=..., eps=1e-6, keepdim=...) -> (x1 - x2 + eps).norm(axis=-1, keepdims=keepdim, p=p)
F.pixel_shuffle(input, upscale_factor) -> torchlike.pixel_shuffle(...)
F.interpolate(input, size=..., scale_factor=..., mode="nearest", align_corners=..., antialias=...)
    -> # nn.interpolate(x, size, mode), where mode is "nearest", "linear" or "cubic"
F.scaled_dot_product_attention(query, key, value, attn_mask=..., dropout_p=..., is_causal=..., scale=...,
    enable_gqa=...) -> nn.attention(query, key, value, mask=attn_mask, causal=is_causal, scale=scale,
    dropout=dropout_p, grouped=enable_gqa)
""",
    "Layers": """
nn.Module -> nn.Module
nn.<Parameter|parameter.Parameter> -> tt.Tensor
nn.<Parameter|parameter.Parameter>(data, requires_grad=True) -> nn.parameter(data)
nn.<Parameter|parameter.Parameter>(data, requires_grad) -> nn.freeze(nn.parameter(data), not requires_grad)
nn.Buffer(data, *, persistent=...) -> nn.buffer(data, persistent=persistent)
nn.<ModuleList|ParameterList> -> list
nn.<ModuleList|ParameterList>() -> []
nn.<ModuleList|ParameterList>(modules: display) -> modules
nn.<ModuleList|ParameterList>(modules) -> list(modules)
nn.<ModuleDict|ParameterDict> -> dict
nn.<ModuleDict|ParameterDict>(modules: display) -> modules
nn.<ModuleDict|ParameterDict>(modules=...) -> dict(modules)
nn.Sequential(*layers) -> nn.Sequential(...)
nn.Linear(in_features, out_features, bias=..., *, device=..., dtype=...) -> nn.Linear(...)
nn.Embedding(num_embeddings, embedding_dim, padding_idx=..., *, device=..., dtype=...)
    -> nn.Embedding(..., count=num_embeddings, width=embedding_dim)
nn.Conv<1|2|3>d(in_channels, out_channels, kernel_size, stride=..., padding=..., dilation=..., groups=..., bias=...,
    padding_mode="zeros", *, device=..., dtype=...) -> nn.Conv<>d(..., kernel=kernel_size)
nn.ConvTranspose<1|2>d(in_channels, out_channels, kernel_size, stride=..., padding=..., output_padding=..., groups=...,
    bias=..., dilation=..., *, device=..., dtype=...) -> nn.ConvTranspose<>d(..., kernel=kernel_size)
nn.MaxPool2d(kernel_size, stride=..., padding=..., dilation=1, return_indices=False, ceil_mode=...)
    -> nn.MaxPool2d(..., kernel=kernel_size)
nn.AvgPool2d(kernel_size, stride=..., padding=..., ceil_mode=False, count_include_pad=True)
    -> nn.AvgPool2d(..., kernel=kernel_size)
nn.<Max|Avg>Pool1d(kernel_size, stride=kernel_size, padding=0) -> nn.Sequential(lambda line: line.unsqueeze(2),
    nn.<>Pool2d((1, kernel_size), (1, stride), (0, padding)), lambda line: line.squeeze(2))
nn.AdaptiveAvgPool2d(output_size) -> nn.AdaptiveAvgPool2d(..., size=output_size)
nn.AdaptiveAvgPool1d(output_size: 1) -> nn.Sequential(lambda line: line.mean(-1, keepdims=True))
nn.AdaptiveAvgPool3d(output_size: 1) -> nn.Sequential(lambda clip: clip.mean((-3, -2, -1), keepdims=True))
nn.AdaptiveMaxPool1d(output_size: 1) -> nn.Sequential(lambda line: line.max(-1, keepdims=True))
nn.AdaptiveMaxPool2d(output_size: 1) -> nn.Sequential(lambda image: image.max((-2, -1), keepdims=True))
nn.Upsample(*, scale_factor: int, mode="nearest") -> nn.Upsample(scale_factor)
nn.Upsample(size=..., scale_factor=..., mode=..., align_corners=...) -> nn.Sequential(partial(torchlike.interpolate,
    size=size, scale_factor=scale_factor, mode=mode, align_corners=align_corners))
nn.UpsamplingNearest2d(*, scale_factor: int) -> nn.Upsample(scale_factor)
nn.UpsamplingBilinear2d(size=..., scale_factor=...) -> nn.Sequential(partial(torchlike.interpolate, size=size,
    scale_factor=scale_factor, mode="bilinear", align_corners=True))
nn.PixelShuffle(upscale_factor) -> nn.Sequential(partial(torchlike.pixel_shuffle, upscale_factor=upscale_factor))
nn.ZeroPad2d(padding) -> torchlike.Pad(padding, 2)
nn.ReflectionPad<1|2>d(padding) -> torchlike.Pad(padding, <>, "reflect")
nn.ReplicationPad<1|2>d(padding) -> torchlike.Pad(padding, <>, "replicate")
nn.ConstantPad<1|2>d(padding, value) -> torchlike.Pad(padding, <>, value=value)
nn.BatchNorm<1|2>d(num_features, eps=..., momentum=..., affine=..., track_running_stats=True, *, device=..., dtype=...)
    -> nn.BatchNorm<>d(..., channels=num_features)
nn.InstanceNorm<1|2>d(num_features, eps=..., *, affine=False)
    -> nn.GroupNorm(num_features, num_features, eps=eps, affine=affine)
nn.GroupNorm(num_groups, num_channels, eps=..., affine=..., *, device=..., dtype=...)
    -> nn.GroupNorm(..., groups=num_groups, channels=num_channels)
nn.LayerNorm(normalized_shape, eps=..., elementwise_affine=..., bias=..., *, device=..., dtype=...)
    -> nn.LayerNorm(..., width=normalized_shape)
nn.RMSNorm(normalized_shape, eps=..., elementwise_affine=..., *, device=..., dtype=...)
    -> nn.RMSNorm(..., width=normalized_shape)
nn.<ReLU|ReLU6|SiLU|Mish|Hardswish|Hardsigmoid|Sigmoid|Tanh>(inplace=...) -> nn.<>(...)
nn.Softplus(beta=1, threshold=20) -> nn.Softplus(...)
nn.Identity(*unused, **named) -> nn.Identity()
nn.Identity -> nn.Identity
nn.PReLU(num_parameters=..., init=..., *, device=..., dtype=...) -> nn.PReLU(..., channels=num_parameters, slope=init)
nn.GELU(approximate=...) -> nn.GELU(...)
nn.LeakyReLU(negative_slope=..., inplace=...) -> nn.LeakyReLU(...)
nn.ELU(alpha=..., inplace=...) -> nn.ELU(...)
nn.<Softmax|LogSoftmax>(dim) -> nn.<>(..., axis=dim)
nn.<Dropout|Dropout2d>(p=..., inplace=...) -> nn.<>(...)
nn.Flatten(start_dim=..., end_dim=...) -> nn.Flatten(..., start=start_dim, end=end_dim)
nn.Unflatten(dim: 1, unflattened_size) -> nn.Sequential(partial(lambda sizes, rows:
    rows.reshape(rows.shape[0], *sizes, *rows.shape[2:]), unflattened_size))
nn.<LSTM|GRU>(input_size, hidden_size, num_layers=..., bias=..., batch_first=..., dropout=..., bidirectional=...,
    *, device=..., dtype=...) -> nn.<>(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers,
    bias=bias, dropout=dropout, bidirectional=bidirectional, dtype=dtype, device=device)
nn.<LSTM|GRU> -> nn.<>
nn.<LSTMCell|GRUCell>(input_size, hidden_size, bias=..., *, device=..., dtype=...) -> nn.<>(...)
nn.MultiheadAttention(embed_dim, num_heads, dropout=..., bias=..., *, batch_first=..., device=..., dtype=...)
    -> nn.MultiHeadAttention(width=embed_dim, heads=num_heads, dropout=dropout, bias=bias, dtype=dtype, device=device)
nn.MultiheadAttention -> nn.MultiHeadAttention
nn.Transformer<Encoder|Decoder>Layer(d_model, nhead, dim_feedforward=..., dropout=..., activation=...,
    layer_norm_eps=..., batch_first=..., norm_first=..., bias=...) -> torchlike.Transformer<>Layer(...)
nn.TransformerEncoder(encoder_layer, num_layers, norm=...) -> torchlike.TransformerEncoder(..., layer=encoder_layer)
nn.TransformerDecoder(decoder_layer, num_layers, norm=...) -> torchlike.TransformerDecoder(..., layer=decoder_layer)
nn.Transformer(d_model=..., nhead=..., num_encoder_layers=..., num_decoder_layers=..., dim_feedforward=..., dropout=...,
    activation=..., *, batch_first=..., norm_first=...) -> torchlike.Transformer(...)
nn.Transformer.generate_square_subsequent_mask(sz, device=..., dtype=...)
    -> torchlike.Transformer.generate_square_subsequent_mask(...)
nn.RNN(input_size, hidden_size, num_layers=..., nonlinearity=..., bias=..., batch_first=..., dropout=...)
    -> torchlike.RNN(...)
nn.<DataParallel|parallel.DistributedDataParallel>() -> # distributed.DataParallel(optimizer)
""",
    "Modules": """
module.forward() -> # __call__
module.register_buffer(name, tensor, persistent=...) -> # self.name = nn.buffer(tensor)
module.<register_parameter|add_module|register_module>(name, value) -> # self.name = value, or Sequential's append
module.<modules|children>() -> dict(module.named_<>()).values()
module.parameters(recurse=True) -> module.parameters()
module.named_parameters() -> module.named_parameters().items()
module.requires_grad_(requires_grad=True) -> module.unfreeze()
module.requires_grad_(requires_grad) -> module.freeze(not requires_grad)
module.apply(fn) -> module.apply(fn)
module.load_state_dict(state_dict, strict=..., *, assign=...) -> module.load_state_dict(..., state=state_dict)
module.flatten_parameters() -> pass
module.zero_grad() -> # nothing: gradients never build up
module.<buffers|named_buffers>() -> # module.state_dict()
module.<register_forward_hook|register_forward_pre_hook|register_full_backward_hook>()
    -> # a module that wraps this one, since there are no hooks
module.normalized_shape -> module.weight.shape
module.kernel_size -> module.weight.shape[2:]
module.num_embeddings -> module.count
module.embedding_dim -> module.width
nn.init.<normal|uniform|trunc_normal|constant|zeros|ones|orthogonal>_(*arguments, **named) -> nn.init.<>(...)
nn.init.<xavier_uniform|xavier_normal|kaiming_uniform|kaiming_normal>_(*arguments, **named) -> nn.init.<>(...)
nn.init.calculate_gain(nonlinearity: 'leaky_relu', param=0.01) -> (2 / (1 + param**2)) ** 0.5
nn.init.calculate_gain(nonlinearity: 'relu') -> 2**0.5
nn.init.calculate_gain(nonlinearity: 'tanh') -> 5 / 3
x.normal_(mean=..., std=...) -> nn.init.normal(x, mean=mean, std=std)
x.uniform_(low=..., high=...) -> nn.init.uniform(x, a=low, b=high)
torch.save(obj: state_dict, f) -> tt.save(obj, f)
torch.save(obj, f) -> torchlike.save(...)
torch.load(f, map_location=...) -> torchlike.load(...)
torch.compile(model, **options) -> model
torch.jit.script(obj) -> obj
torch.<jit.is_scripting|jit.is_tracing|compiler.is_compiling|compiler.is_exporting|is_autocast_enabled>(*device)
    -> False
torch.jit.annotate(the_type, the_value) -> the_value
torch.jit.Final -> typing.Final
torch._assert(condition, message) -> assert condition, message
torch.fx.wrap(name) -> pass
""",
    "Losses": """
F.cross_entropy(input, target, weight=..., *, ignore_index=..., reduction=..., label_smoothing=...)
    -> nn.cross_entropy(input, target, axis=1, weight=weight, ignore_index=ignore_index, reduction=reduction,
    label_smoothing=label_smoothing)
F.nll_loss(input, target, *, ignore_index=..., reduction=...)
    -> nn.nll_loss(input, target, axis=1, ignore_index=ignore_index, reduction=reduction)
F.<mse_loss|l1_loss>(input, target, *, reduction=...) -> nn.<>(input, target, reduction=reduction)
F.huber_loss(input, target, *, reduction=..., delta=...)
    -> nn.huber_loss(input, target, delta=delta, reduction=reduction)
F.smooth_l1_loss(input, target, *, reduction=..., beta=1) -> nn.huber_loss(input, target, reduction=reduction)
F.smooth_l1_loss(input, target, *, reduction=..., beta)
    -> nn.huber_loss(input, target, beta, reduction=reduction) / beta
F.binary_cross_entropy(input, target, *, reduction=...) -> nn.bce(input, target, reduction=reduction)
F.binary_cross_entropy_with_logits(input, target, *, reduction=..., pos_weight=...)
    -> nn.bce_with_logits(input, target, pos_weight=pos_weight, reduction=reduction)
F.kl_div(input, target, *, reduction: 'batchmean') -> nn.kl_div(input, target, reduction="sum") / len(target)
F.kl_div(input, target, *, reduction=...) -> nn.kl_div(input, target, reduction=reduction)
nn.CrossEntropyLoss(weight=..., *, ignore_index=..., reduction=..., label_smoothing=...)
    -> partial(nn.cross_entropy, axis=1, weight=weight, ignore_index=ignore_index, reduction=reduction,
    label_smoothing=label_smoothing)
nn.NLLLoss(*, ignore_index=..., reduction=...)
    -> partial(nn.nll_loss, axis=1, ignore_index=ignore_index, reduction=reduction)
nn.MSELoss(*, reduction=...) -> partial(nn.mse_loss, reduction=reduction)
nn.L1Loss(*, reduction=...) -> partial(nn.l1_loss, reduction=reduction)
nn.HuberLoss(*, reduction=..., delta=...) -> partial(nn.huber_loss, delta=delta, reduction=reduction)
nn.SmoothL1Loss(*, reduction=..., beta=1) -> partial(nn.huber_loss, reduction=reduction)
nn.KLDivLoss(*, reduction: 'batchmean') -> lambda input, target: nn.kl_div(input, target, reduction="sum") / len(target)
nn.KLDivLoss(*, reduction=...) -> partial(nn.kl_div, reduction=reduction)
nn.BCELoss(*, reduction=...) -> partial(nn.bce, reduction=reduction)
nn.BCEWithLogitsLoss(*, reduction=..., pos_weight=...)
    -> partial(nn.bce_with_logits, pos_weight=pos_weight, reduction=reduction)
""",
    "Gradients and training": """
torch.<no_grad|inference_mode> -> tt.no_grad()
torch.<no_grad|inference_mode>() -> tt.no_grad()
torch.set_grad_enabled(mode) -> contextlib.nullcontext() if mode else tt.no_grad()
x.backward(gradient=..., retain_graph=..., create_graph=...)
    -> x.backward(seed=gradient, keep_graph=retain_graph, create_graph=create_graph)
x.grad -> # grads[x], after grads = loss.backward()
x.data -> x.detach()
x.requires_grad -> x.is_recording
x.requires_grad_(requires_grad=True) -> # x = x.trace(), or nn.freeze(x, False) for a parameter
x.retain_grad() -> x.trace()
torch.autograd.Variable(data, requires_grad=False) -> data
torch.autograd.Variable(data, requires_grad: True) -> data.detach().trace()
torch.autograd.grad(outputs, inputs, grad_outputs=..., retain_graph=..., create_graph=..., *, allow_unused=...)
    -> torchlike.grad(outputs, inputs, grad_outputs=grad_outputs, create_graph=create_graph, allow_unused=allow_unused)
torch.autograd.Function -> # x.unary_ew(f, df), or extend.Op
torch.autograd.gradcheck() -> # tt.testing.check_gradients
torch.utils.checkpoint.checkpoint(function, *arguments) -> tt.recompute(function)(*arguments)
torch.<autocast|amp.autocast|cuda.amp.autocast>(*arguments, **named) -> contextlib.nullcontext()
torch.<amp|cuda.amp>.GradScaler(*arguments, **named) -> None
scaler.scale(outputs) -> outputs
scaler.step(optimizer) -> optimizer.step(grads)
scaler.<update|unscale_>(*arguments) -> pass
optim.Optimizer -> optim.Optimizer
optim.SGD(params, lr=..., momentum=..., dampening=..., weight_decay=..., nesterov=..., *, maximize=...)
    -> optim.SGD(..., parameters=params, allow_unused=True)
optim.<Adam|AdamW>(params, lr=..., betas=..., eps=..., weight_decay=..., amsgrad=..., *, maximize=...)
    -> optim.<>(..., parameters=params, allow_unused=True)
optim.RMSprop(params, lr=..., alpha=..., eps=..., weight_decay=..., momentum=..., centered=..., *, maximize=...)
    -> optim.RMSprop(..., parameters=params, allow_unused=True)
optim.Adagrad(params, lr=..., *, eps=...) -> torchlike.Adagrad(...)
optim.Adadelta(params, lr=..., rho=..., eps=...) -> torchlike.Adadelta(...)
optimizer.zero_grad() -> # nothing: optimizer.step(loss.backward()) is a whole step
optimizer.param_groups -> # optimizer.lr, and optimizer.groups
optim.lr_scheduler.StepLR(optimizer, step_size, gamma=..., last_epoch=-1) -> torchlike.StepLR(...)
optim.lr_scheduler.MultiStepLR(optimizer, milestones, gamma=..., last_epoch=-1) -> torchlike.MultiStepLR(...)
optim.lr_scheduler.ExponentialLR(optimizer, gamma, last_epoch=-1) -> torchlike.StepLR(optimizer, 1, gamma)
optim.lr_scheduler.LambdaLR(optimizer, lr_lambda, last_epoch=-1) -> torchlike.LambdaLR(...)
optim.lr_scheduler.LinearLR(optimizer, start_factor=..., end_factor=..., total_iters=...) -> torchlike.LinearLR(...)
optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max, eta_min=..., last_epoch=-1) -> torchlike.CosineAnnealingLR(...)
optim.lr_scheduler.OneCycleLR(optimizer, max_lr, total_steps=..., epochs=..., steps_per_epoch=..., pct_start=...,
    anneal_strategy="cos", cycle_momentum=..., *, div_factor=..., final_div_factor=...) -> torchlike.OneCycleLR(...)
optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode=..., factor=..., patience=..., threshold=..., threshold_mode="rel",
    cooldown=..., min_lr=..., eps=...) -> torchlike.ReduceLROnPlateau(...)
nn.utils.clip_grad_norm_(parameters, max_norm, norm_type=2) -> torchlike.clip_grad_norm_(grads, parameters, max_norm)
nn.utils.clip_grad_value_(parameters, clip_value) -> torchlike.clip_grad_value_(grads, parameters, clip_value)
torch.utils.data.DataLoader(dataset, batch_size=..., shuffle=..., sampler=..., *, num_workers=..., collate_fn=...,
    drop_last=...) -> torchlike.DataLoader(...)
torch.utils.data.Subset(dataset, indices) -> torchlike.Subset(...)
torch.utils.data.random_split(dataset, lengths) -> torchlike.random_split(...)
torch.utils.data.TensorDataset(*tensors) -> list(zip(*tensors))
torch.utils.data.<Dataset|IterableDataset> -> object
torch.cuda.<manual_seed|manual_seed_all|empty_cache|synchronize>(*arguments) -> pass
torch.<set_num_threads|set_float32_matmul_precision|use_deterministic_algorithms>(value) -> pass
""",
}
