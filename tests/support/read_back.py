"""A model of what a kubelet from 1.36 reports as a pod's CPU request, made from its source. No such kubelet is run."""

import math
import re


def reads_back(kubelet_version):
    return int(re.match(r"v1\.(\d+)", kubelet_version)[1]) >= 36


def request_milli(weight, idle, *, v2, linux=(6, 1)):
    """From what the pod's cgroup was given. Up to 2m is not reported."""
    if idle:
        weight = 3 if not v2 else 1 if linux >= (6, 12) else 0
    shares = (weight - 1) * 262142 % 2**64 // 9999 + 2 if v2 else weight
    millicores = math.ceil(shares * 1000 / 1024)
    return millicores if millicores > 2 else 0
