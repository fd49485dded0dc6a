"""The protocol state alone, checked with the stand-in runtime's own codec."""

import pytest

from koordlet.api.notices import Reason
from koordlet.model.creation import Limits
from koordlet.nri.messages import encode_adjustment
from koordlet.nri.session import Session
from tests.nri.runtime import SERVICE, creation, encode, muxed, ttrpc

CREATE = muxed(1, ttrpc(1, 1, encode({1: SERVICE, 2: "CreateContainer", 3: creation("kubepods/pod1", "main", "c1")})))


@pytest.mark.parametrize(
    ("limits", "resources"),
    [
        pytest.param(Limits(), None, id="nothing"),
        pytest.param(Limits(memory_bytes=4096), {1: {1: {1: 4096}}}, id="memory alone"),
        pytest.param(Limits(cpus=0b1011), {2: {6: "0-1,3"}}, id="CPUs alone"),
        pytest.param(Limits(2, -1, 100_000), {2: {1: {1: 2}, 2: {1: -1}, 3: {1: 100_000}}}, id="no quota"),
    ],
)
def test_an_adjustment_has_only_the_fields_that_are_set(limits, resources):
    assert encode_adjustment(limits) == (encode({1: {6: {2: resources}}}) if resources else b"")


def test_a_bug_fails_no_container_and_logs_one_traceback(caplog):
    session = Session("koordlet", "00", lambda _: 1 / 0)

    replies = [session.receive(CREATE) for _ in range(3)]

    assert replies == [muxed(1, ttrpc(1, 2, b""))] * 3
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
    assert [notice.reason for notice in session.isolation.failures.values()] == [Reason.POLICY_FAILED]
