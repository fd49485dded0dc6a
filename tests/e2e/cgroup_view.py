"""The guest's cgroups by pod and container name, in the same terms on v1 and v2.

This shares no code with the agent, so that the two cannot be wrong in the same way.
"""

from collections import defaultdict

from tests.e2e.probe import COUNTERS, EFFECTIVE_CPUS

V1_NO_MEMORY_LIMIT = 9223372036854771712
KNOBS = {
    "cpu.max": "quota",
    "cpu.cfs_quota_us": "quota",
    "cpu.max.burst": "burst",
    "cpu.cfs_burst_us": "burst",
    "cpu.weight": "weight",
    "cpu.shares": "weight",
    "cpu.idle": "idle",
    "memory.max": "memory",
    "memory.limit_in_bytes": "memory",
    "memory.min": "min",
    "memory.low": "low",
    "memory.high": "high",
    "memory.soft_limit_in_bytes": "soft",
}


def number(text):
    """None is unlimited."""
    word = text.split()[0]
    return None if word in ("max", "-1", str(V1_NO_MEMORY_LIMIT)) else int(word)


def name_of(path, pods):
    """`pod`, `pod/container` or a tier's name; None for a sandbox or what has ended."""
    leaf = path.rpartition("/")[2].removesuffix(".slice").replace("_", "-")
    if leaf.endswith(("kubepods", "burstable", "besteffort")):
        return leaf.rpartition("-")[2]
    for pod in pods:
        metadata, status = pod["metadata"], pod["status"]
        if leaf.endswith(metadata.get("annotations", {}).get("kubernetes.io/config.hash", metadata["uid"])):
            return metadata["name"]
        for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
            if "containerID" in container and container["containerID"].partition("://")[2] in leaf:
                return f"{metadata['name']}/{container['name']}"
    return None


class Cgroups:
    """One reading."""

    def __init__(self, by_path, pods):
        self.by_path = by_path
        self.files = {name: files for path, files in by_path.items() if (name := name_of(path, pods))}

    def knobs(self, name):
        return {KNOBS[file]: number(text) for file, text in self.files[name].items() if file in KNOBS}

    def expect(self, wanted):
        """`wanted` is {name: {knob: value}}."""
        found = {name: {knob: self.knobs(name)[knob] for knob in knobs} for name, knobs in wanted.items()}
        assert found == wanted

    def counter(self, name, file, key):
        return int(dict(line.split() for line in self.files[name][file].splitlines())[key])

    def cpu_seconds(self, name):
        if "cpuacct.usage" in self.files[name]:
            return int(self.files[name]["cpuacct.usage"]) / 1e9
        return self.counter(name, "cpu.stat", "usage_usec") / 1e6

    def anonymous_bytes(self, name):
        return self.counter(name, "memory.stat", "anon" if "memory.max" in self.files[name] else "total_rss")

    def cpu_sets(self, within=""):
        """The sets in force, in every cgroup with this in its path: sandboxes too."""
        chosen = (files for path, files in self.by_path.items() if within in path)
        return {text for files in chosen for file, text in files.items() if file in EFFECTIVE_CPUS}

    def settings(self, pods):
        """Of those pods and the tiers, less the tiers' weights, which follow the requests of all pods.

        And less the memory limit of kubepods, which is the machine's memory: that can differ by a page after a reboot.
        """
        tiers = {"kubepods", "burstable", "besteffort"}
        return {
            (name, file): text
            for name, files in self.files.items()
            for file, text in files.items()
            if name.partition("/")[0] in {*pods, *tiers}
            and file not in COUNTERS
            and not (name in tiers and KNOBS.get(file) == "weight")
            and (name, KNOBS.get(file)) != ("kubepods", "memory")
        }


class History:
    """Every value that the limits took, timed by the guest's clock."""

    def __init__(self):
        self.changes = defaultdict(list)

    def load(self, lines, pods):
        for seconds, path, file, text in lines:
            if name := name_of(path, pods):
                self.changes[name, KNOBS[file]].append((seconds, number(text)))

    def values(self, name, knob):
        return [value for _, value in self.changes[name, knob]]

    def lapses(self, wanted):
        """{(name, knob): the longest time in seconds that it held another value}, for those that did."""
        longest = {}
        for name, knobs in wanted.items():
            for knob, right in knobs.items():
                changes, wrong_since = self.changes[name, knob], None
                assert changes, f"{name} {knob} was never seen"
                for seconds, value in changes:
                    if value != right and wrong_since is None:
                        wrong_since = seconds
                    elif value == right and wrong_since is not None:
                        longest[name, knob] = max(seconds - wrong_since, longest.get((name, knob), 0))
                        wrong_since = None
                assert wrong_since is None, f"{name} {knob} was not repaired to {right}: {changes}"
        return longest
