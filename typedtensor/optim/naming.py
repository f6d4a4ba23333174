"""The names under which an optimiser's state is kept: `{parameter}.{entry}`, with a position for a missing name."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from typedtensor.core.state.state_dicts import State

Names: TypeAlias = tuple[str | None, str | None]  # As `names_of` gives them.


def positions(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def distinct_names(names: Sequence[Names]) -> tuple[str, ...]:
    """Parameters of several modules may share a name. They get their longer ones, or the second is `weight#2`."""
    if all(name is None or name.isdecimal() for name, _ in names):
        return positions(len(names))
    uses = Counter(name for name, _ in names)
    seen: Counter[str] = Counter()
    distinct = []
    for position, (short, long) in enumerate(names):
        name = (long if uses[short] > 1 else None) or short or str(position)
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return tuple(distinct)


def _is_alike(first: str, second: str) -> bool:
    return first.endswith(f".{second}") or second.endswith(f".{first}")


def names_in(state: State, names: Sequence[str]) -> tuple[str, ...]:
    """What `state` calls each parameter. One that was listed by an outer or an inner module has another prefix."""
    saved = {key.rpartition(".")[0] for key in state if "." in key}
    if all(name.isdecimal() for name in saved) and (saved or "steps" in state):
        return positions(len(names))
    spare = saved.difference(names)
    alike = {name: [each for each in spare if _is_alike(name, each)] for name in names if name not in saved}
    claims = Counter(each for found in alike.values() for each in found)
    renamed = {name: found[0] for name, found in alike.items() if len(found) == 1 and claims[found[0]] == 1}
    return tuple(renamed.get(name, name) for name in names)
