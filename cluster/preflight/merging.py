"""Merging patches into a machine config with talosctl.

The Talos plugin could do it, but its parser is that of Talos 1.13.0, and its errors quote values.
"""

import contextlib
import functools
import re
from collections.abc import Iterable, Sequence

from cluster.clients.private import private_file
from cluster.clients.talosctl import client_version, talosctl
from cluster.clients.talosctl_releases import (
    Talosctl,
    choose_talosctl,
    installed_talosctl,
    older_than,
    release_for,
)
from cluster.clients.toolbox import find_tool
from cluster.plan.model import ClusterPlan
from cluster.render.documents import Document
from cluster.spec.freeform import to_yaml
from cluster.spec.problems import Problem, Refused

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
_KEY_NEW_IN_1_13 = re.compile(
    r"\b(kubeNetworkPoliciesEnabled|mount|secure|strictCgroupClassOrdering)\b"
)


class Merger:
    """Merges patches with a talosctl as new as the nodes if one is here, or else the usual one."""

    def __init__(self, plan: ClusterPlan, offline: bool = False) -> None:
        talos = max(node.talos for node in plan.nodes)
        self._objection = older_than(talos)
        self._release = release_for(talos, plan.spec.versions.talos)
        self._offline = offline or plan.spec.config.air_gapped
        self.refusal: Problem | None = None
        """Why no newer talosctl could be had, once that has been tried."""

    @functools.cached_property
    def client(self) -> Talosctl:
        found = installed_talosctl(self._objection, self._release)
        return found or Talosctl(find_tool("talosctl"), client_version())

    def fetch_newer_client(self) -> bool:
        """Replace a talosctl that is older than the nodes, and say whether that happened."""
        if self.refusal or self._objection(self.client) is None:
            return False
        try:
            self.client = choose_talosctl(self._objection, self._release, self._offline)
        except Refused as refusal:
            (self.refusal,) = refusal.problems
        return self.refusal is None

    def may_be_too_new(self, fault: str) -> bool:
        """Say whether a newer talosctl might accept this. A mere typo is worth no download."""
        is_unknown = "unknown keys" in fault or "not registered" in fault
        return is_unknown and (
            self._release.series > (1, 13) or bool(_KEY_NEW_IN_1_13.search(fault))
        )

    def cannot_read(self, document: Document) -> bool:
        return is_new_in_1_13(document) and self.client.version.series < (1, 13)

    def patched(self, config: str, patches: Iterable[Sequence[Document]]) -> str:
        """Return the config with the patches, less their documents that talosctl cannot read.

        Such documents in the config itself are kept. The kinds of 1.13 always come last, so that
        the result is the same text whichever talosctl made it.
        """
        readable = ([each for each in patch if not self.cannot_read(each)] for patch in patches)
        texts = [to_yaml(*documents) for documents in readable if documents]
        documents = _documents(config)
        if texts:
            unread = [each for each in documents if self.cannot_read(_heading(each))]
            known = "---\n".join(each for each in documents if each not in unread)
            documents = [*_documents(self._merge(known, texts)), *unread]
        return "---\n".join(sorted(documents, key=lambda each: is_new_in_1_13(_heading(each))))

    def _merge(self, config: str, patches: list[str]) -> str:
        with contextlib.ExitStack() as files:
            base, *names = (files.enter_context(private_file(text)) for text in (config, *patches))
            flags = (f"--patch=@{name}" for name in names)
            merged = talosctl("machineconfig", "patch", base, *flags, program=self.client.path)
        # talosctl prints a line break of its own after the config's last one.
        return merged.stdout.removesuffix("\n")


def is_new_in_1_13(document: Document) -> bool:
    return str(document.get("kind")) in _NEW_IN_1_13


def _documents(config: str) -> list[str]:
    """Split a config as Talos writes it, where only a separator or a key starts a line."""
    return re.split(r"^---\n", config, flags=re.MULTILINE)


def _heading(document: str) -> Document:
    kind = re.search(r"^kind: (\w+)$", document, re.MULTILINE)
    return {"kind": kind and kind[1]}
