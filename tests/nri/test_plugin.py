"""The real daemon against a stand-in runtime."""

import select
import signal
from contextlib import ExitStack, contextmanager

import pytest

from tests.conformance.node import NODE_NAME, Node
from tests.conformance.objects import id_of
from tests.conformance.play import LAYOUTS
from tests.nri import containers
from tests.nri.runtime import Runtime, adjustment, creation, decode, muxed, ttrpc, words
from tests.support.apiserver import wait_for
from tests.support.daemon import Daemon
from tests.support.rig import JOB, WEB

CASE = {"pods": {"job": JOB, "web": WEB}}
LIMITS = {"shares": 512, "quota": 50_000, "memory": 2**31}
MAIN = "job/main"


@contextmanager
def agent(tmp_path_factory, *flags, layout="v2-systemd", listening=True):
    """The job's container is yet to be created."""
    node = Node(tmp_path_factory.mktemp("n"), LAYOUTS[layout], CASE["pods"])  # a socket's path must be short
    containers.account_for_swap(node)
    containers.remove(node, MAIN)
    manifests = containers.write_unnamed(node, CASE, MAIN)
    with ExitStack() as stack:
        runtime = stack.enter_context(Runtime(node.root / "run")) if listening else None
        daemon = stack.enter_context(Daemon(node, NODE_NAME, f"--manifests={manifests}", *flags))
        wait_for(lambda: "msg=ready" in daemon.log, 60)
        yield node, runtime, daemon


def job(node):
    return node.dirs["job"], "main", id_of(MAIN)


def has_called(runtime):
    return bool(select.select([runtime.listener], [], [], 0)[0])


def await_ticks(daemon, count):
    ticks = "koordlet_tick_duration_seconds_count"
    before = daemon.metric(ticks)
    wait_for(lambda: daemon.metric(ticks) >= before + count, 60)


@pytest.fixture(scope="class")
def shared(tmp_path_factory):
    with agent(tmp_path_factory) as parts:
        yield parts


class TestTheProtocol:
    @pytest.fixture
    def connection(self, shared):
        self.node, self.runtime, self.daemon = shared
        accepted = self.runtime.accept()
        yield accepted
        accepted.close()

    @pytest.mark.parametrize(("runtime", "asked"), [("cri-o", {}), ("another", {}), ("v2", LIMITS)])
    def test_nothing_is_set_that_the_runtime_would_report_as_native(self, connection, runtime, asked):
        connection.registration()
        connection.answer_registration()
        connection.call("Configure", {2: runtime, 3: "1.33.0"})
        connection.call("Synchronize", {})

        assert connection.create(*job(self.node)) == asked

    @pytest.mark.parametrize("configure_first", [False, True])
    def test_the_handshake_in_either_order(self, connection, configure_first):
        assert connection.registration() == ("koordlet_nri", "00")
        if not configure_first:
            connection.answer_registration()
        assert decode(connection.call("Configure", {2: "containerd", 4: 5000, 5: 2000})) == {2: 8}  # event 4 alone
        if configure_first:
            connection.answer_registration()
        assert connection.call("Synchronize", {}) == b""

        assert connection.create(*job(self.node)) == LIMITS

    def test_a_synchronize_in_parts_is_echoed_and_updates_nothing(self, connection):
        connection.shake_hands()
        request = creation(*job(self.node), env=["x" * 10_000])
        part = {1: [request[1]] * 300, 2: [request[2]] * 300}

        answers = [decode(connection.call("Synchronize", part | {3: more})) for more in (1, 1, 0)]

        assert answers == [{2: 1}, {2: 1}, {}]

    @pytest.mark.parametrize(("env_bytes", "frame_bytes", "send_bytes"), [(0, 3, 1), (3_000_000, 4096, 50_001)])
    def test_frames_may_be_cut_anywhere(self, connection, env_bytes, frame_bytes, send_bytes):
        connection.shake_hands()
        requests = [
            connection.request("CreateContainer", creation(*job(self.node), env=["x" * env_bytes])) for _ in "ab"
        ]
        data = muxed(1, b"".join(requests), frame_bytes)

        for start in range(0, len(data), send_bytes):
            connection.socket.sendall(data[start : start + send_bytes])

        assert [adjustment(connection.response(request)[1]) for request in requests] == [LIMITS, LIMITS]

    def test_a_request_that_needs_no_adjustment_gets_an_empty_response(self, connection):
        connection.shake_hands()
        failed = {"name": "koordlet_runtime_hook_invoked_duration_milliseconds_count", "status": "failed"}
        before, (pod, _, container_id) = self.daemon.metric(**failed) or 0, job(self.node)

        assert connection.create("kubepods/podunknown", "main", container_id) == {}
        assert connection.create(pod, "debugger", container_id) == {}
        assert connection.call("CreateContainer", {}) == b""
        assert self.daemon.metric(**failed) == before + 3
        assert connection.create(pod, "main", "../../x") == {}
        assert connection.create(self.node.dirs["web"], "app", "new", shares=2048, quota=200_000, memory=2**31) == {}
        for method in ("StateChange", "UpdateContainer", "StopContainer", "UpdatePodSandbox", "Shutdown"):
            assert connection.call(method, {1: {1: "x"}}) == b""

    def test_a_malformed_create_request_is_logged_and_the_container_starts(self, connection):
        connection.shake_hands()

        assert connection.call("CreateContainer", b"\xff\xff\xff") == b""
        assert connection.create(*job(self.node), cpus="all of them") == {}

        assert self.daemon.log.count("a container starts without its limits") == 2
        assert connection.create(*job(self.node)) == LIMITS

    def test_an_unknown_method_is_unimplemented_so_that_the_runtime_falls_back(self, connection):
        request = connection.shake_hands().request("RunPodSandbox", {})
        connection.socket.sendall(muxed(1, request))

        assert connection.response(request) == (12, b"")

    @pytest.mark.parametrize(
        "garbage",
        [b"HTTP/1.1 200 OK\r\n", words(1, 2**31), muxed(1, words(2**23, 1) + b"\1\0"), muxed(1, ttrpc(1, 1, b"\xff"))],
        ids=["no mux", "a huge frame", "a huge message", "no protobuf"],
    )
    def test_garbage_ends_the_connection_and_another_follows(self, connection, garbage):
        connection.shake_hands().socket.sendall(garbage)

        assert connection.ended()
        assert select.select([self.runtime.listener], [], [], 60)[0]

    def test_it_holds_one_connection_and_says_so(self, connection):
        connection.shake_hands()
        await_ticks(self.daemon, 2)

        assert not has_called(self.runtime)
        assert self.daemon.metric("koordlet_nri_connected") == 1
        connection.close()
        wait_for(lambda: self.daemon.metric("koordlet_nri_connected") == 0)


def test_it_loads_no_rich_nor_protobuf_until_a_runtime_appears_and_follows_its_restart(tmp_path_factory, monkeypatch):
    def loaded():
        return {line.rpartition("| ")[2].strip() for line in daemon.log.splitlines()} & {"google.protobuf", "rich"}

    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    with agent(tmp_path_factory, listening=False) as (node, _, daemon):
        assert loaded() == set()
        assert "NriUnavailable" not in daemon.log

        for _ in range(2):
            with Runtime(node.root / "run") as runtime:
                assert runtime.accept().shake_hands().create(*job(node)) == LIMITS
        assert loaded() == {"google.protobuf"}


def test_a_repeated_refusal_is_reported_and_sigterm_disconnects(tmp_path_factory):
    flags = "--runtime-hooks-nri-plugin-name=mine", "--runtime-hooks-nri-plugin-index=42"
    with agent(tmp_path_factory, *flags) as (_, runtime, daemon):
        for _ in range(3):
            connection = runtime.accept()
            assert connection.registration() == ("mine", "42")
            connection.answer_registration("invalid plugin name")
            assert connection.ended()
        connection = runtime.accept()
        wait_for(lambda: "the runtime refuses the plugin: invalid plugin name" in daemon.log)
        connection.shake_hands()

        assert daemon.stop() == 0
        assert connection.ended()


@pytest.mark.parametrize("flag", ["--dry-run", "--enable-nri-runtime-hook=false"])
def test_it_does_not_connect(tmp_path_factory, flag):
    with agent(tmp_path_factory, flag) as (_, runtime, daemon):
        await_ticks(daemon, 1)

        assert not has_called(runtime)


def test_a_journal_that_cannot_be_written_adjusts_nothing(tmp_path_factory):
    with agent(tmp_path_factory) as (node, runtime, _):
        connection = runtime.accept().shake_hands()
        draft = node.root / "state/nri/journal.tmp"
        draft.parent.mkdir()
        draft.symlink_to("/dev/full")
        assert connection.create(*job(node)) == {}
        assert connection.create(*job(node)) == LIMITS  # the failure has removed the draft


def test_restore_undoes_what_was_set_though_the_agent_died_before_the_cgroup_was_made(tmp_path_factory):
    with agent(tmp_path_factory, layout="v1-cgroupfs") as (node, runtime, daemon):
        asked = runtime.accept().shake_hands().create(*job(node))
        wait_for(lambda: "NRI:" in daemon.log)
        daemon.stop(signal.SIGKILL)
        containers.start(node, MAIN, **asked)
        assert (asked, node.read()[MAIN, "quota"]) == (LIMITS, "50000")

        assert daemon.run("restore").returncode == 0

        files = node.read()
        assert [files[MAIN, knob] for knob in ("quota", "memory.max", "shares")] == ["max", "max", "2"]
        assert containers.swap(node, MAIN) == "-1"
