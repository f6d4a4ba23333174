"""The kinds of machine that kernels are described for. A description asks its target, never which device it is."""

from typing import NamedTuple

KIB, MIB = 1 << 10, 1 << 20


class Dot(NamedTuple):
    """An instruction that multiplies the narrow numbers in each 32-bit lane of two vectors, and adds up the lane's."""

    name: str
    register_bytes: int
    takes_unsigned: bool = False  # As its second factor.
    is_spelt_out: bool = False  # In plain vector code, so that a processor which lacks it can test a description.


# For pairs of `bf16`, and for fours of bytes.
AVX512_BF16, BFDOT = Dot("vdpbf16ps", 64), Dot("bfdot", 16)
AVX512_VNNI, AVX_VNNI = Dot("vpdpbusd", 64, takes_unsigned=True), Dot("vpdpbusd", 32, takes_unsigned=True)
AVX2_BYTES, SDOT = Dot("vpmaddubsw", 32), Dot("sdot", 16)


class Target(NamedTuple):
    """What a kernel may count on. Cache sizes are those of a modest member of the family."""

    name: str
    lanes: int  # Elements in a vector of a description, which may take several registers.
    register_bytes: int  # On a GPU, over a whole warp.
    registers: int
    first_cache: int
    second_cache: int
    last_cache: int
    piece: int  # Elements of a long row that make one item.
    team: int = 1  # Threads that share an item, and deal out its lanes.
    shared_memory: int = 0  # Bytes that a team of several warps can meet in.
    # On a CPU each thread takes a run of items, and memory can be dealt out to those runs. On a GPU all run at once,
    # and add into shared cells atomically.
    is_cpu: bool = True
    has_cache_hints: bool = True  # Prefetching, and stores that pass the cache by.
    has_masks: bool = False  # A load or store of part of a vector is as quick as a whole one.
    pair_dot: Dot | None = None
    byte_dot: Dot | None = None

    def registers_for(self, itemsize: int) -> int:
        """How many registers one vector takes."""
        return -(-self.lanes * itemsize // self.register_bytes)

    def narrowed(self, itemsize: int) -> "Target":
        """With vectors of one register, for a kernel that needs many of them."""
        return self._replace(lanes=self.register_bytes // itemsize)


# On every CPU a vector of float32 is one cache line, so that most sums are taken in one order on all of them.
AVX512 = Target("AVX-512", 16, 64, 32, 32 * KIB, 1 * MIB, 16 * MIB, piece=4096, has_masks=True)
AVX2 = Target("AVX2", 16, 32, 16, 32 * KIB, 512 * KIB, 16 * MIB, piece=4096)
NEON = Target("NEON", 16, 16, 32, 64 * KIB, 1 * MIB, 16 * MIB, piece=4096)
CUDA = Target(
    "CUDA", 32, 128, 64, 128 * KIB, 4 * MIB, 4 * MIB, piece=128, team=32, shared_memory=48 * KIB, is_cpu=False,
    has_cache_hints=False, has_masks=True,
)  # fmt: skip
