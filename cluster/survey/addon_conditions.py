"""The states of add-ons that we wait for. Each check raises NotYet with what it found."""

from cluster.clients.kubernetes import SERVER_ERROR, Kubernetes, KubernetesError
from cluster.clients.waiting import NotYet
from cluster.spec.addons.files import Manifest
from cluster.survey.workloads import workloads_run


def api_takes(api: Kubernetes, manifest: Manifest) -> None:
    """Its kind is served, and the webhooks for it answer. Whether it is valid shows later."""
    group, kind = f"/apis/{manifest['apiVersion']}", manifest["kind"]
    served = (api.find(group) or {}).get("resources", [])
    found = next(
        (each for each in served if each["kind"] == kind and "/" not in each["name"]), None
    )
    if found is None:
        raise NotYet(
            f"the API has no {kind} in {manifest['apiVersion']}. "
            "Whatever is to install its CRD has not run, or has another version"
        )
    namespace = manifest["metadata"].get("namespace") or "default"
    scope = f"/namespaces/{namespace}" if found["namespaced"] else ""
    try:
        api.post(f"{group}{scope}/{found['name']}", manifest, dryRun="All")
    except KubernetesError as error:
        if error.status is None or error.status >= SERVER_ERROR:
            raise NotYet(f"the API takes no {kind}: {error.reason or error}") from None


def daemon_set_runs(api: Kubernetes, namespace: str, name: str) -> None:
    workload = api.find(f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}")
    if workload is None:
        raise NotYet(f"its operator has not made {name}; the operator's log says why")
    workloads_run(api, [workload])
