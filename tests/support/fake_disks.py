"""A stand-in for the kernel's per-disk files, where a write sets one disk's line, and for /sys/class/block.

It behaves as Documentation/admin-guide/cgroup-v2.rst, blk-throttle and blk-iocost do.
"""

import errno
import os
from pathlib import Path

from tests.conformance.node import put

V1_THROTTLES = [f"blkio.throttle.{way}_{unit}_device" for way in ("read", "write") for unit in ("bps", "iops")]
NO_LIMITS = dict.fromkeys(("rbps", "wbps", "riops", "wiops"), "max")
AUTO_QOS = {"rpct": "0.00", "rlat": "25000", "wpct": "0.00", "wlat": "25000", "min": "1.00", "max": "10000.00"}
AUTO_MODEL = {"model": "linear"} | {way + unit: "7" for way in "rw" for unit in ("bps", "seqiops", "randiops")}


def add_device(sys, path, number, *, on=(), mapped=None):
    """`path` is `disk` or `disk/partition`; `on` are the paths of the devices that it is made of."""
    folder = sys / "devices/block" / path
    put(folder / "dev", number)
    (folder / "slaves").mkdir()
    if "/" in path:
        put(folder / "partition", 1)
    if mapped:
        put(folder / "dm/name", mapped)
    for below in on:
        (folder / "slaves" / Path(below).name).symlink_to(sys / "devices/block" / below)
    (sys / "class/block").mkdir(parents=True, exist_ok=True)
    (sys / "class/block" / folder.name).symlink_to(folder)


class FakeDisks:
    """A node with /dev/sda (8:0), its partition sda1, and /dev/sdb (8:16)."""

    def __init__(self, rig, monkeypatch):
        self._node, self._lines = rig.node, {}  # by path, then by disk
        for path, number in (("sda", "8:0"), ("sda/sda1", "8:1"), ("sdb", "8:16")):
            add_device(rig.roots.sys, path, number)
        for target in rig.node.dirs:
            for name in ("io.max", "io.weight") if rig.node.v2 else V1_THROTTLES:
                self._lines[self.path(target, name)] = {}
        if rig.node.v2:
            self._lines |= {self.path("", name): {} for name in ("io.cost.qos", "io.cost.model")}
        for path in self._lines:
            self._show(path)
        self._real_write = os.write
        monkeypatch.setattr(os, "write", self._write)

    def path(self, target, name):
        return self._node.file(target, f"blkio/{name}", name) if target else self._node.root / "cgroup" / name

    def __getitem__(self, target_and_name):
        return self.path(*target_and_name).read_text().strip()

    def _write(self, descriptor, data):
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        if path not in self._lines:
            return self._real_write(descriptor, data)
        disk, *words = data.decode().split()
        try:
            _require(disk in ("8:0", "8:16"), errno.ENODEV)
            self._set(path, disk, words)
        finally:
            self._show(path)
        return len(data)

    def _set(self, path, disk, words):
        lines, pairs = self._lines[path], dict(word.partition("=")[::2] for word in words)
        if path.name == "io.max":
            _require(pairs.keys() <= NO_LIMITS.keys() and not {"0", "1"} & set(pairs.values()), errno.EINVAL)
            lines[disk] = NO_LIMITS | lines.get(disk, {}) | pairs
            unset = lines[disk] == NO_LIMITS
        elif path.name.startswith("io.cost"):
            automatic = AUTO_QOS if path.name == "io.cost.qos" else AUTO_MODEL
            start = ({"enable": "0"} if automatic is AUTO_QOS else {}) | {"ctrl": "auto"} | automatic
            _require(pairs.keys() <= start.keys(), errno.EINVAL)
            pairs |= {key: str(int(pairs[key]) % 2**32) for key in pairs.keys() & {"rlat", "wlat"}}
            line = start | lines.get(disk, {}) | pairs | ({"ctrl": "user"} if pairs.keys() & automatic else {})
            lines[disk], unset = line | (automatic if line["ctrl"] == "auto" else {}), False
        else:
            if path.name == "io.weight":
                _require(disk in self._lines[self.path("", "io.cost.qos")], errno.EOPNOTSUPP)
            lines[disk], unset = pairs, words == ["default" if path.name == "io.weight" else "0"]
        if unset:
            del lines[disk]

    def _show(self, path):
        rows = ["default 100"] if path.name == "io.weight" else []
        for disk, pairs in self._lines[path].items():
            rows.append(" ".join((disk, *(f"{key}={value}".rstrip("=") for key, value in pairs.items()))))
        put(path, "\n".join(rows))


def _require(condition, number):
    if not condition:
        raise OSError(number, os.strerror(number))
