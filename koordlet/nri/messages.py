"""The fields of ttrpc's and NRI's messages that the agent uses. Importing this loads protobuf."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from cgroups.cpulist import parse_cpu_list, render_cpu_list
from koordlet.model.creation import CreateContainerRequest, Limits
from koordlet.nri.frames import FrameError

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"bool": _Field.TYPE_BOOL, "bytes": _Field.TYPE_BYTES, "int": _Field.TYPE_INT64, "str": _Field.TYPE_STRING}
# By message and field: its number, and its type.
_SCHEMA = {
    "Request": {"service": (1, "str"), "method": (2, "str"), "payload": (3, "bytes"), "timeout_nano": (4, "int")},
    "Status": {"code": (1, "int"), "message": (2, "str")},
    "Response": {"status": (1, "Status"), "payload": (2, "bytes")},
    "Register": {"name": (1, "str"), "index": (2, "str")},
    "Configure": {"runtime_name": (2, "str")},
    "Configured": {"events": (2, "int")},
    "Synchronize": {"more": (3, "bool")},
    "Synchronized": {"more": (2, "bool")},
    "Optional": {"value": (1, "int")},
    "Memory": {"limit": (1, "Optional"), "swap": (3, "Optional")},
    "Cpu": {"shares": (1, "Optional"), "quota": (2, "Optional"), "period": (3, "Optional"), "cpus": (6, "str")},
    "Resources": {"memory": (1, "Memory"), "cpu": (2, "Cpu")},
    "LinuxPod": {"cgroup_parent": (3, "str")},
    "Pod": {"linux": (8, "LinuxPod")},
    "LinuxContainer": {"resources": (3, "Resources")},
    "Container": {"id": (1, "str"), "name": (3, "str"), "linux": (11, "LinuxContainer")},
    "Create": {"pod": (1, "Pod"), "container": (2, "Container")},
    "LinuxAdjustment": {"resources": (2, "Resources")},
    "Adjustment": {"linux": (6, "LinuxAdjustment")},
    "Created": {"adjust": (1, "Adjustment")},
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="nri.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            added = message.field.add(name=field, number=number, type=_SCALARS.get(kind, _Field.TYPE_MESSAGE))
            if kind not in _SCALARS:
                added.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _SCHEMA}


_CLASSES = _build()


def dump(kind: str, /, **fields: object) -> bytes:
    encoded: bytes = _CLASSES[kind](**fields).SerializeToString()
    return encoded


def load(kind: str, payload: bytes) -> Any:
    try:
        return _CLASSES[kind].FromString(payload)
    except (DecodeError, UnicodeError) as error:
        raise FrameError(f"a garbled {kind}") from error


def load_creation(payload: bytes) -> CreateContainerRequest:
    request = load("Create", payload)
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
    return CreateContainerRequest(pod_folder, container.name, container.id, limits)


def dump_adjustment(limits: Limits) -> bytes:
    """Only what is set: a field that two plugins both send fails the container."""
    numbers = {"shares": limits.shares, "quota": limits.quota_us, "period": limits.period_us}
    cpu: dict[str, object] = {name: {"value": number} for name, number in numbers.items() if number}
    cpu |= {"cpus": render_cpu_list(limits.cpus)} if limits.cpus else {}
    memory = {"limit": {"value": limits.memory_bytes}} if limits.memory_bytes else {}
    resources = {name: part for name, part in (("cpu", cpu), ("memory", memory)) if part}
    return dump("Created", adjust={"linux": {"resources": resources}}) if resources else b""
