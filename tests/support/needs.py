"""What some tests need of the machine."""

import os
from pathlib import Path

import pytest
import yaml

from tests.support.apiserver import unavailable_reason


def skip_or_fail(reason):
    """CI promises root and an API server, so a skip there would hide a broken set-up."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must not skip this test: {reason}")
    pytest.skip(reason)


def need_apiserver():
    if reason := unavailable_reason():
        skip_or_fail(reason)


def upstream_crd_path(name):
    """Koordinator's and Kueue's CRDs are not ours to ship."""
    return Path(os.environ.get("KOORDLET_UPSTREAM_CRDS") or pytest.skip("KOORDLET_UPSTREAM_CRDS is not set"), name)


def upstream_crd(name):
    return yaml.load(upstream_crd_path(name).read_bytes(), yaml.CSafeLoader)


def need_cgroup_v1():
    """Scratch cgroups of the running kernel. Cgroup v2 is tested on a real node, by `make e2e`."""
    if not os.access("/sys/fs/cgroup/cpu/cpu.cfs_burst_us", os.W_OK):
        skip_or_fail("needs root, and a cgroup v1 CPU controller with burst (Linux 5.14)")


def need_cpuset_v1():
    need_cgroup_v1()
    if not (os.access("/sys/fs/cgroup/cpuset/cpuset.cpus", os.W_OK) and os.sched_getaffinity(0) >= {0, 1}):
        skip_or_fail("needs a cgroup v1 cpuset controller, and CPUs 0 and 1")
