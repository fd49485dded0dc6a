"""A container that the runtime is about to create."""

from msgspec import Struct


class Limits(Struct, frozen=True):
    """Resources as in an OCI spec, where 0 means not set and -1 no limit."""

    shares: int = 0
    quota_us: int = 0
    period_us: int = 0
    cpus: int = 0
    memory_bytes: int = 0
    swap_bytes: int = 0  # memory and swap together


class CreateContainerRequest(Struct, frozen=True):
    pod_folder: str  # the last part of the pod's cgroup
    name: str
    id: str
    limits: Limits
    reported: bool = False  # the runtime reports what NRI sets as the container's native resources
