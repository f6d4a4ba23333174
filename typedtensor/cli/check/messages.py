"""mypy's messages with shapes as people write them: `Tensor[(B, 2*T), f32]`.

mypy has no hook for printing a type, and replays cached messages as text, so it is the text that is rewritten.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from typedtensor.shapes import dtypes

_TOKEN = re.compile(
    r"""(?P<literal>Literal\[(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^]'"])*\]\??)"""
    r"|(?P<opening>[\w.]*\[)|[\w.]+|, |.",
    re.DOTALL,
)
_OUR_MODULE = re.compile(r"typedtensor\.(?:\w+\.)+(?=\w)")
_NUMBERS = re.compile(r"Literal\[(-?\d+(?:, -?\d+)*)\]\??")
_DTYPES = {name for name, value in vars(dtypes).items() if isinstance(value, type) and issubclass(value, dtypes.DType)}
_WITH_A_SHAPE = {"Tensor", "Sparse", "Input"}
_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "FloorDiv": "//"}
# For each operation, those that need no brackets as its left operand and as its right one.
_BARE_OPERANDS = {
    "Add": (_SIGNS, _SIGNS),
    "Sub": (_SIGNS, ("Mul", "Div", "FloorDiv")),
    "Mul": (("Mul",), ("Mul",)),
    "Div": ((), ()),
    "FloorDiv": ((), ()),
}


@dataclass
class _Subscript:
    """`name[arguments]`, wherever it occurs in a message."""

    name: str
    arguments: list["_Phrase"]


_Phrase: TypeAlias = list[str | _Subscript]


def readable(message: str) -> str:
    """`message` with our types respelled. Other text, and source lines that mypy quotes, stay as they are."""
    if message.startswith(" "):
        return message
    tokens = _TOKEN.finditer(message)
    try:
        phrase = [_Subscript(token[0][:-1], _arguments(tokens)) if token["opening"] else token[0] for token in tokens]
    except EOFError:
        return message
    return "".join(_part(part, is_size=False) if isinstance(part, _Subscript) else part for part in phrase)


def _arguments(tokens: Iterator[re.Match[str]]) -> list[_Phrase]:
    """What lies between a bracket that has just opened and the one that closes it."""
    arguments: list[_Phrase] = [[]]
    for token in tokens:
        if token[0] == "]":
            return arguments
        if token[0] == ", ":
            arguments.append([])
        else:
            arguments[-1].append(_Subscript(token[0][:-1], _arguments(tokens)) if token["opening"] else token[0])
    raise EOFError


def _phrase(phrase: _Phrase, is_size: bool) -> str:
    """`is_size` says that this stands where dims and shapes do, so that numbers and tuples are written as values."""
    return "".join(_part(part, is_size) for part in phrase)


def _part(part: str | _Subscript, is_size: bool) -> str:
    if isinstance(part, str):
        if numbers := is_size and _NUMBERS.fullmatch(part):
            return numbers[1].replace(", ", " | ")
        return _short(part)
    name, arguments = _unwrapped(part)
    if name in _SIGNS and len(arguments) == 2:
        return _SIGNS[name].join(
            _phrase(operand, True) if _operation(operand) in (None, *bare) else f"({_phrase(operand, True)})"
            for operand, bare in zip(arguments, _BARE_OPERANDS[name], strict=True)
        )
    if name == "tuple" and is_size:
        return "()" if arguments == [["(", ")"]] else f"({', '.join(_phrase(each, True) for each in arguments)})"
    # A class whose last argument is a dtype is a layer, ours or the user's, and the others are its sizes.
    is_layer = name != "tuple" and any(isinstance(word, str) and _short(word) in _DTYPES for word in arguments[-1])
    has_sizes = is_size or is_layer or name in _WITH_A_SHAPE or _short(part.name) != name
    return f"{name}[{', '.join(_phrase(each, has_sizes) for each in arguments)}]"


def _short(name: str) -> str:
    return _OUR_MODULE.sub("", name) if name.startswith("typedtensor.") else name


def _unwrapped(subscript: _Subscript) -> tuple[str, list[_Phrase]]:
    """A type's name and arguments. For a type function that the plugin carries unevaluated, they are the function's."""
    match _short(subscript.name), subscript.arguments:
        case "Applied", [[str(literal)], [_Subscript("tuple", arguments)]] if literal.startswith("Literal['"):
            return literal.split("'")[1].rpartition(".")[2], arguments
        case "Deferred", [[str(literal)], *arguments] if literal.startswith("Literal['") and arguments:
            return literal.split("'")[1].rpartition(".")[2], arguments
    return _short(subscript.name), subscript.arguments


def _operation(phrase: _Phrase) -> str | None:
    name = _unwrapped(phrase[0])[0] if phrase and isinstance(phrase[0], _Subscript) else None
    return name if name in _SIGNS else None
