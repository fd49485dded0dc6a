"""The audit log's files, and `/events` on the real daemon."""

import json
import os
import re
import resource
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from koordlet.api.notices import Subject
from koordlet.model.evictions import Attempt, Eviction, Verdict
from koordlet.model.writes import Owner, OwnerKind, Result, Write
from koordlet.telemetry.audit import AuditConfig, AuditLog, UnknownTokenError
from tests.conformance.node import NODE_NAME, Node
from tests.conformance.play import LAYOUTS
from tests.support.apiserver import wait_for
from tests.support.daemon import Daemon
from tests.support.rig import BURST, JOB, WEB

FORMAT_1 = Path(__file__).with_name("audit-format-1.log").read_bytes()
UPSTREAMS = b'{"createdAt":"2026-12-26T15:04:05.123456789+08:00","type":"group","name":"besteffort","message":"old"}'
APP, TIER = Owner(OwnerKind.POD, "web", "default", "app"), Owner(OwnerKind.TIER, "besteffort")
WRITE = Write("/cg/cpu.max.burst", "0", "5", "CPUBurst", "why", APP, Result.DONE)
EVICTION = Eviction(Subject("Pod", "batch", "job", "u"), "BEMemoryEvict", "short of memory", 30)
MIB = 2**20


@pytest.fixture
def audit(tmp_path):
    return AuditLog(AuditConfig(tmp_path, max_mib=6))


def add(audit, numbers, padding=0):
    audit.add_writes(replace(WRITE, policy=str(number), reason="x" * padding) for number in numbers)
    audit.flush()


def numbers(audit, size=7, token=""):
    """From every page."""
    found = []
    while True:
        lines, token = audit.page(size, token)
        found += [int(json.loads(line)["reason"]) for line in lines]
        if not token:
            return found


def down(first, last=0):
    return list(range(first, last - 1, -1))


def test_format_1_is_what_is_written(audit, tmp_path):
    owners = (APP, replace(APP, container="", sandbox=True), TIER, Owner(OwnerKind.NODE))
    assert list(map(str, owners)) == ["default/web/app", "default/web (sandbox)", "besteffort", "the node"]
    audit.add_writes(replace(WRITE, owner=owner) for owner in owners)
    audit.add_evictions([Attempt(EVICTION, Verdict.EVICTED, 0)])

    audit.flush()

    time = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"
    assert re.sub(time, b"", (tmp_path / "audit.log").read_bytes()) == re.sub(time, b"", FORMAT_1)


def test_format_1_upstreams_lines_and_later_ones_are_served_as_they_are(audit, tmp_path):
    later = b'{"createdAt":"2030-01-01T00:00:00Z","version":2,"new":[1]}'
    (tmp_path / "audit-2026-12-26-15-04-05-0.log").write_bytes(UPSTREAMS + b"\r\n\n[1]\n\xff\x00\n")
    (tmp_path / "audit.log").write_bytes(FORMAT_1 + later + b"\n")

    assert audit.page(100, "") == ([later, *reversed(FORMAT_1.splitlines()), UPSTREAMS], "")


@pytest.mark.parametrize(
    ("verbosity", "kept"), [(1, "evict quota"), (3, "evict quota write"), (5, "evict quota write group"), (0, None)]
)
def test_verbosity(tmp_path, verbosity, kept):
    audit = AuditLog(AuditConfig(tmp_path, verbosity))
    audit.add_evictions([Attempt(replace(EVICTION, policy="evict"), Verdict.EVICTED, 0)])
    quota = replace(WRITE, policy="quota", path="/cg/cpu.max", owner=TIER)
    group = replace(WRITE, policy="group", owner=Owner(OwnerKind.RESCTRL_GROUP, "BE"))
    audit.add_writes([quota, replace(quota, policy="write", owner=APP), group])

    audit.flush()

    reasons = [json.loads(line)["reason"] for line in reversed(audit.page(9, "")[0])]
    assert reasons == (kept or "evict quota write group").split()


def test_what_did_not_happen_or_is_routine_leaves_no_file(audit, tmp_path):
    audit.add_writes([replace(WRITE, routine=True), *(replace(WRITE, result=r) for r in Result if r != "done")])
    audit.add_evictions(Attempt(EVICTION, verdict, 0) for verdict in Verdict if verdict != "evicted")

    audit.flush()

    assert (list(tmp_path.iterdir()), audit.page(1, "")) == ([], ([], ""))


def test_text_stays_on_its_line(audit):
    audit.add_writes([replace(WRITE, path="/cg/\udcff", reason='é\n{"createdAt":"forged"}\r\x1b')])
    audit.flush()

    [line], _ = audit.page(9, "")

    assert json.loads(line)["message"] == '/cg/? from 0 to 5: é\n{"createdAt":"forged"}\r\x1b'


def test_rotation_keeps_the_newest_files_within_the_space(audit, tmp_path):
    theirs = tmp_path / "audit-2999-01-01-00-00-00-0.log"  # named in a time zone that is ahead
    theirs.write_bytes(UPSTREAMS + b"\n")
    os.utime(theirs, (0, 0))

    for first in range(0, 90, 10):  # twenty fill a file
        add(audit, range(first, first + 10), padding=MIB // 10)

    live, *rotated = sorted(tmp_path.iterdir(), reverse=True)
    assert live.name == "audit.log"
    assert [bool(re.fullmatch(r"audit-20\d\d(-\d\d){5}-\d+\.log", path.name)) for path in rotated] == [True, True]
    assert numbers(audit) == down(89, 40)


def test_rotation_keeps_the_newest_after_the_clock_is_set_back(audit, tmp_path):
    for first in range(0, 40, 10):
        add(audit, range(first, first + 10), padding=MIB // 10)
    for path in tmp_path.glob("audit-*.log"):
        os.utime(path, ns=(0, path.stat().st_mtime_ns + 3600 * 10**9))

    for first in range(40, 70, 10):
        add(audit, range(first, first + 10), padding=MIB // 10)

    assert numbers(audit) == down(69, 20)


def test_a_token_survives_new_lines_a_rotation_and_a_restart_but_not_its_file(audit):
    add(audit, range(10), padding=MIB // 10)
    _, token = audit.page(3, "")

    add(audit, range(10, 30), padding=MIB // 10)
    assert numbers(AuditLog(audit.config), token=token) == down(6)

    add(audit, range(30, 70), padding=MIB // 10)
    with pytest.raises(UnknownTokenError):
        audit.page(3, token)


def test_a_torn_line_spoils_only_itself(audit, tmp_path):
    add(audit, range(3))
    os.truncate(tmp_path / "audit.log", (tmp_path / "audit.log").stat().st_size - 20)
    assert numbers(audit) == [1, 0]

    add(AuditLog(audit.config), [3])

    assert numbers(audit, size=1) == [3, 1, 0]


def test_a_full_disk_is_named_and_the_lines_wait(audit, tmp_path):
    (tmp_path / "audit.log").symlink_to("/dev/full")

    add(audit, range(20_005))

    assert [str(notice).partition(".log: ")[2][:23] for notice in audit.notices] == ["No space left on device"]
    (tmp_path / "audit.log").unlink()
    audit.flush()
    assert (numbers(audit, size=20_000), audit.notices) == (down(20_004, 5), ())


def test_a_disk_that_fills_in_mid_line_loses_and_repeats_nothing(audit):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        add(audit, range(5))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (numbers(audit), len(audit.notices)) == ([1, 0], 1)

    audit.flush()

    assert numbers(audit) == down(4)


@pytest.fixture
def daemon(tmp_path):
    pods = {"web": WEB, "job": JOB}
    with closing(Node(tmp_path, LAYOUTS["v2-systemd"], pods)) as node:
        manifests = node.write_manifests({"pods": pods, "nodeslo": BURST})
        gates = "-feature-gates=AuditEvents=true,AuditEventsHTTPHandler=true"
        with Daemon(node, NODE_NAME, f"--manifests={manifests}", gates, f"-audit-log-dir={tmp_path}/audit") as agent:
            yield agent


def test_events_pages_through_what_the_daemon_wrote(daemon, tmp_path):
    def get(query, accept="*/*"):
        request = urllib.request.Request(f"http://{daemon.address}/events?{query}", headers={"Accept": accept})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            return response.read(), response.headers["Next-Page-Token"]

    # Three limits on the job and its container, and a burst on the service and its container.
    wait_for(lambda: len(daemon.get("/events")[1].splitlines()) == 8)
    newest_first = [json.loads(line) for line in reversed((tmp_path / "audit/audit.log").read_text().splitlines())]

    first = json.loads(get("size=5", "application/json")[0])
    last = json.loads(get(f"size=5&pageToken={first['NextPageToken']}", "application/json")[0])
    assert (first["Events"], last) == (newest_first[:5], {"NextPageToken": "", "Events": newest_first[5:]})
    text, token = get("size=5")
    assert ([json.loads(line) for line in text.splitlines()], token) == (newest_first[:5], first["NextPageToken"])
    assert get(f"size=3&pageToken={token}")[1] is None
    queries = ("size=2048", "size=2049", "size=0", "size=x", "pageToken=x", f"pageToken={token}x")
    assert [daemon.get(f"/events?{query}")[0] for query in queries] == [200, 400, 400, 400, 409, 409]

    assert daemon.stop() == 0  # which withdraws the two bursts
    assert daemon.run("restore").returncode == 0
    assert len((tmp_path / "audit/audit.log").read_text().splitlines()) == 16
