"""Things that an operator should be told."""

from msgspec import Struct

from koordlet.api.objects import Metadata, object_key


class Subject(Struct, frozen=True, gc=False):
    """The object that an Event about a notice is attached to."""

    kind: str  # Pod, Node, NodeSLO or ConfigMap
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, kind: str, metadata: Metadata) -> "Subject":
        return cls(kind, metadata.namespace, metadata.name, metadata.uid)

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class Notice(Struct, frozen=True, gc=False):
    """A warning. It is raised anew for as long as it holds, and logged only when it first appears.

    So its message must not carry figures that move from tick to tick.
    """

    reason: str  # CamelCase, from a small fixed set: it is a metric label and an Event's reason
    message: str
    subject: Subject | None = None  # with one, the notice also becomes an Event
    setting: str = ""  # with one, the notice names a setting that this node cannot honour
    about: str = ""  # the file, kind of sample or gate in question, so that doctor need not parse the message
    normal: bool = False  # no warning but good news, which only ever becomes an Event

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}" if self.subject else self.message
