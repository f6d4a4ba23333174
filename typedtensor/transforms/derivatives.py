"""`grad`, `jvp` and `jacobian`. All are backward passes over the tape, each as far as its own variables."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, TypeVarTuple, cast, overload

from typedtensor.core.autograd.backward import constant
from typedtensor.core.autograd.paths import Paths, variable
from typedtensor.core.base import not_a_tensor
from typedtensor.core.dispatch import apply, differentiating, is_recording, recording
from typedtensor.core.ops.makers import eye, zeros
from typedtensor.core.state.tree import MISSING, is_owned, is_tensor
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.primitives.reductions import moved
from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import Inexact
from typedtensor.shapes.errors import DTypeError
from typedtensor.shapes.rules import transforms as rules
from typedtensor.transforms.signatures import Jacobian
from typedtensor.transforms.trees import as_member, flat_tree, leaves_like, rebuilt, shaped_like, trains
from typedtensor.transforms.vmap import mapped_call
from typedtensor.transforms.wrapping import require_function, transformed

_Tree = TypeVar("_Tree")
_Result = TypeVar("_Result")
_Aux = TypeVar("_Aux")
_Scalar = TypeVar("_Scalar", bound=Tensor[tuple[()], Any])
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Rest = ParamSpec("_Rest")
_Primals = TypeVarTuple("_Primals")


def _zeros(x: AnyTensor) -> AnyTensor:
    return zeros(x._spec.bare.shape, x._spec.dtype, x.device)


class _Linearised:
    """One run of a function, with the floats in its first argument as variables.

    In a module those are the parameters that train, and its plain tensors: no buffer, and nothing frozen.
    """

    def __init__(self, op: str, f: Callable[[Any], Any], tree: object) -> None:
        modules, copies = list[Any](), list[Any]()
        self.inputs = flat_tree(tree, modules)
        leaves = list(self.inputs.leaves)
        if not leaves:
            raise not_a_tensor(op, tree)
        if not any(issubclass(x._spec.dtype, Inexact) for x in leaves):
            checks.require_inexact(op, leaves[0]._spec.dtype)
        buffers = {id(vars(module).get(name)) for module in modules for name, _ in getattr(module, "_roles", ())}
        self.positions = [
            at
            for at, x in enumerate(leaves)
            if issubclass(x._spec.dtype, Inexact) and (trains(x) or not (is_owned(x) or id(x) in buffers))
        ]
        self.variables = [variable(leaves[at]) for at in self.positions]
        for at, x in zip(self.positions, self.variables, strict=True):
            leaves[at] = shaped_like(x, leaves[at])  # A handle of its own, whose history a write may change.
        argument = rebuilt(op, self.inputs, leaves, trains)
        if modules:
            flat_tree(argument, copies)
        attributes = [dict(vars(copy)) for copy in copies]
        with recording(True), differentiating():
            self.result = f(argument)
        # It ran on copies of the modules. What it assigned to those, such as a running mean, goes to the caller's.
        for module, copy, before in zip(modules, copies, attributes, strict=True):
            for name, value in vars(copy).items():
                if value is not before.get(name, MISSING):
                    setattr(module, name, value)
        self.outputs = flat_tree(self.result)
        self.paths = Paths(self.outputs.leaves, self.variables)
        self.records = is_recording() and self.paths.has_others  # Whether a derivative around this one may follow.

    def value(self) -> Any:
        if self.records:
            return self.result
        leaves = [x if is_owned(x) and x._node is x._identity else _unrecorded(x) for x in self.outputs.leaves]
        return self.outputs.structure.unflatten(leaves)

    def by_input(self, gradients: Sequence[Any], before: tuple[int, ...] = ()) -> Any:
        """A tree like the argument, of the variables' gradients and zeros. Each has the dims `before` in front."""
        found, leaves = dict(zip(self.positions, gradients, strict=True)), []
        for at, x in enumerate(self.inputs.leaves):
            shape = (*before, *x._spec.shape)
            g = found.get(at)
            leaves.append(shaped_like(zeros(shape, x._spec.dtype, x.device) if g is None else g, x, shape))
        return self.inputs.structure.unflatten(leaves)

    def forward_mode(self) -> Callable[[Mapping[int, AnyTensor], bool], list[Any]]:
        """The function from some variables' tangents, by position, to the outputs'. Those that are zero are `None`.

        A gradient is linear in its seed, so the gradient of that by the seed is the product that forward mode gives.
        Nothing reads the seeds' values, and the compiler drops the first pass.
        """
        outputs = self.outputs.leaves
        floats = [at for at, y in enumerate(outputs) if y._node is not None]
        seeds = [variable(_zeros(outputs[at])) for at in floats]
        gradients = self.paths.pull_back(
            [(outputs[at], seed) for at, seed in zip(floats, seeds, strict=True)], True, True
        )
        paths = Paths([g for g in gradients if g is not None], seeds)

        def push_forward(tangents: Mapping[int, AnyTensor], records: bool) -> list[Any]:
            seeded = [(gradients[at], tangent) for at, tangent in tangents.items() if gradients[at] is not None]
            found = dict(zip(floats, paths.pull_back(seeded, True, records), strict=True))
            return [found.get(at) for at in range(len(outputs))]

        return push_forward


def _unrecorded(x: AnyTensor) -> AnyTensor:
    return x if x._node is None else as_member(x.detach(), x)


def _value_and_grad(
    f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], has_aux: bool, op: str = "value_and_grad"
) -> Any:
    if not args:
        raise TypeError(f"{op}: the gradient is by the first positional argument, and there is none")
    run = _Linearised(op, lambda tree: f(tree, *args[1:], **kwargs), args[0])
    is_pair = isinstance(run.result, tuple) and len(run.result) == 2
    if has_aux and not is_pair:
        raise TypeError(f"{op}: with has_aux the function must give (scalar, aux), got a {type(run.result).__name__}")
    output = run.result[0] if has_aux else run.result
    if not is_tensor(output):
        hint = "; for (scalar, aux) use tt.value_and_grad(f, has_aux=True)" if is_pair and not has_aux else ""
        raise DTypeError(f"{op}: the function must give a scalar tensor, got a {type(output).__name__}{hint}")
    rules.scalar_result(op, output._spec)
    gradients = run.paths.pull_back([(output, constant(output._spec, 1))], False, run.records)
    return run.value(), run.by_input(gradients)


def _grad(f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return _value_and_grad(f, args, kwargs, False, "grad")[1]


def grad(
    f: Callable[Concatenate[_Tree, _Rest], Tensor[tuple[()], Any]],
) -> Callable[Concatenate[_Tree, _Rest], _Tree]:
    """The gradient of a function with a scalar result by its first argument, as a tree of that argument's type.

    >>> cube = lambda x: x**3
    >>> tt.grad(cube)(tt.tensor(2.0)).item(), tt.grad(tt.grad(cube))(tt.tensor(5.0)).item()
    (12.0, 30.0)

    A module's gradient is a module, with zeros for buffers and frozen parameters.

    >>> tt.grad(lambda model, x: model(x).sum())(nn.Linear(2, 1), tt.ones((3, 2))).weight.tolist()
    [[3.0, 3.0]]
    """
    return transformed("grad", _grad, f)


@overload
def value_and_grad(
    f: Callable[Concatenate[_Tree, _Rest], _Scalar], has_aux: Literal[False] = False
) -> Callable[Concatenate[_Tree, _Rest], tuple[_Scalar, _Tree]]: ...
@overload
def value_and_grad(
    f: Callable[Concatenate[_Tree, _Rest], tuple[_Scalar, _Aux]], has_aux: Literal[True]
) -> Callable[Concatenate[_Tree, _Rest], tuple[tuple[_Scalar, _Aux], _Tree]]: ...
def value_and_grad(f: Any, has_aux: bool = False) -> Any:
    """As `grad`, giving `(value, gradient)`. With `has_aux`, `f` gives `(scalar, aux)`, and that pair is the value.

    >>> value, slope = tt.value_and_grad(lambda x: x * x)(tt.tensor(3.0))
    >>> value.item(), slope.item()
    (9.0, 6.0)
    """
    return transformed("value_and_grad", _value_and_grad, f, checks.flag("value_and_grad", "has_aux", has_aux))


def jvp(
    f: Callable[[*_Primals], _Result], primals: tuple[*_Primals], tangents: tuple[*_Primals]
) -> tuple[_Result, _Result]:
    """`f(*primals)`, and its derivative in the direction of `tangents`, which are trees like the primals.

    >>> value, slope = tt.jvp(lambda x, y: x * y, (tt.tensor(2.0), tt.tensor(5.0)), (tt.tensor(1.0), tt.tensor(0.0)))
    >>> value.item(), slope.item()
    (10.0, 5.0)
    """
    require_function("jvp", f)
    for name, given in (("primals", primals), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            raise TypeError(
                f"jvp: {name} must be a tuple with one item for each argument, got a {type(given).__name__}"
            )
    flat = flat_tree(primals)
    directions = leaves_like("jvp", flat, tangents, ("primals", "tangents"))
    for primal, direction in zip(flat.leaves, directions, strict=True):
        rules.tangent("jvp", primal._spec, direction._spec)
    run = _Linearised("jvp", lambda arguments: f(*arguments), primals)
    directions = [directions[at] for at in run.positions]
    records = run.records or (is_recording() and any(x._node is not None for x in directions))
    found = zip(run.forward_mode()(dict(enumerate(directions)), records), run.outputs.leaves, strict=True)
    leaves = [shaped_like(_zeros(y) if tangent is None else tangent, y) for tangent, y in found]
    return run.value(), run.outputs.structure.unflatten(leaves)


def _basis(x: AnyTensor) -> AnyTensor:
    """Along a first axis, each tensor like `x` that is 1 at one place."""
    return eye(x.size, x._spec.dtype, x.device).reshape((x.size, *x._spec.bare.shape))


def _by_rows(run: _Linearised) -> list[list[Any]]:
    """For each output and variable, the derivatives with the output's axes first, or `None` for zeros."""

    def row(y: AnyTensor, seed: AnyTensor) -> list[Any]:
        return run.paths.pull_back([(y, seed)], True, run.records)

    return [mapped_call("jacobian", partial(row, y), [_basis(y)]) for y in run.outputs.leaves]


def _by_columns(run: _Linearised) -> list[list[Any]]:
    """The same, in forward mode."""
    push_forward = run.forward_mode()

    def column(at: int, tangent: AnyTensor) -> list[Any]:
        return push_forward({at: tangent}, run.records)

    columns = [mapped_call("jacobian", partial(column, at), [_basis(x)]) for at, x in enumerate(run.variables)]
    return [[x if x is None else moved(apply, x, 0, x.ndim - 1) for x in row] for row in zip(*columns, strict=True)]


def _blocks(run: _Linearised) -> list[list[Any]]:
    # Forward mode takes a pass more, and needs the gradients' own gradients, which a user's op may lack.
    if 0 < 4 * sum(x.size for x in run.variables) < sum(y.size for y in run.outputs.leaves):
        with suppress(NotImplementedError):
            return _by_columns(run)
    return _by_rows(run)


def _jacobian(f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not args:
        raise TypeError("jacobian: the derivative is by the first positional argument, and there is none")
    run = _Linearised("jacobian", lambda tree: f(tree, *args[1:], **kwargs), args[0])
    if not run.outputs.leaves:
        raise not_a_tensor("jacobian", run.result)
    shapes = [[rules.derivative("jacobian", y._spec, x._spec).shape for x in run.variables] for y in run.outputs.leaves]
    trees = [
        run.by_input([x if x is None else x.reshape(shape) for x, shape in zip(row, each, strict=True)], y._spec.shape)
        for y, row, each in zip(run.outputs.leaves, _blocks(run), shapes, strict=True)
    ]
    return run.outputs.structure.unflatten(trees)


def jacobian(f: _Function) -> Jacobian[_Function]:
    """All of a function's derivatives by its first argument: (*Out, *In) for a result of Out and an argument of In.

    For trees it is a tree like the result, of trees like the argument. `jacobian(grad(f))` is the Hessian.

    >>> tt.jacobian(lambda x: x * x)(tt.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    return cast(Jacobian[_Function], transformed("jacobian", _jacobian, f))
