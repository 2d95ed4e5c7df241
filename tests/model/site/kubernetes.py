"""What etcd stores for Kubernetes, and the API server in front of it."""

from dataclasses import dataclass, field

NODES = "/api/v1/nodes"
VOLUMES = "/api/v1/persistentvolumes"

_KINDS = ("nodes", "leases", "persistentvolumes", "pods", "volumeattachments", "secrets")


@dataclass(eq=False)
class Store:
    objects: dict = field(default_factory=dict)
    """Each by its path."""
    revision: int = 0

    def nodes(self):
        return self.listed(NODES)

    def listed(self, path):
        return [each for key, each in self.objects.items() if key.rpartition("/")[0] == path]

    def put(self, path, manifest):
        self.revision += 1
        manifest["metadata"]["resourceVersion"] = str(self.revision)
        self.objects[path] = manifest

    def hear_from(self, nodes):
        """A kubelet registers once after its start, and from then on only reports."""
        reporting = {f"{NODES}/{node.active.hostname}": node for node in nodes}
        for path, node in reporting.items():
            if not node.registered and path not in self.objects:
                name = node.active.hostname
                metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
                self.put(path, {"metadata": metadata, "spec": {}, "status": {}})
            node.registered = True
        for path, manifest in self.objects.items():
            if node := reporting.get(path):
                manifest["status"] = _status(node)
            elif path.startswith(NODES):
                manifest["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]


def _status(node):
    return {
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": node.active.address}],
        "nodeInfo": {
            "bootID": node.boot_id,
            "kubeletVersion": node.active.kubernetes,
            "osImage": f"Talos ({node.version})",
            "systemUUID": node.vm.uuid,
        },
    }


def request(world, node, method, path, body):
    """Return the status and the body with which this control plane answers."""
    if not (node.etcd and node.etcd.leader):
        return 500, {"message": "etcdserver: request timed out"}
    store = node.etcd.store
    found = store.objects.get(path)
    if method == "GET":
        if path in ("/readyz", "/api/v1/namespaces/kube-system"):
            return 200, {}
        if path.endswith(_KINDS):
            return 200, {"items": store.listed(path)}
        return (200, found) if found else (404, {"message": "not found"})
    if method == "POST":
        path = f"{path}/{body['metadata']['name']}"
        if path in store.objects:
            return 409, {"message": "already exists"}
    elif not found:
        return 404, {"message": "not found"}
    elif (body or {}).get("metadata", {}).get("resourceVersion") not in (
        None,
        found["metadata"]["resourceVersion"],
    ):
        return 409, {"message": "the object has been modified"}
    with world.write(f"{method} {path}"):
        if method == "DELETE":
            del store.objects[path]
        else:
            store.put(path, merged(found if method == "PATCH" else {}, body))
    return 200, store.objects.get(path, {})


def merged(target, patch):
    """Apply a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result
