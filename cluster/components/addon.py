"""One add-on: its Helm release, with what that needs before and after it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import pulumi
import pulumi_kubernetes as kubernetes

from cluster.components.bootstrap import Bootstrap
from cluster.components.dynamic.addons import Inlined, Removal, Served
from cluster.components.dynamic.charts import Definitions, Uninstall
from cluster.components.dynamic.wait import Wait
from cluster.components.manifests import declare_core, declare_object, in_stages, is_custom
from cluster.plan.model import ClusterPlan
from cluster.plan.observed import InstalledChart
from cluster.render.addons.inline import FIELD_MANAGER
from cluster.render.addons.release import PRIVILEGED, Release
from cluster.spec.addons.files import Manifest
from cluster.state.names import Component, release_of

Resources = Sequence[pulumi.Resource]

_HISTORY = 5


@dataclass(frozen=True)
class AddonArgs:
    plan: ClusterPlan
    release: Release
    cluster: Bootstrap
    after: Resources = ()

    @property
    def seconds(self) -> int:
        return self.plan.spec.config.timeouts.ready

    @property
    def installed(self) -> InstalledChart | None:
        return self.plan.installed_charts.get(self.release.name)


class Addon(pulumi.ComponentResource):
    release: pulumi.Resource
    """What depends on this resource waits until the add-on is installed."""
    running: pulumi.Resource
    """What depends on this resource waits until the add-on works, as far as that can be seen."""

    def __init__(
        self, name: str, args: AddonArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(Component.ADDON, name, None, opts)
        self._prefix, self._args = name, args
        release = args.release
        if release.chart:
            self.release = self._install()
            self._objects(release.manifests, [self.release])
            self.running = self._waits()
        else:
            self._objects(release.manifests, args.after)
            self.release = self.running = self
        if release.before_removal:
            Removal(
                f"{name}-removal",
                *release.before_removal,
                args.cluster.kubeconfig,
                self._own([self.release]).merge(
                    pulumi.ResourceOptions(deleted_with=args.cluster.provider)
                ),
            )
        self.register_outputs({})

    def _install(self) -> pulumi.Resource:
        release = self._args.release
        if release.only_definitions:
            return self._definitions()
        return self._inline() if release.carried else self._helm()

    def _helm(self) -> pulumi.Resource:
        args, after = self._args, [*self._prerequisites(), *self._args.after]
        # It comes first, so that even a release that failed to install has it.
        uninstall = Uninstall(
            f"{self._prefix}-uninstall",
            args.release,
            args.installed is None,
            args.cluster.kubeconfig,
            args.seconds,
            self._own(after).merge(pulumi.ResourceOptions(deleted_with=args.cluster.provider)),
        )
        # A new deadline alone must not upgrade the release and run its hooks.
        return self._release([*after, uninstall], ["timeout"] if self._is_unedited() else [])

    def _is_unedited(self) -> bool:
        release, old = self._args.release, self._args.installed
        wanted = release.origin, release.version, json.loads(json.dumps(release.values))
        return bool(old and not old.failed and (old.origin, old.version, old.values) == wanted)

    def _definitions(self) -> pulumi.Resource:
        args, after = self._args, [*self._args.after, self._args.cluster.api]
        # Older stacks have the CRDs as a release, whose uninstall would take every pool and
        # address block along. It stays as it is until the state says that it is retained.
        if args.installed and not args.installed.retained:
            after.append(self._release(args.after, ignored=["*"]))
        return Definitions(
            f"{self._prefix}-definitions",
            args.release,
            str(args.plan.kubernetes),
            args.cluster.kubeconfig,
            args.seconds,
            self._own(after),
        )

    def _release(self, after: Resources, ignored: list[str]) -> pulumi.Resource:
        release = self._args.release
        chart, repository, digest = release.origin
        # `Uninstall` does the uninstalling.
        kept = pulumi.ResourceOptions(retain_on_delete=True, ignore_changes=ignored)
        return kubernetes.helm.v3.Release(
            release_of(self._prefix),
            name=release.name,
            namespace=release.namespace,
            create_namespace=release.is_users or None,
            chart=chart,
            version=release.version,
            description=digest,
            repository_opts=kubernetes.helm.v3.RepositoryOptsArgs(repo=repository)
            if repository
            else None,
            values=release.values,
            # An upgrade with no values at all would otherwise keep the old ones.
            reset_values=not release.values or None,
            max_history=_HISTORY,
            timeout=self._args.seconds,
            # Helm's wait names no node, blocks on a dead one, and passes on a small cluster.
            skip_await=True,
            opts=self._options(after).merge(kept),
        )

    def _inline(self) -> pulumi.Resource:
        """Declare an inlined add-on's objects.

        Talos never changes them, so Pulumi makes the edits."""
        release = self._args.release
        objects = self._objects(release.carried, self._args.after, FIELD_MANAGER)
        return Inlined(f"{self._prefix}-inlined", release, self._own(objects))

    def _objects(
        self, manifests: Sequence[Manifest], after: Resources, manager: str | None = None
    ) -> Resources:
        def declared(each: Manifest, after: Resources) -> pulumi.Resource:
            return declare_object(self._prefix, each, self._options(after), manager)

        *early, rest = in_stages(manifests)
        first = list(after)
        for stage in early:
            first += [declared(each, first) for each in stage]
        custom = [each for each in rest if is_custom(each)]
        served = [self._served("kinds", custom, first)] if custom else []
        return [*first, *(declared(each, served if each in custom else first) for each in rest)]

    def _served(self, label: str, manifests: Sequence[Manifest], after: Resources) -> Served:
        cluster, seconds = self._args.cluster, self._args.seconds
        name, opts = f"{self._prefix}-{label}-served", self._own([*after, cluster.api])
        return Served(name, manifests, cluster.kubeconfig, seconds, opts)

    def _waits(self) -> pulumi.Resource:
        release, last = self._args.release, self.release
        if release.provides:
            return self._served("crds", release.provides, [last])
        if not release.awaited:
            return last
        # Only a user's release can be given another chart.
        chart = release.chart if release.is_users else None
        inputs = [release.version, release.values, *filter(None, [release.digest, chart])]
        revision = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:8]
        subjects = {"runs": {"release": release.name, "namespace": release.namespace}}
        if release.operates:
            subjects["operates"] = dict(zip(("namespace", "name"), release.operates, strict=True))
        for label, subject in subjects.items():
            last = Wait(
                f"{self._prefix}-{label}",
                awaited=f"the pods of {release.name} to run",
                condition="release" if "release" in subject else "daemon-set",
                subject=subject | {"revision": revision},
                credentials=self._args.cluster.kubeconfig,
                seconds=self._args.seconds,
                opts=self._own([last]),
            )
        return last

    def _prerequisites(self) -> Resources:
        release = self._args.release

        def named(key: str) -> dict[str, str]:
            return {"name": key, "namespace": release.namespace}

        namespaces: list[pulumi.Resource] = []
        if release.privileged_namespace:
            labelled = {"name": release.namespace, "labels": PRIVILEGED}
            kept = pulumi.ResourceOptions(retain_on_delete=release.is_users or None)
            name, options = f"{self._prefix}-namespace", self._options([]).merge(kept)
            namespaces.append(declare_core("Namespace", name, options, metadata=labelled))
        options = self._options(namespaces)
        secrets = [
            declare_core("Secret", f"{key}-secret", options, metadata=named(key), stringData=data)
            for key, data in release.secrets.items()
        ]
        config_maps = [
            declare_core("ConfigMap", f"{key}-configmap", options, metadata=named(key), data=data)
            for key, data in release.config_maps.items()
        ]
        others = [declare_object(self._prefix, each, options) for each in release.prerequisites]
        return [*namespaces, *secrets, *config_maps, *others]

    def _own(self, after: Resources) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=list(after))

    def _options(self, after: Resources) -> pulumi.ResourceOptions:
        provider = self._args.cluster.provider
        # A dead cluster can still be destroyed, and one add-on alone is still uninstalled.
        return self._own(after).merge(
            pulumi.ResourceOptions(provider=provider, deleted_with=provider)
        )
