"""Programs with `<<wrong||right>>` in them: the right one runs and is clean, and the wrong one is reported."""

import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import typedtensor as tt
from typedtensor.evaluator import Project

HEADER = """\
import argparse, copy, functools, itertools, json, math, random
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Generic, Literal as L, NamedTuple, Optional, TypeVar
import numpy as np
import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Rank3, Rank4, Tensor, bool_, f32, f64, i64, nn, optim
B, C, D, H, T = (TypeVar(name, bound=Dim) for name in "BCDHT")
"""
_CHOICE = re.compile(r"<<(.*?)\|\|(.*?)>>")


def cases(name):
    """The programs in a file of `programs/`, by the names on their `###` lines."""
    text = Path(__file__).with_name("programs").joinpath(f"{name}.txt").read_text(encoding="utf-8")
    return dict(chunk.split("\n", 1) for chunk in re.split(r"^### ", text, flags=re.M)[1:])


def versions(text):
    """The right program, and one wrong program for each choice."""

    def version(wrong):
        count = iter(range(len(text)))
        return _CHOICE.sub(lambda found: found[1 if next(count) == wrong else 2].replace("\\n", "\n"), text)

    return version(None), [version(at) for at in range(len(_CHOICE.findall(text)))]


def analysis(text, strict=False, **modules):
    folder = Path("/unsaved").absolute()
    unsaved = {
        folder / f"{name}.py": HEADER + textwrap.dedent(each) for name, each in {"program": text, **modules}.items()
    }
    return Project(strict=strict, unsaved=unsaved).analyse(folder / "program.py")


def reports(text, strict=False, **modules):
    """Each finding's line within `text`, code and message."""
    found = analysis(text, strict, **modules).findings
    return [(each.place.span.line - HEADER.count("\n"), each.code, each.message) for each in found]


def run(text):
    module, arguments = ModuleType("program"), sys.argv
    sys.modules["program"], sys.argv = module, ["program"]
    try:
        with tt.use_kernels("numpy"):
            exec(compile(HEADER + textwrap.dedent(text), "program", "exec"), vars(module))
    finally:
        del sys.modules["program"]
        sys.argv = arguments
