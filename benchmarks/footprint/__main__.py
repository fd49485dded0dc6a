"""`make bench`: the agent's CPU, memory and speed on a full node, against its targets. Exits 1 on a miss."""

import argparse
import compileall
import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import asdict

from benchmarks.footprint import report
from benchmarks.footprint.agents import OURS, PEER, REPOSITORY, can_unshare
from benchmarks.footprint.cluster import Cluster
from benchmarks.footprint.measure import Outcome, Plan, Run
from benchmarks.footprint.options import make_parser, plan_of
from benchmarks.footprint.stand_in import StandIn
from benchmarks.machine import describe_machine, memory_folder
from koordlet.demo.errors import DemoError, NoScratchError
from koordlet.demo.processes import tidy_exit
from koordlet.demo.scratch import scratch_cgroups
from tests.support.apiserver import unavailable_reason

LAYOUTS = {"kernel": "real CPU cgroups", "folders": "plain folders as cgroup v2"}
# Our agent watches a new pod's files closely for 10 s.
_DEFAULTS = Plan(seconds=60, edits=20, new_pods=3, warm_up=11)


def choose_layout(options: argparse.Namespace) -> str:
    real_v1 = False
    if options.layout != "folders":
        try:
            with scratch_cgroups() as scratch:
                real_v1, options.layout = not scratch.v2, "kernel"
        except NoScratchError as cause:
            if options.layout:
                raise
            print(f"bench: using plain folders, as {cause}", file=sys.stderr)
    if options.peer and not (real_v1 and can_unshare()):
        raise DemoError("--peer needs root, real v1 cgroups and `unshare`, so that it can be kept to a scratch tree")
    return options.layout or "folders"


def measure_both(cluster: Cluster, count: int, layout: str, options: argparse.Namespace) -> dict:
    pods = cluster.add_pods(count, f"node-{count}")

    def measure(name: str, peer: Path | None) -> Outcome:
        print(f"measuring {name} with {count} pods", file=sys.stderr)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(memory_folder()), "node")
            site = StandIn(stack, cluster, folder, pods, kernel=layout == "kernel")
            if options.logs:
                stack.callback(shutil.copy, folder / "log", options.logs / f"{name}-{count}.log")
            outcome = Run(site, plan_of(options), peer).measure()
        report.count_requests(outcome, cluster.audit_log)
        return outcome

    return report.judge(count, measure(OURS, None), measure(PEER, options.peer) if options.peer else None)


def run(options: argparse.Namespace) -> dict:
    if reason := unavailable_reason():
        raise DemoError(reason)
    for package in ("koordlet", "cgroups"):  # the image has bytecode, and compiling would raise the peak
        compileall.compile_dir(REPOSITORY / package, quiet=2)
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    with tidy_exit() as stack:
        layout = choose_layout(options)
        on_disk = stack.enter_context(tempfile.TemporaryDirectory(prefix="koordlet-bench-"))  # etcd's files are large
        cluster = stack.enter_context(Cluster(Path(on_disk)))
        cluster.install()
        results = [measure_both(cluster, count, layout, options) for count in options.pods]
    credentials = "service account" if can_unshare() else "kubeconfig"
    setting = {"machine": describe_machine(), "layout": layout, "credentials": credentials}
    return setting | asdict(plan_of(options)) | {"results": results}


def main() -> int:
    parser = make_parser("benchmarks.footprint", __doc__, [110, 250], _DEFAULTS)
    parser.add_argument("--layout", choices=LAYOUTS, help="without it, real cgroups where they can be had")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="where to keep the agents' logs")
    options = parser.parse_args()
    try:
        found = run(options)
    except (DemoError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    if options.output == "json":
        print(json.dumps(found, indent=2))
    else:
        how = f"{LAYOUTS[found['layout']]}, with a {found['credentials']}"
        report.show(f"{found['machine']}; {how}; {options.seconds} s steady, {options.edits} edits", found["results"])
    return int(any(result["missed"] for result in found["results"]))


if __name__ == "__main__":
    sys.exit(main())
