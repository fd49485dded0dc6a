"""Keeps the agent's own pages in memory. On a node that is running out, it would otherwise wait for the disk."""

import ctypes
import os

from koordlet.api.notices import Notice, Reason

# Only what is mapped now, and only once it is touched: no later allocation can fail on the limit of locked memory.
_MCL_CURRENT, _MCL_ONFAULT = 1, 4


def lock_own_pages() -> tuple[Notice, ...]:
    """Lock the mapped pages, and return a notice if the kernel refuses."""
    if ctypes.CDLL(None, use_errno=True).mlockall(_MCL_CURRENT | _MCL_ONFAULT) == 0:
        return ()
    message = (
        f"the agent cannot lock its pages in memory ({os.strerror(ctypes.get_errno())}), so it may be slow to act "
        "when the node runs short. Give its container the capability IPC_LOCK."
    )
    return (Notice(Reason.MEMORY_NOT_LOCKED, message, severity="warning"),)
