"""`koordlet queues --yunikorn`, on answers that a real YuniKorn core gave about a scene that was made up for it.

batch-cpu: node-a shrank to 1000 under a pod of 2000, node-b has 10000, and node-c has 5000 but is cordoned.
Guaranteed: root.batch.train 9000, root.batch.etl 3000, root.single 4000. Maxima: root.batch 40000, root.batch.etl 3000.
"""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from rich.console import Console

from koordlet.queues.overview.summary import read_overview
from koordlet.queues.overview.tables import print_overview
from koordlet.queues.yunikorn.client import YuniKorn
from tests.queues.overview.kit import queues, recorded, report, serving

BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
QUEUES, NODES, ACTIVE, USERS = (
    f"/ws/v1/partition/default/{part}" for part in ("queues", "nodes", "applications/active", "usage/users")
)
HEALTH = "/ws/v1/scheduler/healthcheck"


def overview(changed=None):
    with serving(recorded() | (changed or {})) as url:
        return report("--yunikorn", url)


def partition(changed=None):
    [only] = overview(changed)["yunikorn"]["partitions"]
    return only


def batch_cpu(row, *keys):
    return tuple(row[key].get(BATCH_CPU) for key in keys)


def test_before_1_7_usage_is_nested():
    def nested(use):
        amounts = {key: {"Resources": use.get(key)} for key in ("resourceUsage", "maxResources")}
        return use | amounts | {"children": [nested(child) for child in use.get("children", ())]}

    paths = USERS, USERS.replace("users", "groups")
    old = {path: [each | {"queues": nested(each["queues"])} for each in recorded()[path]] for path in paths}

    found = overview(old)

    assert found == overview()
    assert any(row["used"] for row in found["yunikorn"]["users"])


def test_capacity_is_that_of_the_schedulable_nodes():
    found = partition()

    assert found["capacity"] == {"cpu": 32000, BATCH_CPU: 11000, BATCH_MEMORY: 2**35, "memory": 2**37, "pods": 220}
    assert [
        (each["name"], each["schedulable"], *batch_cpu(each, "allocated", "available")) for each in found["nodes"]
    ] == [
        ("node-a", True, 2000, -1000),
        ("node-b", True, 7000, 3000),
        ("node-c", False, None, 5000),
    ]


def test_the_queue_tree():
    rows = partition()["queues"]

    assert [
        (each["name"], *batch_cpu(each, "allocated", "guaranteed", "max"), each["overpromised"]) for each in rows
    ] == [
        ("root", 9000, None, 16000, [BATCH_CPU]),
        ("root.batch", 8500, None, 40000, [BATCH_CPU]),
        ("root.batch.etl", 2000, 3000, 3000, []),
        ("root.batch.train", 6500, 9000, None, []),
        ("root.single", 500, 4000, None, []),
    ]


def test_why_each_application_waits():
    assert [(each["name"], *each["reasons"]) for each in partition()["applications"]] == [
        ("nightly", "Not enough queue quota"),
        ("tune", "Not enough user quota"),
        ("second", "queue root.single is at its limit of running applications (1)"),
        (
            "gang",
            "task group workers lacks 1 of its placeholders",
            "a pod needs 4000m of batch-cpu, and no node has more than 3000m free",
        ),
        ("first",),
        ("lost", "failed to place application lost: application rejected: no placement rule matched"),
    ]


def test_users_groups_and_health():
    found = overview()
    yunikorn = found["yunikorn"]

    assert [
        (each["name"], each["queue"], *batch_cpu(each, "used", "max"))
        for each in yunikorn["users"] + yunikorn["groups"]
    ] == [
        ("alice", "root.batch.train", 2500, 3000),
        ("bob", "root.batch.etl", 2000, None),
        ("bob", "root.single", 500, None),
        ("carol", "root.batch.train", 4000, None),
        ("research", "root.batch.train", 4000, 30000),
    ]
    assert (yunikorn["healthy"], list(yunikorn["failedChecks"]), found["kueue"]) == (
        False,
        ["Negative resources"],
        None,
    )
    assert "node-a" in found["warnings"][-1]


def test_no_health_check_yet_is_no_error():
    assert overview({HEALTH: None})["yunikorn"]["healthy"] is None


def queue(path, *children, guaranteed=0, most=0):
    amounts = {"guaranteedResource": {BATCH_CPU: guaranteed}, "maxResource": {BATCH_CPU: most}}
    return {"queuename": path, "children": children, **amounts}


@pytest.mark.parametrize(
    ("children", "said"),
    [
        pytest.param([queue("root.a", guaranteed=5000), queue("root.b", guaranteed=6000)], [], id="all that exists"),
        pytest.param([queue("root.a", most=11000), queue("root.b", most=11000)], [], id="maxima do not add up"),
        pytest.param(
            [queue("root.a", queue("root.a.b", guaranteed=9000), guaranteed=9000)],
            [],
            id="a child's is in its parent's",
        ),
        pytest.param([queue("root.a", most=11001)], ["root.a in partition default may use up to 11001m"], id="maximum"),
        pytest.param(
            [queue("root.a", queue("root.a.b", guaranteed=11001))],
            ["root.a.b in partition default is guaranteed 11001m"],
            id="named where it is set",
        ),
        pytest.param(
            [queue("root.a", guaranteed=5000), queue("root.b", queue("root.b.c", guaranteed=6001))],
            ["root in partition default has children that are together guaranteed 11001m"],
            id="only together",
        ),
    ],
)
def test_which_queues_promise_more_than_11000(children, said):
    warnings = overview({QUEUES: queue("root", *children, most=16000), HEALTH: None})["warnings"]

    assert [each.removeprefix("YuniKorn queue ").partition(" of kubernetes.io")[0] for each in warnings] == said


def node(name, **available):
    return {"nodeID": name, "schedulable": True, "available": available}


def waiting(name="app", **ask):
    ask = {"resource": {"vcore": 2000, "memory": 100}, **ask}
    return {
        "applicationID": name,
        "queueName": "root.a",
        "applicationState": "Accepted",
        "user": "u",
        "requests": [ask],
    }


ROOMY = {NODES: [node("a", vcore=2000, memory=100)]}
LOG = [
    {"message": text, "lastOccurrence": at} for text, at in (("new", 2), ("Preemption does not help", 3), ("old", 1))
]
AT_LIMIT = {"queuePath": "root", "maxApplications": 1, "runningApplications": ["other"]}
GATHERING = {"queuename": "root", "maxRunningApps": 1}


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        ({NODES: []}, "no node is schedulable"),
        ({NODES: [node("a", vcore=-5, memory=100)]}, "a pod needs 2000m of cpu, and no node has more than 0m free"),
        ({NODES: [node("a", vcore=2000), node("b", memory=100)]}, "no one node has all that a pod needs"),
        ({}, "YuniKorn gives no reason"),
        ({ACTIVE: [waiting(allocationLog=LOG)]}, "new"),
        (
            {USERS: [{"userName": "u", "queues": AT_LIMIT}]},
            "user u is at the limit of running applications in root (1)",
        ),
        (
            {QUEUES: GATHERING | {"allocatingAcceptedApps": ["other"]}},
            "queue root is at its limit of running applications (1)",
        ),
        ({QUEUES: GATHERING | {"allocatingAcceptedApps": ["app"]}}, "YuniKorn gives no reason"),
    ],
)
def test_other_reasons_to_wait(changed, why):
    assert partition(ROOMY | {ACTIVE: [waiting()]} | changed)["applications"][0]["reasons"] == [why]


def test_long_tables_are_cut_and_names_stay_text():
    applications = [waiting(f"[red]{number}\x1b[2J") for number in range(60)]

    with serving(recorded() | {ACTIVE: applications}) as url:
        out = queues("--yunikorn", url).out

    assert ("the first 50 of 61" in out, out.count("[red]"), "\x1b" in out) == (True, 50, False)


@pytest.mark.parametrize("columns", [80, 160])
def test_the_tables_break_no_name_or_figure(columns):
    console = Console(width=columns)
    with serving(recorded()) as url, console.capture() as captured:
        print_overview(console, read_overview(None, YuniKorn(url, 30), datetime.now(UTC)))

    lines = [" ".join(line.split()) for line in captured.get().splitlines()]
    assert {"batch batch-cpu ! 8500m 8500m 40000m", "batch-cpu 1000m 2000m -1000m"} <= set(lines)
    assert any(line.startswith("tune batch.train Running batch-cpu") for line in lines)


def test_the_node_agent_loads_none_of_it():
    code = (
        "import sys, koordlet.cli.main, koordlet.agent.daemon;"
        "print([name for name in sys.modules if name.startswith(('koordlet.queues', 'koordlet.testing'))])"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
