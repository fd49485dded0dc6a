"""A real Prometheus on loopback, which scrapes one target."""

import json
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

import psutil

from tests.deploy.tools import program
from tests.support.apiserver import wait_for


class Prometheus:
    def __init__(self, address):
        self._url = f"http://{address}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path, **parameters):
        try:
            with self._opener.open(
                f"{self._url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}", timeout=60
            ) as got:
                return json.load(got)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from error

    def now(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def lately(self, query):
        """The values of the last minute, as a graph asks for them."""
        end = time.time()
        result = self.get("query_range", query=query, start=end - 60, end=end, step=1)["result"]
        return [float(value) for series in result for _, value in series["values"]]


@contextmanager
def scraping(folder, target, rules):
    folder.mkdir()
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": ["rules.json"],
        "scrape_configs": [{"job_name": "koordlet", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "rules.json").write_text(json.dumps(rules))
    flags = ["--config.file=config.json", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen([program("prometheus"), *flags], cwd=folder, stderr=output) as server,
    ):
        try:
            wait_for(lambda: "ready to receive" in log.read_text() or server.poll() is not None, 120)
            assert server.poll() is None, log.read_text()
            [port] = {c.laddr.port for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"}
            yield Prometheus(f"127.0.0.1:{port}")
        finally:
            server.kill()
