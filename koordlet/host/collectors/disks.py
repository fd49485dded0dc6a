"""Finds the whole disks under devices, volume groups and pods' volumes.

Names are looked up in listings, so no text of a pod's becomes a path.
"""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from cgroups.errors import UnreadableError
from koordlet.api.accounting import every_container
from koordlet.host.collector import Collector
from koordlet.host.kernel import Host
from koordlet.model import samples
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Disks

_NUMBER = re.compile(r"[0-9]{1,9}:[0-9]{1,9}")
_VOLUME = re.compile(r"((?:[^-]|--)+)-((?:[^-]|--)+)")  # LVM doubles the dashes within the group's name and its own


class DiskCollector(Collector[Disks]):
    key, follows_objects = samples.DISKS, True  # a volume comes with a pod

    def collect(self, snapshot: Snapshot) -> Disks:
        return find_disks(self.host, snapshot)


def find_disks(host: Host, snapshot: Snapshot) -> Disks:
    devices: dict[str, tuple[str, ...]] = {}
    groups: dict[str, tuple[str, ...]] = {}
    by_number = {}
    for folder in host.roots.sys.glob("class/block/*"):
        with contextlib.suppress(FileNotFoundError):  # it has just been detached
            disks = tuple(sorted(set(_whole_disks(folder.resolve()))))
            devices[f"/dev/{folder.name}"] = by_number[_text(folder / "dev")] = disks
            if (folder / "dm").exists():
                devices[f"/dev/mapper/{(name := _text(folder / 'dm/name'))}"] = disks
                if match := _VOLUME.fullmatch(name):
                    group = match[1].replace("--", "-")
                    groups[group] = tuple(sorted({*groups.get(group, ()), *disks}))
    volumes = {
        (pod.cgroup, name): by_number[number]
        for pod in snapshot.pods
        if pod.cgroup and any(block.type == "podvolume" for block in pod.annotations.placement.blocks)
        for name, number in _mounted_volumes(host, pod)
        if number in by_number
    }
    return Disks(devices, groups, volumes)


def _whole_disks(folder: Path) -> Iterator[str]:
    if (folder / "partition").exists():
        yield from _whole_disks(folder.parent)
    elif below := list(folder.glob("slaves/*")):
        yield from (disk for each in below for disk in _whole_disks(each.resolve()))
    elif _NUMBER.fullmatch(number := _text(folder / "dev")):
        yield number
    else:
        raise UnreadableError(f"{folder}/dev holds no device number")


def _mounted_volumes(host: Host, pod: PodView) -> Iterator[tuple[str, str]]:
    """Yield each volume's name and device, as its containers see them. That takes no right to read claims."""
    mounts = {container.name: container.volume_mounts for container in every_container(pod.pod)}
    for container in pod.containers:
        for pid in host.tree.processes(container.cgroups[-1])[:1]:
            with contextlib.suppress(OSError):  # it has ended
                lines = map(bytes.split, (host.proc / f"{pid}/mountinfo").read_bytes().splitlines())
                numbers = {_unescaped(fields[4]): fields[2].decode() for fields in lines}
                for mount in mounts.get(container.name, ()):
                    yield mount.name, numbers.get(posixpath.normpath(f"/{mount.mount_path.lstrip('/')}").encode(), "")


def _unescaped(path: bytes) -> bytes:
    return re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), path)


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip()
