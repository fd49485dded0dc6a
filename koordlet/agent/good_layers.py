"""Keeps the last good version of each layer of settings across a restart, in `layers.json`.

Without it, an agent that restarts under a broken NodeSLO would undo what the good one asked for.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from koordlet.api.documents import Document
from koordlet.enforce.journal import replace_file

FORMAT_VERSION = 1


class GoodLayers(Struct, frozen=True):
    version: int = FORMAT_VERSION
    node: Mapping[str, Document] = {}
    pods: Mapping[str, Mapping[str, Document]] = {}  # by UID


class LayerStore:
    def __init__(self, folder: Path, *, writable: bool) -> None:
        self._path, self._writable = folder / "layers.json", writable
        self.stored = GoodLayers()
        # These are only a fallback: without them, a broken layer is an empty one.
        with contextlib.suppress(OSError, ValueError, RecursionError):
            loaded = msgspec.json.decode(self._path.read_bytes(), type=GoodLayers)
            if loaded.version == FORMAT_VERSION:
                self.stored = loaded

    def save(self, layers: GoodLayers) -> None:
        if self._writable and layers != self.stored:
            with contextlib.suppress(OSError):
                replace_file(self._path, msgspec.json.encode(layers))
                self.stored = layers
