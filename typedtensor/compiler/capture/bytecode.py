"""What each line of a function does with the variables and attributes that it names.

Python tells nobody when a global is read or a list is appended to. But the instructions after a name say how far the
code goes into the value, and what it does there. Whatever is not plain to see counts as reading all of it.
"""

import dis
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from types import CodeType
from typing import Literal, NamedTuple

from typedtensor.core.state.tree import Attribute, Path


class Action(Enum):
    READ = auto()
    STORE = auto()
    COUNT = auto()  # `+=` or `-=` with a literal int, which needs no particular value.
    MEASURE = auto()  # `len`.
    WALK = auto()  # A search for tensors, which depends on no number or text.


class Use(NamedTuple):
    """Attributes and literal keys that are taken one after another, and what is then done."""

    steps: Path = ()
    action: Action = Action.READ

    @property
    def rest(self) -> "Use":
        return Use(self.steps[1:], self.action)


WHOLE = Use()


class Access(NamedTuple):
    scope: Literal["global", "cell", "attribute", "import"]
    name: str
    use: Use


class Accesses(NamedTuple):
    by_line: dict[int | None, list[Access]]
    by_offset: dict[int, Access]


_SCOPES = {"GLOBAL": "global", "NAME": "global", "DEREF": "cell", "ATTR": "attribute", "METHOD": "attribute"}
_SHUFFLES = {"COPY", "SWAP", "EXTENDED_ARG", "NOP", "PUSH_NULL", "PRECALL"}
_LITERALS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_END = dis.Instruction._make([""] * len(dis.Instruction._fields))


def _use(code: Sequence[dis.Instruction], at: int) -> tuple[Use, int]:
    """How the value that `code[at]` loads is used, and the position of the last instruction that has a part in it."""
    start, steps = at, list[str]()
    while True:
        first, second = code[at + 1 : at + 3]
        is_literal = first.opname in _LITERALS
        is_key = is_literal and type(first.argval) is str
        if first.opname in _ATTRIBUTES or first.opname == "DELETE_ATTR":
            steps.append(Attribute(first.argval))
            at += 1
            if first.opname == "DELETE_ATTR":
                return Use(tuple(steps)), at
        elif is_key and (second.opname == "BINARY_SUBSCR" or (second.opname, second.argrepr) == ("BINARY_OP", "[]")):
            steps.append(first.argval)
            at += 2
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
    is_variable = code[at].opname in ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL")
    return str(callee.argval) if is_variable and callee.opname == "LOAD_GLOBAL" and (callee.arg or 0) & 1 else None


def _literal_getattr(code: Sequence[dis.Instruction], at: int) -> bool:
    """Whether `code[at]` is the name in a call like `getattr(self.config, "name", None)`."""
    is_default = code[at + 1].opname.startswith("LOAD_") and code[at + 2].opname == "CALL"
    is_whole = type(code[at].argval) is str and (code[at + 1].opname == "CALL" or is_default)
    return is_whole and _called_on(code, at - 1) in ("getattr", "hasattr")


@lru_cache(maxsize=4096)
def accesses(function: CodeType) -> Accesses:
    """Those of the function's own code. The functions inside it have theirs."""
    code = [step for step in dis.get_instructions(function) if step.opname not in _SHUFFLES] + [_END] * 3
    found: dict[int, Access] = {}
    counted = set()
    for at, step in enumerate(code[:-3]):
        verb, noun = step.opname.partition("_")[0], step.opname.rpartition("_")[2]
        if step.opname == "IMPORT_NAME":
            found[at] = Access("import", "." * code[at - 2].argval + step.argval, WHOLE)
        elif step.opname == "IMPORT_FROM":
            found[at] = Access("attribute", step.argval, WHOLE)
        elif step.opname == "LOAD_CONST" and _literal_getattr(code, at):
            found[at] = Access("attribute", step.argval, WHOLE)
            del found[max(each for each in found if code[each].argval in ("getattr", "hasattr") and each < at)]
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
