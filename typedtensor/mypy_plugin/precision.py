"""Positions that a narrow float cannot tell apart."""

from typing import Any

from typedtensor.mypy_plugin.reporting import PRECISION
from typedtensor.mypy_plugin.site import Site
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dims import has_rank
from typedtensor.shapes.dtypes import bf16, f16
from typedtensor.shapes.polynomials import same


def check_positions(site: Site, positions: Any) -> None:
    """Report an `arange` in a narrow float, unless its count is known to be small enough."""
    dtype = positions.dtype
    if not (is_kind(dtype, f16, bf16) and has_rank(positions.shape)):
        return
    limit, count = 2**dtype.significand_bits, site.knowledge.asserted.applied(positions.shape[0])
    bounds = [
        bound
        for finding in site.findings
        for size, bound in finding.at_most
        if same(site.knowledge.asserted.applied(size), count)
    ]
    if not any(isinstance(bound, int) and bound <= limit for bound in (count, *bounds)):
        site.report(
            f"arange: {dtype} holds whole numbers exactly only up to {limit}, and the count is {positions.shape[0]}; "
            "count in f32, and convert what is computed from it",
            PRECISION,
        )
