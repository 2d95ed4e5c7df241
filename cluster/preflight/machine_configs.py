"""Whole machine configs, merged and validated by the real talosctl with throwaway secrets."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from cluster.clients.private import private_file
from cluster.clients.talosctl import TalosctlError, talosctl
from cluster.plan.model import ClusterPlan, NodePlan
from cluster.preflight.merging import Merger, is_new_in_1_13
from cluster.render.invariants import violations
from cluster.render.talos import own_patch
from cluster.spec.freeform import to_yaml
from cluster.spec.members import Role
from cluster.spec.patches import Patch
from cluster.spec.problems import Problem

_NOISE = re.compile(r"\S*/talos-proxmox-\w+:? ?|\d+ errors? occurred: |^error:? ")


class MachineConfigs:
    def __init__(self, plan: ClusterPlan, offline: bool = False) -> None:
        self.plan = plan
        self.merger = Merger(plan, offline)
        self._bases: dict[Role, str] = {}

    def render(self, node: NodePlan) -> str:
        merged = self._patched(self._ours(node), node.patches)
        documents = [*own_patch(self.plan, node), *(d for p in node.patches for d in p.documents)]
        unread = list(filter(self.merger.cannot_read, documents))
        return f"{merged}---\n{to_yaml(*unread)}" if unread else merged

    def check(self) -> Iterator[Problem]:
        """Yield a problem for each patch that Talos rejects, or that breaks an invariant."""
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
        """Pick the nodes to validate.

        Those that differ only in name and address pass or fail alike."""
        alike = defaultdict[object, list[NodePlan]](list)
        for node in self.plan.nodes:
            settings = node.member.settings
            patches = tuple(patch.path for patch in node.patches)
            own = settings.labels, settings.taints, settings.encryption, list(settings.data_disks)
            alike[node.record.role, node.installed, patches, str(own)].append(node)
        # A shared patch may happen to suit one node, as by naming it, so try two.
        return [node for nodes in alike.values() for node in nodes[: 2 if nodes[0].patches else 1]]

    def _culprit(self, ours: str, patches: list[Patch], fault: str) -> tuple[int, str] | None:
        """Return the index and the fault of the patch from which on the config stays invalid.

        An earlier bad patch does not count if a later one mends it."""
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
                talosctl("validate", "--config", file, "--mode", mode, program=self._program)
        except TalosctlError as error:
            if self.merger.may_be_too_new(str(error)) and self.merger.fetch_newer_client():
                return self._fault(ours, patches)
            return _NOISE.sub("", str(error)).removeprefix("* ").rstrip(".") + "."
        has_cni = self.plan.spec.config.cni != "none"
        return " Also, ".join(violations(ours, merged, has_cni)) or None

    def _blame(self, patch: Patch, node: NodePlan, fault: str) -> Problem:
        remedy = f"Correct {patch.file or 'the patch'}."
        if self.merger.may_be_too_new(fault) and (refusal := self.merger.refusal):
            remedy += f" If it is new in Talos {node.talos}, {refusal.message} {refusal.remedy}"
        name = f"the patch {patch.file}" if patch.file else "this patch"
        return self.plan.spec.config_source.problem(patch.path, f"{name} fails: {fault}", remedy)

    def _too_new(self, node: NodePlan) -> Iterator[Problem]:
        source = self.plan.spec.config_source
        for patch in node.patches:
            for each in filter(is_new_in_1_13, patch.documents):
                if node.talos.series < (1, 13):
                    message = f"{each['kind']} needs Talos 1.13, not {node.talos}."
                    yield source.problem(patch.path, message, "Upgrade first, or remove it.")
                elif self.merger.cannot_read(each):
                    self.merger.fetch_newer_client()
                    if refusal := self.merger.refusal:
                        message = f"{each['kind']} was not validated, since {refusal.message}"
                        yield source.problem(patch.path, message, refusal.remedy, warning=True)

    def _patched(self, config: str, patches: Sequence[Patch]) -> str:
        return self.merger.patched(config, [patch.documents for patch in patches])

    def _ours(self, node: NodePlan) -> str:
        role = node.record.role
        if role not in self._bases:
            self._bases[role] = self._generate(role)
        return self.merger.patched(self._bases[role], [own_patch(self.plan, node)])

    def _generate(self, role: Role) -> str:
        plan = self.plan
        with private_file(self._secrets) as secrets:
            return talosctl(
                *("gen", "config", plan.record.name, plan.endpoint, "--with-secrets", secrets),
                *("--talos-version", plan.record.contract),
                *("--kubernetes-version", str(plan.kubernetes)),
                *("--with-docs=false", "--with-examples=false"),
                *("--output-types", role, "--output", "-"),
                program=self._program,
            ).stdout

    @property
    def _program(self) -> str:
        return self.merger.client.path

    @functools.cached_property
    def _secrets(self) -> str:
        # Under this old contract no key is RSA, which alone takes a second to make.
        with private_file("") as file:
            talosctl("gen", "secrets", "--talos-version", "v1.6", "--force", "--output-file", file)
            return Path(file).read_text()
