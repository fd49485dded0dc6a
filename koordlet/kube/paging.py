"""Lists: page by page, or whole from the server's cache."""

from collections.abc import Iterator

from msgspec import Raw, field

from koordlet.api.objects import Wire
from koordlet.kube.client import Client

PAGE_SIZE = 500


class _Position(Wire, frozen=True):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class _Page(Wire, frozen=True):
    metadata: _Position
    items: tuple[Raw, ...] | None


class Pages:
    """Every item of one consistent list, with one page in memory at a time."""

    def __init__(self, client: Client, path: str, selector: str = "", not_older_than: str | None = None) -> None:
        """Given a resource version, it comes in one page. "0" is any version, and "" the very latest."""
        self.version = ""  # where a watch would start; known once the first page is in
        self._client = client
        self._path = path
        # With a version the server answers from its cache, where it finds a node's pods by an index.
        extent = {"limit": str(PAGE_SIZE)} if not_older_than is None else {"resourceVersion": not_older_than}
        self._query = {"fieldSelector": selector, **extent}

    def __iter__(self) -> Iterator[Raw]:
        query = dict(self._query)
        while True:
            page = self._client.decode(self._client.send("list", self._path, query), _Page)
            self.version = page.metadata.resource_version
            yield from page.items or ()
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page
