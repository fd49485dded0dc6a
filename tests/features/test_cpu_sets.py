"""CPUSetAllocator's table and pools, on a node of 8 CPUs: NUMA node 0 has 0-3, and node 1 has 4-7."""

import pytest
from msgspec.structs import replace

from cgroups.cpulist import parse_cpu_list, render_cpu_list
from cgroups.knobs import CPU_QUOTA_US, CPUS, UNLIMITED
from koordlet.features.cpuset.cpu_sets import decide, needed_samples, on_create
from koordlet.model.usage import Cpu, Processors
from koordlet.testing import container, node, pod
from tests.support.builders import V2, snapshot, targeted, usage, view

STATUS = "scheduling.koordinator.sh/resource-status"
RESERVATION, SYSTEM = "node.koordinator.sh/reservation", "node.koordinator.sh/system-qos-resource"
EIGHT = tuple(Cpu(cpu, cpu - cpu % 2, cpu // 4, cpu // 4) for cpu in range(8))
BURSTABLE, GUARANTEED = container(requests={"cpu": 1}), container(cpu=2, memory="1Gi")
BATCH, BOTH = container(batch_cpu=1000), container(batch_cpu=1000, requests={"cpu": 1})


def named(name, *containers, **fields):
    made = pod(name, *containers, **fields)
    return replace(made, metadata=replace(made.metadata, uid=name))


def pinned(name, cpuset, qos="LSR", **fields):
    return named(name, GUARANTEED, qos=qos, annotations={STATUS: {"cpuset": cpuset}}, **fields)


def near(*nodes, resource="cpu"):
    return {STATUS: {"numaNodeResources": [{"node": each, "resources": {resource: "1"}} for each in nodes]}}


def scene(*pods, given=None, gates=(), on=None, **more):
    """Build a snapshot. With `given`, by pod, the kubelet's CPU manager is static."""
    masks = {uid: parse_cpu_list(cpus) for uid, cpus in (given or {}).items()}
    processors = Processors(EIGHT, given is not None, 255 - sum(masks.values()), masks)
    on = node(cpu=8, annotations=on)
    return snapshot(*pods, on=on, usage=usage(processors=processors), gates=frozenset(gates), **more)


def suppressed(policy):
    spec = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressPolicy": policy}}
    return {"gates": ["BECPUSuppress"], "spec": spec}


def sets(outcome):
    return {place: render_cpu_list(mask) for place, mask in targeted(outcome, CPUS).items()}


def pools(outcome):
    return [gauge.value for gauge in outcome.gauges if gauge.name.endswith("cores")]


LSR, LSE, WEB = pinned("lsr", "2-3"), pinned("lse", "6-7", "LSE"), named("web", BURSTABLE, qos="LS")
SHARED, BATCH_POOL = "1,4-5", "1-5"  # CPU 0 is the system's
MANAGED, STATIC = {"gates": ["BECPUManager"]}, {"given": {}}


@pytest.mark.parametrize(
    ("given", "qos", "annotations", "more", "cpus"),
    [
        pytest.param(BURSTABLE, "LS", near(1), {}, "4-5", id="NUMA"),
        pytest.param(BURSTABLE, "LS", near(0, 1), {}, SHARED, id="two NUMA nodes"),
        pytest.param(BURSTABLE, None, near(0), STATIC, "1", id="NUMA comes before the static manager"),
        pytest.param(BURSTABLE, "SYSTEM", near(1), {}, "4-5", id="NUMA comes before SYSTEM"),
        pytest.param(BURSTABLE, "LS", near(1, resource="memory"), {}, SHARED, id="NUMA for memory alone"),
        pytest.param(BATCH, "BE", near(0, resource="kubernetes.io/batch-cpu"), MANAGED, "1-3", id="batch, NUMA"),
        pytest.param(
            BATCH, "BE", near(0, resource="kubernetes.io/batch-cpu"), {}, BATCH_POOL, id="...only with the gate"
        ),
        pytest.param(BURSTABLE, "SYSTEM", {}, STATIC, "0", id="SYSTEM"),
        pytest.param(BURSTABLE, "LS", {}, STATIC, SHARED, id="LS"),
        pytest.param(container(), "LS", {}, MANAGED, SHARED, id="LS without requests"),
        pytest.param(container(), None, {}, {}, None, id="BestEffort"),
        pytest.param(BATCH, "BE", {}, {}, BATCH_POOL, id="batch"),
        pytest.param(BATCH, "BE", {}, suppressed("cfsQuota"), BATCH_POOL, id="batch under a quota"),
        pytest.param(BATCH, "BE", {}, suppressed("cpuset"), None, id="batch, left to suppression"),
        pytest.param(BATCH, None, {}, MANAGED | STATIC, BATCH_POOL, id="batch under BECPUManager"),
        pytest.param(BOTH, "LS", {}, MANAGED, BATCH_POOL, id="batch, whatever its label and tier"),
        pytest.param(BOTH, None, {}, {}, SHARED, id="batch outside the tier"),
        pytest.param(BURSTABLE, None, {}, {}, SHARED, id="any other"),
        pytest.param(GUARANTEED, "LSR", {}, {}, SHARED, id="LSR without CPUs of its own"),
        pytest.param(BURSTABLE, None, {}, STATIC, None, id="any other under the static manager"),
    ],
)
def test_the_first_rule_that_fits(given, qos, annotations, more, cpus):
    subject = named("it", given, qos=qos, annotations=annotations)

    outcome = decide(scene(LSR, LSE, subject, on={SYSTEM: {"cpuset": "0"}}, **more), None)

    found = sets(outcome)
    assert (found.get("it/main"), found.get("it/sandbox"), found.get("it"), outcome.notices) == (cpus, cpus, None, ())
    assert (found["lsr/main"], found["lse/sandbox"], pools(outcome)) == ("2-3", "6-7", [3, 5])


@pytest.mark.parametrize(
    ("on", "cpus"),
    [
        ({RESERVATION: {"reservedCPUs": "6-7"}}, "0-5"),
        ({RESERVATION: {"resources": {"cpu": "2500m"}}}, "3-7"),
        ({SYSTEM: {"cpuset": "7-9"}}, "0-6"),
        ({SYSTEM: {"cpuset": "7", "cpusetExclusive": False}}, None),
    ],
)
def test_the_nodes_annotations_narrow_the_pool_and_a_whole_pool_is_not_written(on, cpus):
    assert sets(decide(scene(WEB, on=on), None)).get("web/main") == cpus


@pytest.mark.parametrize(
    ("set_aside", "lends", "cpus"),
    [
        pytest.param({"reserved": 0b11}, True, "2-7", id="by the kubelet"),
        pytest.param({"isolated": 0b11000000, "tickless": 0b100000}, True, "0-4", id="by the kernel"),
        pytest.param({}, True, None, id="none"),
        pytest.param({"reserved": 0b11}, False, None, id="a node that does not lend is untouched"),
    ],
)
def test_lending_alone_keeps_batch_work_off_cpus_that_are_set_aside(set_aside, lends, cpus):
    job = named("job", BATCH)
    now = scene(WEB, job, gates=["BatchCapacity"], config={"colocation-config": {"enable": lends}})
    now.usage.processors = replace(now.usage.processors, **set_aside)

    assert sets(decide(now, None)) == (dict.fromkeys(["job/main", "job/sandbox"], cpus) if cpus else {})
    assert [{render_cpu_list(each.value) for each in on_create(now, pod)} for pod in now.pods] == [
        set(),
        {cpus} - {None},
    ]


def test_with_nothing_placed_nothing_is_sampled_or_wished():
    quiet = scene(WEB, given={"other": "2-3"})

    assert (needed_samples(quiet), decide(quiet, None).targets) == (set(), ())


@pytest.mark.parametrize(
    ("qos", "gates", "lifted"),
    [
        ("LSE", ["UnsetCPUQuota"], True),
        ("LSR", ["UnsetCPUQuota"], True),
        (None, ["UnsetCPUQuota"], True),
        ("LS", ["UnsetCPUQuota"], False),
        ("LSR", [], False),
    ],
)
def test_a_pinned_pod_needs_no_quota(qos, gates, lifted):
    outcome = decide(scene(pinned("db", "2-3", qos), gates=gates), None)

    assert targeted(outcome, CPU_QUOTA_US) == dict.fromkeys(
        ("db", "db/main", "db/sandbox") if lifted else (), UNLIMITED
    )


@pytest.mark.parametrize(
    ("cpuset", "more", "said", "held_to", "sizes"),
    [
        ("4-5", {"given": {"db": "2-3"}}, "the kubelet has pinned the pod to 2-3", None, [6, 6]),
        ("3-4", {"given": {"gone": "2-3"}}, "CPUs 3 are absent, reserved or pinned", None, [6, 6]),
        ("7-8", {}, "CPUs 8 are", None, [8, 8]),
        ("0-1", {"on": {RESERVATION: {"reservedCPUs": "0"}}}, "CPUs 0 are", "1-7", [7, 7]),
    ],
)
def test_cpus_that_a_pod_cannot_have_are_named_and_stay_in_the_pool(cpuset, more, said, held_to, sizes):
    outcome = decide(scene(pinned("db", cpuset, "LSE"), gates=["UnsetCPUQuota"], **more), None)

    assert [(said in notice.message, notice.subject.name) for notice in outcome.notices] == [(True, "db")]
    assert (sets(outcome).get("db/main"), targeted(outcome, CPU_QUOTA_US), pools(outcome)) == (held_to, {}, sizes)


def test_what_the_kubelet_pinned_is_left_alone_and_leaves_both_pools():
    outcome = decide(scene(named("db", GUARANTEED), LSE, WEB, given={"db": "2-3"}), None)

    assert (sets(outcome).get("db/main"), sets(outcome)["web/main"], pools(outcome)) == (None, "0-1,4-5", [4, 4])


def test_a_pool_that_is_the_kubelets_own_is_not_written():
    outcome = decide(scene(LSR, WEB, given={"lsr": "2-3"}), None)

    assert (outcome.targets, outcome.notices) == ((), ())


def test_a_static_pod_is_known_by_its_hash_but_only_in_its_own_cgroup():
    mirror, liar = (
        view(named(n, GUARANTEED, qos="LS", annotations={"kubernetes.io/config.hash": "abc"})) for n in "ml"
    )
    mirror = replace(mirror, cgroup="kubepods/podabc")

    found = sets(decide(scene(mirror, liar, LSE, given={"abc": "2-3"}), None))

    assert (found.get("m/main"), found["l/main"]) == (None, "0-1,4-5")


def test_a_hash_that_its_own_uid_begins_with_does_not_hide_that_the_kubelet_pinned_a_pod():
    annotations = {STATUS: {"cpuset": "4-5"}, "kubernetes.io/config.hash": "d"}
    liar = replace(view(named("db", GUARANTEED, qos="LSR", annotations=annotations)), cgroup="kubepods/poddb")

    found = sets(decide(scene(liar, LSE, WEB, given={"db": "2-3"}), None))

    assert (found.get("db/main"), found["web/main"]) == (None, "0-1,4-5")


def test_a_resize_that_is_only_asked_for_buys_no_cpus():
    status = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}

    assert decide(scene(pinned("db", "2-3", status=status), WEB, gates=["UnsetCPUQuota"]), None).targets == ()


@pytest.mark.parametrize("number", [0, 99, -1])
def test_a_numa_node_without_shared_cpus_gives_the_whole_pool_and_a_warning(number):
    lost = named("web", BURSTABLE, qos="LS", annotations=near(number))

    outcome = decide(scene(lost, on={RESERVATION: {"reservedCPUs": "0-3"}}), None)

    assert (sets(outcome)["web/main"], [notice.subject.name for notice in outcome.notices]) == ("4-7", ["web"])


def test_an_empty_pool_is_never_written():
    outcome = decide(scene(WEB, on={RESERVATION: {"reservedCPUs": "0-7"}}), None)

    assert (outcome.targets, ["no CPU is left" in notice.message for notice in outcome.notices]) == ((), [True])


@pytest.mark.parametrize(("priority", "cpus"), [(2_000_001_000, None), (0, "0-1,4-7")])
def test_the_agents_own_pod_is_left_alone_but_its_label_is_no_way_out(priority, cpus):
    agent = named("agent", BURSTABLE, labels={"app.kubernetes.io/name": "koordlet"}, priority=priority)

    assert sets(decide(scene(agent, LSR), None)).get("agent/main") == cpus


def test_without_the_controller_there_is_a_warning_and_the_quota_stays():
    outcome = decide(scene(LSR, gates=["UnsetCPUQuota"], kernel=replace(V2, knobs=V2.knobs - {CPUS})), None)

    assert (outcome.targets, [notice.setting for notice in outcome.notices]) == ((), ["cpuset.cpus"])


def test_until_the_cpus_are_known_earlier_values_stay():
    assert decide(snapshot(LSR), None).undecided


def test_a_new_container_is_given_its_cpus_alone():
    now = scene(LSR, WEB, gates=["UnsetCPUQuota"])

    assert [{(w.knob, w.value) for w in on_create(now, each)} for each in now.pods] == [{(CPUS, 0xC)}, {(CPUS, 0xF3)}]


def test_each_cpu_of_a_pool_is_shown_with_its_gate():
    gauges = decide(scene(LSR, LSE, gates=["PerCPUMetric"]), None).gauges

    assert "".join(each.labels["cpu"] for each in gauges if each.name == "cpuset_share_pool_info") == "0145"
    assert "".join(each.labels["cpu"] for each in gauges if each.name == "cpuset_be_share_pool_info") == "012345"
