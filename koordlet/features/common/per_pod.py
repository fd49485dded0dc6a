"""Caches what follows from one pod and the settings alone, so a pod that comes or goes costs one pod's work."""

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

from msgspec import Struct

from koordlet.api.names import MEMORY
from koordlet.model.snapshot import PodView, Snapshot

T = TypeVar("T")


class PerPod(Struct, Generic[T], frozen=True):
    basis: tuple[object, ...]
    # By the view's id, which stays its own for as long as the view is held here.
    results: Mapping[int, tuple[PodView, T]]

    def __iter__(self) -> Iterator[T]:
        return (result for _, result in self.results.values())


def for_each_pod(
    snapshot: Snapshot, earlier: PerPod[T] | None, compute: Callable[[PodView], T], settings: object
) -> PerPod[T]:
    """Call `compute` for each new or changed pod. It may read only the basis, and of the settings only `settings`."""
    allocatable_bytes = snapshot.node.status.allocatable.get(MEMORY)
    basis = settings, snapshot.kernel, snapshot.tiers, snapshot.gates, allocatable_bytes
    known = earlier.results if earlier and earlier.basis == basis else {}
    return PerPod(basis, {id(pod): known.get(id(pod)) or (pod, compute(pod)) for pod in snapshot.pods})
