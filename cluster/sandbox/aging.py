"""The `age` fault. The clock cannot move, so the client certificates move back instead."""

import base64
import contextlib
import re
import subprocess
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from cryptography import x509

from cluster.sandbox.pki import KeyPair
from cluster.spec.problems import Failed

_ENCODED_PEM = re.compile(r"LS0tLS1CRUdJTi[A-Za-z0-9+/]+=*")
_FILES = ("talosconfig", "kubeconfig")


def age_project(days: int) -> None:
    """The stack's state, and the credentials in the current folder."""
    state = _pulumi("export", "--show-secrets")
    authorities = list(authorities_in(state))
    _pulumi("import", given=aged(state, authorities, days))
    for file in filter(Path.is_file, map(Path, _FILES)):
        file.write_text(aged(file.read_text(), authorities, days))


def authorities_in(text: str) -> Iterator[KeyPair]:
    pems = {base64.b64decode(found) for found in _ENCODED_PEM.findall(text)}
    for certificate in filter(_is_authority, pems):
        for key in (pem for pem in pems if b"PRIVATE KEY" in pem):
            with contextlib.suppress(ValueError):
                pair = KeyPair.from_pem(certificate, key)
                if pair.key.public_key() == pair.certificate.public_key():
                    yield pair


def aged(text: str, authorities: list[KeyPair], days: int) -> str:
    """With each certificate that one of the authorities issued made that much earlier."""
    for encoded in set(_ENCODED_PEM.findall(text)):
        pem = base64.b64decode(encoded)
        if b"BEGIN CERTIFICATE" in pem and not _is_authority(pem):
            certificate = x509.load_pem_x509_certificate(pem)
            for authority in (each for each in authorities if each.has_issued(certificate)):
                earlier = authority.backdated(certificate, timedelta(days=days))
                text = text.replace(encoded, base64.b64encode(earlier).decode())
    return text


def _is_authority(pem: bytes) -> bool:
    if b"BEGIN CERTIFICATE" not in pem:
        return False
    extensions = (each.value for each in x509.load_pem_x509_certificate(pem).extensions)
    return any(isinstance(each, x509.BasicConstraints) and each.ca for each in extensions)


def _pulumi(*arguments: str, given: str = "") -> str:
    command = ["pulumi", "stack", *arguments, "--non-interactive"]
    result = subprocess.run(command, input=given, capture_output=True, encoding="utf-8")
    if result.returncode:
        raise Failed(f"`pulumi stack {arguments[0]}` failed: {result.stderr.strip()}")
    return result.stdout
