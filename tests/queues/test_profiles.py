"""`requests` and `fit` apply colocation profiles."""

from pathlib import Path

import yaml

from koordlet.api.objects import convert
from koordlet.api.profiles import SHIPPED, Profile
from koordlet.testing import container
from tests.profiles.cases import USUAL
from tests.queues.cluster import BATCH_CPU, BATCH_MEMORY, batch_node, custom, job, limit_range
from tests.support.controller import namespace, profile

REPO = Path(__file__).parents[2]
MIB = 2**20


def test_the_previews_assume_the_profile_that_the_chart_ships():
    [document] = filter(None, yaml.safe_load_all((REPO / "deploy/profile/manifests.yaml").read_text()))
    shipped = convert(document, Profile)

    assert (shipped.metadata.name, shipped.spec) == (SHIPPED.metadata.name, SHIPPED.spec)


def test_a_labelled_namespace_in_the_file(sets):
    defaults = limit_range(default={"cpu": "300m", "memory": "64Mi"})

    assert sets(job(3, USUAL, container("helper")), namespace("default"), defaults) == [
        ("main", 3, {BATCH_CPU: 550, BATCH_MEMORY: 192 * MIB})
    ]


def test_a_profile_for_sparks_executors(sets):
    role = {"cores": 2, "memory": "1g"}
    application = custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", {"driver": role, "executor": role})

    driver, executor = sets(
        application, profile("a", selector={"matchLabels": {"spark-role": "executor"}}, qosClass="BE")
    )

    assert (driver[2].keys(), executor[2]) == ({"cpu", "memory"}, {BATCH_CPU: 2000, BATCH_MEMORY: 1408 * MIB})


def test_what_the_author_should_know(command):
    def said(*documents):
        return command("requests", "-f", "-", given=documents).err

    assert "container helper has no cpu" in said(job(1, USUAL, container("helper")), namespace("default"))
    assert "only 30% of these pods" in said(job(1, USUAL), profile("a", qosClass="BE", probability=30))
    assert "spec.probability" in said(job(1, USUAL), profile("a", probability="half"))


def test_fit_applies_the_clusters_profiles(empty_cluster, fit):
    empty_cluster.server.apply(yaml.safe_load((REPO / "config/crd/clustercolocationprofile.yaml").read_text()))
    empty_cluster.add(batch_node("a", 1000), profile("a", selector={"matchLabels": {"app": "x"}}, qosClass="BE"))

    moved, native = (fit(job(5, USUAL, labels={"app": app})) for app in "xy")

    assert (moved["fits"], moved["podSets"][0]["placed"], native["fits"]) == (False, 4, True)
    assert moved["podSets"][0]["requests"] == {BATCH_CPU: 250, BATCH_MEMORY: 128 * MIB}
