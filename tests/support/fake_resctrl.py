"""A stand-in for resctrl hardware, below the system calls, that refuses what the kernel refuses.

The rules are those of Documentation/arch/x86/resctrl.rst.
"""

import errno
import os
import re
import shutil
from pathlib import Path


class FakeResctrl:
    def __init__(self, root, monkeypatch, *, caches=("L3",), domains=(0, 2), min_bits=1, closids=4, bandwidth=True):
        self.root, self.min_bits, self.closids = root, min_bits, closids
        self.fresh = {name: dict.fromkeys(domains, 0x3FF) for name in caches}
        info = {
            f"{name}/{key}": text for name in caches for key, text in (("cbm_mask", "3ff"), ("min_cbm_bits", min_bits))
        }
        if bandwidth:
            self.fresh["MB"] = dict.fromkeys(domains, 100)
            info |= {"MB/min_bandwidth": 20, "MB/bandwidth_gran": 10}
        for name, text in (info | {"last_cmd_status": "ok"}).items():
            (root / "info" / name).parent.mkdir(parents=True, exist_ok=True)
            (root / "info" / name).write_text(f"{text}\n")
        self.groups = {"": self._copy(self.fresh)}
        self.threads = {}  # every live thread, and its group
        self._show()
        self._real = {name: getattr(os, name) for name in ("mkdir", "rmdir", "write")}
        for name in self._real:
            monkeypatch.setattr(os, name, getattr(self, name))

    def mkdir(self, path, *args, **kwargs):
        if Path(path).parent == self.root and len(self.groups) == self.closids:
            self._refuse(errno.ENOSPC, "Out of CLOSIDs")
        self._real["mkdir"](path, *args, **kwargs)
        if Path(path).parent == self.root:
            self.groups[Path(path).name] = self._copy(self.fresh)
            self._show()

    def rmdir(self, path, **kwargs):
        if Path(path).parent == self.root and Path(path).name in self.groups:
            del self.groups[Path(path).name]
            self.threads = {thread: group if group in self.groups else "" for thread, group in self.threads.items()}
            self._show()
            return shutil.rmtree(path)
        return self._real["rmdir"](path, **kwargs)

    def write(self, descriptor, data):
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        if not path.is_relative_to(self.root):
            return self._real["write"](descriptor, data)
        group = "" if path.parent == self.root else path.parent.name
        try:
            (self._move if path.name == "tasks" else self._set)(group, data.decode())
        finally:
            self._show()
        return len(data)

    def _move(self, group, text):
        if not re.fullmatch(r"\d+\n?", text):
            self._refuse(errno.EINVAL, "Task list parsing error")
        assert int(text), "id 0 moves the writer"
        if int(text) not in self.threads:
            self._refuse(errno.ESRCH, "No task")
        self.threads[int(text)] = group

    def _set(self, group, text):
        if not text.endswith("\n"):
            self._refuse(errno.EINVAL, "Missing newline")
        staged = self._copy(self.groups[group])
        for name, _, body in (line.partition(":") for line in text.splitlines()):
            for domain, _, word in (pair.partition("=") for pair in body.rstrip(";").split(";")):
                if int(domain) not in staged.get(name, {}):
                    self._refuse(errno.EINVAL, "Unknown resource or domain")
                value = int(word, 10 if name == "MB" else 16)
                if name == "MB" and not 20 <= value <= 100:
                    self._refuse(errno.EINVAL, "MB value out of range")
                if name != "MB" and (value > 0x3FF or not re.fullmatch(f"1{{{self.min_bits},}}0*", f"{value:b}")):
                    self._refuse(errno.EINVAL, "Mask is out of range, too narrow or not contiguous")
                staged[name][int(domain)] = -(-value // 10) * 10 if name == "MB" else value
        self.groups[group] = staged

    def _show(self):
        for group, lines in self.groups.items():
            rows = (
                f"{name:>7}:" + ";".join(f"{d}={v:4d}" if name == "MB" else f"{d}={v:04x}" for d, v in line.items())
                for name, line in lines.items()
            )
            (self.root / group / "schemata").write_text("\n".join(rows) + "\n")
            (self.root / group / "tasks").write_text("".join(f"{t}\n" for t, g in self.threads.items() if g == group))

    def _refuse(self, number, status):
        (self.root / "info/last_cmd_status").write_text(f"{status}\n")
        raise OSError(number, os.strerror(number))

    @staticmethod
    def _copy(lines):
        return {name: dict(line) for name, line in lines.items()}


def classes(**blocks):
    enabled = {f"{name}Class": {"resctrlQOS": {"enable": True, **block}} for name, block in blocks.items()}
    return {"resourceQOSStrategy": enabled}


def run_in(rig, target, threads):
    rig.node.file(target, "cpu/tasks", "cgroup.threads").write_text("".join(f"{thread}\n" for thread in threads))
