"""Certificate authorities for the simulated servers."""

import ipaddress
import ssl
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PrivateKey = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey


@dataclass(frozen=True)
class KeyPair:
    """A certificate and its key. That of an authority can issue more."""

    certificate: x509.Certificate
    key: PrivateKey

    @classmethod
    def authority(cls, name: str) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        signs_certificates = x509.KeyUsage(
            True, False, False, False, False, True, True, False, False
        )
        builder = (
            _certificate(subject, subject, key, days=3650)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(signs_certificates, critical=True)
        )
        return cls(_sign(builder, key), key)

    @classmethod
    def from_pem(cls, certificate: bytes, key: bytes) -> Self:
        # Talos writes PKCS #8 under a label that only Talos knows.
        pem = key.replace(b"ED25519 ", b"")
        # An RSA key is refused below, and validating it first takes half a second.
        loaded = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
        if not isinstance(loaded, PrivateKey):
            raise ValueError("only ECDSA and Ed25519 keys are simulated")
        return cls(x509.load_pem_x509_certificate(certificate), loaded)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    def issue(
        self, name: str, *, hosts: Iterable[str] = (), group: str | None = None, days: int = 365
    ) -> "KeyPair":
        """Issue a certificate for a client, or for a server known as `hosts`."""
        key: PrivateKey = (
            ed25519.Ed25519PrivateKey.generate()
            if isinstance(self.key, ed25519.Ed25519PrivateKey)
            else ec.generate_private_key(ec.SECP256R1())
        )
        subject = [x509.NameAttribute(NameOID.COMMON_NAME, name[:64])]
        if group:
            subject.insert(0, x509.NameAttribute(NameOID.ORGANIZATION_NAME, group))
        usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        builder = _certificate(x509.Name(subject), self.certificate.subject, key, days)
        builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        for extension in self.certificate.extensions:
            if isinstance(extension.value, x509.SubjectKeyIdentifier):
                issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier
                builder = builder.add_extension(issuer(extension.value), critical=False)
        if names := [_general_name(host) for host in dict.fromkeys(hosts)]:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        return KeyPair(_sign(builder, self.key), key)

    def has_issued(self, certificate: x509.Certificate) -> bool:
        try:
            certificate.verify_directly_issued_by(self.certificate)
        except (ValueError, TypeError, InvalidSignature):
            return False
        return True

    def backdated(self, certificate: x509.Certificate, by: timedelta) -> bytes:
        """The PEM of the same certificate, had it been issued that much earlier."""
        builder = x509.CertificateBuilder(
            issuer_name=certificate.issuer,
            subject_name=certificate.subject,
            public_key=certificate.public_key(),
            serial_number=certificate.serial_number,
            not_valid_before=certificate.not_valid_before_utc - by,
            not_valid_after=certificate.not_valid_after_utc - by,
            extensions=list(certificate.extensions),
        )
        return _sign(builder, self.key).public_bytes(serialization.Encoding.PEM)

    def present_in(self, context: ssl.SSLContext) -> ssl.SSLContext:
        """Make this the identity of `context`, which can only load one from a file."""
        with tempfile.TemporaryDirectory() as folder:
            chain = Path(folder, "chain.pem")
            chain.write_bytes(self.certificate_pem + self.key_pem)
            context.load_cert_chain(chain)
        return context

    def server_context(self) -> ssl.SSLContext:
        return self.present_in(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))


def _certificate(
    subject: x509.Name, issuer: x509.Name, key: PrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(minutes=5),
        not_valid_after=now + timedelta(days=days),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _sign(builder: x509.CertificateBuilder, key: PrivateKey) -> x509.Certificate:
    return builder.sign(
        key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
