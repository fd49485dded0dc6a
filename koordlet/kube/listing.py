"""Lists objects: page by page, or whole from the server's cache."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec import Raw, field

from koordlet.api.errors import InputError, quoted
from koordlet.api.kinds import Kind
from koordlet.api.nulls import decode_object
from koordlet.api.objects import Identity, T, Wire, decode_json
from koordlet.kube.client import Client
from koordlet.kube.errors import ClusterError, NotFoundError
from koordlet.kube.json_list import JsonList

PAGE_SIZE = 500


class _ListMeta(Wire, frozen=True):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class Header(Wire, frozen=True):
    metadata: Identity


class _Version(Wire, frozen=True):
    version: str


class _Group(Wire, frozen=True):
    versions: tuple[_Version, ...]


class Pages:
    """Every item of one consistent list, with one item in memory at a time."""

    def __init__(
        self, client: Client, path: str, selector: str = "", not_older_than: str | None = None, labels: str = ""
    ) -> None:
        """Ask for a single page if given a resource version, where "0" is any and "" the very latest."""
        self.version = ""  # where a watch would start; known once the first page has ended
        self._client, self._path = client, path
        # With a version the server answers from its cache, where it finds a node's pods by an index.
        extent = {"limit": str(PAGE_SIZE)} if not_older_than is None else {"resourceVersion": not_older_than}
        self._query = {"fieldSelector": selector, **extent} | ({"labelSelector": labels} if labels else {})

    def __iter__(self) -> Iterator[Raw]:
        query = dict(self._query)
        while True:
            with closing(self._client.list_chunks(self._path, query)) as chunks, self._client.reading():
                yield from (page := JsonList(chunks))
                metadata = decode_json(page.metadata, _ListMeta)
            self.version = metadata.resource_version
            if not metadata.next_page:
                return
            query["continue"] = metadata.next_page


class Lister:
    """Lists typed objects once. One that cannot be read is left out, and named in `problems`."""

    def __init__(self, client: Client) -> None:
        self.problems: list[str] = []
        self._client = client

    def each(
        self, kind: Kind[T], selector: str = "", *, namespace: str = "", not_older_than: str | None = None
    ) -> Iterator[T]:
        """Yield the objects, or none if the kind's CRD is missing."""
        try:
            for item in Pages(self._client, kind.path(namespace=namespace), selector, not_older_than):
                try:
                    yield decode_object(item, kind.schema)
                except InputError as error:
                    identity = read_identity(item)
                    name = f"{identity.namespace}/{identity.name}".removeprefix("/") or "without a name"
                    self.problems.append(f"{kind.plural} {name} is left out: {error}")
        except NotFoundError:
            if not kind.group:
                raise

    def served_version(self, group: str, known: Sequence[str]) -> str | None:
        """Return the first known API version that is served, or None if the group is not installed."""
        try:
            answer = self._client.send("get", f"/apis/{group}")
        except NotFoundError:
            return None
        served = [each.version for each in self._client.decode(answer, _Group).versions]
        if version := next((each for each in known if each in served), None):
            return f"{group}/{version}"
        raise ClusterError(
            f"unknown API version: the cluster serves {group} as {', '.join(map(quoted, served))}, "
            f"but this release of koordlet knows only {' and '.join(known)}"
        )


def read_identity(item: Raw) -> Identity:
    """Return the name and UID of an object that could not be decoded, if they can be read."""
    try:
        return decode_json(item, Header).metadata
    except InputError:
        return Identity()
