"""Keeps the last good version of each layer of settings across a restart, in `layers.json`.

Without it, an agent that restarts under a broken NodeSLO would undo what the good one asked for.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from koordlet.api.documents import Document
from koordlet.api.notices import Notice, Reason
from koordlet.enforce import checksums
from koordlet.enforce.journal import replace_file
from koordlet.enforce.journal_format import decoded

FORMAT_VERSION = 1


class GoodLayers(Struct, frozen=True):
    version: int = FORMAT_VERSION
    node: Mapping[str, Document] = {}
    pods: Mapping[str, Mapping[str, Document]] = {}  # by UID


class _Unsealed(GoodLayers, frozen=True, forbid_unknown_fields=True):
    """A file without a checksum, as earlier releases wrote it."""


class LayerStore:
    def __init__(self, folder: Path, *, writable: bool) -> None:
        self._path, self._writable = folder / "layers.json", writable
        self.stored = GoodLayers()
        self.notices: tuple[Notice, ...] = ()
        self.unsaved = False  # the last try failed, as it does while the folder is full
        self._damaged = False
        with contextlib.suppress(OSError):
            self._load(self._path.read_bytes())

    def save(self, layers: GoodLayers) -> None:
        self.unsaved = self._writable and (self._damaged or layers != self.stored)
        if self.unsaved:
            with contextlib.suppress(OSError):
                replace_file(self._path, checksums.sealed(msgspec.json.encode(layers)))
                self.stored, self._damaged, self.unsaved = layers, False, False

    def _load(self, content: bytes) -> None:
        unsealed = decoded(content, _Unsealed) is not None
        trusted = content if unsealed or checksums.is_intact(content) else checksums.mended(content)
        loaded = decoded(trusted or b"", GoodLayers)
        self._damaged = loaded is None or trusted != content
        if loaded is None:
            message = f"{self._path} is damaged, so a layer of settings that is broken now has no last good version"
            remedy = "None is needed, unless another warning names a broken layer."
            self.notices = (Notice(Reason.FILE_UNREADABLE, message, severity="warning", remedy=remedy),)
        elif loaded.version == FORMAT_VERSION:
            self.stored = loaded
