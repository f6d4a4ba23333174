"""The table's rows by name, and the advice that they give."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from typedtensor.porting.table import IGNORED, TABLE

_WORDS = re.compile(r"<([\w.|]+)>")
_PREFIXES = {"torch.nn.functional": "F", "torch.nn": "nn", "torch.optim": "optim"}
_RENAMED = re.compile(r"\b(\w+)=(\w+)(?=[,)])")


class Row(NamedTuple):
    """`parameters` is None for what is not called."""

    name: str
    parameters: str | None
    ours: str

    @property
    def words(self) -> str | None:
        """The advice of a row that has no one spelling."""
        return self.ours[2:] if self.ours.startswith("# ") else None

    @property
    def theirs(self) -> str:
        return self.name if self.parameters is None else f"{self.name}({self.parameters})"


def written_rows(section: str) -> Iterator[Row]:
    """A section's rows, with their `<a|b>` still in them."""
    for line in re.sub(r"\n +", " ", TABLE[section]).strip().splitlines():
        theirs, ours = line.split(" -> ", 1)
        name, called, parameters = theirs.partition("(")
        yield Row(name, parameters[:-1] if called else None, ours)


def each_word(row: Row) -> list[Row]:
    if not (words := _WORDS.search(row.name)):
        return [row]
    return [
        Row(row.name.replace(words[0], word), row.parameters, row.ours.replace("<>", word))
        for word in words[1].split("|")
    ]


@cache
def _by_name() -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = {}
    for section in TABLE:
        for written in written_rows(section):
            for row in each_word(written):
                found.setdefault(row.name, []).append(row)
    return found


def short(path: str) -> str:
    """One of PyTorch's full names, as the table spells it."""
    path = re.sub(r"^torch\.nn\.modules\.[a-z]+\.(?=[A-Z])", "torch.nn.", path)  # Where a layer is defined.
    for prefix, spelling in _PREFIXES.items():
        if f"{path}.".startswith(f"{prefix}."):
            return spelling + path.removeprefix(prefix)
    return path


def rows(name: str) -> list[Row]:
    return _by_name().get(name, [])


def members(owner: str) -> list[str]:
    """The names that the table has for `x`, `module` or `optimizer`."""
    return [name.removeprefix(f"{owner}.") for name in _by_name() if name.startswith(f"{owner}.")]


def is_in_place(method: str) -> bool:
    """Whether it is the in-place form of one of a tensor's methods, with no row of its own."""
    return method.endswith("_") and not rows(f"x.{method}") and bool(rows(f"x.{method[:-1]}"))


def advice(name: str) -> str | None:
    """What to write for a name such as `x.view`, `torch.manual_seed`, `nn.Parameter` or `module.children`.

    >>> advice("x.view"), advice("torch.topk"), advice("x.nothing")
    ('x.reshape(shape)', 'the method, x.topk(..., axis=dim)', None)
    """
    owner, _, member = name.rpartition(".")
    if found := rows(name):
        row = min(found, key=lambda row: (row.ours in ("[]", "modules", "tt.Tensor"), row.words is not None))
        return "nothing, since it is not needed" if row.ours in ("pass", "x") else row.words or row.ours
    if owner == "x" and is_in_place(member):
        return f"x = {advice(name[:-1])}, or x[...] = to change x in place"
    if owner == "torch" and (method := advice(f"x.{member}")):
        return f"the method, {method}" if method.startswith("x.") else method
    return advice(f"F.{member}") if owner == "nn" else None


def renamed_keywords(name: str) -> dict[str, str]:
    """Our keyword for each of PyTorch's that differs.

    >>> renamed_keywords("x.sum")
    {'dim': 'axis', 'keepdim': 'keepdims'}
    """
    return {
        theirs: ours
        for row in rows(name)
        for ours, theirs in _RENAMED.findall(row.ours)
        if ours != theirs and theirs in re.findall(r"[a-z_]\w*", row.parameters or "")
    }


def keyword_advice(name: str, keyword: str) -> str | None:
    """What to do about one of PyTorch's keywords in a call of `name`.

    >>> keyword_advice("x.softmax", "dim"), keyword_advice("nn.ReLU", "inplace")
    ('write axis= for dim=', 'leave out inplace=')
    """
    if ours := renamed_keywords(name).get(keyword):
        return f"write {ours}= for {keyword}="
    if keyword == "batch_first":
        return "leave out batch_first=, since sequences are always batch first"
    if keyword == "requires_grad":
        return "for requires_grad=, wrap the tensor in nn.parameter, or call its trace()"
    return f"leave out {keyword}=" if keyword in IGNORED else None


def missing(module: str, row: str) -> AttributeError:
    """The error for a name that one of our modules lacks."""
    found = advice(row)
    message = f"module {module!r} has no attribute {row.partition('.')[2]!r}"
    return AttributeError(f"{message}; use {found}" if found else message)
