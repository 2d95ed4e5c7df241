"""Client certificates, made from the cluster's own CAs. Those in the state last only a year."""

import base64
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cluster.render.kubeconfig import kubeconfig_text
from cluster.spec.freeform import to_yaml

_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class Authority:
    """PEM in base64, as Talos keeps it."""

    certificate: str
    key: str = field(repr=False)

    def issue(self, group: str, lifetime: timedelta) -> tuple[str, str]:
        """A client certificate and its key, encoded alike."""
        issuer = x509.load_pem_x509_certificate(base64.b64decode(self.certificate))
        # Talos labels its PKCS #8 keys in a way that only it reads.
        pem = base64.b64decode(self.key).replace(b"ED25519 PRIVATE", b"PRIVATE")
        signer = serialization.load_pem_private_key(pem, None)
        assert isinstance(
            signer, ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
        )
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        names = {NameOID.ORGANIZATION_NAME: group, NameOID.COMMON_NAME: "admin"}
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(*each) for each in names.items()]))
            .issuer_name(issuer.subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + lifetime)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
            .sign(
                signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
            )
        )
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        return _encoded(certificate.public_bytes(serialization.Encoding.PEM)), _encoded(private)


@dataclass(frozen=True)
class Authorities:
    cluster: str
    talos: Authority
    kubernetes: Authority

    def talosconfig(
        self, endpoints: tuple[str, ...] = (), lifetime: timedelta = timedelta(days=1)
    ) -> str:
        certificate, key = self.talos.issue("os:admin", lifetime)
        context = {
            "endpoints": list(endpoints),
            "nodes": list(endpoints[:1]),
            "ca": self.talos.certificate,
            "crt": certificate,
            "key": key,
        }
        return to_yaml({"context": self.cluster, "contexts": {self.cluster: context}})

    def kubeconfig(self, server: str, lifetime: timedelta = timedelta(days=1)) -> str:
        certificate, key = self.kubernetes.issue("system:masters", lifetime)
        identity = {"client-certificate-data": certificate, "client-key-data": key}
        return kubeconfig_text(self.cluster, server, self.kubernetes.certificate, "admin", identity)


def _encoded(pem: bytes) -> str:
    return base64.b64encode(pem).decode()
