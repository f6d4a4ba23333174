"""How a symbolic size is printed."""

import re
from collections.abc import Iterable
from typing import Any


def sum_of(terms: Iterable[tuple[bool, list[Any]]]) -> str:
    """Each term is whether it is negative, and its numbers and atoms."""
    text = ""
    for negative, factors in terms:
        labels = [str(factor) if isinstance(factor, int) else factor.label for factor in factors]
        if len(labels) > 1:
            labels = [f"({label})" if "//" in label else label for label in labels]
        text += ("-" if negative else "+") + "*".join(labels)
    return text.removeprefix("+")


def shorter(normal: str, left: object, sign: str, right: object) -> str:
    """A size as it was computed, where that is shorter than its normal form: `(H-2)*(W-2)`."""
    computed = f"{_factor(left) if sign == '*' else left}{sign}{right if sign == '+' else _factor(right)}"
    return computed if len(computed) < len(normal) and "+-" not in computed else normal


def bracketed(size: object) -> str:
    return str(size) if re.fullmatch(r"[\w.\[\]]+", str(size)) else f"({size})"


def _factor(size: object) -> str:
    text = str(size)
    return f"({text})" if re.search(r"[-+/]", re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", text)) else text
