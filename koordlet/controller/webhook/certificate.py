"""The webhooks' certificate: making one, and serving the newest that the API server trusts."""

import logging
import os
import ssl
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

log = logging.getLogger(__name__)

LIFE = timedelta(days=365)
_BACKDATED = timedelta(hours=1)  # the API server's clock may be behind

Data = Mapping[str, bytes]  # a Secret's


def issue(host: str, now: datetime) -> Data:
    """Make a self-signed certificate. It is no authority, so its key is good for this one name only."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"koordlet {now:%Y-%m-%dT%H:%M:%S}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - _BACKDATED, now + LIFE)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {"tls.crt": certificate.public_bytes(pem), "tls.key": private, "ca.crt": certificate.public_bytes(pem)}


def needs_renewal(data: Data, host: str, now: datetime) -> bool:
    """Return whether it is missing, unusable, for another name, or in the last third of its life."""
    try:
        _server_context(data)
        certificate = x509.load_pem_x509_certificate(data["tls.crt"])
        hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (KeyError, ValueError, ssl.SSLError, x509.ExtensionNotFound):
        return True
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return host not in hosts.get_values_for_type(x509.DNSName) or now >= end - (end - start) / 3


def authority(data: Data) -> bytes:
    return (data.get("ca.crt") or data.get("tls.crt", b"")).strip()


class Serving:
    """Hands each new connection the current certificate."""

    def __init__(self) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = self._choose
        self.expires: datetime | None = None  # None until there is one
        self._current: ssl.SSLContext | None = None
        self._tried: Data = {}

    def follow(self, data: Data, bundles: Iterable[bytes]) -> None:
        """Take up a new certificate once every configuration trusts it, so that a renewal misses no pod."""
        if data == self._tried or (self._current and not all(authority(data) in bundle for bundle in bundles)):
            return
        self._tried = data
        try:
            self._current = _server_context(data)
            self.expires = x509.load_pem_x509_certificate(data["tls.crt"]).not_valid_after_utc
            log.info("serving a certificate", extra={"fields": {"until": self.expires.isoformat()}})
        except (KeyError, ValueError, ssl.SSLError):
            log.warning("the webhooks' Secret has no usable tls.crt and tls.key")

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object) -> None:
        connection.context = self._current or self.context


def _server_context(data: Data) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with open(os.memfd_create("tls"), "wb", buffering=0) as file:  # ssl reads only files, and a key belongs on no disk
        file.write(data["tls.crt"] + b"\n" + data["tls.key"])
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    return context
