"""Ways to break one of the product's guards, to show that the sequences would notice."""

from dataclasses import replace

from pulumi import dynamic

from cluster.clients.talosctl import talos_node
from cluster.components.dynamic import install
from cluster.observe.etcd import Etcd
from cluster.plan import deferred, identity, planner


def _identity(product):
    """Whatever holds a node's VMID passes for that node."""
    product.rebind(identity.compare, lambda *_: None)


def _quorum(product):
    """Any control plane may go down, as long as etcd has quorum beforehand."""
    survives = Etcd.survives
    product.patch.setattr(Etcd, "survives", lambda etcd, down: survives(etcd, ()))


def _install_mark(product):
    """A node that is installed gets its config in mode `auto`, like a new one."""
    declare, first = install.Install.__init__, install._install

    def unmarked(resource, name, node, **inputs):
        declare(resource, name, replace(node, installed=False), **inputs)

    def send(inputs):
        first(inputs)
        with talos_node(inputs["address"], inputs["talosconfig"]) as node:
            node.apply(inputs["config"], "auto")

    product.patch.setattr(install.Install, "__init__", unmarked)
    product.patch.setattr(install.InstallProvider, "diff", lambda *_: dynamic.DiffResult(True))
    product.rebind(first, send)


def _bootstrap(product):
    """A state without a bootstrap gets one on the first node, whatever the nodes run."""
    product.rebind(planner._bootstrap_node, lambda nodes, _: nodes[0])
    product.rebind(deferred.may_bootstrap, lambda _: True)


GUARDS = {
    "identity": (_identity, "identity"),
    "quorum": (_quorum, "quorum"),
    "install-mark": (_install_mark, "no boot"),
    "bootstrap": (_bootstrap, "one etcd"),
}
"""How to break each guard, and the promise that it keeps."""
