"""A kubeconfig with one cluster and one user."""

from cluster.spec.freeform import to_yaml


def kubeconfig_text(
    cluster: str, server: str, authority: str, user: str, identity: dict[str, str]
) -> str:
    """`authority` is PEM in base64."""
    name = f"{user}@{cluster}"
    access = {"server": server, "certificate-authority-data": authority}
    context = {"cluster": cluster, "namespace": "default", "user": name}
    return to_yaml(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster, "cluster": access}],
            "users": [{"name": name, "user": identity}],
            "contexts": [{"name": name, "context": context}],
            "current-context": name,
        }
    )
