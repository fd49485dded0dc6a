"""The one path to the kernel's files."""

import errno
import os

from cgroups.errors import GoneError, RefusedError, UnreadableError

_CHUNK_BYTES = 8192
# ENODEV is what a descriptor gives once its cgroup has been removed.
_GONE = (errno.ENOENT, errno.ENODEV, errno.ENOTDIR)


class OpenFiles:
    """Reads through kept descriptors, which costs a quarter of opening each time. For one thread."""

    def __init__(self, most_kept: int) -> None:
        self._most_kept = most_kept
        self._descriptors: dict[str, int] = {}

    def read(self, path: str) -> bytes | None:
        """The file's content, or None if there is no such file."""
        descriptor = self._descriptors.get(path)
        if descriptor is not None:
            try:
                return _read_all(descriptor)
            except OSError:
                os.close(self._descriptors.pop(path))  # the path may belong to a new cgroup by now
        try:
            descriptor = self._descriptors[path] = os.open(path, os.O_RDONLY)
            return _read_all(descriptor)
        except OSError as error:
            if error.errno in _GONE:
                return None
            raise UnreadableError(f"reading {path}: {error.strerror}") from error
        finally:
            if len(self._descriptors) > self._most_kept:
                os.close(self._descriptors.popitem()[1])

    def close_except(self, folders: set[str]) -> None:
        for path in [path for path in self._descriptors if path.rpartition("/")[0] not in folders]:
            os.close(self._descriptors.pop(path))


def _read_all(descriptor: int) -> bytes:
    content = os.pread(descriptor, _CHUNK_BYTES, 0)
    # Files of several records, such as `tasks`, come a page at a time, less the record that did not fit.
    if len(content) > 2048:
        while chunk := os.pread(descriptor, _CHUNK_BYTES, len(content)):
            content += chunk
    return content


def write_file(path: str, text: str) -> None:
    """One write to a file that exists. O_TRUNC lets a plain folder stand in for the kernel."""
    try:
        # With O_NONBLOCK, kernels from 6.16 leave the reclaim under a lowered memory limit to its own tasks.
        descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK)
        try:
            os.write(descriptor, f"{text}\n".encode())
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _GONE:
            raise GoneError(path) from error
        raise RefusedError(path, text, error.errno, error.strerror) from error
