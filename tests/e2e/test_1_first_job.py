"""The commands of docs/first-job.md, as a reader would paste them."""

import json
import re

import pytest

from tests.e2e.agent import COLOCATION, NAMESPACE
from tests.e2e.shell import REPO, eventually, kubectl, run
from tests.e2e.workloads import both


def test_the_first_job_page(node, agent):
    if node.mode != "v2-systemd":
        pytest.skip("one mode is enough for a page of the docs")
    page = (REPO / "docs/first-job.md").read_text()
    page = page.replace("busybox", "localhost/pause:lab").replace('{"enable": true}', json.dumps(COLOCATION))
    offer, show, submit, burst, logs, undo = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    [(look, seen)] = re.findall(r"```console\n\$ (.*?)\n(.*?)```", page, re.DOTALL)
    kubectl("-n", NAMESPACE, "delete", "configmap", "slo-controller-config")

    def paste(commands, expected=""):
        assert expected in run("bash", "-ec", commands)

    paste(offer)
    eventually(lambda: paste(show, " 2k "))
    paste(submit)
    eventually(lambda: paste(look, seen), 180)
    paste(burst)
    node.expect(both("web", burst=40_000))
    eventually(lambda: paste(logs, "CPUBurst"), 10)
    paste(f"node=lab-node\n{undo}")
    node.expect(both("web", burst=0))
    eventually(lambda: paste(f"{show.strip()} | tr -s ' '", "lab-node <none> <none>"))
