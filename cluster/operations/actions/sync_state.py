"""Bringing the state in line with what happened behind its back. Touches no VM and no node."""

from cluster.clients import helm
from cluster.clients.kubernetes import Kubernetes
from cluster.clients.stack import PulumiStack
from cluster.observe.proxmox import connect, list_site
from cluster.operations.actions.store_state import edit_state
from cluster.plan.observed import Observed
from cluster.spec.addons.rules import CALICO_CRDS
from cluster.spec.load import Spec
from cluster.spec.problems import Failed
from cluster.spec.tokens import Token
from cluster.state.names import NodePart
from cluster.state.stack_state import StackState

_BEFORE_THE_INSTALL = (NodePart.VM, NodePart.DISKS, NodePart.LEASE, NodePart.BOOTS)
_UNFINISHED_REVISIONS = ("pending-install", "pending-upgrade", "pending-rollback")


def catch_up(stack: PulumiStack, spec: Spec, token: Token) -> list[str]:
    """Return the URNs of the VMs that only a refresh can correct."""
    state = StackState.of(stack, secrets=False)
    known = state.stack
    if known.record is None and not state.was_interrupted:
        return []
    try:
        observed = Observed(known, list_site(connect(spec, token)))
    except Failed:
        # The program says what is wrong with Proxmox, along with all else.
        return []
    moved, unfinished, failed = _moved(observed), _unfinished(observed), _failed(observed)
    # Calico's CRDs have left their release. The program alone needs two runs to let go of it.
    outgrown = state.without_release(CALICO_CRDS) != state
    is_untidy = outgrown or state.has_lone_uninstalls or state.was_interrupted
    if not (moved or unfinished or failed or is_untidy):
        return []
    _mend_releases(stack, state)

    def edit(state: StackState) -> StackState:
        for name, host in moved.items():
            state = state.with_host(name, host)
        if failed and observed.site:
            state = state.with_proxmox_url(observed.site.url)
        state = state.with_renewed_uninstalls().without_pending_operations()
        return state.without_release(CALICO_CRDS).without_parts(unfinished, _BEFORE_THE_INSTALL)

    if known.record:
        edit_state(stack, known.record, "up", edit)
    else:
        stack.replace_state(edit(state).export)
    for name, host in moved.items():
        print(f"{name} has moved to {host}; the state now says so.")
    for name in unfinished:
        print(f"The VM of {name} was left unfinished; this run finishes it.")
    return state.vm_urns(failed)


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


def _mend_releases(stack: PulumiStack, state: StackState) -> None:
    """Helm refuses a release that was cut short. Without its records, it adopts what is there."""
    if not state.cut_short_releases:
        return
    authorities = StackState(stack.export_for_planning()).authorities
    if not (authorities and state.stack.endpoint):
        return
    api = Kubernetes(authorities.kubeconfig(state.stack.endpoint))
    for name, namespace, was_new in state.cut_short_releases:
        helm.forget(api, name, namespace, () if was_new else _UNFINISHED_REVISIONS)
