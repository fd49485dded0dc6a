"""The one path to the kernel's files."""

import errno
import os
from collections.abc import Iterable, Sequence

from cgroups.errors import GoneError, RefusedError, UnreadableError

_CHUNK_BYTES = 8192
# ENODEV is what a descriptor gives once its cgroup has been removed.
_GONE = (errno.ENOENT, errno.ENODEV, errno.ENOTDIR)


class Abandoned(BaseException):
    """Ends a thread whose read was given up on, if it ever returns. Another thread has its work by then."""


class OpenFiles:
    """Reads files. Only `give_up` is thread-safe.

    A kept descriptor makes a read ten times cheaper, but pins 5 KiB of kernel memory. That pays for counters, which are
    read every second.
    """

    def __init__(self, max_kept: int) -> None:
        self._max_kept = max_kept
        self._descriptors: dict[str, int] = {}
        # A new list for each system call, with its path. Whoever empties it, the reader or `give_up`, has won.
        self.under_way: list[str] = []
        self.set_aside: set[str] = set()

    def read(self, path: str, *, keep_open: bool = False) -> bytes | None:
        """Return the file's content, or None if there is no such file."""
        descriptor = self._descriptors.get(path)
        if descriptor is not None:
            try:
                return self._read_all(path, descriptor)
            except OSError:
                os.close(self._descriptors.pop(path))  # the path may belong to a new cgroup by now
        if path in self.set_aside:
            raise UnreadableError(f"reading {path}: it hangs")
        try:
            descriptor = self._descriptors[path] = self._open(path)
            content = self._read_all(path, descriptor)
        except OSError as error:
            if path in self._descriptors:
                os.close(self._descriptors.pop(path))
            if error.errno in _GONE:
                return None
            raise UnreadableError(f"reading {path}: {error.strerror}") from error
        if not keep_open or len(self._descriptors) > self._max_kept:
            os.close(self._descriptors.popitem()[1])
        return content

    def reread(self, paths: Iterable[str]) -> list[bytes] | None:
        """Read many one-record files at a third of the cost of `read`. Return None unless all are open and readable."""
        descriptors, pread, contents = self._descriptors, os.pread, []
        call = self.under_way = [""]
        try:
            for path in paths:
                call[0] = path
                contents.append(pread(descriptors[path], _CHUNK_BYTES, 0))
            return contents
        except (KeyError, OSError):
            return None
        finally:
            try:
                call.pop()
            except IndexError:
                raise Abandoned from None

    def read_each(self, paths: Sequence[str]) -> list[bytes | None]:
        """Read many one-record files as `read` does, at two thirds of its cost."""
        contents: list[bytes | None] = []
        call = self.under_way = [""]
        try:
            for path in () if self.set_aside else paths:
                call[0] = path
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    contents.append(os.pread(descriptor, _CHUNK_BYTES, 0))
                finally:
                    os.close(descriptor)
        except OSError:
            pass  # `read` tells a missing file from a broken one
        finally:
            try:
                call.pop()
            except IndexError:
                raise Abandoned from None
        return contents + [self.read(path) for path in paths[len(contents) :]]

    def close_except(self, folders: set[str]) -> None:
        for path in [path for path in self._descriptors if path.rpartition("/")[0] not in folders]:
            os.close(self._descriptors.pop(path))

    def give_up(self, call: list[str]) -> str | None:
        """Set aside the file of a call that was `under_way`, and return its path, or None if the call has ended."""
        try:
            path = call.pop()
        except IndexError:
            return None
        self.set_aside.add(path)
        if path in self._descriptors:
            os.close(self._descriptors.pop(path))
        return path

    def _open(self, path: str) -> int:
        call = self.under_way = [path]
        descriptor = None
        try:
            return (descriptor := os.open(path, os.O_RDONLY))
        finally:
            try:
                call.pop()
            except IndexError:
                if descriptor is not None:
                    os.close(descriptor)
                raise Abandoned from None

    def _read_all(self, path: str, descriptor: int) -> bytes:
        call = self.under_way = [path]
        try:
            content = os.pread(descriptor, _CHUNK_BYTES, 0)
            # Files of several records, such as `tasks`, come a page at a time, less the record that did not fit.
            if len(content) > 2048:
                while call and (chunk := os.pread(descriptor, _CHUNK_BYTES, len(content))):
                    content += chunk
            return content
        finally:
            try:
                call.pop()
            except IndexError:
                raise Abandoned from None


def write_file(path: str, text: str) -> None:
    """Make one write to a file that exists. O_TRUNC lets a plain folder stand in for the kernel."""
    try:
        # Not O_NONBLOCK: from Linux 6.16 a lowered memory limit would then do nothing until the cgroup allocates.
        descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, f"{text}\n".encode())
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _GONE:
            raise GoneError(path) from error
        raise RefusedError(path, text, error.errno, error.strerror) from error
