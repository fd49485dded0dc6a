"""One writer for a cgroup tree, whatever its state folder."""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cgroups.hierarchy import Hierarchy
from koordlet.host.kernel import HostError

# Files of the root cgroup, by controller. They are opened and never written. Nobody but root can open the first.
_V2_FILES = (("memory", "memory.reclaim"), ("cpu", "cgroup.subtree_control"))
_V1_FILES = (("memory", "memory.force_empty"), ("cpu", "cgroup.procs"))
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


@contextmanager
def sole_writer(tree: Hierarchy, *, dry_run: bool) -> Iterator[None]:
    """Lock the tree, as two agents with a journal each would take each other's values for originals.

    They would raise a quota for ever. Unlike `flock`, a write lock needs the right to write the file. It is advisory,
    so it holds up nobody but another koordlet.
    """
    descriptor = None if dry_run else _open(tree)
    if descriptor is None:
        yield
        return
    try:
        if not _take_lock(descriptor):
            message = f"another koordlet, with another --state-dir, holds the lock on {tree.root}"
            raise HostError(message, "Stop it first.")
        yield
    finally:
        os.close(descriptor)


def _open(tree: Hierarchy) -> int | None:
    """Open the file to lock. Return None for plain folders, which have no such file."""
    for controller, name in _V2_FILES if tree.v2 else _V1_FILES:
        with suppress(FileNotFoundError, PermissionError):
            return os.open(tree.folder("", controller) + name, os.O_WRONLY)
    return None


def _take_lock(descriptor: int) -> bool:
    """Lock the file, and fail only for a writer. Any reader can hold a read lock, which must not keep us out."""
    with suppress(BlockingIOError):
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        return True
    rival = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0))
    return bool(_FLOCK.unpack(rival)[0] == fcntl.F_UNLCK)
