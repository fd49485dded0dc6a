"""Shows that the walk's checks can fail: it plants one fault at a time in a copy of the code.

python -m tests.faults.planted
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CGROUP = "enforce/backends/cgroup"
# The fault, its file below koordlet/, the text that is replaced, and what replaces it.
FAULTS = (
    ("the Node's pause is ignored", "enforce/enforcer.py", "paused = snapshot.settings.paused", "paused = False"),
    ("a pod's pause is ignored", f"{CGROUP}/planner.py", "not (pod and pod.annotations.paused)", "True"),
    (
        "what is off is not undone",
        "enforce/retention.py",
        "if not pod_cgroup or named or (pod and loosens)",
        "if False",
    ),
    ("the journal comes after the write", "enforce/writer.py", "() if self.dry_run else entries", "()"),
    ("a torn record counts as damage", "enforce/journal_format.py", '.split(b"\\n")[:-1]', ".splitlines()"),
    ("a cgroup's inode is ignored", f"{CGROUP}/originals.py", " or entry.inode != inode:", ":"),
    (
        "a foreign write moves no original",
        f"{CGROUP}/originals.py",
        "current, current, inode, basis, entry, o",
        "current, original, inode, basis, entry, o",
    ),
    (
        "a copy of our CPUs is an original",
        f"{CGROUP}/originals.py",
        "if knob is CPUS and not self._tree.v2:",
        "if False:",
    ),
    ("the order of writes is reversed", "../cgroups/order.py", "for _, move in steps:", "for _, move in steps[::-1]:"),
    ("an undo has no reason", "enforce/retention.py", 'f"no longer asked for: {RESTORE}"', '""'),
    (
        "a slow write is not reported",
        f"{CGROUP}/executor.py",
        "= reclaimer.late_answers()",
        "= reclaimer.late_answers()[:0]",
    ),
    (
        "a plan leaves a write out",
        f"{CGROUP}/executor.py",
        "write for move in moves if",
        "write for move in moves[1:] if",
    ),
    (
        "a tier is made idle",
        "features/pressure_guard/cpu_guard.py",
        "Target(pod.cgroup, CPU_IDLE",
        "Target(pod.tier, CPU_IDLE",
    ),
    (
        "a burst ignores a downsize",
        "features/cpu_burst/cpu_burst.py",
        "if limit_milli := pod.limit(container.resources",
        "if limit_milli := pod.limit(container.actuated",
    ),
    ("SIGTERM leaves bursts", f"{CGROUP}/scopes.py", " or (t.loosens and mode.stopping)", ""),
    ("a pod's weight is read back", "features/batch_resource.py", "read_back(snapshot) or ", ""),
    ("an idle pod is read back", "features/pressure_guard/cpu_guard.py", "not pod_rank.read_back(snapshot) and ", ""),
    ("a pod outweighs a service", "features/batch_resource.py", " or service_in_tier(snapshot)", ""),
    ("a refusal is not named", f"{CGROUP}/scopes.py", "failed.plan.notices.append(answer.notice)", "pass"),
    ("a notice's figures move", "enforce/writer.py", "retried: {cause}", "retried at {__import__('time').time_ns()}"),
    ("drift is not repaired", f"{CGROUP}/scopes.py", "if not plan.seen:", "if True:"),
)


def main():
    root, missed = Path(__file__).parents[2], 0
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("koordlet", "cgroups", "tests"):
            shutil.copytree(root / folder, Path(copy, folder))
        for fault, name, old, new in FAULTS if len(sys.argv) == 1 else (FAULTS[int(each)] for each in sys.argv[1:]):
            path = Path(copy, "koordlet", name)
            sound = path.read_text()
            assert old in sound, f"{name} no longer has {old!r}"
            path.write_text(sound.replace(old, new, 1))
            command = [sys.executable, "-B", "-m", "tests.faults.walk", "--steps=20000"]
            output = subprocess.run(command, cwd=copy, capture_output=True, text=True).stdout
            path.write_text(sound)
            caught = re.search(r"(?sm)AssertionError: (promise \d.{0,50}).*?([\d,]+) steps$", output)
            missed += not caught
            print(f"{fault:36}", f"at step {caught[2]:>5} by {caught[1]!r}" if caught else "MISSED", flush=True)
    return missed > 0


if __name__ == "__main__":
    sys.exit(main())
