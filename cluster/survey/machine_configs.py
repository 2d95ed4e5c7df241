"""Whole machine configs, merged and validated by the real talosctl with throwaway secrets."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from cluster.clients.private import private_file
from cluster.clients.talosctl import TalosctlError, client_version, talosctl
from cluster.plan.model import ClusterPlan, NodePlan
from cluster.render.documents import Document
from cluster.render.invariants import violations
from cluster.render.talos import own_patch
from cluster.spec.config import EXTERNAL_LINK
from cluster.spec.freeform import to_yaml
from cluster.spec.members import Role
from cluster.spec.patches import Patch
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath

_NEW_IN_1_13 = {
    "BlackholeRouteConfig",
    "EnvironmentConfig",
    "ExternalVolumeConfig",
    "ImageVerificationConfig",
    "KubeSpanConfig",
    "RoutingRuleConfig",
    "TCPProbeConfig",
    "VRFConfig",
}
_NOISE = re.compile(r"\S*/talos-proxmox-\w+:? ?|\d+ errors? occurred: |^error:? ")


class MachineConfigs:
    def __init__(self, plan: ClusterPlan) -> None:
        self.plan = plan
        self._bases: dict[Role, str] = {}

    def render(self, node: NodePlan) -> str:
        merged = self._patched(self._ours(node), node.patches)
        documents = [*own_patch(self.plan, node), *(d for p in node.patches for d in p.documents)]
        unread = list(filter(self._is_unreadable, documents))
        return f"{merged}---\n{to_yaml(*unread)}" if unread else merged

    def check(self) -> Iterator[Problem]:
        """Name each patch that Talos, or one of our promises, cannot live with."""
        for node in self._samples():
            yield from self._too_new(node)
            # Our own part is known to be valid, and the node's dry run sees it before it applies.
            if node.installed and not node.patches:
                continue
            ours = self._ours(node)
            patches = list(node.patches)
            while fault := self._fault(ours, patches):
                if (culprit := self._culprit(ours, patches, fault)) is None:
                    remedy = "Check this node's labels and taints."
                    message = f"Talos rejects the config of {node.name}: {fault}"
                    yield self.plan.spec.config_source.problem(node.member.path, message, remedy)
                    break
                index, fault = culprit
                yield self._blame(patches.pop(index), node, fault)

    def _samples(self) -> list[NodePlan]:
        """Nodes that differ only in name and address stand or fall together."""
        alike = defaultdict[object, list[NodePlan]](list)
        for node in self.plan.nodes:
            settings = node.member.settings
            patches = tuple(patch.path for patch in node.patches)
            own = settings.labels, settings.taints, settings.encryption, list(settings.data_disks)
            alike[node.record.role, node.installed, patches, str(own)].append(node)
        # A shared patch may happen to suit one node, as by naming it, so try two.
        return [node for nodes in alike.values() for node in nodes[: 2 if nodes[0].patches else 1]]

    def _culprit(self, ours: str, patches: list[Patch], fault: str) -> tuple[int, str] | None:
        """The patch from which on the config stays bad: a later one may mend an earlier."""
        for index in reversed(range(len(patches))):
            before = self._fault(ours, patches[:index])
            if before is None:
                return index, fault
            fault = before
        return None

    def _fault(self, ours: str, patches: Sequence[Patch]) -> str | None:
        mode = "metal" if self.plan.spec.config.talos.platform == "metal" else "cloud"
        try:
            merged = self._patched(ours, patches)
            with private_file(merged) as file:
                talosctl("validate", "--config", file, "--mode", mode)
        except TalosctlError as error:
            return _NOISE.sub("", str(error)).removeprefix("* ").rstrip(".") + "."
        has_cni = self.plan.spec.config.cni != "none"
        return " Also, ".join(violations(ours, merged, has_cni)) or None

    def _blame(self, patch: Patch, node: NodePlan, fault: str) -> Problem:
        remedy = f"Correct {patch.file or 'the patch'}."
        if self._client_series < node.talos.series and "unknown keys" in fault:
            remedy += f" If the key is new in Talos {node.talos}, set TALOSCTL to one as new."
        name = f"the patch {patch.file}" if patch.file else "this patch"
        return self.plan.spec.config_source.problem(patch.path, f"{name} fails: {fault}", remedy)

    def _too_new(self, node: NodePlan) -> Iterator[Problem]:
        source = self.plan.spec.config_source
        # Ours are on the external NIC alone, and the plan refuses them on Talos 1.12.
        unread = filter(self._is_unreadable, own_patch(self.plan, node))
        yield from (self._unvalidated(EXTERNAL_LINK, each) for each in unread)
        for patch in node.patches:
            for each in filter(_is_new, patch.documents):
                if node.talos.series < (1, 13):
                    message = f"{each['kind']} needs Talos 1.13, not {node.talos}."
                    yield source.problem(patch.path, message, "Upgrade first, or remove it.")
                elif self._is_unreadable(each):
                    yield self._unvalidated(patch.path, each)

    def _unvalidated(self, path: KeyPath, document: Document) -> Problem:
        message = f"{document['kind']} was not validated: this talosctl is older than 1.13."
        remedy = "Set TALOSCTL to a newer one."
        return self.plan.spec.config_source.problem(path, message, remedy, warning=True)

    def _is_unreadable(self, document: Document) -> bool:
        return _is_new(document) and self._client_series < (1, 13)

    def _readable(self, documents: Sequence[Document]) -> list[Document]:
        return [each for each in documents if not self._is_unreadable(each)]

    def _patched(self, config: str, patches: Sequence[Patch]) -> str:
        readable = (self._readable(patch.documents) for patch in patches)
        return _merge(config, [documents for documents in readable if documents])

    def _ours(self, node: NodePlan) -> str:
        role = node.record.role
        if role not in self._bases:
            self._bases[role] = self._generate(role)
        return _merge(self._bases[role], [self._readable(own_patch(self.plan, node))])

    def _generate(self, role: Role) -> str:
        plan = self.plan
        with private_file(self._secrets) as secrets:
            return talosctl(
                *("gen", "config", plan.record.name, plan.endpoint, "--with-secrets", secrets),
                *("--talos-version", plan.record.contract),
                *("--kubernetes-version", str(plan.kubernetes)),
                *("--with-docs=false", "--with-examples=false"),
                *("--output-types", role, "--output", "-"),
            ).stdout

    @functools.cached_property
    def _secrets(self) -> str:
        # Under this old contract no key is RSA, which alone takes a second to make.
        with private_file("") as file:
            talosctl("gen", "secrets", "--talos-version", "v1.6", "--force", "--output-file", file)
            return Path(file).read_text()

    @functools.cached_property
    def _client_series(self) -> tuple[int, int]:
        return client_version().series


def _is_new(document: Document) -> bool:
    return str(document.get("kind")) in _NEW_IN_1_13


def _merge(config: str, patches: list[list[Document]]) -> str:
    if not patches:
        return config
    with contextlib.ExitStack() as files:
        base = files.enter_context(private_file(config))
        names = [files.enter_context(private_file(to_yaml(*patch))) for patch in patches]
        return talosctl("machineconfig", "patch", base, *(f"--patch=@{n}" for n in names)).stdout
