"""The agent's namespace and defaults file, which it reads once at start."""

from msgspec import Struct

from koordlet.api.documents import Document
from koordlet.api.names import NAMESPACE


class DefaultsFile(Struct, frozen=True):
    """The lowest layer of settings, which the chart renders from its values."""

    path: str
    data: Document = {}  # under the ConfigMap's keys
    problem: str = ""  # why it has no data
    text: str = ""  # kept only with a problem


class Installation(Struct, frozen=True):
    namespace: str = NAMESPACE  # the one that the agent's pod runs in
    defaults: DefaultsFile | None = None


STANDARD = Installation()
