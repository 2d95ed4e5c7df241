"""`destroy`: the VMs through the API, and then all else by `pulumi destroy`."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from cluster.clients.proxmox import Proxmox, ProxmoxError, Unreachable
from cluster.clients.stack import PulumiStack
from cluster.observe import sdn
from cluster.observe.proxmox import connect, explain
from cluster.observe.proxmox_details import survey_site
from cluster.operations.actions import pulumi
from cluster.operations.actions.delete_vm import DoomedVm, Fate, delete_vm, inspect_vm
from cluster.operations.actions.repairing import (
    Image,
    Outline,
    claim_state,
    image_clean_up,
    missing_images,
    resumable,
    stranded_images,
)
from cluster.operations.actions.store_state import edit_state
from cluster.operations.live import at_once
from cluster.plan.observed import Site
from cluster.plan.records import ClusterRecord
from cluster.spec.load import Spec
from cluster.spec.problems import Failed, Problem, refuse_errors
from cluster.spec.tokens import PROXMOX_TOKEN, TOKEN_KEYS, Token
from cluster.state.stack_state import StackState


@dataclass(frozen=True)
class Destruction:
    outline: Outline
    name: str
    spec: Spec
    stack: PulumiStack
    token: Token
    proxmox: Proxmox
    record: ClusterRecord | None = None
    """None after a destroy that stopped near its end."""
    vms: tuple[DoomedVm, ...] = ()
    images: Collection[Image] = ()
    """Those that Pulumi cannot delete."""

    def carry_out(self) -> None:
        claim_state(self.stack)
        with resumable("destroy"):
            if record := self.record:
                at_once(partial(self._clear_host, record), {vm.host for vm in self.vms})
                if copy := edit_state(self.stack, record, "destroy", self._rest):
                    print(f"The state as it was: {copy}", flush=True)
            else:
                self.stack.unprotect_all()
            if pulumi.run_pulumi(self.stack, self.spec, ["destroy", *pulumi.UNASKED]):
                raise Failed("`pulumi destroy` did not finish; its reason is above.")

    def _clear_host(self, record: ClusterRecord, host: str) -> None:
        """One at a time, or they would time out on its storage's lock."""
        for vm in self.vms:
            if vm.host == host:
                delete_vm(self.proxmox, record, vm)

    def _rest(self, state: StackState) -> StackState:
        """Keep what Pulumi must delete. Without the Bootstrap, an `up` from here starts afresh."""
        state = state.without_kubernetes().without_node(*(vm.node.name for vm in self.vms))
        state = state.without_images(self.images).without_protection()
        # The stored endpoint may be the host that is down, and the stored token a revoked one.
        return state.with_proxmox_url(self.proxmox.url).with_proxmox_login(
            self.token.reveal(), insecure=self.spec.config.proxmox.tls_verify is False
        )


def plan_destruction(
    spec: Spec, tokens: Mapping[str, Token], stack: PulumiStack
) -> Destruction | None:
    """None for a stack without a cluster."""
    state = StackState.of(stack)
    if not state.has_our_resources:
        return None
    known, token, outline = state.stack, tokens[PROXMOX_TOKEN], Outline()
    record = known.record
    try:
        proxmox = connect(spec, token)
        seen = survey_site(proxmox, spec, known)
    except Failed as failure:
        raise explain(spec, failure) from None
    sdn.check_removable(proxmox, state.overlay_claims)
    _add_users_own(outline, state)
    if record is None:
        outline.lines.append("This deletes what an earlier destroy left in the stack.")
        return Destruction(outline, spec.config.name, spec, stack, token, proxmox)

    nodes = [known.nodes[name].record for name in sorted(known.nodes)]
    vms = at_once(lambda node: inspect_vm(proxmox, seen, record, node), nodes)
    refuse_errors(problem for vm in vms for problem in vm.obstacles)
    outline.add(
        f"This deletes the cluster {record.name}, with its images and its keys:",
        (f"{vm.node.name}: {step}" for vm in vms for step in vm.steps()),
    )
    stranded = stranded_images(seen, known, known.nodes)
    outline.leftovers += [
        *filter(None, (vm.clean_up() for vm in vms)),
        *_unrecorded_vms(seen, record, vms),
        *image_clean_up(stranded),
        *_volumes(proxmox, spec, seen, record, vms),
        _tokens(tokens),
    ]
    images = stranded | missing_images(proxmox, seen, known)
    return Destruction(
        outline, record.name, spec, stack, token, proxmox, record, tuple(vms), images
    )


def _add_users_own(outline: Outline, state: StackState) -> None:
    theirs = state.users_resources
    remedy = "If it may go, run `pulumi state unprotect` on it."
    refuse_errors(
        Problem("is in the same stack, and protected.", remedy, key=each.name)
        for each in theirs
        if each.protected
    )
    if theirs:
        outline.add("The stack's other resources go too:", (each.name for each in theirs))


def _unrecorded_vms(seen: Site, record: ClusterRecord, vms: list[DoomedVm]) -> Iterator[Problem]:
    """A clone has our tags too, so these are not ours to delete."""
    known = {vm.node.vmid for vm in vms}
    for vmid, guest in sorted(seen.guests.items()):
        if record.id_tag in guest.tags and vmid not in known:
            yield Problem(
                f"VM {vmid} has this cluster's id tag but is not in the state, so it stays.",
                f"Run on {guest.host}: qm stop {vmid} && qm destroy {vmid} --purge",
                warning=True,
            )


def _volumes(
    proxmox: Proxmox, spec: Spec, seen: Site, record: ClusterRecord, vms: list[DoomedVm]
) -> Iterator[Problem]:
    """CSI's, and those that a VM of ours owns without having them."""
    owners = {record.csi_owner, *(vm.node.vmid for vm in vms if vm.fate is Fate.DELETED)}
    going = {volume for vm in vms for volume in vm.disks}
    commands: dict[tuple[str, str], str] = {}
    for name, host in sorted(seen.hosts.items()):
        for key, storage in sorted(host.storages.items()):
            for volume in _disks(proxmox, name, key) if "images" in storage.content else []:
                if int(volume.get("vmid", 0)) in owners and volume["volid"] not in going:
                    place = ("" if storage.shared else name, volume["volid"])
                    commands.setdefault(place, f"On {name}: pvesm free {volume['volid']}")
        if not host.online and spec.config.addons.csi.enabled:
            yield Problem(
                f"{name} is offline, and may hold CSI volumes.",
                f"Once it is back, `pvesm free` what this lists there: "
                f"pvesm list {spec.config.proxmox.storage} --vmid {record.csi_owner}",
                warning=True,
            )
    if commands:
        message = "These volumes stay, CSI's among them. To delete them and their data:"
        yield Problem(message, "\n".join(commands.values()), warning=True)


def _disks(proxmox: Proxmox, host: str, storage: str) -> list[dict[str, str]]:
    with contextlib.suppress(ProxmoxError, Unreachable):
        return list(proxmox.get("nodes", host, "storage", storage, "content", content="images"))
    return []


def _tokens(tokens: Mapping[str, Token]) -> Problem:
    ids = dict.fromkeys(tokens[key].id for key in TOKEN_KEYS if key in tokens)
    commands = (f"pveum user token remove {each.replace('!', ' ')}" for each in ids)
    message = "The API tokens stay, for the next cluster. To revoke them, run on any host:"
    return Problem(message, "\n".join(commands), warning=True)
