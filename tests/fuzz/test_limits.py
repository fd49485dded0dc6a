"""Input past a stated limit gets one short message, from a process that could not hold what it would expand to."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

MIB = 2**20
NODE = "kind: Node\nmetadata: {name: n1}\n"
POD = "kind: Pod\nmetadata: {name: web}\nspec: {containers: [{name: a, resources: {limits: {cpu: %s}}}]}\n"


def chained(count, first, link):
    """Anchors of which each holds the one before."""
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(count))


def files():
    lists = "{kind: List, items: [" * 30 + "*" + "]}" * 30
    return [
        ("#" * (16 * MIB + 1), "larger than 16 MiB"),
        ("[" * 400_000, "nested more than 64 deep"),
        ("a:\n" + "- " * 400_000, "nested more than 64 deep"),
        ('{"kind": "Job", "spec": ' + '{"a": ' * 600 + "1" + "}" * 601, "nested more than 64 deep"),
        (chained(40, "{}", lists) + "kind: List\nitems: [*a40]", "nested more than 64 deep"),
        ("[" + "1," * 500_001 + "1]", "more than 500000 values"),
        ("[" + ("[" * 40 + "]" * 40 + ",") * 200_000 + "1]", "more than 500000 values"),
        (chained(50, "[x, x]", "[*, *]"), "aliases expand to more than 2 MiB"),
        (chained(50, "{x: y}", "{<<: [*, *], z: *}"), "aliases expand to more than 2 MiB"),
        (f"a: &a {'x' * MIB}\nb: [{'*a, ' * 1000}]", "aliases expand to more than 2 MiB"),
        (POD % ("1e" + "9" * MIB), "is not a quantity"),
        (POD % ("9" * MIB + "x"), "is not a quantity"),
    ]


def layers(max_bytes, key):
    return [
        (" " * max_bytes + "{}", f"the limit is {max_bytes}"),
        ("[" * max_bytes, "nested more than 32 deep"),
        (f'{{"{key}": {"[" * 40}{"]" * 40}}}', "nested more than 32 deep"),
        (f'{{"{key}": {"9" * 10_000}}}', "out of range"),
        (f'{{"{key}": 1e999999999}}', "out of range"),
    ]


def api_pod(field):
    return f'{{"metadata": {{"name": "web"}}, "spec": {{"containers": [], {field}}}}}'


CASES = {
    "manifests": lambda: [*files(), ("--- a\n" * 500_001, "more than 500000 values")],
    "validate": files,
    "requests": files,
    "fit": lambda: files()[-5:],  # it shares its reader with `requests`
    "ConfigMap": lambda: layers(MIB, "cpuReclaimThresholdPercent"),
    "annotation": lambda: [
        *layers(16 * 1024, "cpuset"),
        ('{"cpuset": "0-99999999999999"}', "not a CPU list"),
        ('{"cpuset": "0-8192"}', "below 8192"),
    ],
    "API object": lambda: [
        (api_pod(f'"other": {"[" * MIB}{"]" * MIB}'), "nested too deep"),
        (api_pod(f'"priority": {"9" * MIB}'), "out of range"),
        (api_pod('"overhead": {"memory": "1e2147483647"}'), f"'memory': {2**63 - 1}"),
    ],
    "NRI": lambda: [
        (struct.pack(">II", 1, 2**32 - 1), "a frame of 4294967295 bytes"),
        (struct.pack(">IIIIBB", 1, 10, 4 * MIB + 1, 1, 1, 0), "the limit is 4194304"),
    ],
}


def read_under_cap(reader, paths):
    command = [sys.executable, Path(__file__).with_name("under_cap.py"), reader, *paths]
    child = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "1000"}, timeout=600)
    assert (child.returncode, child.stderr[-2000:]) == (0, "")
    return json.loads(child.stdout)


def saved(folder, content):
    folder.mkdir()
    (folder / "node.yaml").write_text(NODE)
    (folder / "odd.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / "odd.yaml"


@pytest.mark.parametrize("reader", CASES)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory(reader, tmp_path):
    cases = CASES[reader]()
    paths = [saved(tmp_path / str(number), content) for number, (content, _) in enumerate(cases)]

    answers = read_under_cap(reader, paths)

    for path in paths:
        path.unlink()
    for number, ((_, words), answer) in enumerate(zip(cases, answers, strict=True)):
        assert words in answer, number
        assert len(answer) < 1000, number


def test_a_folder_of_many_mistakes_gets_fifty_messages(tmp_path):
    path = saved(tmp_path / "many", "--- a\n" * 20_000)
    for number in range(1000):
        path.with_name(f"{number}.yaml").write_text("a")

    [answer] = read_under_cap("manifests", [path])

    assert len(answer.splitlines()) == 50
