"""The latency benchmark's schedule, statistics, verdicts and chart, on figures that are made up."""

from xml.etree import ElementTree

import pytest

from benchmarks.latency import chart
from benchmarks.latency.__main__ import make_parser, make_plan
from benchmarks.latency.arrivals import arrivals_s
from benchmarks.latency.results import Result, Results, Spread, Trial, load
from benchmarks.latency.scenarios import SHAPES, Scenario
from benchmarks.latency.settings import BURST_SETTINGS, parse_setting
from benchmarks.latency.verdicts import verdicts


def result(kind, figures):
    """`figures` has, for each setting, a p99 and a batch rate per round."""
    settings = list(BURST_SETTINGS) if kind == "burst" else [*map(parse_setting, figures)]
    trials = [Trial(name, number, *pair) for name, rounds in figures.items() for number, pair in enumerate(rounds)]
    return Result(Scenario("made-up", kind), settings, trials)


def plan(*words):
    return make_plan(make_parser().parse_args(words))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_has_the_mean_load(shape):
    due_s = arrivals_s(Scenario("", "easy", load=0.25, shape=shape, request_ms=2), cpus=4, seconds=172, seed="1")

    assert len(due_s) == pytest.approx(500 * 172, rel=0.02)
    assert due_s == sorted(due_s)
    assert due_s[-1] < 172


def test_a_step_triples_the_rate():
    due_s = arrivals_s(Scenario("", "easy", shape="stepped"), cpus=40, seconds=2, seed="1")

    assert sum(at_s >= 1 for at_s in due_s) / sum(at_s < 1 for at_s in due_s) == pytest.approx(3, rel=0.1)


def test_the_seed_decides_the_arrivals_and_the_order():
    spin = Scenario("spin", "easy")

    assert arrivals_s(spin, 2, 1, "a") == arrivals_s(spin, 2, 1, "a") != arrivals_s(spin, 2, 1, "b")
    assert plan().order(spin, 0) == plan().order(spin, 0) != plan().order(spin, 1)
    assert plan().order(spin, 0) != plan("--seed=2").order(spin, 0)


def test_a_ratio_pairs_the_trials_of_a_round():
    made = result("hard", {"alone": [(1, 0), (2, 0), (10, 0), (7, 0)], "guard": [(3, 0), (2, 0), (11, 0)]})

    assert made.ratio("guard", "alone", "p99_ms") == pytest.approx(1.1)
    assert made.spread("guard", "p99_ms") == Spread(3, 2, 11)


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
def test_hard_targets(guard, outcomes, found):
    static = {"quota-35": [(10, 10)], "quota-50": [(10.8, 40)], "quota-80": [(12, 80)]}

    judged = verdicts(result("hard", {"alone": [(10, 0)], "guard": [guard], **static}))

    assert [verdict.outcome for verdict in judged] == outcomes
    assert judged[1].found == found


def test_no_win_is_claimed_when_no_static_setting_holds_the_p99():
    judged = verdicts(result("hard", {"alone": [(10, 0)], "guard": [(10, 1)], "quota": [(20, 50)]}))

    assert [verdict.outcome for verdict in judged] == ["met", "no rival"]


@pytest.mark.parametrize(
    ("kind", "figures", "outcomes"),
    [
        ("hard", {"alone": [(4, 0)], "no-agent": [(5, 1)]}, ["met"]),
        ("hard", {"alone": [(4, 0)], "no-agent": [(4.9, 1)]}, ["MISSED"]),
        ("hard", {"guard": [(4, 1)], "no-agent": [(5, 1)]}, []),
        ("easy", {"no-agent": [(2, 100), (3, 100)], "guard": [(3, 96), (3, 96)]}, ["met", "met"]),
        ("easy", {"no-agent": [(2, 100), (3, 100)], "guard": [(3, 95), (3.2, 95)]}, ["MISSED", "MISSED"]),
        ("burst", {"no-agent": [(100, 0)], "burst": [(29, 0)]}, ["met"]),
        ("burst", {"no-agent": [(100, 0)], "burst": [(31, 0)]}, ["MISSED"]),
    ],
)
def test_other_targets(kind, figures, outcomes):
    assert [verdict.outcome for verdict in verdicts(result(kind, figures))] == outcomes


def test_saved_results_read_back_the_same(tmp_path):
    results = [result("easy", {"alone": [(2, 0)], "quota-35": [(3, 50)]})]

    Results(results).save(tmp_path / "results.json")

    assert load(tmp_path / "results.json") == results


def test_the_chart_puts_a_better_setting_lower_and_further_right():
    made = result("hard", {"alone": [(2, 0)], "guard": [(2, 90)], "quota": [(4, 30)]})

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
