"""The Proxmox stand-in's HTTP client, which reads errors as the real plugin does."""

import contextlib
import http.client
import json
import os
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from cluster.sandbox.plugins.base import PluginError

_MISSING = ("does not exist", "no such resource", "no such ha", "No such file or directory")
_REQUEST_SECONDS = 60

Params = Mapping[str, object]


class HttpError(PluginError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"received an HTTP {status} response - Reason: {reason}")
        self.status = status
        self.is_missing = status == 404 or (
            status == 500 and any(words in reason for words in _MISSING)
        )


class Api:
    def __init__(self, endpoint: str, token: str, *, insecure: bool, min_tls: str) -> None:
        url = urlsplit(endpoint)
        self._host, self._port = url.hostname or "", url.port or 443
        self._token = token
        # OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR, as Go does.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.set_default_verify_paths()
        # Go also trusts a server's own certificate, if that is among the roots.
        self._tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if min_tls == "1.3":
            self._tls.minimum_version = ssl.TLSVersion.TLSv1_3
        if insecure:
            self._tls.check_hostname = False
            self._tls.verify_mode = ssl.CERT_NONE

    def get(self, path: str, params: Params | None = None) -> Any:
        return self.call("GET", path, params)

    def call(self, method: str, path: str, params: Params | None = None) -> Any:
        form = urlencode({key: form_value(value) for key, value in (params or {}).items()})
        headers = {"Authorization": f"PVEAPIToken={self._token}"}
        target, body = f"/api2/json{path}", None
        if method in ("POST", "PUT"):
            body, headers["Content-Type"] = form, "application/x-www-form-urlencoded"
        elif form:
            target += f"?{form}"
        failed = f"failed to perform HTTP {method} request (path: {path[1:]}) - Reason:"
        try:
            with contextlib.closing(self._connect()) as connection:
                connection.request(method, target, body, headers)
                response = connection.getresponse()
                content = response.read()
        except ssl.SSLCertVerificationError as error:
            unknown = "issuer" in error.verify_message or "self-signed" in error.verify_message
            why = "certificate signed by unknown authority" if unknown else error.verify_message
            raise PluginError(f"{failed} tls: failed to verify certificate: x509: {why}") from None
        except (OSError, http.client.HTTPException) as error:
            raise PluginError(f"{failed} {error}") from None
        if response.status >= 300:
            raise HttpError(response.status, _reason(response.reason, content))
        return json.loads(content)["data"]

    def run(self, method: str, path: str, params: Params | None = None) -> None:
        """Make a call that starts a task, and await it."""
        self.wait(self.call(method, path, params))

    def retry(self, action: Callable[[], object], attempts: int, *transient: str) -> None:
        for attempt in range(1, attempts + 1):
            try:
                action()
            except PluginError as error:
                if attempt == attempts or not any(words in str(error) for words in transient):
                    raise
            else:
                return

    def wait(self, upid: str) -> None:
        path = f"/nodes/{upid.split(':')[1]}/tasks/{quote(upid, safe='')}"
        pause = 0.02
        while (task := self.get(f"{path}/status"))["status"] == "running":
            time.sleep(pause)
            pause = min(1.0, 2 * pause)
        outcome = task["exitstatus"]
        if outcome != "OK" and not outcome.startswith("WARNINGS: "):
            log = "\n".join(line["t"] for line in self.get(f"{path}/log"))
            raise PluginError(f'task "{upid}" failed to complete with exit code: {outcome}\n{log}')

    def _connect(self) -> http.client.HTTPSConnection:
        proxy = self._proxy()
        host, port = proxy or (self._host, self._port)
        connection = http.client.HTTPSConnection(
            host, port, timeout=_REQUEST_SECONDS, context=self._tls
        )
        if proxy:
            connection.set_tunnel(self._host, self._port)
        return connection

    def _proxy(self) -> tuple[str, int] | None:
        """Go prefers the upper-case variables, and never sends loopback through a proxy."""
        proxy, no_proxy = (
            os.environ.get(name) or os.environ.get(name.lower(), "")
            for name in ("HTTPS_PROXY", "NO_PROXY")
        )
        exempt = [entry.strip().lstrip(".") for entry in no_proxy.split(",") if entry.strip()]
        if (
            not proxy
            or self._host in ("localhost", "::1")
            or self._host.startswith("127.")
            or any(entry == "*" or f".{self._host}".endswith(f".{entry}") for entry in exempt)
        ):
            return None
        url = urlsplit(proxy if "//" in proxy else f"//{proxy}")
        return url.hostname or "", url.port or 80


def form_value(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _reason(phrase: str, content: bytes) -> str:
    try:
        errors = json.loads(content).get("errors", {})
    except ValueError:
        errors = {}
    details = " - ".join(f"{key}: {why}" for key, why in errors.items())
    return f"{phrase} ({details})" if details else phrase
