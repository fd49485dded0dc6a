"""A bug of ours is reported as one, with one traceback, and never as the operator's mistake."""

import pytest
from msgspec.structs import replace

from koordlet.features import FEATURES
from tests.support.rig import JOB, WEB

CAPACITY = {"colocation-config": {"enable": True}}


def bug(*_):
    raise ZeroDivisionError


def assert_reported_once(rig, caplog):
    rig.tick(3)

    assert {notice.reason for notice in rig.status.notices} - {"NoCapacity"} == {"PolicyFailed"}
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError]


@pytest.mark.parametrize("function", ["decide", "samples"])
def test_in_a_feature(make_rig, caplog, function):
    features = [replace(each, **{function: bug}) if each.name == "CPUBurst" else each for each in FEATURES]

    assert_reported_once(make_rig({"web": WEB}, features=features), caplog)


def test_in_a_collector(make_rig, caplog, monkeypatch):
    monkeypatch.setattr("koordlet.host.memory.virtual_memory", bug)

    assert_reported_once(make_rig({"job": JOB}, config=CAPACITY), caplog)
