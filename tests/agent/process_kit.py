"""What the tests of the daemon as a process share."""

from tests.conformance.node import KNOBS, NODE_NAME
from tests.support.apiserver import wait_for
from tests.support.daemon import Daemon
from tests.support.rig import JOB, WEB

PODS = {"web": WEB, "job": JOB}


def daemon(node, *flags):
    return Daemon(node, NODE_NAME, f"--manifests={node.root / 'manifests'}", *flags)


def file_of(node, target, knob):
    return node.file(target, *KNOBS[knob])


def wait_until(node, target, knob, value):
    wait_for(lambda: file_of(node, target, knob).read_text().split()[:1] == [value], 60)


def see_a_repair(node):
    wait_until(node, "job", "quota", "50000")
    node.write("job", "quota", "max")
    wait_until(node, "job", "quota", "50000")
