"""One writer for a cgroup tree, whatever its state folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from cgroups.hierarchy import Hierarchy
from koordlet.host.kernel import HostError


@contextmanager
def sole_writer(tree: Hierarchy, *, dry_run: bool) -> Iterator[None]:
    """With a journal each, two agents would take each other's values for originals, and raise a quota for ever.

    The lock is advisory, so it holds up nobody but another koordlet.
    """
    if dry_run:
        yield
        return
    descriptor = os.open(tree.folder(""), os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise HostError(
                f"another koordlet, with another --state-dir, holds the lock on {tree.root}. Stop it first; "
                "`lslocks` on the host shows its process."
            ) from error
        yield
    finally:
        os.close(descriptor)
