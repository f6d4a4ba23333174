"""The base of every layer and model."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Self, overload
from warnings import warn

from typedtensor.core.advice import advise_on
from typedtensor.core.autograd.backward import Gradients
from typedtensor.core.dispatch import assigning, is_tracing, no_grad, require_data
from typedtensor.core.state.functions import deep_copy
from typedtensor.core.state.parameters import become, convert, is_frozen, move, owned_identity, set_frozen
from typedtensor.core.state.state_dicts import State, Unmatched, overwrite
from typedtensor.core.state.tree import Wrapper
from typedtensor.core.tensor import AnyTensor
from typedtensor.core.type_variables import DTypeLike
from typedtensor.nn.arguments import flag
from typedtensor.nn.assignment import assigned, forget, require_none_lost
from typedtensor.nn.members import Member, Owner, change_tensors, members_of, referred_names
from typedtensor.nn.modes import evaluating, plainly_held
from typedtensor.nn.quantizing import as_stored, nothing_to_store, quantized_matrices, store_as_floats
from typedtensor.nn.saving import load_state, saved_state
from typedtensor.nn.summary import dry_run, summarize
from typedtensor.nn.weights import Weights, accumulate
from typedtensor.pickling import Restorable
from typedtensor.runtime.dtypes import marker
from typedtensor.runtime.interrupts import uninterrupted
from typedtensor.runtime.quantized import Quantized
from typedtensor.shapes.dtypes import ElementType, Floating, f32
from typedtensor.shapes.errors import DTypeError, MissingGradientError
from typedtensor.shapes.rules.nn.layers import weight_dtype

# print(model) runs a net on a batch of this size, which no other dim is likely to be a multiple of.
_ANY_BATCH = 1_000_003


def _is_floating(tensor: AnyTensor) -> bool:
    return issubclass(tensor._spec.dtype, Floating)


def _float_to_convert_to(op: str, dtype: object) -> ElementType:
    require_data(op)
    return weight_dtype(op, marker(dtype, op))


class Module(Owner, Restorable):
    """Something that holds parameters and is called.

    A subclass sets attributes and defines a typed `__call__`; it need not call `super().__init__()`.
    Tensors and sub-modules are found in its attributes, inside containers and other objects too. A parameter or a
    buffer stays one when a tensor is assigned to it.

    >>> class Gate(tt.nn.Module):
    ...     def __init__(self):
    ...         self.layers = [tt.nn.Linear(4, 2)]
    ...     def __call__(self, x):
    ...         return self.layers[0](x).sigmoid()
    >>> list(Gate().state_dict())
    ['layers.0.weight', 'layers.0.bias']
    >>> Gate().check(tt.zeros((5, 4)))
    (5, 2)
    """

    training: bool = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hint = "; rename forward, or run `typedtensor port`" if hasattr(self, "forward") else ""
        raise NotImplementedError(f"{type(self).__name__} must define __call__{hint}")

    if not TYPE_CHECKING:  # A checker would let any attribute be assigned.

        def __setattr__(self, name, value):
            assigning(self, name)
            super().__setattr__(name, value if name == "training" else assigned(self, name, value))

        def __delattr__(self, name):
            super().__delattr__(name)
            forget(self, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Self = deep_copy(self, memo)
        return twin

    def _named_tensors(self) -> Iterator[tuple[str, Any]]:
        return ((name, value) for name, value, role in members_of(self) if role != "module")

    def _describe(self) -> str:
        """This module's label in a summary."""
        return type(self).__name__

    def _example(self, batch: int) -> tuple[object, ...] | None:
        """Arguments that this module can be called with, if it knows its own input."""
        return None

    def _checked_members(self) -> list[Member]:
        members = members_of(self)
        require_none_lost(self, members)
        return members

    def named_modules(self) -> "list[tuple[str, Module]]":
        """This module, named "", and every one below it.

        >>> [name for name, _ in nn.MultiHeadAttention(8, 2).named_modules()]
        ['', 'out_proj']
        """
        return [(name, value) for name, value, role in members_of(self) if role == "module"]

    def named_children(self) -> "list[tuple[str, Module]]":
        """The modules that this one holds itself, in lists and dicts too.

        >>> [name for name, _ in nn.Sequential(nn.ReLU(), nn.MultiHeadAttention(8, 2)).named_children()]
        ['0', '1']
        """
        children: list[tuple[str, Module]] = []
        for name, module in self.named_modules()[1:]:
            if not (children and name.startswith(f"{children[-1][0]}.")):
                children.append((name, module))
        return children

    def apply(self, function: "Callable[[Module], object]") -> Self:
        """Call `function` on each module below this one, children before their parent, and last on this one.

        >>> model = nn.Sequential(nn.Linear(3, 2), nn.ReLU())
        >>> model.apply(lambda each: isinstance(each, nn.Linear) and nn.init.zeros(each.bias))[0].bias.tolist()
        [0.0, 0.0]
        """
        for _, child in self.named_children():
            child.apply(function)
        function(self)
        return self

    def named_parameters(self) -> dict[str, AnyTensor]:
        """The parameters themselves, by dotted name. A tied one is listed under each of its names.

        >>> list(nn.Linear(3, 2).named_parameters())
        ['weight', 'bias']
        """
        named = {name: value for name, value, role in self._checked_members() if role == "parameter"}
        # An optimiser is given only the tensors, and keeps its state under these names. A tied one has its least.
        for name in sorted(named, reverse=True):
            if identity := owned_identity(named[name]):
                identity.name, identity.listed_by, identity.is_new = name, weakref.ref(self), False
        return named

    def parameters(self) -> list[AnyTensor]:
        """The parameters, each once."""
        return list(dict.fromkeys(self.named_parameters().values()))

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, which is how they start.

        >>> nn.Dropout().eval().train().training
        True
        """
        mode = flag("train", "mode", mode)
        for _, module in self.named_modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Switch dropout off, and make batch normalisation use its running statistics.

        >>> nn.Dropout().eval()(tt.ones((3,))).tolist()
        [1.0, 1.0, 1.0]
        """
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Stop computing gradients for the parameters. Optimisers pass over a frozen parameter.

        >>> layer = nn.Linear(3, 2).freeze()
        >>> layer.summary().splitlines()[-1]
        '8 parameters, 8 of them frozen'
        """
        if not (frozen := flag("freeze", "frozen", frozen)):
            self._require_none_quantized("unfreeze")
        for weight in self.parameters():
            set_frozen(weight, frozen)
        return self

    def unfreeze(self) -> Self:
        """Undo `freeze`.

        >>> layer = nn.Linear(3, 2).freeze().unfreeze()
        >>> layer.summary().splitlines()[-1]
        '8 parameters'
        """
        return self.freeze(False)

    def to(self, device: str) -> Self:
        """Move to `device`, in place. Parameters keep their identity, so optimisers follow."""
        with uninterrupted():
            change_tensors(members_of(self), lambda each: move(each, device), lambda each: each.value.to(device))
        return self

    def astype(self, dtype: DTypeLike[Any]) -> Self:
        """Convert every floating-point tensor and layer, in place. Optimisers and compiled steps follow.

        A plain tensor, such as a table of frequencies, is never made `bf16` or `f16`.

        >>> layer = tt.nn.Linear(3, 2).astype(bf16)
        >>> layer(tt.ones((3,), bf16)).dtype == bf16
        True
        """
        wanted = _float_to_convert_to("astype", dtype)
        if wanted is not f32:
            self._require_none_quantized("astype")

        def follows(member: Member) -> bool:
            is_kept_wide = member.role == "plain" and wanted.is_narrow
            return member.role == "module" or (_is_floating(member.value) and not is_kept_wide)

        members = list(filter(follows, members_of(self)))
        with uninterrupted():
            change_tensors(members, lambda each: convert(each, wanted), lambda each: each.value.astype(wanted))
            for _, module in self.named_modules():
                module._retype(wanted)
        return self

    def store_as(self, dtype: DTypeLike[Any]) -> Self:
        """Keep the frozen weight matrices of `f32` `Linear` and `Embedding` layers in `bf16` or `f16`, in place.

        Types, inputs and results stay `f32`, and gradients pass through to the inputs. `store_as(f32)` widens again.

        >>> layer = tt.nn.Linear(3, 2).freeze().store_as(bf16)
        >>> layer(tt.ones((3,))).dtype == f32, layer.state_dict()["weight"].dtype == bf16
        (True, True)
        """
        wanted = _float_to_convert_to("store_as", dtype)
        if wanted.working is not f32:
            raise DTypeError(f"store_as: needs bf16, f16 or f32, got {wanted}; use astype")
        matrices = {each: layout for each, layout in self._storable().items() if is_frozen(each) or wanted is f32}
        if not matrices and wanted.is_narrow:
            warn(f"store_as: {nothing_to_store(self._storable())}", stacklevel=2)
        with uninterrupted():
            for matrix, layout in matrices.items():
                store_as_floats(matrix, layout, wanted)
        return self

    def quantize(self, bits: int = 8) -> Self:
        """Keep the frozen matrices of `f32` `Linear` and `Embedding` layers as 8-bit or 4-bit integers with scales.

        Types, inputs and results stay `f32`, and gradients pass through to the inputs, which a product may round. The
        state loads into a model that is quantised alike, and floats are quantised as they load.

        >>> layer = tt.nn.Linear(64, 32).freeze().quantize(bits=4)
        >>> layer(tt.ones((64,))).dtype == f32, layer.state_dict()["weight"].size
        (True, 1216)
        """
        require_data("quantize")
        ready = quantized_matrices(self._storable(), members_of(self), bits)
        with uninterrupted():
            for matrix, stored in ready.items():
                become(matrix, stored)
        return self

    def _storable(self) -> dict[AnyTensor, Quantized | None]:
        """The matrices that are held only by layers that can read them narrow, with the layout of a quantised one."""
        members = members_of(self)
        holders = Counter(value for _, value, role in members if role != "module")
        able = [each for _, value, role in members if role == "module" for each in value._own_storable().items()]
        counts = Counter(matrix for matrix, _ in able)
        return {matrix: layout for matrix, layout in able if counts[matrix] == holders[matrix] or layout}

    def _own_storable(self) -> dict[AnyTensor, Quantized | None]:
        return {}

    def _stored_as_floats(self) -> set[AnyTensor]:
        return {matrix for matrix, layout in self._storable().items() if layout is None}

    def _layouts(self) -> dict[str, Quantized | None]:
        storable = self._storable()
        return {x.name: storable[x.value] for x in members_of(self) if x.role != "module" and x.value in storable}

    def _require_none_quantized(self, op: str) -> None:
        if name := next((name for name, layout in self._layouts().items() if layout), None):
            raise DTypeError(f"{op}: {name} is quantised; widen it first with store_as(f32)")

    def _retype(self, dtype: ElementType) -> None:
        """Follow `astype`, which has converted this module's tensors."""

    def state_dict(self) -> dict[str, AnyTensor]:
        """A snapshot of every tensor that it holds, but for buffers that are not persistent."""
        return saved_state(self._checked_members())

    @overload
    def load_state_dict(self, state: State, strict: Literal[True] = True, *, assign: bool = False) -> None: ...
    @overload
    def load_state_dict(self, state: State, strict: Literal[False], *, assign: bool = False) -> Unmatched: ...
    @overload
    def load_state_dict(self, state: State, strict: bool, *, assign: bool = False) -> Unmatched | None: ...
    def load_state_dict(self, state: State, strict: bool = True, *, assign: bool = False) -> Unmatched | None:
        """Overwrite the module's tensors, all or nothing. A plain tensor that `state` lacks keeps its value.

        A tied parameter loads from any one name. With `strict=False` it loads the names that both sides have, and gives
        the others as `(missing, unexpected)`. With `assign=True`, the parameters that `skip_init` made take the memory
        of the state's tensors, which they then share, and nothing is copied.

        >>> tt.nn.Linear(2, 1).load_state_dict({"weight": tt.ones((1, 2)), "gain": tt.ones(())}, strict=False)
        Unmatched(missing=['bias'], unexpected=['gain'])
        """
        strict = flag("load_state_dict", "strict", strict)
        assign = flag("load_state_dict", "assign", assign)
        state, stored = as_stored("load_state_dict", state, self._layouts()), self._stored_as_floats()
        members, referred = self._checked_members(), referred_names(self)
        if strict and referred.isdisjoint(state):  # Neither PyTorch nor release 0.1.0 saves them.
            members = [each for each in members if each.name not in referred]
        unmatched = load_state(members, state, strict, stored, assign)
        return None if strict else unmatched

    def get_weights(self) -> Weights:
        """A deep copy of the parameters."""
        return Weights(self.named_parameters())

    def set_weights(self, weights: State) -> None:
        """Overwrite the parameters, all or nothing."""
        weights = as_stored("set_weights", weights, self._layouts())
        overwrite("set_weights", self.named_parameters(), weights, stored=self._stored_as_floats())

    def update_weights(self, delta: State) -> None:
        """Add `delta` to the parameters, all or nothing. A tied parameter is added to once."""
        self._require_none_quantized("update_weights")
        accumulate("update_weights", self.named_parameters(), delta)

    def read_weight_gradients(self, grads: Gradients) -> Weights:
        """Each parameter's gradient, under the parameter's name."""
        if not isinstance(grads, Gradients | dict):
            raise DTypeError(f"read_weight_gradients: needs what loss.backward() returns, got {type(grads).__name__}")
        named = self.named_parameters()
        if unreached := [name for name, weight in named.items() if weight not in grads]:
            raise MissingGradientError(f"read_weight_gradients: the backward pass did not reach {', '.join(unreached)}")
        return Weights({name: grads[weight] for name, weight in named.items()})

    if TYPE_CHECKING:
        # Declared so, `m.evaluate(x)` is checked exactly as `m(x)` is. A ParamSpec would lose a generic `__call__`.
        @property
        def evaluate(self) -> Self:
            """Call the module in `eval` mode with nothing recorded, and put its mode back."""

    else:

        def evaluate(self, *args, **kwargs):
            """Call the module in `eval` mode with nothing recorded, and put its mode back."""
            is_wrapped = isinstance(self, Wrapper)

            def switch():
                modules = None if is_tracing() else plainly_held(self.__wrapped__ if is_wrapped else self)
                return evaluating(modules or [module for _, module in self.named_modules()])

            with no_grad():
                if is_wrapped:  # A compiled module may have no need to switch.
                    return self._call_switched(switch, args, kwargs)
                with switch():
                    return self(*args, **kwargs)

    def check(self, *args: object, **kwargs: object) -> Any:
        """The shape of the output for these arguments, or the error. Nothing is computed, allocated or changed."""
        return dry_run(self, args, kwargs)

    def summary(self, *args: object, **kwargs: object) -> str:
        """A table of each layer's parameter count and, given the module's arguments, its output shape."""
        if args or kwargs:
            return summarize(self, (args, kwargs))
        example = self._example(_ANY_BATCH)
        return summarize(self, None if example is None else (example, {}), _ANY_BATCH)

    def __str__(self) -> str:
        try:
            return self.summary()
        except Exception as error:
            # A model is printed most when it is broken.
            return summarize(self, None, remarks=[f"Output shapes are left out: {error}"])

    def _repr_html_(self) -> str | None:
        return getattr(self.__str__(), "html", None)  # A subclass with its own `__str__` has no table.

    def __repr__(self) -> str:
        return self._describe()


advise_on(Module, "module")
