"""What the port knows of a value, and what PyTorch's calls give."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from typedtensor.porting import names
from typedtensor.porting.syntax import Node


@dataclass(frozen=True)
class Kind:
    """`what` is a word such as tensor, module, optimizer, list or int. `other` is known to be nothing of PyTorch's."""

    what: str
    dtype: str | None = None  # Of a tensor, or a dtype: float, int or bool.
    rank: int | None = None
    parts: tuple["Kind", ...] = ()  # A tuple's items, or the one kind of a list's or a dict's.
    keys: tuple[str, ...] = ()  # Of a dict with a part for each.
    name: str = ""  # PyTorch's name for it, or for what made it; or the path of an import.
    node: Node = None  # The file's own class or function, or the call that made it.
    is_column: bool = False  # Whether it has several axes, of which the last may be a new one of size 1.
    is_parameter: bool = False
    is_shared: bool = False  # Whether another name may see a write to it.

    def __bool__(self) -> bool:
        return self.what not in ("unknown", "mixed", "none")

    @property
    def is_tensor(self) -> bool:
        return self.what == "tensor"

    @property
    def is_whole(self) -> bool:
        return self.is_tensor and self.dtype in ("int", "bool")

    @property
    def item(self) -> "Kind":
        """What a loop over it, or a subscript, gives."""
        if self.is_tensor:
            return Kind("tensor", self.dtype, is_shared=True)
        return self if self.what in ("array", "str") else MODULE if self.what == "module" else joined(self.parts)


UNKNOWN, MIXED, NONE, OTHER, ARRAY, MODULE = map(Kind, ("unknown", "mixed", "none", "other", "array", "module"))
INT, FLOAT, BOOL, STR = map(Kind, ("int", "float", "bool", "str"))
TENSOR, FLOATS, INTS, BOOLS = (Kind("tensor", dtype) for dtype in (None, "float", "int", "bool"))
PARAMETER = Kind("tensor", "float", is_parameter=True)
STATE = Kind("tensor", name="of a state_dict", is_shared=True)
NUMBERS = ("bool", "int", "float")


def list_of(item: Kind, name: str = "") -> Kind:
    return Kind("list", parts=(item,), name=name)


def tuple_of(*parts: Kind) -> Kind:
    return Kind("tuple", parts=parts)


SHAPE = list_of(INT)
PAIR = Kind("tuple", parts=(TENSOR, INTS), name="values, indices")


def join(a: Kind, b: Kind) -> Kind:
    """What either may be. What is unknown is taken to be like the other, and a total that starts at 0 is a tensor."""
    if a == b or b is NONE:
        return a
    if a is NONE:
        return b
    if "unknown" in (a.what, b.what):
        return replace(a if b.what == "unknown" else b, dtype=a.dtype if a.dtype == b.dtype else None, rank=None)
    if a.what in NUMBERS and b.what in NUMBERS:
        return max(a, b, key=lambda each: NUMBERS.index(each.what))
    if {a.what, b.what} in ({"tensor", "int"}, {"tensor", "float"}):
        return replace(a if a.is_tensor else b, is_shared=False)  # A number cannot be written into.
    if {a.what, b.what} == {"list", "tuple"} or (a.what == b.what == "tuple" and len(a.parts) != len(b.parts)):
        return list_of(joined(a.parts + b.parts))
    if a.what != b.what:
        return MIXED
    is_alike = len(a.parts) == len(b.parts) and a.keys == b.keys
    same = {
        name: getattr(a, name)
        for name in ("dtype", "rank", "name", "node", "keys")
        if getattr(a, name) == getattr(b, name)
    }
    parts = tuple(map(join, a.parts, b.parts)) if is_alike else (joined(a.parts + b.parts),)
    is_parameter, is_shared = a.is_parameter and b.is_parameter, a.is_shared or b.is_shared
    return Kind(a.what, parts=parts, is_parameter=is_parameter, is_shared=is_shared, **same)


def joined(kinds: Iterable[Kind]) -> Kind:
    return reduce(join, kinds, NONE)


def promoted(a: Kind, b: Kind) -> Kind:
    """The result of arithmetic."""
    dtypes = {each.what if each.what in NUMBERS else each.dtype for each in (a, b)}
    dtype = (
        "float" if "float" in dtypes else None if not dtypes <= set(NUMBERS) else "int" if "int" in dtypes else "bool"
    )
    if a.is_tensor or b.is_tensor:
        ranks = [each.rank if each.what not in NUMBERS else 0 for each in (a, b)]
        rank = None if None in ranks else max(each or 0 for each in ranks)
        return Kind("tensor", dtype, rank, is_column=a.is_column or b.is_column)
    if a.what in NUMBERS and b.what in NUMBERS:
        return Kind(dtype or "int")
    if {a.what, b.what} <= {"list", "tuple"}:
        return list_of(joined(a.parts + b.parts), a.name)
    kept = (list_of(each.item) if each.parts else each for each in (a, b) if each.what in _KEPT)
    return next(kept, Kind("unknown", dtype))


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEPT = _words("list tuple str array")
# PyTorch makes floats of the integers that these are given.
OF_FLOATS = _words("exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal sigmoid erf sin cos tan asin acos atan tanh")
_GIVE = {
    FLOATS: OF_FLOATS | _words("float double half bfloat16 mean std var norm softmax log_softmax div divide"),
    INTS: _words("long int short byte argmax argmin argsort nonzero count_nonzero multinomial randint randperm one_hot")
    | _words("LongTensor IntTensor bincount searchsorted bucketize"),
    BOOLS: _words("bool eq ne lt le gt ge any all isnan isinf isfinite isclose BoolTensor")
    | _words("logical_not logical_and logical_or"),
    INT: _words("dim ndimension numel nelement element_size"),
    BOOL: _words("equal allclose is_floating_point is_tensor is_available"),
    ARRAY: _words("numpy"),
    OTHER: _words("tolist finfo iinfo backward manual_seed"),
    PAIR: _words("sort topk kthvalue"),
    SHAPE: _words("Size"),
    STR: _words("device"),
}
_RESULTS = {name: kind for kind, words in _GIVE.items() for name in words}
_MAKERS = _words("zeros ones empty rand randn")
_OF_FLOAT_MAKERS = _MAKERS | _words("eye linspace Tensor FloatTensor normal")
_KEEP_SHAPE = OF_FLOATS | _words("to cpu cuda clone detach contiguous float long type_as abs tril triu")
VIEWS = _words("view view_as reshape flatten transpose permute squeeze unsqueeze narrow expand t detach")
_DTYPES = {"float": _words("float float16 float32 float64 bfloat16 half double"), "bool": _words("bool")}
_DTYPES["int"] = _words("long int short int8 int16 int32 int64 uint8")


def named(path: str) -> Kind:
    """Something of PyTorch's, by its full name."""
    name = names.short(path)
    dtype = next((dtype for dtype, words in _DTYPES.items() if name.removeprefix("torch.") in words), None)
    return Kind("dtype", dtype, name=name) if dtype else Kind("torch", name=name)


def innermost(kind: Kind) -> Kind:
    """What containers hold, however deep they nest."""
    return innermost(kind.item) if kind.what in ("list", "tuple", "dict") else kind


def numbers_in(data: Kind) -> str | None:
    if data.what in ("list", "tuple"):
        return numbers_in(data.item)
    return data.what if data.what in NUMBERS else data.dtype


def op_result(op: str, given: Sequence[Kind], keywords: dict[str, Kind]) -> Kind:
    """What a function or a tensor's method gives. A method's receiver is the first of `given`."""
    op, first = op.removesuffix("_"), given[0] if given else UNKNOWN
    if op == "unique" and keywords:
        return list_of(TENSOR)
    if op == "size":
        return INT if len(given) > 1 or keywords else SHAPE
    if op == "item":
        return Kind(first.dtype) if first.dtype else OTHER
    if op in ("max", "min") and ("dim" in keywords or (len(given) > 1 and not given[1].is_tensor)):
        return PAIR
    if op in ("split", "chunk", "unbind", "meshgrid", "grad"):
        return list_of(Kind("tensor", first.dtype, is_shared=op in ("split", "chunk", "unbind")))
    result = _RESULTS.get(op, TENSOR)
    if not result.is_tensor:
        return result
    asked = [each for each in (*given, *keywords.values()) if each.what == "dtype"]
    if asked or "dtype" in keywords:
        dtype = asked[0].dtype if asked else None
    elif op in _RESULTS or op in _OF_FLOAT_MAKERS:
        dtype = result.dtype or "float"
    elif op == "arange":
        dtype = "float" if FLOAT in given else "int"
    elif op in ("type_as", "full", "where") or (op == "to" and given[-1].is_tensor):
        dtype = numbers_in(given[1]) if len(given) > 1 else None
    elif op in ("add", "sub", "mul", "pow") and len(given) > 1:
        dtype = promoted(first, given[1]).dtype
    else:
        dtype = "int" if op in ("sum", "cumsum") and first.dtype == "bool" else numbers_in(first)
    rank = _rank(op, given)
    is_column = (op == "unsqueeze" and (rank or 0) > 1) or (op in _KEEP_SHAPE and first.is_column)
    is_shared = (op in VIEWS and first.is_shared) or op == "requires_grad" or "requires_grad" in keywords
    return Kind("tensor", dtype, rank, is_column=is_column, is_shared=is_shared)


def _is_of_numbers(data: Kind) -> bool:
    return data.what in ("list", "tuple") and data.item.what in NUMBERS


def _rank(op: str, given: Sequence[Kind]) -> int | None:
    if op in _MAKERS or op in ("view", "reshape", "expand", "repeat"):
        sizes = given if op in _MAKERS else given[1:]
        if len(sizes) == 1 and sizes[0].what != "int":
            return len(sizes[0].parts) if sizes[0].what == "tuple" else None
        return None if MIXED in sizes else len(sizes)
    if op in ("arange", "randperm", "linspace") or (op == "tensor" and given and _is_of_numbers(given[0])):
        return 1
    rank = given[0].rank if given else None
    return None if rank is None else rank + 1 if op == "unsqueeze" else rank if op in _KEEP_SHAPE else None


def torch_result(name: str, call: Node, given: Sequence[Kind], keywords: dict[str, Kind]) -> Kind:
    """What a call of one of PyTorch's names gives."""
    owner, _, last = name.rpartition(".")
    first = given[0] if given else NONE
    if last in ("Parameter", "Buffer"):
        return replace(PARAMETER if last == "Parameter" else TENSOR, dtype=first.dtype, rank=first.rank)
    if last in ("ModuleList", "ParameterList"):
        return list_of(join(first.item, MODULE if not first.item else NONE), "nn.ModuleList")
    if last in ("ModuleDict", "ParameterDict"):
        return replace(first if first.what == "dict" else Kind("dict", parts=(MODULE,)), name="nn.ModuleDict")
    if owner == "nn":
        return Kind("loss" if last.endswith("Loss") else "module", name=name, node=call)
    if owner in ("optim", "optim.lr_scheduler"):
        return Kind("optimizer" if owner == "optim" else "scheduler", name=name, node=call)
    if last == "GradScaler":
        return Kind("scaler")
    if owner.startswith("torch.distributions"):
        return Kind("distribution")
    if last in ("Subset", "random_split"):
        return first if last == "Subset" else list_of(first)
    if last == "TensorDataset":
        return list_of(tuple_of(*(each.item if each.is_tensor else TENSOR for each in given)))
    if last == "DataLoader":
        item = first.item if first.what == "list" else UNKNOWN
        return list_of(
            tuple_of(*(Kind("tensor", each.dtype) for each in item.parts)) if item.what == "tuple" else UNKNOWN
        )
    if last in ("compile", "script", "Variable"):
        return first
    if owner == "F" and last not in ("pad", "one_hot"):
        return FLOATS
    is_op = owner in ("torch", "F", "torch.linalg", "torch.fft", "nn.init") or name == "torch.autograd.grad"
    if last == "pad_sequence":
        return Kind("tensor", numbers_in(first))
    if last == "clip_grad_norm_" or owner == "nn.Transformer":
        return FLOATS
    return op_result(last, given, keywords) if is_op and last not in ("load", "no_grad") else UNKNOWN
