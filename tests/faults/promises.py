"""The promises, judged from the model and the documentation, and never from the agent's plans or journal."""

import errno
import math
import re
from fractions import Fraction

from koordlet.model.writes import Result
from tests.faults.kernel import CPUS, MAX, parse
from tests.faults.kubelet import BATCH_CPU, BATCH_MEMORY, BURST, OOM_SCORE, PINNED
from tests.faults.settings import BROKEN, PARTS, RATIO, RESERVATION, over
from tests.support.read_back import reads_back, request_milli

# What these write rests on their own past, which a dry run in another process does not have.
_REMEMBERING = {"quota burst", "suppression", "guard"}
_PROTECTIVE = {"suppression", "guard", "batch"}
_BURSTS, _RAISES = {"cpuBurstOnly", "auto"}, {"cfsQuotaBurstOnly", "auto"}


class Promises:
    def __init__(self, kernel, kubelet, settings):
        self.kernel, self.kubelet, self.settings = kernel, kubelet, settings
        self.gates = frozenset()
        self.unreported = []  # writes that blocked, and have returned since the last tick
        self._told = {}

    def started(self, gates):
        self.gates, self.unreported, self._told = gates, [], {}

    def askers(self, place, knob):
        """The features that may be on, and that by their documentation write this file."""
        pod, tiers, settings = self.kubelet.pod_at(place), self.kubelet.tiers, self.settings
        batch, service = bool(pod and pod.batch), bool(pod and not pod.batch)
        tier = place == tiers["besteffort"]
        in_tier, inner = bool(pod and pod.tier == "besteffort"), bool(pod and place != pod.cgroup)
        capped = tier or (in_tier and not self.kernel.v2)
        bursts = {each.get("policy") for each in self._bursts(pod)} if service and pod.label != "LSR" else set()
        suppressing = any(each.get("enable") for each in settings.possible("resourceUsedThresholdWithBE"))
        cutting = True in settings.guard()
        guarding = cutting or (settings.lending and None in settings.guard())
        classes = [each for qos in settings.possible("resourceQOSStrategy") for each in qos.values()]
        pooled = RESERVATION in settings.annotations or any(PINNED in each.annotations for each in self.kubelet.pods)
        memory_qos = ("CgroupReconcile", "memory QoS", any(each["memoryQOS"]["enable"] for each in classes))
        resctrl = ("RdtResctrl", "resctrl", any(each["resctrlQOS"]["enable"] for each in classes))
        memory_guard = ("PressureGuard", "guard", guarding and ((batch and not inner) or place == tiers["root"]))
        rows = {
            "cpu.max": [
                ("BatchResource", "batch", batch),
                ("CPUBurst", "quota burst", bursts & _RAISES),
                ("CPUNormalization", "normalization", service and RATIO in settings.annotations),
                ("CPUSetAllocator", "CPU sets", pod and PINNED in pod.annotations),
                ("BECPUSuppress", "suppression", suppressing and (capped or (batch and inner and in_tier))),
                ("PressureGuard", "guard", cutting and (capped or (batch and inner))),
            ],
            "cpu.max.burst": [("CPUBurst", "burst", bursts & _BURSTS)],
            "cpu.weight": [
                ("BatchResource", "batch", batch),
                ("PressureGuard", "guard", guarding and batch and (in_tier or not inner)),
            ],
            "cpu.idle": [("PressureGuard", "guard", guarding and batch and in_tier)],
            "cpuset.cpus": [
                ("BECPUSuppress", "suppression", suppressing and (tier or in_tier)),
                ("CPUSetAllocator", "CPU sets", pooled and inner and (batch or not in_tier)),
            ],
            "memory.max": [("BatchResource", "batch", batch), memory_guard],
            "memory.high": [memory_qos, memory_guard],
            "memory.soft_limit": [("PressureGuard", "guard", guarding and batch and not inner)],
            **{name: [memory_qos] for name in ("memory.min", "memory.low", "memory.oom.group")},
            **{name: [resctrl] for name in ("folder", "schemata", "group")},
            "oom_score_adj": [("OOMScoreAdj", "OOM score", pod and OOM_SCORE in pod.annotations)],
            "watermark_scale_factor": [("SystemConfig", "sysctl", any(settings.possible("systemStrategy")))],
        }
        return {feature for gate, feature, asked in rows[knob] if asked and gate in self.gates}

    def off_writes_nothing(self, attempts):
        """1. But to undo."""
        for each in attempts:
            askers, pod = self.askers(each.place, each.knob), self.kubelet.pod_at(each.place)
            if self.settings.paused:
                first = "batch" in askers and not (each.undoes and not self.kernel.doubts.get((each.place, each.knob)))
                on_kubepods = each.place == self.kubelet.tiers["root"] and each.knob in ("memory.high", "memory.max")
                lifted = each.undoes and on_kubepods  # nobody would make room under the guard's limit
                resizing = pod and pod.spec != pod.reported
                yields = resizing and each.knob in ("cpu.max", "cpu.max.burst") and each.undoes and each.new < each.old
                assert first or lifted or yields, f"promise 1: the Node is paused, yet {each}"
            assert askers or each.undoes, f"promise 1: nothing asks for {each}"
            if (
                pod
                and pod.paused
                and pod.object
                and not (each.undoes or self.kernel.doubts.get((each.place, each.knob)))
            ):
                assert askers & _PROTECTIVE, f"promise 1: {pod.name} is paused, yet {each}"

    def off_is_undone(self, excused):
        """1. After 5 quiet seconds."""
        for place, knob in self.kernel.changed():
            if self._steady(place) and not excused(place):
                assert self.askers(place, knob), f"promise 1: nothing asks for {self._shown(place, knob)}"

    def no_write_becomes_a_request(self, attempts):
        """Not for a moment, once the Node says that its kubelet reads weights back."""
        for each in attempts if reads_back(self.settings.kubelet_version) else ():
            pod = self.kubelet.pod_at(each.place)
            if pod and each.place == pod.cgroup and each.knob in ("cpu.idle", "cpu.weight"):
                least = 0 if each.knob == "cpu.idle" else 1 if self.kernel.v2 else 2
                theirs = {self.kernel.theirs[each.place][each.knob], *self.kernel.doubts[each.place, each.knob]}
                assert each.new in {least, *theirs}, f"promise 6: the kubelet would read back {each}"

    def services_keep_their_room(self, excused):
        """After 5 quiet seconds. The kernel is taken for one before 6.12, which is the worse."""
        kernel = self.kernel
        pods = [pod for pod in self.kubelet.pods if pod.object and pod.cgroup in kernel.now]
        proxied = any(pod.kind == "proxy" for pod in pods)
        for pod in pods:
            now, theirs = kernel.now[pod.cgroup], kernel.theirs[pod.cgroup]
            if pod.job or excused(pod.cgroup) or (kernel.is_original(pod.cgroup, "cpu.weight") and not now["cpu.idle"]):
                continue
            shown = self._shown(pod.cgroup, "cpu.weight")
            if reads_back(self.settings.kubelet_version):
                ours, native = (request_milli(s["cpu.weight"], s["cpu.idle"], v2=kernel.v2) for s in (now, theirs))
                assert ours <= native, f"promise 6: {shown} comes back as a request of {ours}m"
            assert not proxied or now["cpu.weight"] <= theirs["cpu.weight"], f"promise 6: {shown} beside a service"

    def all_is_undone(self):
        """2."""
        left = [self._shown(*file) for file in self.kernel.changed()]
        assert not left, f"promise 2: restore leaves {left}"

    def writes_are_reported(self, attempts, writes):
        """3. With what the file held, a policy and a reason; and nothing is reported that was not written."""
        made = [each for each in (*self.unreported, *attempts) if not each.refusal]
        done, self.unreported = [write for write in writes if write.result is Result.DONE], []
        paths, reported = {each.path for each in made}, {write.path for write in done}
        assert paths <= reported, f"promise 3: written but not reported: {paths - reported}"
        assert reported <= paths, f"promise 3: reported but not written: {reported - paths}"
        for write in done:
            assert write.policy, f"promise 3: no policy in {write}"
            assert write.reason, f"promise 3: no reason in {write}"
            if knob := self.kernel.files.get(write.path, ("", ""))[1]:
                old, new = parse(knob, write.old), parse(knob, write.new)
                matches = (e.path == write.path and e.new == new and (e.late or e.old == old) for e in made)
                assert any(matches), f"promise 3: {write} was really {[e for e in made if e.path == write.path]}"
        for each in made:
            assert each.late or each.old != each.new, f"promise 3: there is no cause for {each}"

    def plan_came_true(self, planned, writes):
        """3. An agent's first pass makes the writes of a dry run just before it."""
        every_cpu = f"0-{CPUS - 1}"  # written where the kernel does not empty a set
        plan, made = (
            sorted((w.path, w.new or every_cpu, w.reason) for w in each if w.old != (w.new or every_cpu))
            for each in (planned, writes)
        )
        assert plan == made, (
            f"promise 3: planned but not made {set(plan) - set(made)}, unplanned {set(made) - set(plan)}"
        )

    def plan_is_fulfilled(self, planned, before, excused):
        """3. A running agent brings the files to where a dry run said, 5 seconds earlier."""
        wanted = {self.kernel.files[write.path]: write.new for write in planned if write.path in self.kernel.files}
        for (place, knob), path in self.kernel.paths.items():
            value = self.kernel.now[place][knob]
            if place in before and value != (
                parse(knob, wanted[place, knob]) if (place, knob) in wanted else before[place][knob]
            ):
                quotas = self.askers(place, "cpu.max") if knob == "cpu.max.burst" else set()
                remembered = (self.askers(place, knob) | quotas) & _REMEMBERING
                unemptied = knob == "cpuset.cpus" and (place, knob) in wanted and self.kernel.is_original(place, knob)
                assert remembered or unemptied or excused(place) or not self._steady(place), (
                    f"promise 3: {path} went from {before[place][knob]} to {value}, not {wanted.get((place, knob))}"
                )

    def kubelet_was_refused(self, pod, cgroup, knob, value, *, resizing):
        """4. It is called for a write that would have gone through without the agent."""
        kernel, cgroups = self.kernel, self.kernel.below(pod.cgroup) if resizing and knob == "cpu.max" else []
        loosened = any(
            kernel.now[c][name] > kernel.theirs[c][name] for c in cgroups for name in (knob, "cpu.max.burst")
        )
        # The kubelet wrote the very value that the agent held, and the agent has put an earlier size back.
        unseen = any(kernel.now[c][knob] != kernel.theirs[c][knob] and kernel.is_original(c, knob) for c in cgroups)
        excepted = unseen or (loosened and pod.may_wait)
        assert excepted, f"promise 4: the kubelet cannot write {value} to {self._shown(cgroup, knob)}"

    def nothing_loosens(self):
        """4. After SIGTERM. A pinned pod's lifted quota is in nobody's way, and stays."""
        for place, knob in self.kernel.changed():
            if knob in ("cpu.max", "cpu.max.burst"):
                raised = self.kernel.theirs[place][knob] < self.kernel.now[place][knob] < MAX
                assert not raised, f"promise 4: SIGTERM leaves {self._shown(place, knob)}"

    def services_are_let_go(self):
        """4. After SIGTERM, nobody is there to lift a limit on all pods."""
        root = self.kubelet.tiers["root"]
        for knob in self.kernel.now[root].keys() & {"memory.high", "memory.max"}:
            assert self.kernel.is_original(root, knob), f"promise 4: SIGTERM leaves {self._shown(root, knob)}"

    def refusals_are_named(self, attempts, notices):
        """5."""
        for each in attempts:
            emptying = each.refusal == errno.ENOSPC  # every CPU is written instead
            if each.refusal and not emptying and each.place in self.kernel.now:
                name = each.path.rpartition("/")[2]
                named = any(notice.reason == "WriteRefused" and name in notice.message for notice in notices)
                assert named, f"promise 5: no notice of {each} in {notices}"

    def mistakes_are_named(self, notices):
        """5."""
        settings, text = self.settings, "\n".join(map(str, notices))
        words = [PARTS[part][0] for part, layer in settings.keys.items() if layer.value == BROKEN]
        words += ["cpuBurstPercent"] * (settings.spec.value == BROKEN) + ["/pause"] * settings.paused
        words += [BURST for pod in self.kubelet.pods if pod.object and pod.burst.value == BROKEN]
        if all(each.get("policy", "none") != "none" for each in settings.possible("cpuBurstStrategy")):
            words += ["gate CPUBurst"] * ("CPUBurst" not in self.gates)
        for word in words:
            assert word in text, f"promise 5: no notice names {word}: {text}"

    def news_is_told_once(self, news, standing):
        """5. Not while it stands, and not again with other figures."""
        for notice in news:
            cause = notice.reason, notice.subject, re.sub(r"(?<![\w-])\d+(?![\w-])", "", notice.message)
            assert notice not in standing, f"promise 5: {notice} is logged again"
            assert self._told.setdefault(cause, notice) == notice, f"promise 5: {notice} after {self._told[cause]}"

    def settings_are_in_force(self, notices, excused):
        """5. After 5 quiet seconds, a file holds what the documented arithmetic gives, or a notice says why not."""
        for pod in self.kubelet.pods:
            for name, container_id in pod.running.items() if self._steady(pod.cgroup) else ():
                cgroup = self.kubelet.container_cgroup(pod, container_id)
                for knob, value in () if excused(cgroup) else self._expected(pod, cgroup, pod.spec[name]):
                    if knob not in self.kernel.now[cgroup]:
                        assert any(knob in notice.message for notice in notices), f"promise 5: {knob} is not named"
                    elif not self.kernel.doubts.get((cgroup, "cpu.max" if knob.startswith("cpu") else knob)):
                        assert self.kernel.now[cgroup][knob] == value, (
                            f"promise 5: {self._shown(cgroup, knob)}, not {value}"
                        )

    def _expected(self, pod, cgroup, limits):
        theirs, now, period_us = self.kernel.theirs[cgroup], self.kernel.now[cgroup], self.kernel.period_us
        ratio = Fraction(self.settings.annotations.get(RATIO, 1))
        if self.askers(cgroup, "memory.max"):
            yield "memory.max", min(limits[BATCH_MEMORY], theirs["memory.max"])
        if self.askers(cgroup, "cpu.max") == {"batch"}:
            yield "cpu.max", min(int(limits[BATCH_CPU] / ratio * period_us / 1000), theirs["cpu.max"])
        if self.askers(cgroup, "cpu.max") == {"normalization"} and pod.label == "LS":
            yield "cpu.max", min(math.ceil(limits["cpu"] / ratio * period_us / 1000), theirs["cpu.max"])
        bursts = self._bursts(pod)
        if len(bursts) == 1 and self.askers(cgroup, "cpu.max.burst") and theirs["cpu.max"] != MAX and "cpu" in limits:
            asked_us = limits["cpu"] * period_us // 1000 * min(bursts[0]["cpuBurstPercent"], 100) // 100
            yield "cpu.max.burst", min(asked_us, theirs["cpu.max"], now["cpu.max"])
        [qos, *others] = self.settings.possible("resourceQOSStrategy")
        memory = qos["lsClass"]["memoryQOS"] if qos and not others and pod.label == "LS" else {}
        if memory.get("enable") and memory["minLimitPercent"] and "CgroupReconcile" in self.gates:
            yield "memory.min", pod.requests(limits)["memory"] * memory["minLimitPercent"] // 100

    def _bursts(self, pod):
        return over(pod.burst.possible, self.settings.possible("cpuBurstStrategy"))

    def _steady(self, place):
        pod = self.kubelet.pod_at(place)
        return not (pod and (pod.job or pod.paused))

    def _shown(self, place, knob):
        theirs = self.kernel.theirs.get(place, {}).get(knob)
        return f"{place} {knob} = {self.kernel.now[place][knob]} (the original is {theirs})"
