"""The real agent on the modelled node. Whatever it does is held against the promises at once."""

import contextlib
from pathlib import Path

from koordlet.agent import oneshot
from koordlet.agent.gates import Gates
from koordlet.agent.pipeline import Clock, Pipeline, open_journal
from koordlet.agent.wiring import Config
from koordlet.enforce.enforcer import Enforcer
from koordlet.enforce.writer import Writer
from koordlet.host.kernel import Host, Roots
from koordlet.model.cluster import ClusterState
from koordlet.model.snapshot import Intervals
from koordlet.telemetry.logs import StatusLog
from tests.faults.syscalls import Crash


class Agent:
    def __init__(self, promises, syscalls):
        self._promises, self._syscalls = promises, syscalls
        self._kernel, self._kubelet, self._settings = promises.kernel, promises.kubelet, promises.settings
        root = Path(self._kernel.root)
        self._roots = Roots(*(root / name for name in ("cgroup", "proc", "sys/fs", "sys", "kubelet")))
        self.state_dir = root / "state"
        self._copy, self._rehearsal_host = root / "copy", Host(self._roots)
        self._copy.mkdir()
        self.now_s = 1000.0
        self.pipeline = self._news = self._state = self._rehearsed = None
        self.notices, self.writes = (), ()
        self.raced = False
        self._loosens = False  # a running or crashed agent may have left bursts and raised quotas

    @property
    def may_block(self):
        return self._loosens or self.pipeline is not None

    def start(self, gates):
        self._promises.started(gates)
        self._news, self.notices = StatusLog(), ()
        with self._mortal():
            self.pipeline = self._open(dry_run=False)

    def kill(self):
        """A write that is under way returns before the process ends, and so before the lock is free."""
        syscalls = self._syscalls
        syscalls.dead = True
        if self.pipeline:
            with contextlib.suppress(Crash):
                self.pipeline.close()
        self.pipeline, syscalls.dead = None, False
        syscalls.unblock()
        syscalls.attempts.clear()

    def close(self):
        self.kill()
        self._rehearsal_host.tree.close_except(())

    def tick(self):
        """False if it crashed."""
        self._loosens, self._syscalls.found_full, self.raced = True, False, False
        with self._mortal():
            status = self.pipeline.tick(self._objects(), {})
            attempts, promises = self._judge(status.writes), self._promises
            promises.refusals_are_named(attempts, status.notices)
            promises.news_is_told_once(self._news.report(status, self.now_s), self.notices)
            self.notices, self.writes = status.notices, status.writes
            if not self.raced:
                promises.mistakes_are_named(status.notices)
                self._had_its_turn()
        return self.pipeline is not None

    def terminate(self):
        ticked = bool(self.pipeline.desired.outcomes)
        self.raced = False
        with self._mortal():
            attempts = self._judge(self.pipeline.withdraw())
            if ticked and not (self.raced or self._syscalls.blocked or any(each.refusal for each in attempts)):
                self._promises.services_are_let_go()
            self._loosens &= not ticked or self._settings.paused or self.raced or any(each.refusal for each in attempts)
            if not self._loosens:
                self._promises.nothing_loosens()
        self.kill()

    def plan(self):
        files = dict(self._kernel.now), self._stored()
        with contextlib.closing(self._open(dry_run=True)) as pipeline:
            writes = pipeline.tick(self._objects(), {}).writes
        assert files == (self._kernel.now, self._stored()), "promise 3: a dry run wrote"
        return writes

    def restore(self):
        """False if it crashed, or was refused."""
        with self._mortal():
            status, complete = oneshot.restore(Config(self._roots, self.state_dir))
            attempts, self._syscalls.attempts = self._syscalls.attempts, []
            self._promises.unreported = []
            self._promises.writes_are_reported(attempts, status.writes)
            self._promises.refusals_are_named(attempts, status.notices)
            if any((each.place, each.knob) in self._syscalls.refused for each in attempts):
                return False
            assert complete or self.raced, f"promise 2: restore fails: {status.notices}"
            if complete:
                self._promises.all_is_undone()
                self._loosens = False
            return complete
        return False

    def rehearse_restore(self):
        """What `kill -9` and `restore` would leave: it runs on a copy of the state folder, and the files roll back."""
        kernel, syscalls, path = self._kernel, self._syscalls, self.state_dir / "journal.jsonl"
        stored = path.read_bytes() if path.exists() else b""
        if (kernel.now, kernel.theirs, stored) == self._rehearsed:
            return
        self._rehearsed = dict(kernel.now), dict(kernel.theirs), stored
        syscalls.rehearsing, before, host = True, dict(kernel.now), self._rehearsal_host
        if stored:
            (self._copy / path.name).write_bytes(stored)
        with contextlib.closing(open_journal(host, self._copy, dry_run=False)) as journal:
            writer = Writer(journal, dry_run=False)
            enforcer = Enforcer(host.tunable_files, host.resctrl, writer, (), single_pass=True)
            enforcer.restore()
            enforcer.close()
        self._promises.all_is_undone()
        assert (list(journal), enforcer.notices) == ([], []), f"promise 2: restore fails: {enforcer.notices}"
        kernel.roll_back(before)
        syscalls.rehearsing = False
        syscalls.tally["rehearsed restores"] += 1

    def unblock(self):
        self._syscalls.unblock()
        self._promises.unreported += self._syscalls.attempts
        self._syscalls.attempts = []

    def _judge(self, writes):
        attempts, self._syscalls.attempts = self._syscalls.attempts, []
        self._syscalls.tally.update(f"writes of {each.knob}" for each in attempts if not each.refusal)
        self._syscalls.tally["refused writes"] += sum(bool(each.refusal) for each in attempts)
        if not self.raced:
            self._promises.off_writes_nothing(attempts)
            self._promises.no_write_becomes_a_request(attempts)
        if writes or not self._settings.paused:  # a slow write is reported when the pause ends
            self._promises.writes_are_reported(attempts, writes)
        return attempts

    def _had_its_turn(self):
        """It has seen every object, so from now on it has no excuse for what they told it."""
        syscalls, pods = self._syscalls, [pod for pod in self._kubelet.pods if pod.object]
        if syscalls.room_bytes is None:
            for layer in (self._settings.spec, *self._settings.keys.values(), *(pod.burst for pod in pods)):
                layer.was_stored()
        for pod in pods:
            if pod.running == pod.named and not any(place.startswith(pod.cgroup) for place, _ in syscalls.refused):
                pod.may_wait = False

    def _open(self, *, dry_run):
        clock, gates = Clock(lambda: self.now_s, lambda: 1.8e9 + self.now_s), Gates(self._promises.gates)
        return Pipeline(Host(self._roots), self.state_dir, gates, Intervals(), dry_run=dry_run, clock=clock)

    def _objects(self):
        """As from a watch: what has not changed is the same object."""
        settings, pods = self._settings, tuple(pod.object for pod in self._kubelet.pods if pod.object)
        parts = settings.node, settings.nodeslo, settings.config_map, *pods
        if self._state is None or list(map(id, parts)) != list(map(id, self._state[1])):
            self._state = ClusterState(settings.node, pods, settings.nodeslo, settings.config_map), parts
        return self._state[0]

    def _stored(self):
        return {path.name: path.read_bytes() for path in self.state_dir.iterdir() if path.is_file()}

    @contextlib.contextmanager
    def _mortal(self):
        try:
            yield
        except Crash:
            self._kubelet.unsure = True
            self.kill()
