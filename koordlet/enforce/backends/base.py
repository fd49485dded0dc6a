"""What the enforcer needs of a backend. A new one subclasses `FullSyncBackend`, and is listed in the enforcer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from koordlet.api.notices import Notice
from koordlet.enforce.retention import Retention
from koordlet.enforce.writer import Writer
from koordlet.model.outcome import DesiredState, Outcome
from koordlet.model.snapshot import PodView
from koordlet.model.writes import FileReview, Write

T = TypeVar("T")


class Backend(Protocol):
    knobs: frozenset[str]  # the names under which it journals

    @property
    def notices(self) -> Iterable[Notice]: ...

    @property
    def planned_writes(self) -> int:
        """Return how many writes a dry run holds back."""

    def reconcile(self, desired: DesiredState, keep: Retention, *, resync: bool) -> list[Write]:
        """Apply the targets, and undo what neither they nor `keep` call for. With `resync`, also repair all drift."""

    def review(self, desired: DesiredState, keep: Retention, pod: PodView | None) -> Iterable[FileReview]:
        """Describe the files of one pod or, given none, those outside pods."""

    def reset(self) -> None:
        """Forget the last reconcile, which was cut short."""


class FullSyncBackend(ABC, Generic[T]):
    """Compares all its files at once: at each resync, and when its targets, the objects or the mode change."""

    def __init__(self, writer: Writer, targets_in: Callable[[Outcome], Sequence[T]]) -> None:
        self.notices: list[Notice] = []
        self._writer, self._journal, self._targets_in = writer, writer.journal, targets_in
        self._writes: list[Write] = []
        self._synced: object = None  # the inputs of the last sync

    @abstractmethod
    def _sync(self, targets: Mapping[str, Sequence[T]], keep: Retention) -> None:
        """Reconcile with each policy's targets, and append the results to `_writes` and `notices`."""

    @property
    def planned_writes(self) -> int:
        return len(self._writes) if self._writer.dry_run else 0

    def reconcile(self, desired: DesiredState, keep: Retention, *, resync: bool) -> list[Write]:
        targets = {policy: own for policy, outcome in desired.outcomes.items() if (own := self._targets_in(outcome))}
        inputs = targets, keep.mode, keep.snapshot and keep.snapshot.revision
        if keep.mode.paused or keep.mode.stopping or (inputs == self._synced and not resync):
            return []
        # A dry run finds the same writes every time, and reports each once.
        reported = set(self._writes if self._writer.dry_run else ())
        self._writes, self.notices, self._synced = [], [], inputs
        self._sync(targets, keep)
        return [write for write in self._writes if write not in reported]

    def review(self, desired: DesiredState, keep: Retention, pod: PodView | None) -> Iterable[FileReview]:
        return ()

    def reset(self) -> None:
        self._writes, self._synced = [], None
