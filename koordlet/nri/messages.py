"""Converts between NRI's protobuf messages and the agent's types. Importing this loads protobuf."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from cgroups.cpulist import parse_cpu_list, render_cpu_list
from koordlet.model.creation import CreateContainerRequest, Limits
from koordlet.nri import nri_pb2
from koordlet.nri.frames import FrameError

M = TypeVar("M", bound=Message)


def decode(kind: type[M], payload: bytes) -> M:
    try:
        return kind.FromString(payload)
    except (DecodeError, UnicodeError) as error:
        raise FrameError(f"a malformed {kind.__name__}") from error


def decode_create_request(payload: bytes, *, reported: bool) -> CreateContainerRequest:
    """Decode the request. Raise FrameError if it is malformed, and ValueError if its CPU list is."""
    request = decode(nri_pb2.CreateRequest, payload)
    container = request.container
    cpu, memory = container.linux.resources.cpu, container.linux.resources.memory
    limits = Limits(
        shares=cpu.shares.value,
        quota_us=cpu.quota.value,
        period_us=cpu.period.value,
        cpus=parse_cpu_list(cpu.cpus),
        memory_bytes=memory.limit.value,
        swap_bytes=memory.swap.value,
    )
    pod_folder = request.pod.linux.cgroup_parent.rstrip("/").rpartition("/")[2]
    return CreateContainerRequest(pod_folder, container.name, container.id, limits, reported)


def encode_adjustment(limits: Limits) -> bytes:
    """Encode only the limits that are set, as the runtime fails a container if two plugins send the same field."""
    response = nri_pb2.CreateResponse()
    cpu, memory = response.adjust.linux.resources.cpu, response.adjust.linux.resources.memory
    # A submessage is sent only if one of its fields is assigned.
    for field, value in (
        (cpu.shares, limits.shares),
        (cpu.quota, limits.quota_us),
        (cpu.period, limits.period_us),
        (memory.limit, limits.memory_bytes),
    ):
        if value:
            field.value = value
    if limits.cpus:
        cpu.cpus = render_cpu_list(limits.cpus)
    return response.SerializeToString()
