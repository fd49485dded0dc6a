"""The leader's part in the webhooks: it renews the certificate, and completes the two configurations."""

import logging
import re
import secrets
from collections.abc import Iterator
from datetime import datetime
from functools import partial

from koordlet.api import kinds, webhooks
from koordlet.api.kinds import Kind
from koordlet.api.webhooks import Webhook, WebhookConfiguration
from koordlet.controller.leader import Write
from koordlet.controller.webhook import certificate
from koordlet.controller.webhook.cache import SECRET, SECRET_NAME, Cache, Secret
from koordlet.kube.client import Client

log = logging.getLogger(__name__)

SERVICE = "koordlet-controller"
MUTATE, CHECK_QUOTA = "/mutate-pod", "/check-quota"
_END_OF_PEM = b"-----END CERTIFICATE-----"


def registered(cache: Cache) -> Iterator[tuple[Kind[WebhookConfiguration], str, WebhookConfiguration, Webhook]]:
    """Yield each of our webhooks, with the start of its path."""
    for kind, store, route in (
        (kinds.MUTATING, cache.mutating, MUTATE),
        (kinds.VALIDATING, cache.validating, CHECK_QUOTA),
    ):
        if found := store.get(webhooks.NAME):
            yield from ((kind, route, found, webhook) for webhook in found.webhooks)


def has_token(path: str, route: str) -> bool:
    """Any pod can reach the Service. Only the API server knows the token, so nobody else can use up a quota."""
    return bool(re.fullmatch(f"{route}/[0-9a-f]{{32}}", path))


def writes(client: Client, cache: Cache, namespace: str, now: datetime, *, issues: bool) -> Iterator[Write]:
    if not (secret := cache.secret.get(SECRET_NAME, namespace)):
        return
    if issues and certificate.needs_renewal(secret.data, host := f"{SERVICE}.{namespace}.svc", now):
        yield f"Secret {SECRET_NAME}", partial(_renew, client, secret, host, now)
        return
    authority = certificate.authority(secret.data)
    for kind, route, configuration, webhook in registered(cache):
        path, bundle = webhook.client_config.service.path, webhook.client_config.ca_bundle
        if authority in bundle and has_token(path, route):
            continue
        if authority not in bundle:
            # The last one stays, as a replica serves it until it has seen this change.
            bundle = b"\n".join((authority, b"".join(bundle.partition(_END_OF_PEM)[:2])))
        path = path if has_token(path, route) else f"{route}/{secrets.token_hex(16)}"
        patch = {
            "metadata": {"resourceVersion": configuration.metadata.resource_version},
            "webhooks": [{"name": webhook.name, "clientConfig": {"caBundle": bundle, "service": {"path": path}}}],
        }
        yield f"{kind.name} {webhooks.NAME}", partial(client.send, "merge", kind.path(webhooks.NAME), body=patch)


def _renew(client: Client, secret: Secret, host: str, now: datetime) -> None:
    patch = {"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": certificate.issue(host, now)}
    client.send("patch", SECRET.path(SECRET_NAME, namespace=secret.metadata.namespace), body=patch)
    log.info("made a certificate")
