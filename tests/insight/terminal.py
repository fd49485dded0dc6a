"""A command in a real pseudo-terminal."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from contextlib import suppress

from tests.support.apiserver import wait_for


class Terminal:
    def __init__(self, command, environment, columns=80, lines=24):
        self._ours, self._theirs = pty.openpty()
        self.resize(columns, lines)
        self.modes = self.present_modes()
        self._output = b""
        environment = {name: value for name, value in environment.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            command,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
            env=environment | {"TERM": "xterm-256color", "PYTHONUTF8": "1"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    def present_modes(self):
        return termios.tcgetattr(self._theirs)

    def resize(self, columns, lines):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def read(self):
        """All since the last `expect`."""
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self._output += os.read(self._ours, 65536)
        return self._output.decode(errors="replace")

    def expect(self, text):
        """Returns what came before it."""
        wait_for(lambda: text in self.read() or self.process.poll() is not None, 90)
        assert text in self.read(), self.read()[-2000:]
        before, _, self._output = self._output.partition(text.encode())
        return before.decode()

    def wait(self):
        wait_for(lambda: self.read() is None or self.process.poll() is not None, 60)
        return self.process.returncode
