"""The flags that the stand-in node's command and the real node's share."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from benchmarks.footprint.measure import Plan

FEWEST_PODS = 2  # a service and a batch pod, so that every policy has work


def make_parser(name: str, description: str | None, counts: list[int], plan: Plan) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=name, description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--peer", type=_program, metavar="PATH", help="Koordinator's Go koordlet, to measure as well")
    parser.add_argument("--pods", type=_counts, default=counts, metavar="N,N", help="pods of two containers")
    parser.add_argument("--seconds", type=_at_least(1), default=plan.seconds, help="length of the steady period")
    parser.add_argument("--edits", type=_at_least(1), default=plan.edits, help="edits of the NodeSLO")
    parser.add_argument("--new-pods", type=_at_least(0), default=plan.new_pods, help="batch pods that arrive")
    parser.add_argument("--warm-up", type=_at_least(0), default=plan.warm_up, help="seconds before the steady period")
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table", help="how to print")
    return parser


def plan_of(options: argparse.Namespace) -> Plan:
    return Plan(options.seconds, options.edits, options.new_pods, options.warm_up)


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return number


def _counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(_at_least(FEWEST_PODS), text.split(","))))


def _program(text: str) -> Path:
    if not (os.path.isfile(text) and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(text).resolve()
