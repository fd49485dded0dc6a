"""What a cgroup's memory is used for."""

from msgspec import Struct


class Memory(Struct, frozen=True, gc=False):
    anonymous_bytes: int  # with what is locked in memory
    cache_bytes: int


class MemoryDetail(Struct, frozen=True, gc=False):
    dirty_bytes: int = 0  # of the cache, what is yet to reach the disk
    shared_bytes: int = 0  # of the anonymous memory, what is in a tmpfs or in shared segments
    reclaimable_slab_bytes: int = 0  # v1 does not tell
