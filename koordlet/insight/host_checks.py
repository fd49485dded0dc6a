"""Checks of the host. They need no object from the cluster, so they also work where the agent cannot start."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cgroups import knobs
from cgroups.hierarchy import UNIFIED
from koordlet.agent.wiring import Config
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Pod
from koordlet.host.kernel import Host, HostError
from koordlet.insight.documents import Check, Finding
from koordlet.insight.findings import CGROUPS, KERNEL, MOUNTS, NRI, RUNTIME, checked, finding_of
from koordlet.model.snapshot import Kernel, Tiers

_KNOWN_RUNTIMES = ("containerd", "cri-o", "docker")
_MOUNT_STATE = "Mount the host's /var/run/koordlet there, writable, or point --state-dir at such a folder."


def check_cgroups(host: Host, tiers: Tiers) -> Check:
    hybrid = not host.tree.v2 and os.path.isdir(host.tree.folder("", UNIFIED))
    version = "v2" if host.tree.v2 else "v1 (hybrid)" if hybrid else "v1"
    driver = "systemd" if tiers.root.endswith(".slice") else "cgroupfs"
    return checked(CGROUPS, f"{version}, {driver} driver, pods under {tiers.root}")


def check_runtime(pods: Iterable[Pod]) -> Check:
    ids = (status.container_id for pod in pods for status in pod.status.container_statuses)
    runtimes = sorted({each.partition("://")[0] for each in ids if "://" in each})
    if not runtimes:
        return Check(RUNTIME, "unknown", "no container runs yet")
    remedy = "See with `koordlet explain` that a pod's containers are found."
    untested = (Finding("warning", f"{name} is untested", remedy) for name in runtimes if name not in _KNOWN_RUNTIMES)
    return checked(RUNTIME, ", ".join(runtimes), untested)


def check_kernel(kernel: Kernel) -> Check:
    """List the kernel's capabilities. A missing one is a fault only if a feature needs it."""
    has = {
        "CPU quotas": knobs.CPU_QUOTA_US in kernel.knobs,
        "CPU burst": knobs.CPU_BURST_US in kernel.knobs,
        "cpu.idle": knobs.CPU_IDLE in kernel.knobs,
        "cpusets": knobs.CPUS in kernel.knobs,
        "memory limits": knobs.MEMORY_MAX in kernel.knobs,
        "memory protection": knobs.MEMORY_MIN in kernel.knobs,
        "PSI": kernel.psi,
        "resctrl": kernel.resctrl is not None,
    }
    release = f"Linux {'.'.join(map(str, kernel.release))}{' (Anolis)' if kernel.anolis else ''}"
    present, absent = (", ".join(name for name in has if has[name] is wanted) for wanted in (True, False))
    parts = release, present and f"has {present}", absent and f"lacks {absent}"
    return checked(KERNEL, "; ".join(filter(None, parts)))


def check_mounts(config: Config, host: Host | None) -> Check:
    return checked(MOUNTS, f"cgroups at {config.roots.cgroup}, journal in {config.state_dir}", _mounts(config, host))


def check_nri(config: Config, *, live: bool, connected: bool) -> Check:
    """Check the socket and the agent's connection. Connecting here would register a second plugin."""
    if config.nri is None or config.dry_run:
        return Check(NRI, "works", "a dry run does not use it" if config.nri else "it is turned off", configured=False)
    path = config.nri.socket
    if connected:
        return checked(NRI, f"connected at {path}")
    if not os.path.exists(path):
        cause = f"there is no socket at {path}, so a new container runs without its limits until the next tick"
        remedy = "Enable NRI in the runtime, and set the chart's nri.enabled."
        return Check(NRI, "no", "there is no socket, so the tick sets limits", (Finding("note", cause, remedy),), False)
    if not live:
        return Check(NRI, "unknown", f"{path} is there; only a running agent connects")
    remedy = "Check that the runtime listens there and admits the plugin; its log says."
    return checked(NRI, "not connected", [Finding("warning", f"the agent is not connected to {path}", remedy)])


def unusable(error: Exception) -> Notice:
    return Notice.of_error(Reason.HOST_UNUSABLE, error)


def _mounts(config: Config, host: Host | None) -> Iterator[Finding]:
    try:
        if host and not config.dry_run:
            host.require_writable()
    except (HostError, OSError) as error:
        yield finding_of(unusable(error))
    if not config.dry_run:
        yield from _journal(config.state_dir)
    if not os.path.exists(online := config.roots.sys / "devices/system/cpu/online"):
        cause = f"there is no {online}, so the CPUs' topology is unknown"
        yield Finding("warning", cause, "Point --sys-root-dir at a /sys.")


def _journal(folder: Path) -> Iterator[Finding]:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.exists(path))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        yield Finding("error", f"no journal can be kept in {folder}: {nearest} is no writable folder", _MOUNT_STATE)
    elif "KUBERNETES_SERVICE_HOST" in os.environ and nearest.stat().st_dev == Path("/").stat().st_dev:
        cause = f"{folder} is in the container's own filesystem, so the originals are lost when it restarts"
        yield Finding("warning", cause, _MOUNT_STATE)
