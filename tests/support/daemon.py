"""The real `koordlet` command as a daemon on a made-up node."""

import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support.apiserver import wait_for


class Daemon:
    def __init__(self, node, node_name, *flags):
        self.command = [sys.executable, "-m", "koordlet", *node.flags(), "-addr", "127.0.0.1:0", *flags]
        self.environment = os.environ | {"NODE_NAME": node_name, "KUBECONFIG": os.devnull}
        self._log_path = node.root / "daemon.log"
        self.process = self.address = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        assert "Traceback" not in self.log

    def start(self):
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=self.environment)
        wait_for(lambda: "msg=starting" in self.log or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log
        self.address = re.search(r"addr=(\S+)", self.log)[1]
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def run(self, *arguments):
        """Another command, with the same flags."""
        return subprocess.run([*self.command, *arguments], capture_output=True, text=True, env=self.environment)

    @property
    def log(self):
        return self._log_path.read_text()

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.address}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def samples(self, path="/metrics"):
        return [sample for family in text_string_to_metric_families(self.get(path)[1]) for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        found = [s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items()]
        return sum(found) if found else None
