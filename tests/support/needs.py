"""What some tests need of the machine."""

import os

import pytest


def skip_or_fail(reason):
    """CI promises root and an API server, so a skip there would hide a broken set-up."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must not skip this test: {reason}")
    pytest.skip(reason)


def need_cgroup_v1():
    """Scratch cgroups of the running kernel. Cgroup v2 is tested on a real node, by `make e2e`."""
    if not os.access("/sys/fs/cgroup/cpu/cpu.cfs_burst_us", os.W_OK):
        skip_or_fail("needs root, and a cgroup v1 CPU controller with burst (Linux 5.14)")
