"""What a cgroup's memory is used for."""

from msgspec import Struct


class Memory(Struct, frozen=True, gc=False):
    anonymous_bytes: int  # with what is locked in memory
    cache_bytes: int
