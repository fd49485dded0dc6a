"""What the pods use, as the counters show it."""

from tests.faults.kernel import put


class Load:
    def __init__(self, kernel, kubelet):
        self._kernel, self._kubelet = kernel, kubelet
        self._pods = {}  # the cores that each uses, whether it is throttled, and whether it waits for a CPU
        self._busy_us = 0

    def change(self, rng):
        self._pods = {
            pod: (rng.choice([0.1, 0.5, 1.5]), rng.random() < 0.7, rng.random() < 0.4) for pod in self._kubelet.pods
        }
        free_kib = rng.choice([2**24, 2**24, 2**20])
        sizes = {"MemTotal": 2**25, "MemFree": free_kib, "MemAvailable": free_kib}
        sizes |= dict.fromkeys(("Buffers", "Cached", "Active", "Inactive", "Shmem"), 0)
        put(f"{self._kernel.root}/proc/meminfo", "\n".join(f"{name}: {kib} kB" for name, kib in sizes.items()))
        return {pod.name: load for pod, load in self._pods.items()}, free_kib

    def run_for(self, seconds):
        kernel, tier_us = self._kernel, 0
        for pod, (cores, throttled, waiting) in self._pods.items():
            if seconds and pod.cgroup in kernel.now:
                used_us = int(cores * seconds * 1e6)
                kernel.count(pod.cgroup, used_us, 2 * used_us * waiting, 0)
                self._busy_us += used_us
                tier_us += used_us * (pod.tier == "besteffort")
                for container_id in pod.running.values() if throttled and pod.label == "LS" else ():
                    kernel.count(self._kubelet.container_cgroup(pod, container_id), used_us, 0, 1)
        if tier_us:
            kernel.count(self._kubelet.tiers["besteffort"], tier_us, 0, 0)
        put(f"{kernel.root}/proc/stat", f"cpu  {self._busy_us // 10_000} 0 0 0 0 0 0 0 0 0\nbtime 1767225600")
