"""The real `koordlet` command, in a process whose wall clock steps and whose reads hang when a test says so.

The machine's own clock is never changed. libfaketime would do, but Debian 12's makes Python's `time.sleep` fail.
"""

import ctypes
import gc
import json
import os
import sys
import time
from datetime import datetime
from pathlib import Path


class Faults:
    """The test's side. `constants` are by their full names, to spare a test the product's long waits."""

    def __init__(self, agent, folder, constants=None):
        self._path, self._now = folder / "faults.json", {"offset_s": 0, "hung": [], "constants": constants or {}}
        self.set()
        agent.command[1:3] = [__file__, str(self._path)]

    def set(self, **changes):
        self._now |= changes
        self._path.with_suffix(".new").write_text(json.dumps(self._now))
        self._path.with_suffix(".new").replace(self._path)


def _run(orders):
    real_ns, real_pread = time.time_ns, os.pread

    def told(what):
        return json.loads(orders.read_bytes())[what]

    def pread(descriptor, *arguments):
        name, content = os.readlink(f"/proc/self/fd/{descriptor}"), real_pread(descriptor, *arguments)
        while name in told("hung"):
            time.sleep(0.2)
        return content

    os.pread = pread
    time.time_ns = lambda: real_ns() + int(told("offset_s") * 1e9)
    time.time = lambda: time.time_ns() / 1e9
    # In the class itself, so that every library sees it.
    gc.get_referents(datetime.__dict__)[0]["now"] = classmethod(lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))

    import koordlet.agent.daemon  # noqa: F401 (for its constants)
    from koordlet.cli.main import main

    for full_name, value in told("constants").items():
        module, _, name = full_name.rpartition(".")
        assert hasattr(sys.modules[module], name)
        setattr(sys.modules[module], name, value)
    main()


if __name__ == "__main__":
    del sys.path[0]
    _run(Path(sys.argv.pop(1)))
