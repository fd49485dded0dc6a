"""The two agents as child processes, each as its manifest runs it, but with every path in a scratch folder."""

import functools
import os
import re
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from benchmarks.footprint.traffic import LOOPBACK
from koordlet.demo.processes import child, python_module

OURS, PEER = "koordlet", "peer"
GATES = "--feature-gates=CgroupReconcile=true"
REPOSITORY = Path(__file__).parents[2]
_PEER_FOLDER_FLAGS = (
    *("run-root-dir", "runtime-hooks-config-path", "tsdb-path", "prediction-checkpoint-filepath", "audit-log-dir"),
    *("pod-resources-proxy-path", "xpu-device-infos-dir", "hami-core-library-directory-path"),
)
_PEER_SOCKET_FLAGS = (
    *("runtime-hooks-addr", "runtime-hooks-host-endpoint"),
    *("containerd-endpoint", "docker-endpoint", "pouch-endpoint"),
)
# In mounts of its own: the service account where a pod has it, and the host's root, /proc/sys and /sys read-only.
_AS_IN_A_POD = """
mount -n -t tmpfs tmpfs /var/run
mkdir -p /var/run/secrets/kubernetes.io
cp -r "$0" /var/run/secrets/kubernetes.io/serviceaccount
mount -n --bind /proc/sys /proc/sys
for folder in / /proc/sys /sys; do mount -n -o remount,bind,ro $folder; done
exec "$@"
"""


class Process(Struct, frozen=True):
    pid: int
    address: str  # of its metrics
    log: Path
    cgroup: Path | None = None  # of v2, if it has one to itself


class Access(Struct, frozen=True):
    """To the API server."""

    account: Path  # a folder with token, ca.crt and namespace
    port: int
    kubeconfig: Path | None = None  # for when the agent can have no mounts of its own


@functools.cache
def can_unshare() -> bool:
    return subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode == 0


def our_command(roots: Sequence[str]) -> list[str]:
    return python_module("koordlet", "run", GATES, *roots)


def image_environment() -> dict[str, str]:
    last_stage = (REPOSITORY / "deploy/Containerfile").read_text().replace("\\\n", " ").rpartition("\nFROM ")[2]
    pairs = (word.split("=", 1) for line in re.findall("(?m)^ENV (.*)", last_stage) for word in shlex.split(line))
    return dict(pairs)


def peer_paths(folder: Path) -> dict[str, Path]:
    """By flag, the folders and sockets that only the peer has."""
    for flag in _PEER_FOLDER_FLAGS:
        (folder / flag).mkdir(parents=True)
    (folder / "runtime-hooks-config-path/koordlet.json").touch()
    return {flag: folder / flag for flag in (*_PEER_FOLDER_FLAGS, *_PEER_SOCKET_FLAGS)}


def peer_command(binary: Path, roots: Sequence[str], folder: Path) -> list[str]:
    """`roots` are the flags that both agents take; the rest of its paths go below `folder`."""
    return [
        *(str(binary.resolve()), GATES, "--runtime-hooks-network=unix", "--logtostderr=true", "--v=4"),
        *(f"{flag}/" for flag in roots if not flag.startswith(("--state-dir", "--prediction"))),
        *(f"--{flag}={path}" for flag, path in peer_paths(folder).items()),
    ]


@contextmanager
def running(command: Sequence[str], environment: dict[str, str], access: Access, log: Path) -> Iterator[Process]:
    with socket.create_server((LOOPBACK, 0)) as free:
        address = f"{LOOPBACK}:{free.getsockname()[1]}"
    command = [*command, f"--addr={address}"]
    environment = environment | {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": os.devnull}
    if can_unshare():
        command = ["unshare", "--mount", "sh", "-ec", _AS_IN_A_POD, str(access.account), *command]
        environment |= {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": str(access.port)}
    else:
        command.append(f"--kubeconfig={access.kubeconfig}")
    with log.open("w") as output, child(command, stdout=output, stderr=output, env=environment, cwd="/") as process:
        yield Process(process.pid, address, log)
