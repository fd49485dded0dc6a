"""The table of what is fuzzed."""

import json
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

from msgspec import Struct

from cgroups.errors import CgroupError
from koordlet.api.errors import InputError
from koordlet.enforce.journal import StateError
from koordlet.host.kernel import HostError
from koordlet.nri.frames import FrameError
from tests.conformance.objects import objects_of
from tests.fuzz import node_inputs, samples, scalars, streams
from tests.fuzz.busy_node import PODS


class Target(Struct, frozen=True):
    # Given an empty folder, a context that yields `check(place, data)`, and sound data for each place.
    prepare: Callable
    refusals: tuple[type[Exception], ...] = ()  # its declared errors; any other is a finding
    examples: int = 100  # in `make test`

    def run(self, check, place, data):
        with suppress(*self.refusals):
            check(place, data)


def _pure(check, seeds, *refusals):
    encoded = {place: seed if isinstance(seed, bytes) else seed.encode() for place, seed in seeds.items()}
    return Target(lambda _folder: nullcontext((check, encoded)), refusals)


_KNOBS = {"cpu.max": "50000 100000", "memory.max": "max", "cpu.weight": "100", "cpuset.cpus": "0-3,8"}
_FLAGS = {"bool": "true", "int": "-0x1f", "float": "1.5e3", "switches": "A=true, B=0", "address": "[::1]:9316"}
_API_POD = json.dumps(objects_of({"pods": PODS}, 4, 2**30, "containerd")[-1])
_NRI = {"CreateContainer": streams.NRI_CREATION, "Synchronize": b"\x18\x01", "Configure": b""}
_NRI_STREAM = b"".join(streams.nri_request(method, payload) for method, payload in _NRI.items())
_UNUSABLE = (HostError, CgroupError)  # the daemon names these in a warning, and goes on

TARGETS = {
    "quantity": _pure(scalars.quantity, {"cpu": "1.5e-3", "memory": "12.5Gi", "pods": "100m"}, InputError),
    "duration": _pure(scalars.duration, {"": "1h2m3.5s", "signed": "-1.5us"}, InputError),
    "cpu-list": _pure(scalars.cpu_list, {"": "0-3,8, 10-11\n"}, ValueError),
    "knob": _pure(scalars.knob, _KNOBS, ValueError),
    "schemata": _pure(scalars.schemata, {"": "    L3:0=7ff;2=f0\n    MB:0=100;2= 50\n"}, ValueError),
    "selector": _pure(scalars.selector, {"": samples.SELECTOR}, InputError),
    "go-flag": _pure(scalars.go_flag, _FLAGS, InputError),
    "pod-metadata": _pure(streams.pod_metadata, samples.POD_ANNOTATIONS | samples.POD_LABELS),
    "api-pod": _pure(streams.api_pod, {"": _API_POD}, InputError),
    "manifest": _pure(streams.manifest, {"yaml": samples.MANIFEST, "json": _API_POD}),
    "yaml": _pure(streams.yaml_structure, {"": samples.MANIFEST.replace("<<: ", "all: ")}, InputError),
    "nri-frames": _pure(streams.nri_frames, {"": _NRI_STREAM}, FrameError),
    "nri-message": _pure(streams.nri_message, _NRI, FrameError),
    "settings": Target(node_inputs.settings, (InputError,), examples=25),
    "kernel-v1": Target(partial(node_inputs.kernel_files, layout="v1-cgroupfs"), _UNUSABLE, examples=20),
    "kernel-v2": Target(partial(node_inputs.kernel_files, layout="v2-systemd"), _UNUSABLE, examples=20),
    "state": Target(node_inputs.state_files, (StateError,), examples=8),
    "checkpoint": Target(node_inputs.checkpoints, examples=60),
    "audit": Target(node_inputs.audit_log, examples=60),
}
