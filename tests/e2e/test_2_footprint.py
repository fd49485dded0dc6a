"""What the agent takes of a node, against what the DaemonSet asks for."""

import gzip
import json

from tests.e2e.shell import LAB_DIR
from tests.e2e.workloads import MIB


def test_the_agent_fits_in_its_memory_request(node, agent, everything, report):
    requested_mib = int(agent.pod()["spec"]["containers"][0]["resources"]["requests"]["memory"].removesuffix("Mi"))

    peak_mib = int(node.sh(f"grep VmHWM /proc/{agent.pid()}/status").split()[1]) / 1024

    report(f"the agent's peak RSS: {peak_mib:.0f} MiB")
    assert peak_mib < requested_mib


def test_an_upgrade_pulls_little(report):
    image = LAB_DIR / "images/koordlet.oci"

    def blob(entry):
        return (image / "blobs" / entry["digest"].replace(":", "/")).read_bytes()

    [manifest] = json.loads((image / "index.json").read_text())["manifests"]
    layers = json.loads(blob(manifest))["layers"]
    packed = [layer["size"] / MIB for layer in layers]
    unpacked = sum(len(gzip.decompress(blob(layer))) for layer in layers) / MIB

    own = sum(packed[-2:])  # the agent, and the link to it
    report(f"image: {sum(packed):.0f} MiB, base {packed[0]:.0f}, agent {own:.1f}; {unpacked:.0f} MiB unpacked")
    assert own < sum(packed) / 20
