"""What admits a pod: our webhooks, koord-manager's, and the tenant policy."""

from collections.abc import Iterable

from koordlet.api.objects import Identity, Wire

NAME = "koordlet"  # of both of our configurations


class ServiceReference(Wire, frozen=True):
    path: str = ""


class ClientConfig(Wire, frozen=True):
    service: ServiceReference = ServiceReference()
    ca_bundle: bytes = b""


class Webhook(Wire, frozen=True):
    name: str
    client_config: ClientConfig = ClientConfig()


class WebhookConfiguration(Wire, frozen=True):
    metadata: Identity
    webhooks: tuple[Webhook, ...] = ()


class BindingSpec(Wire, frozen=True):
    validation_actions: tuple[str, ...] = ()


class PolicyBinding(Wire, frozen=True):
    metadata: Identity
    spec: BindingSpec = BindingSpec()

    @property
    def denies(self) -> bool:
        return "Deny" in self.spec.validation_actions


def has_managers_webhook(mutating: Iterable[WebhookConfiguration]) -> bool:
    """Return whether koord-manager applies the profiles. Its releases name that webhook in several ways."""
    return any(
        webhook.name.startswith("mpod")
        and (webhook.name.endswith(".koordinator.sh") or each.metadata.name.startswith("koordinator-"))
        for each in mutating
        for webhook in each.webhooks
    )
