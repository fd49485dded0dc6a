import io
import logging

import pytest
from rich.console import Console

from koordlet.api.notices import Notice, Subject
from koordlet.model.status import Status
from koordlet.telemetry.logs import StatusLog, configure_logging
from koordlet.telemetry.report import report
from koordlet.telemetry.tables import print_status
from tests.support.rig import BURST, JOB, WEB

HOSTILE = 'x" level=error\n\x1b[2J[bold]\u202e'


@pytest.fixture
def log_lines(capsys):
    yield lambda: capsys.readouterr().err.splitlines()
    logging.basicConfig(handlers=[], force=True)


def test_a_warning_is_logged_once_while_it_stands_and_again_after_a_long_absence(log_lines):
    configure_logging(0)
    news, warned = StatusLog(), Status(notices=(Notice("InvalidSetting", "bad"),))

    for status, now_s in ((warned, 0), (warned, 200), (warned, 400), (Status(), 401), (warned, 402)):
        news.report(status, now_s)
    assert [line.partition(" ")[2] for line in log_lines()] == ["level=warning msg=bad reason=InvalidSetting"]

    news.report(Status(), 800)
    news.report(warned, 801)
    assert len(log_lines()) == 1


def test_a_warning_is_not_new_when_it_comes_to_affect_another_feature():
    news, notices = StatusLog(), [Notice("WriteRefused", "no", features=names) for names in (("A",), ("A", "B"))]

    assert [news.report(Status(notices=(notice,)), 0) for notice in notices] == [notices[:1], []]


def test_one_pod_gets_ten_warnings_in_five_minutes_and_crowds_out_no_other(log_lines):
    configure_logging(0)
    news, (loud, quiet) = StatusLog(), (Subject("Pod", "a", name, name) for name in ("loud", "quiet"))

    for second in range(250):
        news.report(Status(notices=(Notice("InvalidSetting", f"edit {second}", loud),)), second)
    news.report(Status(notices=(Notice("InvalidSetting", "bad", quiet),)), 250)

    reasons = [line.rpartition("=")[2] for line in log_lines()]
    assert reasons == [*["InvalidSetting"] * 10, "TooManyWarnings", "InvalidSetting"]
    news.report(Status(), 600)
    assert len(news.report(Status(notices=(Notice("InvalidSetting", "later", loud),)), 601)) == 1


def test_a_pod_authors_text_stays_text_in_logs_and_on_a_terminal(make_rig, log_lines):
    configure_logging(0)
    rig = make_rig({HOSTILE: JOB})
    rig.tick()
    screen = Console(file=io.StringIO(), width=300, force_terminal=True, color_system=None)

    StatusLog().report(rig.status, 0)
    print_status(screen, rig.status)

    lines = log_lines()
    assert len(lines) == 1 + 6
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert r'x" level=error\n\x1b[2J[bold]\u202e' in screen.file.getvalue()


def test_the_json_report(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, nodeslo=BURST)
    rig.tick()
    batch = {"kubernetes.io/batch-cpu": 500, "kubernetes.io/batch-memory": 2**31}
    both = {"requests": batch, "limits": batch}

    made = report(rig.status)

    assert list(made) == ["writes", "evictions", "capacity", "pods", "warnings"]
    assert {
        "path": str(rig.node.file("web/app", None, "cpu.max.burst")),
        "from": "0",
        "to": "200000",
        "policy": "CPUBurst",
        "reason": "cpuBurstPercent 1000 of limit 2000m, clamped to the quota",
    } in made["writes"]
    [job] = [pod for pod in made["pods"] if pod["pod"] == "default/job"]
    assert (job["class"], job["extendedResources"]) == ("BE", {"containers": {"main": both}, "total": both})
