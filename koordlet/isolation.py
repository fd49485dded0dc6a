"""Keeps a bug in one part of the agent from stopping the others."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from koordlet.api.notices import Notice, Reason

log = logging.getLogger(__name__)


class Isolation:
    """Remembers which parts are failing, so that each failure logs one traceback and not one a tick."""

    def __init__(self) -> None:
        self.failures: dict[str, Notice] = {}  # by part

    @contextmanager
    def isolate(self, part: str, consequence: str, features: tuple[str, ...] = ()) -> Iterator[None]:
        """Turn an unexpected exception into a PolicyFailed notice. Catch the expected ones inside the block."""
        try:
            yield
        except Exception as error:
            if part not in self.failures:
                log.exception("policy failed", extra={"fields": {"policy": part}})
            message = f"{part} failed, and {consequence}: {type(error).__name__}"
            self.failures[part] = Notice(Reason.POLICY_FAILED, message, features=features)
        else:
            self.failures.pop(part, None)
