"""What the agent asks of a source of objects."""

from collections.abc import Callable
from typing import Protocol

from koordlet.model.cluster import Inputs


class ClusterError(Exception):
    """The objects cannot be had, or sent. The message says what failed, why and what to do."""


class Source(Protocol):
    def load(self) -> None:
        """Read everything once, for a one-off command. Raises ClusterError unless that yields a state."""

    def follow(self, on_change: Callable[[], None]) -> None:
        """Start reading in the background and return. Calls `on_change` whenever `inputs()` has changed."""

    def inputs(self) -> Inputs:
        """The latest reading, from memory. The same object is returned until something changes."""

    def close(self) -> None:
        """Stop following, promptly."""
