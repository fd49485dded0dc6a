"""A write that blocks in reclaim holds up no tick, and loses no original."""

import errno
import itertools
import threading
from concurrent.futures import wait
from types import SimpleNamespace

import pytest

from cgroups.errors import RefusedError
from koordlet.enforce.backends.cgroup import reclaim
from koordlet.model.writes import Result
from tests.support.rig import JOB, intercept_writes

LIMITS = [("job", "memory.max"), ("job/main", "memory.max")]


class SlowKernel:
    """Blocks every write that lowers a memory limit."""

    def __init__(self):
        self.released, self.error, self.futures = threading.Event(), None, set()

    def write(self, write, proceed):
        if write.file == "memory.max" and write.new != "max":
            self.released.wait(60)
            if self.error:
                raise RefusedError(write.path, write.new, self.error, "refused")
        proceed()

    def wait(self, futures, timeout):
        self.futures.update(futures)
        return wait(futures, timeout)

    def finish(self, error=None):
        self.error = error
        self.released.set()
        wait(self.futures)


@pytest.fixture
def kernel(monkeypatch):
    slow = SlowKernel()
    intercept_writes(monkeypatch, slow.write)
    monkeypatch.setattr(reclaim, "wait", slow.wait)
    yield slow
    slow.finish()


@pytest.fixture
def rig(make_rig, kernel):
    made = make_rig({"job": JOB}, gates=["BatchResource"])
    made.patient = False
    made.tick()
    return made


def test_ticks_and_other_writes_go_on_and_the_write_is_not_repeated(rig, kernel):
    rig["job", "quota"] = "max"

    assert [write.new for write in rig.tick(6)] == ["50000 100000"]
    assert [rig[limit] for limit in LIMITS] == ["max", "max"]

    kernel.finish()
    rig.tick(4)
    assert [rig[limit] for limit in LIMITS] == [2**31, 2**31]


@pytest.mark.parametrize(("error", "result"), [(None, Result.DONE), (errno.EBUSY, Result.REFUSED)])
def test_a_slow_write_is_reported_when_it_returns_and_as_it_went(rig, kernel, error, result):
    assert "memory.max" not in {write.file for write in (*rig.status.writes, *rig.tick(2))}

    kernel.finish(error)

    assert [(write.file, write.result) for write in rig.tick()[:2]] == [("memory.max", result)] * 2


@pytest.mark.parametrize("error", [None, errno.EBUSY], ids=["made", "refused"])
def test_a_crash_in_mid_write_loses_no_original(rig, kernel, error):
    kernel.finish(error)

    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_a_limit_that_is_no_longer_wanted_is_undone_once_its_write_returns(rig, kernel):
    rig.edit(pods={"job": None}).tick(2)
    kernel.finish()

    rig.tick(4)

    assert rig.changed() == {}


def test_a_late_refusal_is_reported(rig, kernel):
    rig.tick()
    kernel.finish(errno.EBUSY)

    rig.tick(4)

    assert "already uses more memory" in rig.warnings


def test_writes_that_each_return_in_time_use_up_the_ticks_patience(monkeypatch):
    patience_s = []

    def patient(futures, timeout):
        patience_s.append(timeout)
        return wait(futures)

    monkeypatch.setattr(reclaim, "wait", patient)
    monkeypatch.setattr(reclaim, "time", SimpleNamespace(monotonic=itertools.count(step=0.015).__next__))
    reclaimer = reclaim.Reclaimer(patient=False)
    for number in range(8):
        reclaimer.run(str(number), lambda: reclaim.Answer(""))
    reclaimer.close()

    assert patience_s == pytest.approx([0.02] * 6 + [0.01, 0])
