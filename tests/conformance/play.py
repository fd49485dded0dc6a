"""Runs the agent, as a command, on a made-up node and compares what it leaves. README.md has the format of a case."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Iterator

from tests.conformance.node import NODE_NAME, Node, Spec, amount, weights

LAYOUTS = {
    "v2-systemd": {"cgroup": "v2", "driver": "systemd", "runtime": "containerd"},
    "v2-cgroupfs": {"cgroup": "v2", "driver": "cgroupfs", "runtime": "containerd"},
    "v2-crio": {"cgroup": "v2", "driver": "systemd", "runtime": "cri-o"},
    "v2-kind": {"cgroup": "v2", "driver": "systemd", "runtime": "containerd", "cgroup_root": ["kubelet"]},
    "v1-cgroupfs": {"cgroup": "v1", "driver": "cgroupfs", "runtime": "containerd"},
    "v1-docker": {"cgroup": "v1", "driver": "systemd", "runtime": "docker"},
    "v1-real": {"cgroup": "v1", "driver": "cgroupfs", "runtime": "containerd", "real": True},
}


def overlay(base: Spec, top: Spec) -> Spec:
    both = {k for k in top if isinstance(top[k], dict) and isinstance(base.get(k), dict)}
    return base | top | {k: overlay(base[k], top[k]) for k in both}


def cpu_list(text: str) -> set[int]:
    spans = [[int(n) for n in part.split("-")] for part in text.split(",") if part]
    return {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}


def schemata(text: str) -> dict[str, dict[int, int]]:
    lines = [line.strip().split(":") for line in text.splitlines() if line.strip()]
    return {
        name: {int(i): int(v, 10 if name == "MB" else 16) for i, v in re.findall(r"(\d+)=\s*(\w+)", body)}
        for name, body in lines
    }


def matches(knob: str, want: object, got: str, was: str = "", v2: bool = False) -> bool:
    if want == "any":
        return True
    if knob == "schemata":  # the kernel keeps the lines that a write leaves out
        return schemata(was) | schemata(got) == schemata(was) | schemata(str(want))
    if knob == "cpuset":
        return len(cpu_list(got)) == want["count"] if isinstance(want, dict) else cpu_list(got) == cpu_list(str(want))
    if not got.isdigit() or want == "max":
        return got == want
    if knob == "shares" and v2:
        return int(got) in weights(int(want))
    low, high = want if isinstance(want, list) else (want, want)
    return amount(low) <= int(got) <= amount(high)


def differences(node: Node, baseline: dict[tuple[str, str], str], step: Spec) -> Iterator[str]:
    wanted = {(t, k): v for t, knobs in step.get("expect", {}).items() for k, v in knobs.items()}
    for key in wanted.keys() - baseline.keys():
        if wanted[key] != "any":
            yield f"the case names {key}, which this node lacks"
    found = node.read()
    for key, was in baseline.items():
        got = found.get(key, "(removed)")
        if key in wanted:
            if not matches(key[1], wanted[key], got, was, node.v2):
                yield f"{' '.join(key)}: want {wanted[key]!r}, got {got!r}"
        elif got != was and not (key[1] == "schemata" and matches("schemata", was, got, was)):
            yield f"{' '.join(key)}: want it left at {was!r}, got {got!r}"


def report_faults(report: Spec, step: Spec) -> Iterator[str]:
    for name, want in step.get("capacity", {}).items():
        got = report.get("capacity", {}).get(f"kubernetes.io/{name}")
        if not (got is None if want is None else matches(name, want, str(got))):
            yield f"capacity {name}: want {want!r}, got {got!r}"
    victims = sorted(each["pod"].removeprefix("default/") for each in report.get("evictions", []))
    if victims != sorted(step.get("evicts", victims)):
        yield f"evicts: want {step['evicts']}, got {victims}"
    for word in step.get("warns", []):
        if word.lower() not in json.dumps(report.get("warnings", [])).lower():
            yield f"no warning names {word!r}"


def play(agent: list[str], node: Node, case: Spec) -> Iterator[str]:
    baseline, files = node.read(), set((node.root / "cgroup").rglob("*"))
    for number, step in enumerate([case, *case.get("then", [])], 1):
        case = overlay(case, step) | ({"nodeslo": step["nodeslo"]} if "nodeslo" in step else {})
        for target, knobs in step.get("set", {}).items():
            for knob, value in knobs.items():
                try:
                    node.write(target, knob, value)
                except OSError as error:
                    yield f"step {number}: another writer's {target} {knob}={value} was refused: {error.strerror}"
                    return
                baseline[target, knob] = node.read()[target, knob]
        gates = ",".join(["AllAlpha=false", "AllBeta=false", *(f"{gate}=true" for gate in case.get("gates", []))])
        verb = step.get("run", "run --once").split()
        command = [*agent, *verb, *node.flags()]
        if verb != ["restore"]:
            command += [f"--manifests={node.write_manifests(case)}", "-o", "json"]
            command += [f"--feature-gates={gates}"] if "gates" in case else []
        environment = os.environ | {"NODE_NAME": NODE_NAME, "KUBECONFIG": os.devnull}
        with node.running():
            done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)
        if done.returncode or "Traceback" in done.stderr:
            yield f"step {number}: exit {done.returncode}: {done.stderr.strip()[-300:]}"
            return
        report = {} if verb == ["restore"] else json.loads(done.stdout)
        yield from (f"step {number}: {f}" for f in (*differences(node, baseline, step), *report_faults(report, step)))
    yield from (f"created {p.relative_to(node.root)}" for p in set((node.root / "cgroup").rglob("*")) - files)
