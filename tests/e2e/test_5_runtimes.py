"""Batch pods under other runtimes than runc. crun may put a container's processes in an inner cgroup, and gVisor runs a
whole pod in the cgroup of its sandbox.
"""

import json

import pytest

from tests.e2e import workloads
from tests.e2e.shell import LAB_DIR, apply, eventually, kubectl
from tests.e2e.workloads import MIB, batch, both, container, pod

SHIM = "containerd-shim-runsc-v1"
HOLD_48_MIB = "dd if=/dev/zero of=/dev/shm/held bs=1M count=48 && exec sleep 9999"
LIMITS = {"quota": 80_000, "memory": 256 * MIB}
NO_LIMITS = {"quota": None, "memory": None}


@pytest.fixture
def runtimes(node, agent, report):
    """The names of the runtimes, each of which runs a pod of that name."""
    # gVisor has no systemd driver for cgroup v1, and Debian's package of it has no shim for containerd.
    with_gvisor = node.mode != "v1-systemd" and node.sh(f"command -v {SHIM} || true").strip()
    names = ("crun", "runsc") if with_gvisor else ("crun",)
    if not with_gvisor:
        report(f"gVisor was not run: it needs {SHIM}, and another mode than v1-systemd")
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    apply(*(kind | {"metadata": {"name": name}, "handler": name} for name in names))
    main = container("main", batch(800, 256), HOLD_48_MIB)
    try:
        workloads.start(*(pod(name, main, runtimeClassName=name) for name in names))
        yield names
    finally:
        (LAB_DIR / f"log/runtimes-{node.mode}.json").write_text(json.dumps(node.cgroups().by_path, indent=1))
        workloads.delete(*names)
        kubectl("delete", "runtimeclass", *names)


def held_bytes(cgroups, name):
    """What is on the kernel's lists of anonymous pages, as shared memory is too."""
    prefix = "" if "memory.max" in cgroups.files[name] else "total_"
    return sum(cgroups.counter(name, "memory.stat", prefix + key) for key in ("active_anon", "inactive_anon"))


def test_their_batch_pods_are_limited_sampled_and_restored(node, agent, runtimes, report):
    def is_sampled():
        cgroups = node.cgroups()
        held = {name: held_bytes(cgroups, name) for name in runtimes}
        assert min(held.values()) >= 48 * MIB
        counted = agent.metric("koordlet_class_used_memory_bytes", qos="BE")
        assert counted == pytest.approx(sum(held.values()) + held_bytes(cgroups, "job"), abs=24 * MIB)
        return held

    node.expect(both("crun", **LIMITS) | {name: LIMITS | {"idle": 1} for name in runtimes})
    for name, held in eventually(is_sampled, 90).items():
        report(f"a batch pod under {name} holds {held / MIB:.0f} MiB, which are counted")

    done = agent.uninstall("--force")

    assert done.returncode == 0, done.stdout + done.stderr
    node.cgroups().expect(both("crun", **NO_LIMITS) | {name: NO_LIMITS | {"idle": 0} for name in runtimes})
