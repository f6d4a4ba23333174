"""What this processor can do."""

from llvmlite import binding

HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
