"""Finding, among the definitions that mypy has read, the ones that have a rule."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from mypy.nodes import MypyFile, SymbolNode, SymbolTableNode, TypeInfo
from mypy.types import Instance, Type

from typedtensor.evaluator.sources import PACKAGE
from typedtensor.shapes.registry import RULES, TYPE_FUNCTIONS

CARRIERS = "typedtensor.shapes.carriers"
DTYPES = "typedtensor.shapes.dtypes"
DTYPE = f"{DTYPES}.DType"
TENSOR = "typedtensor.core.tensor.Tensor"
SPARSE = "typedtensor.core.ops.sparse.Sparse"
SHAPED = "typedtensor.core.overloads.Shaped"
DTYPE_OF = "typedtensor.core.type_variables.DTypeOf"
MODULE = "typedtensor.nn.module.Module"
NET = "typedtensor.nn.nets.Net"
PARALLEL = "typedtensor.nn.nets.Parallel"
BATCHES = "typedtensor.data.batches"
AXIS = "typedtensor.shapes.axes.Axis"
BATCH_AXIS = "typedtensor.shapes.axes.BatchAxis"
INFERRED = f"{CARRIERS}.Inferred"
BATCH = f"{CARRIERS}.BATCH"
BATCH_ALIAS = "typedtensor.shapes.aliases.Batch"


def is_ours(fullname: str) -> bool:
    return fullname.partition(".")[0] == PACKAGE


def uses_us(module: MypyFile) -> bool:
    return any(is_ours(symbol.fullname or "") for symbol in module.names.values())


def _by_last_word(table: Mapping[str, object]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name in table:
        index[name.rpartition(".")[2]].append(name)
    return dict(index)


class Names:
    """Rules are registered under public names, while mypy speaks of the place where a thing is defined."""

    def __init__(self, lookup: Callable[[str], SymbolTableNode | None]) -> None:
        self._lookup = lookup
        self._rules = _by_last_word(RULES)
        self._type_functions = _by_last_word(TYPE_FUNCTIONS)

    def node(self, fullname: str) -> SymbolNode | None:
        symbol = self._lookup(fullname) if "." in fullname else None
        return symbol.node if symbol else None

    def instance(self, fullname: str, *arguments: Type) -> Instance:
        info = self.node(fullname)
        if not isinstance(info, TypeInfo):
            raise LookupError(fullname)
        return Instance(info, arguments)

    def rule(self, fullname: str) -> str | None:
        """The name of the rule for a function."""
        return self._among(self._rules, fullname)

    def type_function(self, fullname: str) -> str | None:
        return self._among(self._type_functions, fullname)

    def method_rule(self, receiver: TypeInfo, method: str) -> tuple[str, TypeInfo] | None:
        """The name of the rule for a method, and the class that it is written for. An override has no rule."""
        for base in receiver.mro:
            for name in self._rules.get(method, ()):
                if f".{name}".endswith(f".{base.name}.{method}") and self.public(name.rpartition(".")[0]) is base:
                    return name, base
            if method in base.names:
                break
        return None

    def constructor_rule(self, made: TypeInfo) -> tuple[str, TypeInfo] | None:
        """The same for a constructor, which a subclass of a layer may inherit."""
        for base in made.mro:
            if name := self.rule(base.fullname):
                return name, base
            if "__init__" in base.names:
                break
        return None

    def public(self, name: str) -> SymbolNode | None:
        # The aliases are tried on their own because our signatures use them before the package has exported them.
        homes = (f"{PACKAGE}.shapes.aliases.{name}", f"{PACKAGE}.{name}", name)
        return next(filter(None, map(self.node, homes)), None)

    def _among(self, index: dict[str, list[str]], fullname: str) -> str | None:
        for name in index.get(fullname.rpartition(".")[2], ()):
            node = self.public(name)
            if node and node.fullname == fullname:
                return name
        return None
