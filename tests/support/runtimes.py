"""Reshapes a made-up node's cgroups as other runtimes than runc leave them."""

import shutil

from tests.conformance.node import put
from tests.conformance.objects import id_of

# By name: the node's layout, whether the containers have empty cgroups, and the target that holds the processes.
SANDBOXES = {
    "gvisor-v2-systemd": ("v2-systemd", False, "{}/@sandbox"),
    "gvisor-v2-cgroupfs": ("v2-cgroupfs", True, "{}/@sandbox"),
    "gvisor-v1-cgroupfs": ("v1-cgroupfs", True, "{}"),
    "kata-v2-systemd": ("v2-systemd", False, "{}/@sandbox"),
    "kata-v1-cgroupfs": ("v1-cgroupfs", False, "{}/@sandbox"),
}
PID = 4242
_SLOW_WRITES = {"enable": True, "blocks": [{"type": "device", "name": "/dev/sda", "ioCfg": {"writeBPS": 100}}]}
DISK_LIMIT, WRITES = {"resourceQOSStrategy": {"beClass": {"blkioQOS": _SLOW_WRITES}}}, "blkio.throttle.write_bps_device"


def pinned(cpus):
    return {"qos": "LSR", "annotations": {"scheduling.koordinator.sh/resource-status": {"cpuset": cpus}}}


def folders(rig, target):
    root = rig.roots.cgroup
    mounts = [root] if rig.node.v2 else root.iterdir()
    return [folder for mount in mounts if (folder := mount / rig.node.dirs[target]).is_dir()]


def remove(rig, target):
    for folder in folders(rig, target):
        folder.rmdir() if rig.node.scratch and (folder / "tasks").exists() else shutil.rmtree(folder)
    del rig.node.dirs[target], rig.node.use[target]


def add(rig, target, path, values=None, **use):
    rig.node.dirs[target], rig.node.use[target] = path, {"cpu": 0, "memory": 0, "throttled": 0} | use
    rig.node._build_group(target, values or {})
    rig.node._tick(0)
    rig.before |= {key: value for key, value in rig.node.read().items() if key[0] == target}


def nest(rig, parent, name, **values):
    """Make a cgroup inside a container, as systemd or Docker there does."""
    add(rig, f"{parent}/{name}", f"{rig.node.dirs[parent]}/{name}", values)
    return f"{parent}/{name}"


def run(rig, target, pid=PID):
    for names in (("cpu/cgroup.procs", "cgroup.procs"), ("cpu/tasks", "cgroup.threads")):
        put(rig.node.file(target, *names), pid)


def sandbox(rig, name, kind):
    """Move a pod into a sandbox, and return the target that holds its processes."""
    _, hollow, holder = SANDBOXES[kind]
    for container in rig.case["pods"][name]["containers"]:
        if path := rig.node.dirs.get(target := f"{name}/{container}"):
            remove(rig, target)
            if hollow:
                add(rig, target, path)
    if kind == "kata-v1-cgroupfs":
        remove(rig, f"{name}/@sandbox")
        add(rig, f"{name}/@sandbox", f"{rig.node.dirs[name]}/kata_{id_of(name)}")
    run(rig, holder.format(name))
    return holder.format(name)
