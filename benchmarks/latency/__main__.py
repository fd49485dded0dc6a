"""`make bench-latency`: a service's p99 beside batch load, on the real kernel. Exits 1 on a missed target."""

import argparse
import math
import sys
from pathlib import Path

import msgspec

from benchmarks.latency import chart, report
from benchmarks.latency.results import Result, Results, load
from benchmarks.latency.run import Plan, run
from benchmarks.latency.scenarios import SCENARIOS, Scenario, parse_scenarios
from benchmarks.latency.settings import USUAL, parse_guard, parse_setting
from benchmarks.latency.verdicts import verdicts
from koordlet.demo.errors import DemoError


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="benchmarks.latency", description=__doc__)
    add, listed = parser.add_argument, {"action": "extend", "type": lambda text: text.split(","), "metavar": "A,B"}
    add("--scenario", **listed, help="tuning, held-out, burst, or a pair such as redis-light-xz (default: all)")
    add("--setting", **listed, help=f"cpuset, quota and peer take a threshold (default: {', '.join(USUAL)})")
    add("--guard", action="append", default=[], metavar="NAME=JSON", help="adds the guard with these fields set")
    add("--peer", type=Path, metavar="PATH", help="adds Koordinator's koordlet binary")
    add("--rounds", type=int, default=5, help="trials of each setting (default: 5)")
    add("--seconds", type=float, default=4, help="length of a trial (default: 4)")
    add("--warm-up", type=float, default=0.5, metavar="SECONDS", help="load before a trial (default: 0.5)")
    add("--learning", type=float, default=3, metavar="SECONDS", help="the warm-up of a setting that samples (3)")
    add("--seed", type=int, default=1, help="of the arrivals and the order (default: 1)")
    add("--estimate", action="store_true", help="only say how long it would take")
    add("--allow-warnings", action="store_true", help="go on when the agent warns")
    add("--logs", type=Path, metavar="DIR", help="keep the agents' logs")
    add("--save", type=Path, metavar="FILE", help="write the results after every round")
    add("--render", type=Path, nargs="+", metavar="FILE", help="show saved results, and measure nothing")
    add("--chart", type=Path, metavar="FILE", help="draw p99 against batch work, as SVG")
    add("-o", "--output", choices=("table", "json"), default="table")
    return parser


def make_plan(options: argparse.Namespace) -> Plan:
    """Raises ValueError."""
    scenarios = list(dict.fromkeys(each for name in options.scenario or () for each in parse_scenarios(name)))
    settings = [*map(parse_setting, options.setting or USUAL), *map(parse_guard, options.guard)]
    with_peer = any(setting.family == "peer" for setting in settings)
    if with_peer and not options.peer:
        raise ValueError("the setting peer needs --peer PATH")
    if options.peer and not with_peer:
        settings.append(parse_setting("peer"))
    if len({setting.name for setting in settings}) < len(settings):
        raise ValueError("a setting is named twice")
    for name, least in (("rounds", 1), ("seconds", 0.1), ("warm_up", 0), ("learning", 0)):
        if not least <= getattr(options, name) < math.inf:
            raise ValueError(f"--{name.replace('_', '-')}: the least is {least}")
    for path in (options.save, options.chart):
        if path and not path.parent.is_dir():
            raise ValueError(f"there is no folder {path.parent}")
    sizes = options.rounds, options.seconds, options.warm_up, options.learning, options.seed
    return Plan(scenarios or SCENARIOS, settings, *sizes, options.peer, options.logs, options.allow_warnings)


def _chosen(scenario: Scenario, options: argparse.Namespace) -> bool:
    return not options.scenario or scenario.name in options.scenario or scenario.kind in options.scenario


def measure(plan: Plan, path: Path | None) -> list[Result]:
    results: list[Result] = []
    if plan.logs:
        plan.logs.mkdir(parents=True, exist_ok=True)
    print(plan.estimate(), file=sys.stderr)
    run(plan, results, after_round=lambda: Results(results).save(path) if path else None)
    return results


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    try:
        plan = make_plan(options)
    except ValueError as error:
        parser.error(str(error))
    if options.estimate:
        print(plan.estimate())
        return 0
    try:
        if options.render:
            results = [each for path in options.render for each in load(path) if _chosen(each.scenario, options)]
        else:
            results = measure(plan, options.save)
        judged = [verdict for result in results for verdict in verdicts(result)]
        if options.output == "json":
            print(msgspec.json.format(msgspec.json.encode({"results": results, "verdicts": judged})).decode())
        else:
            report.show(results)
        if options.chart:
            options.chart.write_text(chart.draw(results))
    except (DemoError, OSError) as error:
        print(f"bench-latency: {error}", file=sys.stderr)
        return 1
    return int(any(verdict.outcome == "MISSED" for verdict in judged))


if __name__ == "__main__":
    sys.exit(main())
