"""The API's certificate, looked at before any token is sent."""

import contextlib
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from cluster.clients.proxmox import Proxmox, Unreachable
from cluster.clients.tls import ContextAdapter, trusting
from cluster.spec.problems import Failed

_SECONDS = 10
_ROOT_CA = "pve-root-ca.pem"


@dataclass(frozen=True)
class Certificate:
    pem: str
    fingerprint: str
    """SHA-256, as Proxmox shows it."""
    issuer: str
    names: tuple[str, ...]

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Self:
        return cls(
            certificate.public_bytes(serialization.Encoding.PEM).decode(),
            certificate.fingerprint(hashes.SHA256()).hex(":").upper(),
            _printable(certificate.issuer.rfc4514_string()),
            tuple(
                _printable(str(name.value))
                for extension in certificate.extensions
                if isinstance(extension.value, x509.SubjectAlternativeName)
                for name in extension.value
            ),
        )


def presented(url: str) -> Certificate:
    """Whatever the server shows, unverified."""
    return Certificate.of(x509.load_der_x509_certificate(_greet(url, trusting(verify=False))))


def certificates_in(file: Path) -> str:
    """Without any key that shares the file."""
    found = x509.load_pem_x509_certificates(file.read_bytes())
    return "".join(Certificate.of(each).pem for each in found)


def objection(url: str, ca: str | None) -> str | None:
    """Why the certificate does not verify against `ca`, or against the system's roots."""
    try:
        _greet(url, trusting(ca))
    except ssl.SSLCertVerificationError as error:
        return error.verify_message.rstrip(".")
    return None


def lasting_anchor(proxmox: Proxmox, host: str, accepted: str) -> str:
    """Proxmox's CA if it signed the accepted certificate: it outlives that, and fits every host."""
    with contextlib.suppress(Failed):
        for entry in proxmox.get("nodes", host, "certificates", "info"):
            if entry.get("filename") == _ROOT_CA and not objection(proxmox.url, entry["pem"]):
                return str(entry["pem"])
    return accepted


def _greet(url: str, context: ssl.SSLContext) -> bytes:
    """Shake hands, by HTTPS_PROXY if it is set, and return the server's certificate."""
    shown, doubts = list[bytes](), list[ssl.SSLCertVerificationError]()

    class Watched(ssl.SSLSocket):
        def do_handshake(self, *arguments: Any) -> None:
            try:
                super().do_handshake(*arguments)
            except ssl.SSLCertVerificationError as doubt:
                doubts.append(doubt)
                raise
            shown.append(self.getpeercert(binary_form=True) or b"")

    context.sslsocket_class = Watched
    with requests.Session() as session:
        session.mount("https://", ContextAdapter(context))
        try:
            # An explicit `auth` keeps requests from sending a password from ~/.netrc.
            session.head(url, timeout=_SECONDS, auth=lambda request: request)
        except requests.RequestException:
            raise (
                doubts[-1] if doubts else Unreachable(f"{url} does not answer over HTTPS.")
            ) from None
    return shown[-1]


def _printable(text: str) -> str:
    """A stranger's certificate must not get to redraw the terminal above its fingerprint."""
    return "".join(character if character.isprintable() else "?" for character in text)
