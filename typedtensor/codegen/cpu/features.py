"""What this processor can do."""

import os
from functools import cache
from typing import NamedTuple

from typedtensor.codegen.ir import targets
from typedtensor.codegen.ir.targets import AVX2, AVX512, NEON, Dot, Target
from typedtensor.forking import NO_FORK

_X86_LADDER = ("sse3", "ssse3", "sse4.1", "sse4.2", "avx", "f16c", "fma", "avx2", "avx512f")
# The features that each needs, with the quickest first.
_PAIR_DOTS = {targets.AVX512_BF16: "avx512f avx512bw avx512bf16", targets.BFDOT: "neon bf16"}
_BYTE_DOTS = {targets.AVX512_VNNI: "avx512f avx512bw avx512vnni", targets.AVX_VNNI: "avx2 avxvnni"}
_BYTE_DOTS |= {targets.AVX2_BYTES: "avx2", targets.SDOT: "neon dotprod"}


class Processor(NamedTuple):
    """In LLVM's names. A feature is `+name` or `-name`."""

    triple: str
    name: str
    features: tuple[str, ...]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        """Whether LLVM may use a feature. A virtual machine can show one and hide another that it needs."""
        needs = _X86_LADDER[: _X86_LADDER.index(feature) + 1] if feature in _X86_LADDER else [feature]
        return all(f"+{name}" in self.features for name in needs)

    @property
    def target(self) -> Target:
        """LLVM splits vectors to fit any processor, so one that has none of the three gets the nearest."""
        family = AVX512 if self.has("avx512f") else AVX2 if self.is_x86 else NEON
        return family._replace(pair_dot=self._first_of(_PAIR_DOTS), byte_dot=self._first_of(_BYTE_DOTS))

    def _first_of(self, dots: dict[Dot, str]) -> Dot | None:
        return next((dot for dot, needs in dots.items() if all(map(self.has, needs.split()))), None)


def _is_capped() -> bool:
    setting = os.environ.get("TYPEDTENSOR_AVX512", "1")
    if setting not in ("0", "1"):
        raise ValueError(f"TYPEDTENSOR_AVX512 must be 0 or 1, got {setting!r}")
    return setting == "0"


@cache
def processor() -> Processor:
    with NO_FORK:
        from llvmlite import binding

        triple = binding.get_process_triple()
        try:
            features = binding.get_host_cpu_features()
        except RuntimeError:  # The system would not say, so count on nothing.
            return Processor(triple, "", ())
        if _is_capped():
            features = {
                name: present and not name.startswith(("avx512", "avx10", "amx", "evex"))
                for name, present in features.items()
            }
        # What is missing comes last, so that it also takes away whatever builds on it.
        listed = sorted(f"{'+' if present else '-'}{name}" for name, present in features.items())
        return Processor(triple, binding.get_host_cpu_name(), tuple(listed))
