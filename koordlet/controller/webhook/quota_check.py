"""The validating webhook, which holds new pods against their namespace's quotas on reclaimed resources."""

import asyncio
import random
import time
from collections.abc import Sequence
from http import HTTPStatus

from msgspec.structs import replace

from koordlet.api import kinds
from koordlet.api.errors import InputError, printable
from koordlet.api.quotas import Claim, ResourceQuota
from koordlet.controller.metrics import Metrics
from koordlet.controller.quotas import BusyError, charge, if_capping, must_specify
from koordlet.controller.webhook.reviews import Request, allowed, refused
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, ConflictError, NotFoundError
from koordlet.kube.listing import Lister
from koordlet.kube.store import Store
from koordlet.profiles.admission import read_pod
from koordlet.profiles.patches import Json

DEADLINE_S = 3  # within the webhook's timeout, past which the API server would let the pod in
_PAUSE_S = 0.2

_Waiting = tuple[Claim, bool, "asyncio.Future[str]"]


class QuotaCheck:
    def __init__(self, client: Client, quotas: Store[ResourceQuota], metrics: Metrics) -> None:
        self._client, self._quotas, self._metrics = client, quotas, metrics
        self._waiting: dict[str, list[_Waiting]] = {}  # by namespace, for as long as its worker runs
        self._workers: set[asyncio.Task[None]] = set()

    async def review(self, request: Request, pod: Json) -> Json:
        namespace = request.namespace
        if not (quotas := self._cached(namespace)):
            return allowed()
        try:
            claim = Claim.of(typed := read_pod(pod))
            if refusal := must_specify(typed, quotas):
                return self._answer(refusal)
            claim = replace(claim, uid=claim.uid or request.uid)
            if not any(map(claim.against, quotas)):
                return allowed()
            answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
            if namespace not in self._waiting:
                self._workers.add(worker := asyncio.create_task(self._work(namespace)))
                worker.add_done_callback(self._workers.discard)
            self._waiting.setdefault(namespace, []).append((claim, request.dry_run, answer))
            refusal = await asyncio.wait_for(answer, DEADLINE_S)
        except (TimeoutError, BusyError, ApiError, InputError) as error:
            return self.unreadable(error)
        return self._answer(refusal)

    def unreadable(self, error: Exception) -> Json:
        self._metrics.quota_checks.labels("error").inc()
        cause = printable(str(error)) or f"no answer within {DEADLINE_S} s"
        return refused(HTTPStatus.TOO_MANY_REQUESTS, f"the pod could not be held against its quota: {cause}")

    def _answer(self, refusal: str) -> Json:
        self._metrics.quota_checks.labels("refused" if refusal else "admitted").inc()
        return refused(HTTPStatus.FORBIDDEN, refusal) if refusal else allowed()

    def _cached(self, namespace: str) -> list[ResourceQuota]:
        return [quota for quota in self._quotas.values() if quota.metadata.namespace == namespace]

    async def _work(self, namespace: str) -> None:
        """Charge all the pods that came during the last write with the next one."""
        while waiting := [each for each in self._waiting[namespace] if not each[2].done()]:
            self._waiting[namespace] = []
            try:
                refusals = await asyncio.to_thread(self._charge, namespace, [each[:2] for each in waiting])
                for (*_, answer), refusal in zip(waiting, refusals, strict=True):
                    if not answer.done():
                        answer.set_result(refusal)
            except Exception as error:
                for *_, answer in (each for each in waiting if not each[2].done()):
                    answer.set_exception(error)
        del self._waiting[namespace]

    def _charge(self, namespace: str, claims: Sequence[tuple[Claim, bool]]) -> list[str]:
        quotas, last_try_s = self._cached(namespace), time.monotonic() + DEADLINE_S - 2 * _PAUSE_S
        while True:
            try:
                return charge(self._client, quotas, claims)
            except (ConflictError, NotFoundError, BusyError) as error:
                if time.monotonic() >= last_try_s:
                    raise
                time.sleep(_PAUSE_S if isinstance(error, BusyError) else random.uniform(0, 0.005))
            quotas = list(filter(None, map(if_capping, Lister(self._client).each(kinds.QUOTA, namespace=namespace))))
