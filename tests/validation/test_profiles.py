"""`validate` checks profiles, and previews them."""

import json

import pytest

from koordlet.testing import container
from tests.profiles.cases import USUAL
from tests.queues.cluster import job
from tests.support.command import run_command
from tests.support.controller import namespace, profile
from tests.validation.kit import assert_found, findings


def previews(*objects):
    done = run_command("validate", "-", "-o", "json", stdin=json.dumps({"kind": "List", "items": objects}).encode())
    return [(each["object"], each["result"]) for each in json.loads(done.out)["previews"]]


@pytest.mark.parametrize(
    ("spec", "field", "said"),
    [
        ({"qosclass": "BE"}, "spec.qosclass", "did you mean qosClass?"),
        ({"selector": {"app": "x"}}, "spec.selector.app", "unknown key"),
        ({"qosClass": "be"}, "", "qosClass"),
        ({"probability": "0.5"}, "spec.probability", "whole percentage"),
        (
            {"patch": {"spec": {"containers": [{"name": "a", "args": ["b"]}]}}},
            "spec.patch.spec.containers[0].args",
            "list",
        ),
    ],
)
def test_mistakes(tmp_path, spec, field, said):
    assert_found(findings(tmp_path, profile("a", **spec)), ("error", field, said))


@pytest.mark.parametrize(
    ("selector", "overlap"),
    [
        ({}, True),
        ({"matchLabels": {"team": "x"}}, True),
        ({"matchLabels": {"app": "y"}}, False),
        ({"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}, False),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["y"]}]}, True),
    ],
)
def test_two_profiles_that_disagree_about_a_pod(tmp_path, selector, overlap):
    first = profile("b", selector={"matchLabels": {"app": "x"}}, qosClass="BE", labels={"same": "1"})

    found = findings(tmp_path, first, profile("a", selector=selector, qosClass="LS", labels={"same": "1"}))

    assert_found(found, *[("warning", "spec.qosClass", "b wins")] * overlap)


def test_the_label_alone_brings_the_charts_profile(tmp_path):
    stuck = job(1, USUAL, container("helper"), name="stuck")

    assert previews(job(2, USUAL)) == []
    assert previews(job(2, USUAL), stuck, namespace("default")) == [
        ("Job job", "profile koordlet-batch: class BE, requests batch-cpu 250m, batch-memory 128Mi")
    ]
    assert_found(findings(tmp_path, stuck, namespace("default")), ("warning", "spec.template.spec", "container helper"))


def test_a_label_that_does_not_opt_out(tmp_path):
    found = findings(tmp_path, job(1, USUAL, labels={"koordlet.koordinator.sh/batch": "false"}))

    assert_found(found, ("warning", "spec.template.metadata.labels[koordlet.koordinator.sh/batch]", "only never"))
