"""Coverage-guided fuzzing: `python -m tests.fuzz [--seconds N] [TARGET...]`. Needs atheris."""

import argparse
import multiprocessing
import os
import random
import re
import sys
import tempfile
from pathlib import Path

import atheris

from tests.fuzz.mutation import mutate

with atheris.instrument_imports(include=["koordlet", "cgroups"]):
    from tests.fuzz.targets import TARGETS

FINDINGS = Path("dist/fuzz")
_MAX_BYTES = 20_000


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=20, help="for each target")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}")
    FINDINGS.mkdir(parents=True, exist_ok=True)
    clean = [run_child(name, arguments.seconds) for name in arguments.targets or TARGETS]
    sys.exit(not all(clean))


def run_child(name, seconds):
    """libFuzzer never returns, so each target has a process."""
    log, before_s = FINDINGS / f"{name}.log", sum(os.times()[2:4])
    with tempfile.TemporaryDirectory() as scratch:
        child = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, Path(scratch), seconds, log))
        child.start()
        child.join()
    executions = max(map(int, re.findall(rb"(?m)^#(\d+)\t", log.read_bytes())), default=0)
    cpu_s = sum(os.times()[2:4]) - before_s
    verdict = f"FAILED: see {log}" if child.exitcode else "clean"
    print(f"{name:14}{executions:>10,} executions {cpu_s:6.1f} CPU-s  {verdict}", flush=True)
    return not child.exitcode


def fuzz(name, scratch, seconds, log):
    """The first byte of an input picks the place, and the rest is the data."""
    with log.open("wb") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())

    def vary(data, max_bytes, seed):
        rng = random.Random(seed)
        varied = data[:1] + mutate(data[1:], rng) if rng.random() < 0.5 else atheris.Mutate(data, max_bytes)
        return varied[:max_bytes]

    def run(data):
        try:
            if data:
                target.run(check, places[data[0] % len(places)], data[1:])
        except Exception:
            (FINDINGS / f"{name}-input").write_bytes(data)  # in a forked child, libFuzzer saves none
            raise

    target, corpus, own = TARGETS[name], scratch / "corpus", scratch / "own"
    corpus.mkdir()
    own.mkdir()
    with target.prepare(own) as (check, seeds):
        places = list(seeds)
        for number, seed in enumerate(seeds.values()):
            (corpus / str(number)).write_bytes(bytes([number]) + seed)
        options = [f"-max_total_time={seconds}", f"-max_len={_MAX_BYTES}", f"-artifact_prefix={FINDINGS}/{name}-"]
        atheris.Setup([name, *options, "-timeout=120", str(corpus)], run, custom_mutator=vary)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
