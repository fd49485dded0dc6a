"""Profiles without a cluster. tests/controller/test_webhook.py has the same cases on a real API server."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.api.objects import convert
from koordlet.api.profiles import ProfileSpec
from koordlet.controller.webhook.profiles import draw
from koordlet.profiles.admission import admit
from koordlet.profiles.faults import first_fault
from koordlet.profiles.patches import json_patch
from koordlet.profiles.preview import Objects, preview
from koordlet.testing import container, pod_document
from tests.profiles.cases import AS_USUAL, LEFT_WHOLE, MOVED, USUAL, USUAL_CLASS, sizes
from tests.support.controller import namespace, profile

MARK = "koordlet.koordinator.sh/profile"


def around(*documents):
    objects = Objects()
    for document in documents:
        objects.add(document["kind"], document)
    return objects.as_installed(["default", "kube-system", "koordinator-system"])


def admitted(pod, *documents, drawn=0, where="default"):
    before = copy.deepcopy(pod)
    admission = admit(pod, where, around(*documents), lambda _: drawn)
    assert pod == before
    return admission


@pytest.mark.parametrize(("containers", "fields", "beside", "expected"), MOVED)
def test_moved(containers, fields, beside, expected):
    labelled = around(namespace("jobs"), USUAL_CLASS, *(make("jobs") for make in beside))

    pod = preview(pod_document("p", *containers, **fields), "jobs", labelled).pod

    assert sizes(pod) == expected
    assert (pod["spec"]["priorityClassName"], pod["metadata"]["labels"]) == (
        "koord-batch",
        {"koordinator.sh/qosClass": "BE"},
    )


@pytest.mark.parametrize(("containers", "fields", "beside", "expected"), LEFT_WHOLE)
def test_left_whole(containers, fields, beside, expected):
    pod = pod_document("p", *containers, **fields)

    admission = preview(pod, "jobs", around(namespace("jobs"), *(make("jobs") for make in beside)))

    assert admission.pod is pod
    assert expected in admission.warning


def test_every_field():
    pod = pod_document("p", USUAL, labels={"team": "a", "app": "x"}, annotations={"old": "text"})
    spec = {
        "labels": {"app": "y"},
        "annotations": {"note": "n"},
        "labelKeysMapping": {"team": "queue", "absent": "nothing"},
        "annotationKeysMapping": {"old": "new"},
        "labelSuffixes": {"queue": "-batch", "absent": "-batch"},
        "schedulerName": "koord-scheduler",
        "qosClass": "LS",
        "priorityClassName": "koord-mid",
        "koordinatorPriority": 7,
        "patch": {
            "metadata": {"annotations": {"old": None}},
            "spec": {
                "nodeSelector": {"pool": "b"},
                "containers": [{"name": "main", "env": [{"name": "A", "value": "1"}]}],
            },
        },
    }

    result = admitted(pod, profile("all", **spec)).pod

    labels = {
        "team": "a",
        "app": "y",
        "queue": "a-batch",
        "koordinator.sh/qosClass": "LS",
        "koordinator.sh/priority": "7",
    }
    assert result["metadata"]["labels"] == labels
    assert result["metadata"]["annotations"] == {"note": "n", "new": "text", MARK: "all"}
    assert (result["spec"]["priority"], result["spec"]["preemptionPolicy"]) == (7000, "PreemptLowerPriority")
    assert (result["spec"]["schedulerName"], result["spec"]["nodeSelector"]) == ("koord-scheduler", {"pool": "b"})
    [main] = result["spec"]["containers"]
    assert main["env"] == [{"name": "A", "value": "1"}]
    assert main["resources"]["limits"] == {"kubernetes.io/mid-cpu": "1500", "kubernetes.io/mid-memory": "1Gi"}


def test_the_last_name_wins_and_all_are_matched_against_the_pod_as_it_came():
    late = profile("c", selector={"matchLabels": {"from": "a"}}, labels={"x": "c"})
    profiles = profile("b", labels={"x": "b"}), profile("a", labels={"x": "a", "from": "a"}), late

    metadata = admitted(pod_document(), *profiles).pod["metadata"]

    assert (metadata["labels"]["x"], metadata["annotations"][MARK]) == ("b", "a,b")


@pytest.mark.parametrize(
    ("probability", "drawn", "wins"), [(0, 0, False), (50, 49, True), ("50%", 50, False), ("100%", 99, True)]
)
def test_a_lost_draw_only_leaves_its_mark(probability, drawn, wins):
    pod = pod_document("p", USUAL, priority=5500)

    result = admitted(pod, profile("a", probability=probability, labels={"x": "y"}), drawn=drawn).pod

    assert result["metadata"]["annotations"] == {MARK: "a" if wins else "!a"}
    assert (result["spec"] == pod["spec"], result["metadata"]["labels"] == {}) == (not wins, not wins)


def test_draws_are_even_and_apart_for_each_profile():
    draws = [(draw(str(uid), "a") < 30, draw(str(uid), "b") < 30) for uid in range(5000)]

    assert sum(a for a, _ in draws) == pytest.approx(1500, abs=100)
    assert sum(a and b for a, b in draws) == pytest.approx(450, abs=70)


def test_an_annotation_of_the_profile_keeps_the_resources():
    skipping = profile("a", {"config.koordinator.sh/skip-update-resources": ""}, qosClass="BE")

    assert admitted(pod_document("p", USUAL), skipping).pod["spec"]["containers"] == [USUAL]


@pytest.mark.parametrize("where", ["kube-system", "koordinator-system", "not-known-yet"])
def test_namespaces_that_no_profile_reaches(where):
    pod = pod_document("p", USUAL)

    assert admitted(pod, profile("a", qosClass="BE"), where=where).pod is pod


@pytest.mark.parametrize(
    ("metadata", "said"),
    [
        ({"labels": {"koordlet.koordinator.sh/batch": "never"}}, ""),
        ({"annotations": {"kubernetes.io/config.mirror": "1"}}, ""),
        ({"ownerReferences": [{"kind": "DaemonSet"}]}, "DaemonSet"),
    ],
    ids=["opted out", "a mirror", "of a DaemonSet"],
)
def test_pods_that_stay(metadata, said):
    pod = pod_document("p", USUAL) | {"metadata": metadata}

    admission = admitted(pod, namespace("default"))

    assert admission.pod is pod
    assert said in admission.warning if said else not admission.warning


@pytest.mark.parametrize(
    ("documents", "said"),
    [
        ([profile("a", qosClass="BE"), namespace("default", batch=None)], "tenant policy"),
        ([profile("a", labelSuffixes={"app": "x" * 63})], "invalid value"),
        ([profile("a", patch={"spec": {"containers": [{"name": "other", "env": []}]}})], "no container 'other'"),
        ([profile("a", patch={"spec": {"containers": "none"}})], "Expected `array`"),
        ([profile("a", patch={"spec": {"priorityClassName": "absent"}})], "no PriorityClass 'absent'"),
        ([profile("a", qosClass="BE", priorityClassName="system-node-critical")], "system-critical"),
    ],
)
def test_a_profile_never_gets_a_pod_refused(documents, said):
    pod = pod_document("p", USUAL, labels={"app": "x"})

    admission = admitted(pod, *documents)

    assert admission.pod is pod
    assert said in admission.warning


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"selector": {"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}}, "spec.selector"),
        ({"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "NotIn"}]}}, "spec.namespaceSelector"),
        ({"probability": "half"}, "spec.probability"),
        ({"probability": 101}, "spec.probability"),
        ({"labels": {"a b": "c"}}, "not a valid key"),
        ({"labels": {"a": "b c"}}, "not a valid value"),
        ({"koordinatorPriority": -1}, "negative"),
        ({"patch": ["a"]}, "expected a map"),
        ({"patch": {"spec": {"$patch": "replace"}}}, "spec.patch.spec.$patch"),
        ({"patch": {"spec": {"tolerations": []}}}, "spec.patch.spec.tolerations"),
        ({"patch": {"spec": {"volumes": [{"emptyDir": {}}]}}}, "needs a name"),
    ],
)
def test_a_broken_profile_matches_nothing(spec, said):
    pod = pod_document("p", USUAL)

    assert said in first_fault(convert(spec, ProfileSpec))
    assert admitted(pod, profile("a", qosClass="BE", **spec)).pod is pod


def test_a_sidecar_that_comes_later_is_moved_and_bounded():
    first = admitted(pod_document("p", USUAL), namespace("default")).pod
    late = [container("proxy", cpu="100m", memory="64Mi"), container("bare")]
    injected = first | {"spec": first["spec"] | {"containers": [*first["spec"]["containers"], *late]}}

    second = admitted(injected, namespace("default")).pod

    assert sizes(second) == {"main": AS_USUAL, "proxy": ("100", "64Mi") * 2, "bare": ("0", "0", "1500", "1Gi")}


def test_a_sidecars_size_is_never_imposed_on_a_main_container_that_names_none():
    first = admitted(pod_document("p", container()), namespace("default")).pod
    containers = [*first["spec"]["containers"], container("proxy", cpu="100m", memory="64Mi")]
    injected = first | {"spec": first["spec"] | {"containers": containers}}

    assert admitted(injected, namespace("default")).pod is injected


_AMOUNTS = st.fixed_dictionaries(
    {}, optional={"cpu": st.sampled_from(["0", "1m", "0.5", "2"]), "memory": st.sampled_from(["0", "1000", "1.5Gi"])}
)
_SPECS = st.fixed_dictionaries(
    {},
    optional={
        "selector": st.just({"matchLabels": {"app": "x"}}),
        "probability": st.sampled_from([0, 50, 100]),
        "labels": st.just({"app": "y"}),
        "labelSuffixes": st.just({"app": "-z"}),
        "qosClass": st.sampled_from(["BE", "LS"]),
        "priorityClassName": st.sampled_from(["koord-batch", "koord-mid", "koord-prod"]),
    },
)


@given(
    st.lists(st.tuples(_AMOUNTS, _AMOUNTS), min_size=1, max_size=3), st.lists(_SPECS, max_size=3), st.integers(0, 99)
)
def test_a_second_pass_changes_nothing_whatever_it_draws(lists, specs, drawn):
    containers = [container(f"c{n}", requests=requests, **limits) for n, (requests, limits) in enumerate(lists)]
    pod, profiles = (
        pod_document("p", *containers, labels={"app": "x"}),
        [profile(f"p{n}", **s) for n, s in enumerate(specs)],
    )

    first = admitted(pod, *profiles, drawn=drawn)
    second = admitted(first.pod, *profiles, drawn=drawn if first.pod is pod else 99 - drawn)

    assert list(json_patch(first.pod, second.pod)) == []
