"""`make bench-fit`: `koordlet fit` and the admission check on a large cluster. Exits 1 on a miss."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

from benchmarks.fit import pages
from benchmarks.machine import describe_machine
from koordlet.telemetry.tables import open_console, print_table
from koordlet.testing import container, pod_set, workload
from tests.support.apiserver import ApiServer, unavailable_reason, wait_for

MAX_S, MAX_MIB = 15, 500
MAX_GROWTH = 1.25  # in CPU time per pod, from the smallest cluster to the largest
KOORDLET = (sys.executable, "-m", "koordlet")


def measure_fit(kubeconfig: Path, nodes: int) -> tuple[float, float, float]:
    """Seconds of CPU and of wall clock, and peak MiB, for a gang that is too large: that needs the most work."""
    workers = pod_set("workers", container(batch_cpu=4000, batch_memory="8Gi"), count=nodes * 20, min_count=1)
    path = kubeconfig.with_name("workload.json")
    path.write_text(json.dumps(workload("gang", pod_set("lead", container(batch_cpu=8000)), workers, queue="")))
    started_s = time.monotonic()
    process = subprocess.Popen(
        [*KOORDLET, "fit", "-f", path, "-ojson", "--kubeconfig", kubeconfig], stdout=subprocess.PIPE
    )
    result = json.load(process.stdout)
    _, _, usage = os.wait4(process.pid, 0)
    # Node i has 20000 + i millicores and five pods of 1000. The lead takes the place of two workers.
    assert result["smaller"]["count"] == sum((15000 + i) // 4000 for i in range(nodes)) - 2, result["smaller"]
    return usage.ru_utime + usage.ru_stime, time.monotonic() - started_s, usage.ru_maxrss / 1024


def measure_controller(kubeconfig: Path) -> tuple[float, float]:
    """Seconds of CPU for one pass, and peak MiB."""
    command = [*KOORDLET, "admission-check", "--addr=127.0.0.1:0", "--kubeconfig", kubeconfig]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        address = re.search(r"addr=(\S+)", process.stderr.readline())[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def after(passes: int) -> tuple[int, float] | None:
            time.sleep(0.5)
            metrics = opener.open(f"http://{address}/metrics").read().decode()
            count = int(re.search(r"pass_duration_seconds_count (\d+)", metrics)[1])
            return (count, sum(psutil.Process(process.pid).cpu_times()[:2])) if count >= passes else None

        try:
            first, first_s = wait_for(lambda: after(1), 900)
            last, last_s = wait_for(lambda: after(first + 1), 900)
            peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
        finally:
            process.terminate()
    return (last_s - first_s) / (last - first), int(peak_kib) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks.fit", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="of the largest cluster; each has 20 pods")
    largest = parser.parse_args().nodes
    if largest < 4:
        parser.error("the least is 4 nodes")
    if reason := unavailable_reason():
        parser.exit(1, f"{reason}\n")
    with tempfile.TemporaryDirectory() as folder, ApiServer(folder) as server:
        recorded = pages.record(server)

    rows, costs = [], []
    for nodes in (largest // 4, largest // 2, largest):
        with tempfile.TemporaryDirectory() as folder, pages.serving(Path(folder)) as kubeconfig:
            size_mb = pages.write_pages(recorded, Path(folder), nodes) / 1e6
            cpu_s, wall_s, peak_mib = measure_fit(kubeconfig, nodes)
            if nodes == largest:
                pass_s, controller_mib = measure_controller(kubeconfig)
        costs.append(cpu_s / nodes)
        counts = (nodes, nodes * pages.PODS_PER_NODE, size_mb)
        figures = (cpu_s, wall_s, peak_mib)
        rows.append([*(f"{count:,.0f}" for count in counts), *(f"{figure:.1f}" for figure in figures)])
    headers = ("Nodes", "Pods", "JSON, MB", "fit CPU, s", "fit wall, s", "fit MiB")
    print_table(open_console(), describe_machine(), headers, rows)
    print(f"The admission check on the largest: {pass_s:.1f} s of CPU for a pass, and {controller_mib:.0f} MiB")
    growth = costs[-1] / costs[0]
    met = cpu_s < MAX_S and peak_mib < MAX_MIB and growth <= MAX_GROWTH
    print(f"CPU per pod grew {growth:.2f}x. Linear, under {MAX_S} s and {MAX_MIB} MiB: {'yes' if met else 'NO'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
