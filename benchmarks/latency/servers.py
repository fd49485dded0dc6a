"""The servers, each with a configuration of its own, and on loopback."""

import pwd
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from benchmarks.footprint.traffic import LOOPBACK
from benchmarks.latency import programs
from benchmarks.latency.tree import Tree
from koordlet.demo.errors import DemoError

_START_TIMEOUT_S = 30
_TEXT = Path("/usr/share/common-licenses/GPL-3")
_NOBODY = pwd.getpwnam("nobody")
_UNPRIVILEGED = {"user": _NOBODY.pw_uid, "group": _NOBODY.pw_gid, "extra_groups": (), "env": {"LC_ALL": "C"}}
_NGINX = """
daemon off; worker_processes auto; pid {folder}/pid; events {{}}
http {{
  access_log off; keepalive_requests 1000000000; keepalive_timeout 1h; client_header_timeout 1h;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{ listen {address}; root {folder}; }}
}}
"""
_APACHE = """
ServerRoot /usr/lib/apache2
LoadModule mpm_worker_module modules/mod_mpm_worker.so
LoadModule authz_core_module modules/mod_authz_core.so
LoadModule deflate_module modules/mod_deflate.so
ServerName bench
Listen {address}
DefaultRuntimeDir {folder}
PidFile {folder}/pid
ErrorLog {folder}/error.log
DocumentRoot {folder}
ServerLimit 1
StartServers 1
ThreadLimit 256
ThreadsPerChild 256
MaxRequestWorkers 256
MaxKeepAliveRequests 0
KeepAliveTimeout 3600
Timeout 3600
SetOutputFilter DEFLATE
DeflateBufferSize 65536
"""


def _redis(folder: Path, port: int) -> Sequence[object]:
    return [programs.find("redis-server", "redis-server"), "--bind", LOOPBACK, "--port", port, "--save", ""]


def _postgres(folder: Path, port: int) -> Sequence[object]:
    initdb, postgres = (programs.find(name, "postgresql") for name in ("initdb", "postgres"))
    options = {"cwd": folder, **_UNPRIVILEGED}
    programs.run([initdb, "--no-sync", "--auth=trust", "--username=bench", "data"], **options)
    table = (
        "CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84))\n"
        "INSERT INTO pgbench_accounts SELECT n, 1, 0, '' FROM generate_series(1, 100000) n\n"
        "VACUUM ANALYZE\n"
    )
    programs.run([postgres, "--single", "-D", "data", "postgres"], input=table, **options)
    return [postgres, "-D", "data", "-h", LOOPBACK, "-p", port, "-k", ""]


def _nginx(folder: Path, port: int) -> Sequence[object]:
    (folder / "page.txt").write_bytes(_TEXT.read_bytes()[:4096])
    (folder / "nginx.conf").write_text(_NGINX.format(folder=folder, address=f"{LOOPBACK}:{port}"))
    return [programs.find("nginx", "nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]


def _apache(folder: Path, port: int) -> Sequence[object]:
    (folder / "page.txt").write_bytes(_TEXT.read_bytes()[:16384])
    (folder / "apache.conf").write_text(_APACHE.format(folder=folder, address=f"{LOOPBACK}:{port}"))
    return [programs.find("apache2", "apache2-bin"), "-DFOREGROUND", "-f", folder / "apache.conf"]


def _lookup(folder: Path, port: int) -> Sequence[object]:
    return [sys.executable, "-I", Path(__file__).with_name("lookup.py"), LOOPBACK, port]


class Server(Struct, frozen=True):
    prepare: Callable[[Path, int], Sequence[object]]  # fills a folder, and returns the command
    protocol: str
    connections: int
    light_per_s: int
    heavy_per_s: int  # about half of two CPUs, the client's share included
    ready: str = ""  # what its log says once it takes requests, if it listens before that
    histogram: str = ""  # of its latency, on /metrics
    as_nobody: bool = True  # who may be unable to read our Python


SERVERS = {
    "redis": Server(_redis, "redis", 16, 2000, 30_000),
    "postgres": Server(_postgres, "postgres", 8, 2000, 12_000, "ready to accept connections"),
    "nginx": Server(_nginx, "http", 16, 2000, 20_000),
    "apache": Server(_apache, "http", 200, 400, 2000),
    "lookup": Server(_lookup, "http", 8, 400, 1000, histogram="lookup_seconds", as_nobody=False),
}


def start(stack: ExitStack, server: Server, tree: Tree, folder: Path) -> int:
    """Start it in the tree's first pod, and return its port."""
    folder.mkdir()
    shutil.chown(folder, _NOBODY.pw_uid)
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    command, log = server.prepare(folder, port), folder / "output.log"
    options = {"stdout": stack.enter_context(log.open("w")), "stderr": subprocess.STDOUT, "cwd": folder}
    options |= _UNPRIVILEGED if server.as_nobody else {}
    process = stack.enter_context(programs.in_pod(tree, tree.pods[0], command, **options))
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while not (server.ready in log.read_text() and _listens(port)):
        if process.poll() is not None or time.monotonic() > deadline_s:
            raise DemoError(f"{command[0]} did not start: {' '.join(log.read_text().splitlines()[-3:])}")
        time.sleep(0.05)
    return port


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
