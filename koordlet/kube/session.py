"""Keeps the credentials fresh, and the connections that were made with them."""

import threading
import time
from collections.abc import Callable

import urllib3
from msgspec import Struct

from koordlet.kube.credentials import Credentials, Loader
from koordlet.kube.errors import ClusterError
from koordlet.kube.transport import open_pool

MAX_AGE_S = 60  # of credentials that do not say when they expire


class Access(Struct, frozen=True):
    credentials: Credentials
    pool: urllib3.PoolManager

    def headers(self) -> urllib3.HTTPHeaderDict:
        headers = urllib3.HTTPHeaderDict(self.credentials.impersonation)
        if self.credentials.authorization:
            headers["Authorization"] = self.credentials.authorization
        return headers


class Session:
    """Thread-safe. Threads that find the same credentials stale run a plugin once between them."""

    def __init__(self, load: Loader, clock: Callable[[], float]) -> None:
        self._load, self._clock, self._lock = load, clock, threading.Lock()
        credentials = load()
        self.access = Access(credentials, open_pool(credentials))
        self.failure = ""  # why the last renewal gave nothing
        self._read_at_s = clock()

    def current(self) -> Access:
        access = self.access
        if (expires_s := access.credentials.expires_s) is not None:
            return self.renew(access) if time.time() >= expires_s else access
        return self.renew(access) if self._clock() - self._read_at_s >= MAX_AGE_S else access

    def renew(self, stale: Access) -> Access:
        """Return `stale` itself if there is nothing newer. A file may be in mid-rotation, and the old may still do."""
        self._read_at_s = self._clock()  # first, so that other threads go on meanwhile
        with self._lock:
            if self.access is stale:
                try:
                    self.access, self.failure = self._reload(), ""
                except ClusterError as error:
                    self.failure = str(error)
            return self.access

    def _reload(self) -> Access:
        old, fresh = self.access.credentials, self._load()
        if fresh.host != old.host:  # after `kubectl config use-context`
            raise ClusterError("the kubeconfig now names another server")
        if fresh == old or not (fresh.authorization or fresh.tls.certificate):
            return self.access
        if (fresh.tls, fresh.proxy) == (old.tls, old.proxy):
            return Access(fresh, self.access.pool)
        # A connection keeps the certificate that it was made with.
        renewed = Access(fresh, open_pool(fresh))
        self.access.pool.clear()
        return renewed
