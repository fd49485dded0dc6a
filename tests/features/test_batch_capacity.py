"""On a node of 100 CPUs and 120G whose system uses 7 and 12G. Results are in cores and G."""

import pytest
from msgspec.structs import replace

from koordlet.api import names
from koordlet.features.capacity.batch_capacity import decide, needed_samples
from koordlet.model.forecast import Forecast
from koordlet.model.usage import History, Usage
from koordlet.testing import container, pod
from tests.support.builders import NOW_S, G, history, started, usage
from tests.support.capacity import KUBELET_RESERVES, PODS, hosting, moment, offered, service


def caps(percent):
    return {"batchCPUThresholdPercent": percent, "batchMemoryThresholdPercent": percent}


RESERVED = {names.RESERVATION: {"reservedCPUs": "0-19", "resources": {"memory": "20G"}}}
PUBLISHED = {"batch_cpu": 20_000, "batch_memory": "40G"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({}, (25, 33), id="by usage"),
        pytest.param({"reclaim": (None, None)}, (20, 33), id="defaults of 60 and 65"),
        pytest.param({"annotations": RESERVED}, (12, 25), id="a reservation replaces a smaller system use"),
        pytest.param({"reclaim": (70, 80), "by": ("maxUsageRequest", "request")}, (21, 36), id="by peak and request"),
        pytest.param(
            {"reclaim": (70, 80), "by": ("usage", "request"), "allocatable": KUBELET_RESERVES},
            (27, 16),
            id="the kubelet's reservation",
        ),
        pytest.param(
            {"reclaim": (150, 120), "by": ("usage", "maxUsageRequest"), "more": caps(100)}, (100, 72), id="above 100%"
        ),
        pytest.param({"more": caps(10)}, (10, 12), id="capped"),
        pytest.param({"more": caps(0)}, (0, 0), id="a cap of zero is a cap"),
        pytest.param({"reclaim": (10, 10)}, (0, 0), id="never negative"),
        pytest.param({"more": caps(10), "annotations": {names.NORMALIZATION_RATIO: "1.1"}}, (11, 12), id="normalized"),
        pytest.param({"spec": hosting("koord-mid")}, (22, 31), id="a host application counts as system"),
        pytest.param({"spec": hosting("koord-batch")}, (22, 31), id="whatever its priority"),
        pytest.param({"allocatable": PUBLISHED, "sampled_for_s": 59}, (20, 33), id="after a restart it only falls"),
        pytest.param({"allocatable": PUBLISHED, "sampled_for_s": 60}, (25, 33), id="until a report interval is up"),
        pytest.param({"sampled_for_s": 1}, (25, 33), id="a first offer does not wait"),
    ],
)
def test_capacity(fields, expected):
    assert offered(moment(**fields)) == expected


USED = history(4, 30 * G)


@pytest.mark.parametrize(
    ("fields", "samples", "by_usage", "by_peak", "by_request"),
    [
        pytest.param({}, USED, (4, 30), (10, 30), 30, id="a service"),
        pytest.param({}, history(4, 5 * G), (4, 5), (10, 20), 20, id="within its request"),
        pytest.param({"qos": "LSE"}, USED, (10, 30), (10, 30), 30, id="LSE keeps its CPUs"),
        pytest.param({}, History(), (10, 20), (10, 20), 20, id="no sample"),
        pytest.param({}, history(1, G, since_s=0, now_s=NOW_S - 301), (10, 20), (10, 20), 20, id="stale samples"),
        pytest.param({"status": started(59)}, USED, (10, 30), (10, 30), 30, id="young"),
        pytest.param({"status": started(60)}, USED, (4, 30), (10, 30), 30, id="no longer young"),
        pytest.param({"priority": 7000}, USED, (4, 30), (10, 30), 30, id="of mid priority"),
        pytest.param({"priority": 5000}, USED, (4, 30), (10, 30), 30, id="of batch priority"),
        pytest.param({"labels": {names.PRIORITY_CLASS: "koord-free"}}, USED, (4, 30), (10, 30), 30, id="labelled free"),
        pytest.param({"qos": "BE"}, USED, (4, 30), (10, 30), 30, id="labelled BE"),
    ],
)
def test_charge_for_a_pod_that_requests_10_cores_and_20g(fields, samples, by_usage, by_peak, by_request):
    def charge(*policies):
        without = offered(moment([], by=policies))
        beside = offered(moment([(service("p", 10, "20G", **fields), samples)], by=policies))
        return without[0] - beside[0], without[1] - beside[1]

    assert charge("usage", "usage") == by_usage
    assert charge("maxUsageRequest", "maxUsageRequest") == by_peak
    assert charge("usage", "request")[1] == by_request


@pytest.mark.parametrize(
    ("other", "charged"),
    [
        pytest.param(pod("p"), (4, 30), id="plain BestEffort"),
        pytest.param(pod("p", qos="BE"), (0, 0), id="BestEffort and labelled BE"),
        pytest.param(pod("p", container(batch_cpu=4000, batch_memory="30G")), (0, 0), id="within its request"),
        pytest.param(pod("p", container(batch_cpu=1000, batch_memory="10G")), (3, 20), id="above its request"),
        pytest.param(pod("p", container(batch_cpu=1000, batch_memory="10G"), qos="BE"), (3, 20), id="and labelled"),
        pytest.param(pod("p", container(batch_cpu=9000)), (0, 30), id="it borrows only CPU"),
        pytest.param(pod("p", container(batch_cpu=9000, memory="40G")), (0, 30), id="its memory is native"),
        pytest.param(pod("p", container(mid_cpu=1000, mid_memory="10G")), (4, 30), id="mid, counted once"),
    ],
)
def test_only_use_that_rests_on_reclaimed_resources_is_left_out(other, charged):
    cores, memory = offered(moment([(other, USED)]))

    assert (58 - cores, 66 - memory) == charged


def test_a_normalized_request_covers_fewer_real_millicores():
    job = pod("job", container(batch_cpu=4000))

    assert offered(moment([(job, history(4, 0))], annotations={names.NORMALIZATION_RATIO: "2"}))[0] == (58 - 2) * 2


@pytest.mark.parametrize(("now", "expected"), [(60, 6), (0, 66 - 9)], ids=["grown", "shrunk"])
def test_memory_is_charged_the_larger_of_its_mean_and_its_latest_sample(now, expected):
    used = History()
    for age_s, memory in enumerate([10] * 9 + [now]):
        used.memory_bytes.add(NOW_S - 9 + age_s, memory * G, 300)

    assert offered(moment([(service("p", 1, "1G"), used)]))[1] == expected


@pytest.mark.parametrize(
    ("mib", "percent", "guard", "left_mib"),
    [
        pytest.param(1000, None, {}, 350, id="a small node, by default"),
        pytest.param(3000, None, {}, 1050, id="where the reserve weighs most"),
        pytest.param(2000, 90, {}, 500, id="a quarter"),
        pytest.param(4000, 90, {}, 768, id="the floor"),
        pytest.param(100_000, 99, {}, 5000, id="five percent"),
        pytest.param(4000, 90, {"enable": False}, 400, id="no guard"),
    ],
)
def test_an_offer_in_full_use_leaves_the_guards_reserve(mib, percent, guard, left_mib):
    spec = {"extensions": {"koordlet": {"pressureGuard": guard}}}
    at = moment([], reclaim=(65, percent), memory=f"{mib}Mi", spec=spec)
    at.usage.system = history(0, 0)

    assert decide(at, None).offer.amounts[names.BATCH_MEMORY] == (mib - left_mib) * 2**20


def test_third_parties_come_off_after_the_original_is_recorded():
    taken = {"resources": {names.BATCH_CPU: "5000", names.BATCH_MEMORY: "50G"}}
    allocations = {"allocations": [taken | {"priority": "koord-batch"}, taken | {"priority": "koord-prod"}]}

    offer = decide(moment(annotations={names.THIRD_PARTY_ALLOCATIONS: allocations}), None).offer

    assert (offer.amounts[names.BATCH_CPU], offer.amounts[names.BATCH_MEMORY]) == (20_000, 0)
    assert offer.before_third_parties == {names.BATCH_CPU: 25_000, names.BATCH_MEMORY: 33 * G}


def test_the_reason_carries_the_figures():
    reason = decide(moment(), None).offer.reasons[names.BATCH_CPU]

    assert reason == "capacity 100000m - margin 35000m - system 7000m - services 33000m (by usage)"


def test_an_unknown_policy_acts_as_usage_and_says_so():
    odd = moment(by=("request", "Request"))

    assert offered(odd) == (25, 33)
    assert ["acts as usage" in notice.message for notice in decide(odd, None).notices] == [True, True]


def test_off_withdraws_and_samples_nothing():
    off = moment(more={"enable": False})

    assert (decide(off, None).offer.amounts, needed_samples(off)) == ({}, set())


def test_before_the_second_sample_it_waits_in_silence():
    outcome = decide(replace(moment(), usage=Usage()), None)

    assert (outcome.offer, outcome.waiting, outcome.notices) == (None, True, ())


@pytest.mark.parametrize(
    ("blind", "said"),
    [
        pytest.param(replace(moment(), usage=usage()), "cpu usage has no samples", id="no samples"),
        pytest.param(moment(memory=0), "status.capacity has no memory", id="no capacity"),
    ],
)
def test_without_an_input_the_figure_stands_for_15_minutes_and_is_then_withdrawn(blind, said):
    first = decide(blind, None)
    later = decide(replace(blind, now_s=NOW_S + 899), first.state)
    last = decide(replace(blind, now_s=NOW_S + 900), later.state)

    assert said in first.notices[0].message
    assert (first.offer, later.offer, last.offer.amounts) == (None, None, {})


def test_the_terms_name_each_service():
    terms = decide(moment(more=caps(10)), None).offer.terms[names.BATCH_CPU]

    assert [(term.label, term.amount, term.pod) for term in terms] == [
        ("capacity", 100_000, ""),
        ("margin", -35_000, ""),
        ("system", -7000, ""),
        ("usage", -11_000, "default/web"),
        ("usage", -22_000, "default/api"),
        ("capped at 10%", -15_000, ""),
    ]


def test_a_mid_pods_request_is_in_mid_resources():
    stream = pod("stream", container(mid_cpu=3000, mid_memory="2G"), priority=7000)

    assert offered(moment([*PODS, (stream, History())])) == (22, 31)


@pytest.mark.parametrize(
    ("peaks", "policy", "cores", "said"),
    [
        pytest.param({"web": 15, "api": 25}, "usage", 18, "by usage, at the daily predictor's peak", id="both"),
        pytest.param({"web": 15}, "usage", 21, "peak; too little history for 1 of 2", id="one"),
        pytest.param({}, "usage", 25, "by usage; too little history for the daily predictor", id="neither"),
        pytest.param({"web": 5, "api": 25}, "usage", 22, "peak", id="never less than the usage"),
        pytest.param({"web": 15, "api": 25}, "maxUsageRequest", 13, "peak", id="nor than the request, if so set"),
    ],
)
def test_with_a_predictor_a_service_is_charged_its_peak(peaks, policy, cores, said):
    pods = [(replace(each, metadata=replace(each.metadata, uid=each.metadata.name)), used) for each, used in PODS]
    at = moment(pods, by=(policy, "usage"), spec={"extensions": {"koordlet": {"capacityPredictor": "daily"}}})
    at = replace(at, forecast=Forecast(pod_peaks={"cpu": {uid: peak * 1000 for uid, peak in peaks.items()}}))

    assert offered(at) == (cores, 33)
    assert decide(at, None).offer.reasons[names.BATCH_CPU].endswith(f"{said})")
