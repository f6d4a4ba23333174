"""The names that docstring examples may use."""

from importlib.util import find_spec
from typing import Literal

import numpy as np
import pytest

import typedtensor as tt

# These have no examples, and cannot be imported without CuPy.
collect_ignore = ["typedtensor/codegen/cuda", "tests/cuda/device_calls.py", "tests/cuda/mocked_driver.py"]
collect_ignore_glob = ["*/conftest.py"]  # They share a name, so they cannot all be imported for their examples.
if not find_spec("mypy"):
    collect_ignore += ["typedtensor/cli/check", "typedtensor/mypy_plugin"]
if not find_spec("torch"):
    collect_ignore += ["typedtensor/export/pytorch.py"]
if not find_spec("libcst"):
    collect_ignore += ["typedtensor/porting", "typedtensor/cli/port.py"]
if not find_spec("pygls"):
    collect_ignore += ["typedtensor/cli/editor/server.py"]


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace.update({name: getattr(tt, name) for name in tt.__all__}, tt=tt, np=np, L=Literal)
