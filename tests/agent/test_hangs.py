"""Opening a FIFO hangs for real. A read through a kept descriptor is made to hang inside the process."""

import json
import os
from contextlib import suppress

import psutil
import pytest

from cgroups.errors import UnreadableError
from cgroups.files import OpenFiles
from koordlet.agent.hangs import HangWatch
from koordlet.host.kernel import HostError
from tests.agent.process_kit import PODS, daemon, file_of, see_a_repair, wait_until
from tests.support.apiserver import wait_for
from tests.support.faulty_agent import Faults
from tests.support.rig import BURST


def make_fifo(path):
    path.unlink()
    os.mkfifo(path)
    return path


def test_a_read_that_hangs_is_named_spoils_no_other_pod_and_is_tried_again_once_it_returns(node):
    agent, stuck = daemon(node), file_of(node, "web/app", "burst")
    faults = Faults(agent, node.root, {"koordlet.agent.hangs._SET_ASIDE_S": 0})
    with agent:
        wait_until(node, "web/app", "burst", "200000")
        faults.set(hung=[str(stuck)])
        wait_for(lambda: f"reading {stuck} hangs" in agent.log, 60)
        see_a_repair(node)
        status, text = agent.get("/healthz")
        assert (status, text.splitlines()[0], f"reading {stuck} hangs" in text) == (200, "ok", True)
        threads = psutil.Process(agent.process.pid).num_threads()

        node.write("web/app", "burst", 0)
        faults.set(hung=[])

        wait_until(node, "web/app", "burst", "200000")
        assert agent.get("/healthz") == (200, "ok\n")
        wait_for(lambda: psutil.Process(agent.process.pid).num_threads() < threads)
        assert agent.stop() == 0
    assert node.read()["web/app", "burst"] == "0"


def test_sigterm_during_a_hang_withdraws_the_other_bursts(node):
    agent = daemon(node)
    faults = Faults(agent, node.root)
    with agent:
        wait_until(node, "web/app", "burst", "200000")
        faults.set(hung=[stuck := str(file_of(node, "job", "quota"))])

        assert agent.stop() == 0

    assert (node.read()["web", "burst"], node.read()["web/app", "burst"]) == ("0", "0")
    assert f"reading {stuck} hangs" in agent.log


def test_a_restarted_agent_a_single_pass_and_restore_all_get_past_the_same_file(make_rig):
    rig = make_rig(PODS, nodeslo=BURST)
    rig.tick()
    rig.kill()
    node, stuck = rig.node, make_fifo(file_of(rig.node, "web/app", "burst"))
    with daemon(node) as agent:
        see_a_repair(node)

    once, restored = agent.run("--once", "-o", "json"), agent.run("restore", "-o", "json")

    assert (once.returncode, restored.returncode) == (0, 1)
    for done in (once, restored):
        assert any(f"reading {stuck} hangs" in warning for warning in json.loads(done.stdout)["warnings"])
    stuck.unlink()
    node.write("web/app", "burst", 200_000)
    assert rig.changed() == {("web/app", "burst"): "200000"}
    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_a_command_gives_up_when_too_many_files_hang(tmp_path, monkeypatch):
    monkeypatch.setattr("koordlet.agent.hangs.CHECK_EVERY_S", 0.02)
    monkeypatch.setattr("koordlet.agent.hangs.MAX_HUNG", 2)
    files, paths = OpenFiles(8), [str(tmp_path / name) for name in "abcd"]

    def read_all():
        for path in paths:
            with suppress(UnreadableError):
                files.read(path)

    for path in paths:
        os.mkfifo(path)
    with pytest.raises(HostError, match="/a hangs, and so do 2 more files"):
        HangWatch(files).run(read_all)

    assert files.set_aside == set(paths[:3])
    for path in paths:
        os.close(os.open(path, os.O_RDWR))  # which lets its thread go


def test_a_stall_that_cannot_be_got_past_is_named_and_sigterm_still_ends_the_process(node):
    agent, stuck = daemon(node), file_of(node, "job", "quota")
    short = {"_STALLED_S": 2, "_STOP_S": 1}
    faults = Faults(
        agent,
        node.root,
        {f"koordlet.agent.daemon.{name}": value for name, value in short.items()}
        | {"koordlet.agent.hangs._CHECKS_UNTIL_HUNG": 10**6},
    )
    with agent:
        wait_until(node, "job", "quota", "50000")
        faults.set(hung=[str(stuck)])

        wait_for(lambda: str(stuck) in agent.get("/healthz")[1], 60)
        assert agent.get("/healthz")[0] == 503
        assert agent.stop() == 0

    assert f'msg="stuck, so bursts and raised quotas may stay until the next start" in={stuck}' in agent.log
