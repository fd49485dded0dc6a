"""Finds the agent of a pod or a node, and runs a command beside it with kubectl."""

import shutil
import subprocess
import sys
from collections.abc import Sequence

from koordlet.api import kinds
from koordlet.fleet.objects import POD, OwnPod, agents_namespace
from koordlet.kube.client import Client
from koordlet.kube.errors import ClusterError, NotFoundError
from koordlet.kube.listing import Lister


def node_of(client: Client, key: str) -> str:
    namespace, _, name = key.partition("/")
    try:
        pod = client.decode(client.send("get", POD.path(name, namespace=namespace)), POD.schema)
    except NotFoundError:
        raise ClusterError(
            f"there is no pod {key}", "`koordlet status` lists those that were evicted lately."
        ) from None
    if not pod.spec.node_name:
        remedy = "`kubectl describe pod` says why, and `koordlet fit` what is short."
        raise ClusterError(f"the pod {key} has no node yet, so no agent knows it", remedy)
    return pod.spec.node_name


def run_beside_agent(client: Client, node: str, command: Sequence[str], kubectl_flags: Sequence[str]) -> int:
    """Return the command's exit status."""
    lister, namespace = Lister(client), agents_namespace(client)
    pods = map(OwnPod.of, lister.each(POD, f"spec.nodeName={node},{kinds.UNFINISHED_PODS}", namespace=namespace))
    agents = [pod for pod in pods if pod and pod.is_agent and pod.node == node]
    if not agents:
        known = any(each.metadata.name == node for each in lister.each(kinds.NODE, f"metadata.name={node}"))
        raise ClusterError(
            f"node {node} has no agent in namespace {namespace}" if known else f"there is no node {node}"
        )
    agent = max(agents, key=lambda pod: (pod.ready, bool(pod.started)))
    if agent.waiting_for:
        remedy = f"See `kubectl -n {namespace} logs --previous {agent.name}`."
        raise ClusterError(f"the agent of node {node} is not running: {agent.waiting_for}", remedy)
    if not (kubectl := shutil.which("kubectl")):
        raise ClusterError(f"asking the agent {namespace}/{agent.name} needs kubectl, which is not on PATH")
    terminal = ["--stdin", "--tty"] * (sys.stdin.isatty() and sys.stdout.isatty())
    flags = [*kubectl_flags, f"--namespace={namespace}", "--container=koordlet", *terminal]
    return subprocess.run([kubectl, "exec", *flags, agent.name, "--", "/koordlet", *command], check=False).returncode
