"""The names that docstring examples may use."""

from typing import Literal

import numpy as np
import pytest

import typedtensor as tt


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace.update({name: getattr(tt, name) for name in tt.__all__}, tt=tt, np=np, L=Literal)
