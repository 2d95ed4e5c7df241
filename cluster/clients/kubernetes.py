"""The few Kubernetes calls that we make ourselves."""

import base64
import json
from typing import Any

import requests
import yaml

from cluster.clients.private import private_file
from cluster.clients.tls import ContextAdapter, trusting
from cluster.spec.problems import Failed

_TIMEOUT_SECONDS = 10


class KubernetesError(Failed):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Kubernetes:
    def __init__(self, kubeconfig: str, server: str | None = None) -> None:
        """`server` replaces the kubeconfig's, to ask one control plane in particular."""
        config = yaml.safe_load(kubeconfig)
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.server = server or cluster["server"]
        context = trusting(_decoded(cluster["certificate-authority-data"]))
        identity = _decoded(user["client-certificate-data"]) + _decoded(user["client-key-data"])
        with private_file(identity) as file:
            context.load_cert_chain(file)
        self._session = requests.Session()
        self._session.mount("https://", ContextAdapter(context))

    def check_ready(self) -> None:
        self._request("GET", "/readyz")

    def get(self, path: str, **params: str) -> Any:
        return self._request("GET", path, params=params).json()

    def patch(self, path: str, changes: dict[str, Any]) -> None:
        headers = {"Content-Type": "application/merge-patch+json"}
        self._request("PATCH", path, data=json.dumps(changes), headers=headers)

    def post(self, path: str, body: dict[str, Any], **params: str) -> Any:
        return self._request("POST", path, json=body, params=params).json()

    def delete(self, path: str) -> None:
        self._request("DELETE", path)

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            response = self._session.request(
                method, self.server + path, timeout=_TIMEOUT_SECONDS, **options
            )
        except requests.exceptions.SSLError:
            raise KubernetesError(f"{self.server} has no certificate of this cluster") from None
        except requests.RequestException:
            raise KubernetesError(f"{self.server} does not answer") from None
        if not response.ok:
            message = f"{self.server} answered {method} {path} with {response.status_code}"
            raise KubernetesError(message, response.status_code)
        return response


def with_server(kubeconfig: str, server: str) -> str:
    config = yaml.safe_load(kubeconfig)
    config["clusters"][0]["cluster"]["server"] = server
    return yaml.safe_dump(config, sort_keys=False)


def _decoded(data: str) -> str:
    return base64.b64decode(data).decode()
