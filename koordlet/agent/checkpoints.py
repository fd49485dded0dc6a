"""Keeps the predictor's models on disk, so that they outlive a restart, a reboot and a torn write."""

import gzip
import os
import threading
import zlib
from pathlib import Path

import msgspec
from msgspec import Struct

from koordlet.agent.checkpoints_upstream import read_upstream
from koordlet.api.notices import Notice, Reason
from koordlet.model.forecast import PredictionConfig
from koordlet.prediction.predictor import Model

FORMAT_VERSION = 1
LATEST = "koordlet.json.gz"
PREVIOUS = "koordlet.previous.json.gz"
_DRAFT = "koordlet.tmp"
_MAX_BYTES = 16 * 2**20  # unpacked; some 5,000 pods
_LAST_WRITE_S = 5


class _Header(Struct):
    version: int


class _Checkpoint(_Header):
    series: dict[str, Model]


class _LaterVersionError(Exception):
    pass


class Checkpoints:
    """Reads and writes the checkpoint files. A thread does the writing, as fsync can take seconds on a busy disk."""

    def __init__(self, folder: Path, *, writable: bool) -> None:
        self._folder, self._writable = folder, writable
        self._writer: threading.Thread | None = None
        self._read_notices: tuple[Notice, ...] = ()
        self._write_notices: tuple[Notice, ...] = ()
        self._latest_is_valid = False

    @property
    def notices(self) -> tuple[Notice, ...]:
        return (*self._read_notices, *self._write_notices)

    def load(self, config: PredictionConfig) -> dict[str, Model]:
        self._read_notices, self._latest_is_valid = (), False
        for name in (LATEST, PREVIOUS):
            path = self._folder / name
            try:
                models = _read(path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except _LaterVersionError as error:
                self._writable = False
                message = f"{path} has the later format {error}: it is left alone, and what is learnt now is not kept"
                self._read_notices = (Notice(Reason.CHECKPOINT_UNREADABLE, message, severity="warning"),)
                return {}
            except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
                message = f"{path} cannot be read, so prediction goes on from older history, or none: {error!s:.200}"
                self._read_notices += (Notice(Reason.CHECKPOINT_UNREADABLE, message, severity="warning"),)
            else:
                self._latest_is_valid = name == LATEST
                return models
        return read_upstream(self._folder, config)

    def save(self, models: dict[str, Model]) -> bool:
        """Start writing a checkpoint. Return False if the last one is still being written."""
        if self._writer and self._writer.is_alive():
            return False
        if self._writable:
            content = msgspec.json.encode(_Checkpoint(FORMAT_VERSION, models))
            self._writer = threading.Thread(target=self._write, args=(content,), name="checkpoint", daemon=True)
            self._writer.start()
        return True

    def wait(self) -> None:
        if self._writer:
            self._writer.join(_LAST_WRITE_S)

    def _write(self, content: bytes) -> None:
        draft, latest = self._folder / _DRAFT, self._folder / LATEST
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(gzip.compress(content, compresslevel=1))
                file.flush()
                os.fsync(file.fileno())
            # A damaged file must not take the place of the good one before it.
            if self._latest_is_valid and latest.exists():
                latest.replace(self._folder / PREVIOUS)
            draft.replace(latest)
            self._latest_is_valid = True
            _sync_folder(self._folder)
        except OSError as error:
            message = f"cannot write to {self._folder}, so a restart loses the predictor's history: {error.strerror}"
            self._write_notices = (Notice(Reason.CHECKPOINT_NOT_WRITTEN, message, severity="warning"),)
        else:
            self._read_notices = self._write_notices = ()


def _read(path: Path) -> dict[str, Model]:
    with gzip.open(path) as file:  # its checksum finds what a torn write has left
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ValueError(f"it holds more than {_MAX_BYTES} bytes")
    if (version := msgspec.json.decode(content, type=_Header).version) > FORMAT_VERSION:
        raise _LaterVersionError(version)
    return msgspec.json.decode(content, type=_Checkpoint).series


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
