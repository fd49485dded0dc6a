"""The agent, `validate` and `requests` read Lists alike."""

import json

import pytest

from koordlet.manifests.manifest_file import read_contents
from tests.cluster.kit import pod
from tests.support.command import run_command


def nested(depth):
    return json.dumps(pod()) if not depth else f'{{"kind": "List", "items": [{nested(depth - 1)}]}}'


@pytest.mark.parametrize(("depth", "accepted"), [(4, True), (5, False)])
def test_validate_refuses_the_nesting_that_the_agent_refuses(depth, accepted):
    data = nested(depth).encode()

    assert bool(read_contents(data).found) == accepted
    assert ("lists are nested more than 4 deep" not in run_command("validate", "-", stdin=data).out) == accepted
    assert run_command("requests", "-f", "-", stdin=data).code == 0


@pytest.mark.parametrize(
    "text",
    [
        "{apiVersion: example.com/v1, kind: AllowList, items: [10.0.0.1]}",
        "{apiVersion: longhorn.io/v1beta2, kind: NodeList, items: [{metadata: {name: n1}}]}",
    ],
)
def test_the_agent_skips_the_lists_of_other_projects(text):
    contents = read_contents(text.encode())

    assert (contents.found, contents.problems) == ((), ())
