"""Stands between the agent and its system calls: it hands writes to the kernel's model, and brings about faults."""

import errno
import io
import os
from concurrent.futures import Future
from typing import NamedTuple

from koordlet.enforce.backends.cgroup import reclaim
from tests.faults.kernel import parse


class Crash(BaseException):
    """As `kill -9`: whatever the agent does on its way out has no effect."""


class Attempt(NamedTuple):
    path: str
    place: str
    knob: str
    old: object
    new: object
    refusal: int
    undoes: bool  # the file did not hold its original before
    late: bool


class Trap(NamedTuple):
    kinds: tuple  # of the calls that count: "write" to the kernel, and "record" and "rename" in the state folder
    passing: int  # so many go through first
    fault: str
    detail: object  # the share of a torn record that is stored, or what races


def _error(number):
    return OSError(number, os.strerror(number))


class Syscalls:
    def __init__(self, kernel, patch, tally):
        self.kernel, self.tally = kernel, tally
        self.attempts = []
        self.refused = set()  # the files whose writes fail
        self.room_bytes = None  # in the state folder
        self.found_full = False
        self.slow = False  # reclaim blocks
        self.blocked = []
        self.dead = self.rehearsing = False
        self.trap = None
        self._late = False
        self._descriptors = {}
        self._real = {name: getattr(os, name) for name in ("open", "write", "pread", "close", "mkdir", "rmdir")}
        self._real |= {"replace": os.replace, "io": io.open}
        for name in self._real.keys() - {"io"}:
            patch.setattr(os, name, getattr(self, name))
        patch.setattr(io, "open", self.open_stream)
        # Threads would make a seed's walk differ from run to run.
        patch.setattr(reclaim, "ThreadPoolExecutor", lambda *_: self)
        patch.setattr(reclaim, "_PATIENCE_EACH_S", 0)

    def open(self, path, flags, *args, **kwargs):
        descriptor = self._real["open"](path, flags & ~os.O_TRUNC, *args, **kwargs)
        folder = (path := str(path)).rpartition("/")[0]
        self._descriptors[descriptor] = path, folder, self.kernel.lives[folder]
        return descriptor

    def close(self, descriptor):
        self._descriptors.pop(descriptor, None)
        self._real["close"](descriptor)

    def pread(self, descriptor, size, offset):
        self._path(descriptor)
        return self._real["pread"](descriptor, size, offset)

    def write(self, descriptor, data):
        path, kernel = self._path(descriptor), self.kernel
        if path.endswith("/tasks"):
            place, knob, value = f"pid/{int(data)}", "group", path.removeprefix(kernel.resctrl)[1 : -len("/tasks")]
            if place not in kernel.now:
                raise _error(errno.ESRCH)
        else:
            assert path in kernel.files, f"promise 1: the agent writes {path}, which no feature has"
            place, knob = kernel.files[path]
            value = parse(knob, data.decode())
        self._attempt(path, place, knob, value, lambda: kernel.write(place, knob, value))
        return len(data)

    def mkdir(self, path, *args, **kwargs):
        folder, _, group = str(path).rpartition("/")
        if folder != self.kernel.resctrl:
            return self._real["mkdir"](path, *args, **kwargs)
        return self._attempt(str(path), f"resctrl/{group}", "folder", "present", lambda: self.kernel.make_group(group))

    def rmdir(self, path, **kwargs):
        folder, _, group = str(path).rpartition("/")
        if folder != self.kernel.resctrl:
            return self._real["rmdir"](path, **kwargs)
        for_good = not self.rehearsing
        return self._attempt(
            str(path),
            f"resctrl/{group}",
            "folder",
            "absent",
            lambda: self.kernel.remove_group(group, for_good=for_good),
        )

    def replace(self, source, target):
        self._springing("rename", lambda: self._real["replace"](source, target))

    def open_stream(self, path, mode="r", *args, **kwargs):
        if mode not in ("ab", "wb") or self.rehearsing:
            return self._real["io"](path, mode, *args, **kwargs)
        return _Stream(self, path, mode)

    def store(self, file, data):
        def write():
            room = len(data) if self.room_bytes is None else min(self.room_bytes, len(data))
            file.write(data[:room])
            if self.room_bytes is not None:
                self.room_bytes -= room
            if room < len(data):
                self.found_full = True
                self.tally["writes to a full state folder"] += 1
                raise _error(errno.ENOSPC)

        self._springing("record", write, lambda share: file.write(data[: int(len(data) * share)]))

    def submit(self, function, *arguments):
        self.blocked.append((future := Future(), function, arguments))
        if self.slow and not self.rehearsing:
            self.tally["blocked writes"] += 1
        else:
            self._run(*self.blocked.pop())
        return future

    def shutdown(self, **_):
        """The pool's."""

    def unblock(self):
        trap, self.trap, self._late = self.trap, None, True
        while self.blocked:
            self._run(*self.blocked.pop(0))
        self.trap, self._late = trap, False

    @staticmethod
    def _run(future, function, arguments):
        try:
            future.set_result(function(*arguments))
        except AssertionError:
            raise
        except Exception as error:
            future.set_exception(error)

    def _path(self, descriptor):
        path, folder, life = self._descriptors[descriptor]
        if self.kernel.lives[folder] != life:
            raise _error(errno.ENODEV)
        return path

    def _attempt(self, path, place, knob, value, apply):
        kernel = self.kernel

        def write():
            old = kernel.now.get(place, {}).get(knob)
            undoes = value == "absent" if place not in kernel.theirs else old != kernel.theirs[place][knob]
            undoes |= kernel.is_doubted(place, knob, value)
            refusal = errno.EBUSY if (place, knob) in self.refused and not self.rehearsing else apply() or 0
            if not self.rehearsing:
                kernel.ours[place, knob].add(value)
                kernel.superseded.pop((place, knob), None)
                self.attempts.append(Attempt(path, place, knob, old, value, refusal, undoes, self._late))
            if refusal:
                raise _error(refusal)

        self._springing("write", write)

    def _springing(self, kind, write, tear=None):
        if self.dead:
            raise Crash
        if self.trap is None or self.rehearsing or kind not in self.trap.kinds:
            return write()
        _, passing, fault, detail = self.trap
        if passing:
            self.trap = self.trap._replace(passing=passing - 1)
            return write()
        self.trap = None
        self.tally[f"{fault} a {kind}"] += 1
        try:
            if fault == "crash in":
                tear(detail)
            elif fault != "crash before":
                write()
        finally:
            if fault == "race after":
                detail()
            else:
                self.dead = True
                raise Crash
        return None


class _Stream:
    """A file in the state folder."""

    def __init__(self, syscalls, path, mode):
        if syscalls.dead:
            raise Crash
        self._syscalls, self._file = syscalls, io.FileIO(path, mode)

    def write(self, data):
        self._syscalls.store(self._file, bytes(data))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
