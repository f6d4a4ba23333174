# mypy: ignore-errors
from typing import TypeVar

from evaluator import carried, derivatives, examples, has_failed, rule, scalar_result, stacked, tangents, unknown

_A, _B, _C, _D, _E, _F = (TypeVar(name, bound=int) for name in "ABCDEF")

Rank0 = tuple[()]
Rank1 = tuple[_A]
Rank2 = tuple[_A, _B]
Rank3 = tuple[_A, _B, _C]
Rank4 = tuple[_A, _B, _C, _D]
Rank5 = tuple[_A, _B, _C, _D, _E]
Rank6 = tuple[_A, _B, _C, _D, _E, _F]

class Gradients:
    def __getitem__(self, tensor):
        return tensor.detach()

    def __getattr__(self, name):
        return unknown()

class _At:
    def __init__(self, x, key=None):
        self.x, self.key = x, key

    def __getitem__(self, key):
        return _At(self.x, key)

    def set(self, value):
        return rule("Tensor.at.set", self.x, self.key, value)

    def add(self, value):
        return rule("Tensor.at.add", self.x, self.key, value)

def zeros_like(model, dtype=None, device=None):
    return rule("zeros", model.shape, model.dtype if dtype is None else dtype)

ones_like = zeros_like

def value_and_grad(f, has_aux=False, _op="value_and_grad"):
    def differentiated(first, /, *arguments, **keywords):
        result = f(first, *arguments, **keywords)
        scalar_result(_op, result[0] if has_aux else result)
        return result, first

    return differentiated

def grad(f):
    return lambda *arguments, **keywords: value_and_grad(f, _op="grad")(*arguments, **keywords)[1]

def jvp(f, primals, tangents, _fitted=tangents):
    _fitted(primals, tangents)
    result = f(*primals)
    return result, result

def jacobian(f):
    return lambda first, *arguments, **keywords: derivatives(f(first, *arguments, **keywords), first)

def vmap(f, in_axes=0, out_axes=0):
    def mapped(*arguments, **keywords):
        size, example = examples("vmap", arguments, in_axes)
        return size if has_failed(size) else stacked("vmap", f(*example, **keywords), size, out_axes)

    return mapped

def scan(f, init, xs):
    size, x = examples("scan", xs, 0)
    if has_failed(size):
        return size
    carry, y = f(init, x)
    return carried(init, carry), stacked("scan", y, size, 0)
