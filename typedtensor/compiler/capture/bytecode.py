"""What each line of a function does with the variables and attributes that it names.

Python tells nobody when a global is read or a list is appended to. But the instructions after a name say how far the
code goes into the value, and what it does there. Whatever is not plain to see counts as reading all of it.
"""

import dis
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Literal, NamedTuple

from typedtensor.core.state.tree import Attribute, Path


class Action(Enum):
    READ = auto()
    STORE = auto()
    COUNT = auto()  # `+=` or `-=` with a literal int, which needs no particular value.
    MEASURE = auto()  # `len`.
    NAME = auto()  # Only attributes are taken, and the lines that take them name them.
    WALK = auto()  # A search for tensors, which depends on no number or text.


class Use(NamedTuple):
    """Attributes and keys that are taken one after another, and what is then done."""

    steps: Path = ()
    action: Action = Action.READ

    @property
    def rest(self) -> "Use":
        return Use(self.steps[1:], self.action)

    def starts_with(self, *attributes: str) -> bool:
        return bool(self.steps) and type(self.steps[0]) is Attribute and self.steps[0] in attributes

    @property
    def appends(self) -> bool:
        return self.starts_with("append", "extend")


WHOLE = Use()
ANY_KEY = ...  # The step for a key or a position that is not a literal string.


class Access(NamedTuple):
    # A "pattern" reads attributes with no instruction for each. A "display" formats or compares some value whole.
    scope: Literal["global", "cell", "attribute", "import", "pattern", "display"]
    name: str
    use: Use


class Accesses(NamedTuple):
    by_line: dict[int | None, list[Access]]
    by_offset: dict[int, Access]


_SCOPES = {"GLOBAL": "global", "NAME": "global", "DEREF": "cell", "ATTR": "attribute", "METHOD": "attribute"}
_SHUFFLES = {"COPY", "SWAP", "EXTENDED_ARG", "NOP", "PUSH_NULL", "PRECALL"}
_LITERALS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_VARIABLES = {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_GLOBAL"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_FORMATTING = {"FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "BUILD_INTERPOLATION"}
_END = dis.Instruction._make([""] * len(dis.Instruction._fields))


def _item(code: Sequence[dis.Instruction], at: int) -> tuple[object, int] | None:
    """The key and the number of instructions, if those from `at` are `[key]`, `.get(key)` or `.setdefault(key, [])`."""
    method = code[at].argval if code[at].opname in _ATTRIBUTES else None
    key, *rest = code[at + (method is not None) : at + 4]
    if key.opname not in _LITERALS | _VARIABLES:
        return None
    step = key.argval if key.opname in _LITERALS and type(key.argval) is str else ANY_KEY
    if method is None:
        is_subscript = rest[0].opname == "BINARY_SUBSCR" or (rest[0].opname, rest[0].argrepr) == ("BINARY_OP", "[]")
        return (step, 2) if is_subscript else None
    count = 2 if rest[0].opname in _LITERALS or (rest[0].opname, rest[0].arg) == ("BUILD_LIST", 0) else 1
    is_call = (rest[count - 1].opname, rest[count - 1].arg) == ("CALL", count)
    return (step, count + 2) if is_call and method in ("get", "setdefault") else None


def _through_local(code: Sequence[dis.Instruction], name: str) -> Use:
    """How a value is used once it has been given to a local variable."""
    loads = [at for at, step in enumerate(code) if step.opname != "STORE_FAST" and "FAST" in step.opname]
    loads = [at for at in loads if name in (code[at].argval if type(code[at].argval) is tuple else [code[at].argval])]
    # An instruction that loads two variables leaves the second on top.
    tops = [at for at in loads if code[at].argval == name or code[at].argval.index(name) == 1]
    uses = [_use(code, at, is_local=True)[0] if at in tops else WHOLE for at in loads]
    if uses and all(use.appends for use in uses):
        return Use((Attribute("append"),))
    is_named = all(use.action is Action.NAME or use.starts_with(*use.steps[:1]) for use in uses)
    return Use((), Action.NAME) if is_named else WHOLE


def _use(code: Sequence[dis.Instruction], at: int, is_local: bool = False) -> tuple[Use, int]:
    """How the value that `code[at]` loads is used, and the position of the last instruction that has a part in it."""
    start, steps = at, list[object]()
    while True:
        first, second = code[at + 1 : at + 3]
        is_literal = first.opname in _LITERALS
        is_key = is_literal and type(first.argval) is str
        if (item := _item(code, at + 1)) is not None:
            steps.append(item[0])
            at += item[1]
        elif first.opname == "STORE_FAST" and not is_local:
            later = _through_local(code, first.argval)
            return Use((*steps, *later.steps), later.action), at
        elif is_key and _literal_getattr(code, at + 1):
            return Use(tuple(steps), Action.NAME), at
        elif first.opname in _ATTRIBUTES or first.opname == "DELETE_ATTR":
            steps.append(Attribute(first.argval))
            at += 1
            if first.opname == "DELETE_ATTR":
                return Use(tuple(steps)), at
        elif first.opname == "STORE_ATTR":
            return Use((*steps, Attribute(first.argval)), Action.STORE), at + 1
        elif is_key and second.opname == "STORE_SUBSCR":
            return Use((*steps, first.argval), Action.STORE), at + 2
        elif is_literal and type(first.argval) is int and second.opname == "BINARY_OP":
            is_count = second.argrepr in ("+=", "-=")
            return (Use(tuple(steps), Action.COUNT), at + 3) if is_count else (Use(tuple(steps)), at)
        else:
            is_measured = (first.opname, first.arg) == ("CALL", 1) and _called_on(code, start) == "len"
            return Use(tuple(steps), Action.MEASURE if is_measured else Action.READ), at


def _called_on(code: Sequence[dis.Instruction], at: int) -> str | None:
    """The global function whose first argument is a variable and its attributes, of which `code[at]` is one."""
    while code[at].opname == "LOAD_ATTR":
        at -= 1
    callee = code[at - 1]
    is_variable = code[at].opname in _VARIABLES
    return str(callee.argval) if is_variable and callee.opname == "LOAD_GLOBAL" and (callee.arg or 0) & 1 else None


def _literal_getattr(code: Sequence[dis.Instruction], at: int) -> bool:
    """Whether `code[at]` is the name in a call like `getattr(self.config, "name", None)`."""
    is_default = code[at + 1].opname.startswith("LOAD_") and code[at + 2].opname == "CALL"
    is_whole = type(code[at].argval) is str and (code[at + 1].opname == "CALL" or is_default)
    return is_whole and _called_on(code, at - 1) in ("getattr", "hasattr")


def _displays(code: Sequence[dis.Instruction], at: int) -> bool:
    """Whether `code[at]` may format or compare an object."""
    step = code[at]
    is_comparison = step.opname == "CONTAINS_OP" or step.argrepr in ("==", "!=", "bool(==)", "bool(!=)", "%", "%=")
    return step.opname in _FORMATTING or (is_comparison and code[at - 1].opname not in _LITERALS)


def use_of_parameter(function: object, name: str) -> Use:
    """How a function, or an object that is called, uses an argument."""
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    is_local = isinstance(code, CodeType) and name in code.co_varnames and name not in code.co_cellvars
    is_named = code and is_local and _through_local(_instructions(code), name).action is Action.NAME
    return Use((), Action.NAME) if is_named and "locals" not in code.co_names else WHOLE  # type: ignore[union-attr]


@lru_cache(maxsize=64)
def _instructions(function: CodeType) -> list[dis.Instruction]:
    steps = list(dis.get_instructions(function))
    # Shuffles only rearrange operands, except that before a store to a local they change which value it gets.
    return [
        step
        for step, following in pairwise([*steps, _END])
        if step.opname not in _SHUFFLES or (step.opname != "EXTENDED_ARG" and following.opname == "STORE_FAST")
    ] + [_END] * 5


@lru_cache(maxsize=4096)
def accesses(function: CodeType) -> Accesses:
    """Those of the function's own code. The functions inside it have theirs."""
    code = _instructions(function)
    found: dict[int, Access] = {}
    counted = set()
    for at, step in enumerate(code[:-5]):
        verb, noun = step.opname.partition("_")[0], step.opname.rpartition("_")[2]
        if step.opname == "IMPORT_NAME":
            found[at] = Access("import", "." * code[at - 2].argval + step.argval, WHOLE)
        elif step.opname == "IMPORT_FROM":
            found[at] = Access("attribute", step.argval, WHOLE)
        elif step.opname == "LOAD_CONST" and _literal_getattr(code, at):
            found[at] = Access("attribute", step.argval, WHOLE)
            del found[max(each for each in found if code[each].argval in ("getattr", "hasattr") and each < at)]
        elif step.opname == "MATCH_CLASS":
            found[at] = Access("pattern", "", WHOLE)
        elif _displays(code, at):
            found[at] = Access("display", "", WHOLE)
        elif noun in _SCOPES and verb in ("LOAD", "STORE", "DELETE"):
            use = WHOLE
            if verb == "LOAD":
                use, end = _use(code, at)
                counted |= {end} if use.action is Action.COUNT else set()
            elif verb == "STORE":
                use = Use((), Action.COUNT if at in counted else Action.STORE)
            found[at] = Access(_SCOPES[noun], step.argval, use)  # type: ignore[arg-type]
    by_line = defaultdict(list)
    for at, access in found.items():
        by_line[getattr(code[at].positions, "lineno", None)].append(access)
    return Accesses(dict(by_line), {code[at].offset: access for at, access in found.items()})
