"""Where the overlay would get in the way of what others have in Proxmox's SDN."""

from collections.abc import Iterator, Sequence

from cluster.plan.observed import Site
from cluster.plan.overlay import Overlay, SdnObject, SiteSdn, describe_pending, find
from cluster.spec.config import SDN
from cluster.spec.load import Spec
from cluster.spec.problems import Problem

_Finding = tuple[tuple[str, ...], str, str, bool]
"""The key below `sdn`, the message, the remedy, and whether it only warns."""


def check_conflicts(
    spec: Spec, overlay: Overlay, site: Site, resuming: bool, to_apply: bool
) -> Iterator[Problem]:
    seen = site.sdn or SiteSdn()
    ours = overlay.own(seen.objects)
    others = [each for each in seen.objects if each not in ours]
    findings = [
        *_names(overlay, others, seen, site),
        *_tags(overlay, others),
        *_controller(spec, overlay, seen),
    ]
    pending = overlay.others_pending(seen.objects, resuming)
    if pending := [*pending, *_tampered(overlay, ours)]:
        findings.append(((), *describe_pending(pending), not to_apply))
    if to_apply and not site.quorate:
        findings.append(((), "cannot be set up without quorum.", "Start more hosts.", False))
    for key, message, remedy, warning in findings:
        yield spec.config_source.problem((*SDN, *key), message, remedy, warning)


def _names(
    overlay: Overlay, others: Sequence[SdnObject], seen: SiteSdn, site: Site
) -> Iterator[_Finding]:
    name = overlay.name
    rivals = [str(each) for kind in ("zone", "vnet") if (each := find(others, kind, name))]
    has_bridge = any(name in (host.bridges or ()) for host in site.hosts.values())
    if has_bridge and not find(seen.objects, "vnet", name):
        rivals.append(f"bridge {name}")
    if rivals:
        yield (
            ("name",),
            f"Proxmox has the {' and the '.join(rivals)}, which this stack did not make.",
            "Set another name. To use an existing VNet as it is, write `vnet` in place of `sdn`.",
            False,
        )


def _tags(overlay: Overlay, others: Sequence[SdnObject]) -> Iterator[_Finding]:
    """VRFs and VNets share the VXLAN ids, although Proxmox compares each only with its own kind."""
    zones = [each for each in others if each.kind == "zone"]
    untunnelled = {zone.name for zone in zones if zone.settings["type"] not in ("evpn", "vxlan")}
    holders = {zone.settings.get("vrf-vxlan"): zone for zone in zones} | {
        each.settings.get("tag"): each
        for each in others
        if each.kind == "vnet" and each.settings.get("zone") not in untunnelled
    }
    for key, tag in (("vrf_tag", overlay.vrf_tag), ("tag", overlay.tag)):
        if (holder := holders.get(str(tag))) and holder.name != overlay.name:
            yield (key,), f"VXLAN id {tag} belongs to the {holder}.", "Set a free one.", False


def _controller(spec: Spec, overlay: Overlay, seen: SiteSdn) -> Iterator[_Finding]:
    key, sdn = ("controller",), spec.config.proxmox.network.cluster.sdn
    controllers = [each for each in seen.objects if each.kind == "controller"]
    evpn = next((each for each in controllers if each.settings["type"] == "evpn"), None)
    if evpn is None:
        if find(controllers, "controller", overlay.controller):
            yield key, f"`{overlay.controller}` is not an EVPN controller.", "Pick another.", False
        return
    if evpn.name != overlay.controller:
        message = f"Proxmox allows one EVPN controller, and has `{evpn.name}`."
        yield key, message, f"Set it to `{evpn.name}`.", False
        return
    never = "We never change a controller: edit it under Datacenter > SDN > Options."
    if sdn and "asn" in sdn.model_fields_set and evpn.settings["asn"] != str(sdn.asn):
        yield ("asn",), f"has no effect: `{evpn.name}` has {evpn.settings['asn']}.", never, True
    peers = peers_of(evpn)
    left_out = [host for host, address in seen.host_addresses.items() if address not in peers]
    # If no host's own address is there, they peer over another network.
    if len(left_out) < len(seen.host_addresses):
        for host in sorted(set(left_out) & set(overlay.nodes or left_out)):
            message = f"{host} ({seen.host_addresses[host]}) is not a peer of `{evpn.name}`."
            yield key, message, never, True


def peers_of(controller: SdnObject) -> list[str]:
    return controller.settings.get("peers", "").replace(",", " ").replace(";", " ").split()


def _tampered(overlay: Overlay, ours: Sequence[SdnObject]) -> Iterator[SdnObject]:
    """An interrupted run leaves no change pending but those that the next one writes again."""
    managed = {(each.kind, each.name): each.settings.keys() for each in overlay.objects()}
    for each in ours:
        keys = managed.get((each.kind, each.name), each.pending_keys)
        if each.state == "deleted" or (each.state == "changed" and each.pending_keys - set(keys)):
            yield each
