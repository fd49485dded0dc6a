"""The objects of one node, from a folder of manifests."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct, structs

from koordlet.api.installation import STANDARD, Installation
from koordlet.api.names import CONFIG_MAP, NAMESPACE
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Wire, keep_if_same
from koordlet.cluster.source import Source, state_of
from koordlet.kube.errors import ClusterError
from koordlet.manifests.folder import Folder
from koordlet.manifests.manifest_file import MAX_PROBLEMS, Contents, Found, Key
from koordlet.manifests.parsing import shown

POLL_S = 2  # for what inotify cannot see, such as the target of a symlink
DELETION_DELAY_S = 1  # an editor may delete a file just before it puts the new one there
_UNREAD = "unread file"  # the kind of the placeholder for whatever a file that was never readable may hold

log = logging.getLogger(__name__)


class _Entry(Struct, frozen=True):
    file: str
    good: Wire | None  # the last version that could be read
    missing_since_s: float | None = None


class ManifestSource(Source):
    def __init__(self, folder: Path, node_name: str, installation: Installation = STANDARD) -> None:
        super().__init__(installation)
        self._path = folder
        self._folder = Folder(folder)
        self._named = bool(node_name)
        self._node_name = node_name
        self._files: Mapping[str, Contents] | None = None
        self._entries: dict[Key, _Entry] = {}
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def load(self) -> None:
        self._refresh()
        if (inputs := self.inputs()).state is None:
            raise ClusterError("\n".join(map(str, inputs.notices)))

    def follow(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._folder.start_watching()
        self._thread = threading.Thread(target=self._run, name="manifests", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._on_change = None
        self._closed.set()
        self._folder.wake()
        if self._thread:
            self._thread.join(timeout=1)
            if not self._thread.is_alive():  # else it is parsing, and still needs its descriptors
                self._folder.stop_watching()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._refresh()
                self._folder.wait(DELETION_DELAY_S / 4 if self._deleting() else POLL_S)
            except Exception as error:
                log.exception("failed to read %s", self._path)
                self._unreadable(f"unexpected {type(error).__name__}; see the log")
                self._closed.wait(POLL_S)

    def _deleting(self) -> bool:
        return self._files is not None and any(each.missing_since_s for each in self._entries.values())

    def _unreadable(self, why: str) -> None:
        self._files = None
        message = f"cannot read the folder {self._path}: {why}"
        remedy = "--manifests takes a folder of YAML or JSON files."
        self._set_inputs(self.inputs().state, [Notice(Reason.INVALID_MANIFEST, message, remedy=remedy)])

    def _refresh(self) -> None:
        try:
            files = self._folder.read()
        except OSError as error:
            self._unreadable(str(error.strerror))
            return
        old, self._files = self._files, files
        if old and old.keys() == files.keys() and all(old[n] is files[n] for n in old) and not self._deleting():
            return
        found = [(file, each) for file, contents in files.items() for each in contents.found]
        nodes = sorted({each.node_name for _, each in found if each.key.kind == "Node"})
        if not self._named and len(nodes) == 1:
            self._node_name = nodes[0]
        entries: dict[Key, _Entry] = {}
        notices = [*self._select_objects(found, entries), *self._keep_absent(files, entries)]
        self._entries = entries
        objects = [each.good for each in entries.values() if each.good]
        state = state_of(objects, complete=len(objects) == len(entries), with_ended=True)
        self._set_inputs(state, [*self._missing_objects(found, nodes), *notices[:MAX_PROBLEMS]])

    def _select_objects(self, found: list[tuple[str, Found]], entries: dict[Key, _Entry]) -> Iterator[Notice]:
        """Select this node's objects. Of two with one name, the one already in force wins, or else the first."""
        versions: dict[Key, list[tuple[str, Found]]] = {}
        for file, each in found:
            if each.node_name in ("", self._node_name):
                versions.setdefault(each.key, []).append((file, each))
        for key, candidates in versions.items():
            old = self._entries.get(key, _Entry("", None))
            file, chosen = next((pair for pair in candidates if pair[0] == old.file), candidates[0])
            entries[key] = _Entry(file, keep_if_same(old.good, chosen.good) if chosen.good else old.good)
            if chosen.problem:
                yield self._invalid(file, f"{key}: {chosen.problem}", kept=old.good is not None)
            if len(candidates) > 1:
                places = " and ".join(dict.fromkeys(shown(name) for name, _ in candidates))
                message = f"{key} is defined more than once, in {places}; the first in {shown(file)} is used"
                yield Notice(Reason.DUPLICATE_OBJECT, message, severity="warning")

    def _keep_absent(self, files: Mapping[str, Contents], entries: dict[Key, _Entry]) -> Iterator[Notice]:
        """Keep the objects that may be in an unreadable part of a file and, for a moment, those that have gone."""
        now_s = time.monotonic()
        for key, old in self._entries.items():
            contents = files.get(old.file)
            if key in entries or (key.kind == "Node" and key.name != self._node_name):
                continue
            if contents and (contents.problems or contents.blank):
                entries[key] = _Entry(old.file, old.good)
            elif not (contents and key.kind == _UNREAD):
                since_s = old.missing_since_s or now_s
                if now_s - since_s < DELETION_DELAY_S:
                    entries[key] = structs.replace(old, missing_since_s=since_s)
        in_force = {each.file for each in entries.values() if each.good}
        readable_before = {each.file for each in self._entries.values()}
        for file, contents in files.items():
            if (contents.problems or contents.blank) and file not in readable_before:
                entries[Key(_UNREAD, file)] = _Entry(file, None)
            kept = file in in_force and Key(_UNREAD, file) not in entries
            for problem in contents.problems:
                yield self._invalid(file, problem, kept=kept)
            if contents.blank:
                yield self._invalid(file, "it is empty (delete the file to delete its objects)", kept=kept)

    def _missing_objects(self, found: list[tuple[str, Found]], nodes: list[str]) -> Iterator[Notice]:
        name = self._node_name
        if Key("Node", name) not in self._entries:
            if nodes:
                which = f"no Node named {shown(name)}" if name else "several Nodes"
                remedy = f"Set NODE_NAME to one of: {', '.join(map(shown, nodes[:5]))}."
            else:
                which, remedy = "no Node", "Add one, as `kubectl get node NAME -o yaml` writes it."
            yield Notice(Reason.NODE_NOT_FOUND, f"{self._path} has {which}", remedy=remedy)
            return
        for wanted, reason, why in (
            (Key("NodeSLO", name), Reason.NODE_SLO_NOT_FOR_THIS_NODE, f"this node is named {shown(name)}"),
            (Key("ConfigMap", CONFIG_MAP), Reason.INVALID_MANIFEST, f"only {NAMESPACE}/{CONFIG_MAP} is read"),
        ):
            others = [(file, each.key) for file, each in found if each.key.kind == wanted.kind]
            if others and wanted not in self._entries:
                file, key = others[0]
                message = f"{self._path / shown(file)}: {key} is ignored, as {why}"
                yield Notice(reason, message, severity="warning" if wanted.kind == "NodeSLO" else "error")

    def _invalid(self, file: str, problem: str, *, kept: bool) -> Notice:
        outcome = " (the last good version stays in force)" if kept else ""
        return Notice(Reason.INVALID_MANIFEST, f"{self._path / shown(file)}: {problem}{outcome}")
