"""The interface of a source of objects."""

from collections.abc import Callable
from typing import Protocol

from koordlet.model.cluster import Inputs


class Source(Protocol):
    def load(self) -> None:
        """Read everything once, for a one-off command. Raises ClusterError unless that yields a state."""

    def follow(self, on_change: Callable[[], None]) -> None:
        """Start reading in the background and return. Calls `on_change` whenever `inputs()` has changed."""

    def inputs(self) -> Inputs:
        """Return the latest inputs, from memory. The same object is returned until something changes."""

    def close(self) -> None:
        """Stop reading, promptly."""
