"""The latency benchmark's schedule, statistics, verdicts and chart, on figures that are made up."""

from xml.etree import ElementTree

import pytest

from benchmarks.latency import chart
from benchmarks.latency.__main__ import make_parser, make_plan
from benchmarks.latency.arrivals import arrivals_s
from benchmarks.latency.results import Interval, Result, Results, Trial, load
from benchmarks.latency.scenarios import SCENARIOS, Scenario
from benchmarks.latency.settings import BURST_SETTINGS, parse_setting
from benchmarks.latency.verdicts import verdicts

PAIR = Scenario("redis", "light", "xz")


def result(figures):
    """`figures` has, for each setting, a p99 and a batch rate per round."""
    settings = list(BURST_SETTINGS) if "burst" in figures else [*map(parse_setting, figures)]
    trials = [Trial(name, number, *pair) for name, rounds in figures.items() for number, pair in enumerate(rounds)]
    return Result(PAIR, settings, trials)


def plan(*words):
    return make_plan(make_parser().parse_args(words))


def test_each_phase_has_its_rate():
    due_s = arrivals_s(((1, 1000), (0.5, 0), (0.5, 8000)), seconds=19.75, seed="1")

    in_phase = [sum(low <= at_s % 2 < high for at_s in due_s) for low, high in ((0, 1), (1, 1.5), (1.5, 2))]
    assert in_phase == pytest.approx([10_000, 0, 38_000], rel=0.03)
    assert due_s == sorted(due_s)
    assert due_s[-1] < 19.75


def test_the_seed_decides_the_arrivals_and_the_order():
    assert arrivals_s(PAIR.phases, 1, "a") == arrivals_s(PAIR.phases, 1, "a") != arrivals_s(PAIR.phases, 1, "b")
    assert plan().order(PAIR, 0) == plan().order(PAIR, 0) != plan().order(PAIR, 1)
    assert plan().order(PAIR, 0) != plan("--seed=2").order(PAIR, 0)


def test_the_held_out_pairs_have_every_server_load_and_batch_job():
    held_out = plan("--scenario=held-out").scenarios

    assert [len({getattr(each, part) for each in held_out}) for part in ("server", "load", "batch")] == [4, 3, 4]
    assert len({each.name for each in SCENARIOS}) == len(SCENARIOS)


def test_any_pair_can_be_named():
    assert plan("--scenario=nginx-heavy-xz").scenarios == [Scenario("nginx", "heavy", "xz")]


@pytest.mark.parametrize(
    ("count", "low", "high"), [(1, 1, 1), (5, 1, 5), (7, 1, 7), (8, 2, 7), (11, 3, 9), (20, 6, 15)]
)
def test_an_interval_has_the_ranks_in_the_sign_tests_table(count, low, high):
    assert Interval.of(range(count, 0, -1)) == Interval((count + 1) / 2, low, high)


def test_a_ratio_pairs_the_trials_of_a_round():
    made = result({"alone": [(1, 0), (2, 0), (10, 0), (7, 0)], "guard": [(3, 0), (2, 0), (11, 0)]})

    assert made.ratio("guard", "alone", "p99_ms") == Interval(1.1, 1, 3)
    assert made.interval("guard", "p99_ms") == Interval(3, 2, 11)


@pytest.mark.parametrize(
    ("guard", "outcomes", "found"),
    [
        pytest.param((10.9, 60), ["met", "met"], "1.50 times quota-50", id="both"),
        pytest.param((10.9, 59), ["met", "MISSED"], "1.48 times quota-50", id="too little batch work"),
        pytest.param((9, 45), ["met", "MISSED"], "1.12 times quota-50", id="rivals keep the whole tenth"),
        pytest.param((11.1, 60), ["MISSED", "met"], "1.50 times quota-50", id="too slow"),
        pytest.param((13, 60), ["MISSED", "MISSED"], "0.75 times quota-80", id="a slow guard has more rivals"),
    ],
)
def test_where_batch_work_does_harm(guard, outcomes, found):
    static = {"quota-35": [(10, 10)], "quota-50": [(10.8, 40)], "quota-80": [(12, 80)]}

    judged = verdicts(result({"alone": [(10, 0)], "no-agent": [(12.5, 100)], "guard": [guard], **static}))

    assert [verdict.outcome for verdict in judged[2:]] == outcomes
    assert judged[3].found == found


def test_the_bar_is_the_better_of_alone_and_idle_and_no_rival_is_no_win():
    figures = {"alone": (10, 0), "idle": (5, 9), "no-agent": (20, 9), "colocation": (10, 9), "quota": (20, 5)}

    judged = verdicts(result({name: [pair] for name, pair in figures.items()}))

    assert [verdict.outcome for verdict in judged] == ["met", "met", "MISSED", "no rival"]


@pytest.mark.parametrize(
    ("figures", "outcomes"),
    [
        ({"alone": [(4, 0)], "no-agent": [(4.9, 1)], "colocation": [(4.9, 1)]}, ["met", "met", "no harm"]),
        ({"no-agent": [(2, 100), (3, 100)], "colocation": [(3, 95), (3, 95)]}, ["unclear", "met"]),
        ({"no-agent": [(2, 100), (3, 100)], "colocation": [(2.1, 95), (3, 95)]}, ["met", "met"]),
        ({"no-agent": [(2, 100), (3, 100)], "guard": [(3, 94), (3.2, 95)]}, ["MISSED", "MISSED"]),
        ({"alone": [(4, 0)], "guard": [(4, 1)]}, []),
        ({"no-agent": [(100, 0)], "burst": [(29, 0)]}, ["met"]),
        ({"no-agent": [(100, 0)], "burst": [(31, 0)]}, ["MISSED"]),
    ],
)
def test_other_targets(figures, outcomes):
    assert [verdict.outcome for verdict in verdicts(result(figures))] == outcomes


def test_saved_results_read_back_the_same(tmp_path):
    results = [result({"alone": [(2, 0)], "quota-35": [(3, 50)]})]

    Results(results).save(tmp_path / "results.json")

    assert load(tmp_path / "results.json") == results


def test_the_chart_puts_a_better_setting_lower_and_further_right():
    made = result({"alone": [(2, 0)], "guard": [(2, 90)], "quota": [(4, 30)]})

    panel = ElementTree.fromstring(chart.draw([made])).find("{*}g")

    places = [mark.get("transform")[len("translate(") : -1] for mark in panel.findall("{*}path[@transform]")]
    (quota_x, quota_y), (guard_x, guard_y) = (map(float, place.split()) for place in places)
    assert guard_x > quota_x
    assert guard_y > quota_y


def test_a_guard_variant_carries_its_fields():
    _, variant = plan("--setting=alone", '--guard=eager={"some": 1}').settings

    assert variant.name == "guard-eager"
    assert variant.spec == {"extensions": {"koordlet": {"pressureGuard": {"enable": True, "some": 1}}}}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--scenario=spun", "unknown scenario"),
        ("--setting=quota-101", "unknown setting"),
        ("--setting=idle,idle", "twice"),
        ("--setting=peer-50", "needs --peer"),
        ("--guard=eager=[]", "JSON object"),
        ("--seconds=nan", "the least is"),
    ],
)
def test_bad_usage_is_named(word, message):
    with pytest.raises(ValueError, match=message):
        plan(word)
