"""One add-on: its Helm release, with what that needs beside it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import pulumi
import pulumi_kubernetes as kubernetes

from cluster.components.bootstrap import Bootstrap
from cluster.components.dynamic.wait import Wait
from cluster.render.addons.release import Release

_HISTORY = 5


@dataclass(frozen=True)
class AddonArgs:
    release: Release
    cluster: Bootstrap
    seconds: int
    after: Sequence[pulumi.Resource] = ()


class Addon(pulumi.ComponentResource):
    def __init__(
        self, name: str, args: AddonArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-proxmox:index:Addon", name, None, opts)
        self._provider = args.cluster.provider
        release = args.release
        repository = release.repository
        self.release = kubernetes.helm.v3.Release(
            f"{name}-release",
            name=release.name,
            namespace=release.namespace,
            chart=release.chart,
            version=release.version,
            repository_opts=kubernetes.helm.v3.RepositoryOptsArgs(repo=repository)
            if repository
            else None,
            values=release.values,
            max_history=_HISTORY,
            timeout=args.seconds,
            # Helm's wait names no node, blocks on a dead one, and passes on a small cluster.
            skip_await=True,
            opts=self._options([*self._prerequisites(name, release), *args.after]),
        )
        revision = json.dumps([release.version, release.values], sort_keys=True)
        self.running = Wait(
            f"{name}-runs",
            awaited=f"the pods of {release.name} to run",
            condition="release",
            subject={
                "release": release.name,
                "namespace": release.namespace,
                "revision": hashlib.sha256(revision.encode()).hexdigest()[:8],
            },
            credentials=args.cluster.kubeconfig,
            seconds=args.seconds,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[self.release]),
        )
        self.register_outputs({})

    def _prerequisites(self, name: str, release: Release) -> list[pulumi.Resource]:
        def metadata(object_name: str) -> kubernetes.meta.v1.ObjectMetaArgs:
            return kubernetes.meta.v1.ObjectMetaArgs(name=object_name, namespace=release.namespace)

        namespaces: list[pulumi.Resource] = []
        if release.privileged_namespace:
            labels = {"pod-security.kubernetes.io/enforce": "privileged"}
            labelled = kubernetes.meta.v1.ObjectMetaArgs(name=release.namespace, labels=labels)
            namespaces.append(
                kubernetes.core.v1.Namespace(
                    f"{name}-namespace", metadata=labelled, opts=self._options([])
                )
            )
        secrets = [
            kubernetes.core.v1.Secret(
                f"{key}-secret",
                metadata=metadata(key),
                string_data=pulumi.Output.secret(data),
                opts=self._options(namespaces),
            )
            for key, data in release.secrets.items()
        ]
        config_maps = [
            kubernetes.core.v1.ConfigMap(
                f"{key}-configmap",
                metadata=metadata(key),
                data=data,
                opts=self._options(namespaces),
            )
            for key, data in release.config_maps.items()
        ]
        return [*namespaces, *secrets, *config_maps]

    def _options(self, after: list[pulumi.Resource]) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(
            parent=self,
            provider=self._provider,
            depends_on=after,
            # A dead cluster can still be destroyed, and one add-on alone is still uninstalled.
            deleted_with=self._provider,
        )
