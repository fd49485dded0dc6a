"""Properties of what only a running agent reads: its settings, the kernel's files, and its own state.

Whatever these hold, a tick ends and no policy fails. Each function sets a node up, and yields the check of one input.
"""

import gzip
import json
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from koordlet.agent.checkpoints import LATEST, Checkpoints
from koordlet.api import names
from koordlet.api.documents import parse_json
from koordlet.model.forecast import PredictionConfig
from koordlet.prediction.predictor import Use, train
from koordlet.telemetry.audit import AuditConfig, AuditLog
from tests.fuzz import samples
from tests.fuzz.busy_node import PODS, BusyNode
from tests.fuzz.scalars import text_of
from tests.fuzz.streams import MAX_MESSAGE_CHARS

_FIXTURES = Path(__file__).parents[1]
_PLACED = {"annotations": {name: samples.POD_ANNOTATIONS[name] for name in (names.RESOURCE_STATUS, names.CPU_BURST)}}
_PODS = PODS | {"web": PODS["web"] | _PLACED}


@contextmanager
def settings(folder):
    def check(place, data):
        node, text = sound.node, text_of(data)
        if place == "NodeSLO":
            rig.state = replace(sound, nodeslo=replace(sound.nodeslo, spec=parse_json(text)))
        elif place in samples.CONFIG:
            config_map = replace(sound.config_map, data=samples.CONFIG | {place: text})
            rig.state = replace(sound, config_map=config_map, nodeslo=None)
        else:
            metadata = replace(node.metadata, labels={"pool": "a", place: text}, annotations={place: text})
            rig.state = replace(sound, node=replace(node, metadata=metadata))
        for seconds in (1, 30):
            too_long = [notice for notice in rig.step(seconds).notices if len(notice.message) > MAX_MESSAGE_CHARS]
            assert not too_long, too_long

    with closing(BusyNode(folder / "node", node={"labels": samples.NODE_LABELS}).start()) as rig:
        sound = rig.state
        layers = {"NodeSLO": samples.NODESLO} | samples.CONFIG | samples.NODE_ANNOTATIONS | samples.NODE_LABELS
        yield check, {place: text.encode() for place, text in samples.as_texts(layers).items()}


@contextmanager
def kernel_files(folder, layout):
    """The files of one pod, one tier, one CPU and one resctrl group, and the rest of /proc, /sys and the kubelet's."""

    def check(place, data):
        path = rig.node.root / place
        path.write_bytes(data)
        try:
            for seconds in (60, 1):
                rig.step(seconds)
        finally:
            path.write_bytes(seeds[place])

    with closing(BusyNode(folder / "node", _PODS, layout=layout).start()) as rig:
        root, chosen = rig.node.root, [rig.node.dirs[target] for target in ("@besteffort", "web", "web/main")]
        paths = [path for cgroup in chosen for mount in ("", "*/") for path in root.glob(f"cgroup/{mount}{cgroup}/*")]
        others = (path for top in ("proc", "sys", "kubelet") for path in root.glob(f"{top}/**/*"))
        paths += [path for path in others if not path.match("cpu[1-9]*/*/*") and not path.match("cache/*/*")]
        seeds = {str(path.relative_to(root)): path.read_bytes() for path in sorted(paths) if path.is_file()}
        yield check, seeds


@contextmanager
def state_files(folder):
    """An agent starts from them, runs, and `restore` ends."""

    def check(place, data):
        rig.kill()
        shutil.rmtree(rig.state_dir)
        (rig.state_dir / "nri").mkdir(parents=True)
        (rig.state_dir / place).write_bytes(data)
        for path, content in enforced.items():
            path.write_bytes(content)
        rig.start().step()
        rig.restore()

    with closing(BusyNode(folder / "node", _PODS).start()) as rig:
        written = {Path(write.path) for _ in range(3) for write in rig.step().writes}
        enforced = {path: path.read_bytes() for path in written if path.is_file()}
        seeds = {name: (rig.state_dir / name).read_bytes() for name in ("journal.jsonl", "layers.json")}
        header, *entries = seeds["journal.jsonl"].splitlines(keepends=True)
        one_for_each_knob = {json.loads(line)["knob"]: line for line in entries}
        seeds["journal.jsonl"] = seeds["nri/journal.jsonl"] = header + b"".join(one_for_each_knob.values())
        yield check, seeds


@contextmanager
def checkpoints(folder):
    """What is loaded can be trained, asked and stored again."""

    def check(place, data):
        for path in folder.iterdir():
            path.unlink()
        (folder / place).write_bytes(gzip.compress(data, 1) if place == LATEST else data)
        config = PredictionConfig()
        models = Checkpoints(folder, writable=False).load(config)
        train(models, dict.fromkeys(models, Use(1000, 2**30)), 1.8e9, config)
        for model in models.values():
            assert model.percentile("cpu") >= 0
            assert (model.daily_peak("memory", 1.8e9) or 0) >= 0

    files = {LATEST: "checkpoint-format-1.json", "upstream": "checkpoint-koordinator.json"}
    yield check, {place: next(_FIXTURES.glob(f"*/{name}")).read_bytes() for place, name in files.items()}


@contextmanager
def audit_log(folder):
    """Pages hold only whole lines of JSON, and paging finds each once."""

    def check(place, data):
        (folder / place).write_bytes(data)
        log = AuditLog(AuditConfig(folder))
        every, _ = log.page(10_000, "")
        first, token = log.page(2, "")
        assert first + (log.page(10_000, token)[0] if token else []) == every
        assert all("createdAt" in json.loads(line, parse_int=str) for line in every)

    yield check, {"audit.log": (_FIXTURES / "telemetry/audit-format-1.log").read_bytes()}
