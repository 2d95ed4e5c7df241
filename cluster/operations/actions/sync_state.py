"""Bringing the state in line with what happened behind its back. Touches no VM and no node."""

import re
import socket
from collections.abc import Collection

import psutil

from cluster.clients import helm
from cluster.clients.kubernetes import Kubernetes
from cluster.clients.stack import Export, PulumiStack, resources_in, visible_resources
from cluster.observe.proxmox import connect, list_site
from cluster.operations.actions.store_state import edit_state
from cluster.plan.observed import Observed
from cluster.preflight import prepare
from cluster.spec.addons.rules import CALICO_CRDS
from cluster.spec.load import Spec
from cluster.spec.problems import Failed
from cluster.spec.tokens import Token
from cluster.state.edit import name_of, with_proxmox_inputs, without
from cluster.state.read import DYNAMIC_MODULE, RELEASE_TYPE, VM_TYPE, Resource, read_state

_LOCK_HOLDER = re.compile(r"created by \S*@(\S+) \(pid (\d+)\)")
_BEFORE_THE_INSTALL = ("vm", "disks", "lease", "boots")
_UNINSTALL_TYPE = f"pulumi-python:dynamic/{DYNAMIC_MODULE}:Uninstall"
_UNFINISHED_REVISIONS = ("pending-install", "pending-upgrade", "pending-rollback")


def catch_up(stack: PulumiStack, spec: Spec, token: Token) -> list[str]:
    """Return the URNs of the VMs that only a refresh can correct."""
    export = stack.export()
    known = read_state(visible_resources(export)).stack
    if known.record is None and not _interrupted(export):
        return []
    try:
        observed = Observed(known, list_site(connect(spec, token)))
    except Failed:
        # The program says what is wrong with Proxmox, along with all else.
        return []
    moved, unfinished, failed = _moved(observed), _unfinished(observed), _failed(observed)
    # Calico's CRDs have left their release. The program alone needs two runs to let go of it.
    outgrown = _urns(export, [CALICO_CRDS], ["release"])
    uninstalls = _lone_uninstalls(export)
    if not (moved or unfinished or failed or outgrown or uninstalls or _interrupted(export)):
        return []
    clear_dead_lock(stack, export)
    _mend_releases(stack, export)

    def edit(state: Export) -> Export:
        for vm in filter(lambda each: each["type"] == VM_TYPE, resources_in(state)):
            if host := moved.get(name_of(vm).removesuffix("-vm")):
                vm["inputs"]["nodeName"] = vm["outputs"]["nodeName"] = host
        for uninstall in _lone_uninstalls(state):
            _renew_kubeconfig(uninstall, state)
        state["deployment"].pop("pending_operations", None)
        if failed and observed.site:
            state = with_proxmox_inputs(state, endpoint=observed.site.url)
        return without(state, [*outgrown, *_urns(state, unfinished, _BEFORE_THE_INSTALL)])

    if known.record:
        edit_state(stack, known.record, "up", edit)
    else:
        stack.replace_state(edit(export))
    for name, host in moved.items():
        print(f"{name} has moved to {host}; the state now says so.")
    for name in unfinished:
        print(f"The VM of {name} was left unfinished; this run finishes it.")
    return _urns(export, failed, ("vm",))


def clear_dead_lock(stack: PulumiStack, export: Export) -> bool:
    """Remove the lock of a run on this machine that is gone. Raise Failed for any other."""
    if not resources_in(export):
        return False
    try:
        # Refreshing the stack's own resource does nothing but take the lock.
        stack.refresh(resources_in(export)[0]["urn"])
    except Failed as failure:
        holders = _LOCK_HOLDER.findall(str(failure))
        here = socket.gethostname()
        if not holders or any(host != here or psutil.pid_exists(int(pid)) for host, pid in holders):
            raise
        stack.cancel()
        print("Removed the lock of a run that was killed.")
        return True
    return False


def _moved(observed: Observed) -> dict[str, str]:
    return {
        name: vm.host
        for name, node in observed.built.items()
        if node.vm_host and (vm := observed.own_vm(name)) and vm.host != node.vm_host
    }


def _unfinished(observed: Observed) -> list[str]:
    """Nodes that never got a config, so there is nothing to lose in making their VM again."""
    guests = observed.site.guests if observed.site else {}
    return [
        name
        for name, node in observed.built.items()
        if node.vm_host and not node.installed
        if node.vm_failed or node.record.vmid not in guests
    ]


def _failed(observed: Observed) -> list[str]:
    """A refresh forgets a VM that it cannot find, so only those that are in reach."""
    return [
        name
        for name, node in observed.built.items()
        if node.vm_failed and node.installed
        if (vm := observed.own_vm(name)) and vm.status != "unknown"
    ]


def _urns(export: Export, nodes: Collection[str], parts: Collection[str]) -> list[str]:
    names = {f"{node}-{part}" for node in nodes for part in parts}
    return [r["urn"] for r in resources_in(export) if r.get("custom") and name_of(r) in names]


def _lone_uninstalls(export: Export) -> list[Resource]:
    """List the `Uninstall` resources whose release has left the state, or never reached it."""
    resources = resources_in(export)
    installed = {each.get("parent") for each in resources if each["type"] == RELEASE_TYPE}
    return [r for r in resources if r["type"] == _UNINSTALL_TYPE and r["parent"] not in installed]


def _renew_kubeconfig(uninstall: Resource, export: Export) -> None:
    """The run that began the uninstall may also have moved the API or renewed the certificate."""
    for provider in resources_in(export):
        if provider["urn"] == uninstall.get("deletedWith"):
            uninstall["outputs"]["kubeconfig"] = provider["inputs"]["kubeconfig"]


def _interrupted(export: Export) -> list[Resource]:
    return list((export.get("deployment") or {}).get("pending_operations") or [])


def _mend_releases(stack: PulumiStack, export: Export) -> None:
    """Helm refuses a release that was cut short. Without its records, it adopts what is there."""
    cut_short = [op for op in _interrupted(export) if op["resource"]["type"] == RELEASE_TYPE]
    if not cut_short:
        return
    state = prepare.read_stack(stack)
    if not (state.authorities and state.stack.endpoint):
        return
    api = Kubernetes(state.authorities.kubeconfig(state.stack.endpoint))
    for operation in cut_short:
        inputs = operation["resource"]["inputs"]
        statuses = () if operation["type"] == "creating" else _UNFINISHED_REVISIONS
        helm.forget(api, inputs["name"], inputs["namespace"], statuses)
