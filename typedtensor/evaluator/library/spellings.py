"""Advice on PyTorch's spellings. Each has the code of mypy's own error for it, which it replaces."""

from collections.abc import Iterable

from typedtensor.evaluator.state.machine import Machine
from typedtensor.porting import names


def _row(public: str) -> str:
    """The table's name for one of ours, such as `Tensor.sum` or `zeros`."""
    return public.replace("Tensor.", "x.") if "." in public else f"torch.{public}"


def advise_on_name(ev: Machine, public: str) -> None:
    """For a name that we lack."""
    if advice := names.advice(_row(public)):
        ev.report("attr-defined", f"There is no {public if '.' in public else f'tt.{public}'}; use {advice}")


def advise_on_keywords(ev: Machine, public: str, keywords: Iterable[object]) -> None:
    """For a call whose arguments do not fit."""
    if found := [advice for each in keywords if (advice := names.keyword_advice(_row(public), str(each)))]:
        ev.report("call-arg", f"{public.rpartition('.')[2]}: {', and '.join(found)}")


def advise_on_method(ev: Machine, name: str) -> None:
    """For one that a module lacks. An attribute that is no method may well be given to it elsewhere."""
    if any(row.parameters is not None for row in names.rows(f"module.{name}")):
        ev.report("attr-defined", f"A module has no {name}; use {names.advice(f'module.{name}')}")
