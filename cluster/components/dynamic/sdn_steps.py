"""Making and removing the overlay. Each step can be repeated after an interruption."""

import re
from collections.abc import Collection, Iterator, Sequence

from cluster.clients.proxmox import Proxmox, ProxmoxError
from cluster.clients.waiting import NotYet, wait_for
from cluster.observe.proxmox import list_site
from cluster.observe.sdn import SDN_API, bridge_trouble, host_addresses, list_sdn, undisputed_sdn
from cluster.plan.overlay import Overlay, OverlayClaim, SdnObject, find
from cluster.spec.problems import Failed

_APPLY_SECONDS = 300


def build(
    proxmox: Proxmox, overlay: Overlay, awaited: Collection[str] | None, seconds: float
) -> None:
    """Write and apply the overlay if need be, and wait for its bridge.

    `awaited` are the hosts whose bridge counts even if nothing is applied. None means all."""
    objects = list_sdn(proxmox)
    hosts = _hosts_in_zone(proxmox, overlay, objects)
    # After a first run that gave up on a host, that host has to be told again.
    is_retry = awaited is None and any(_troubles(proxmox, overlay, hosts))
    if overlay.needs_applying(objects) or is_retry:
        _write(proxmox, overlay, undisputed_sdn(proxmox, overlay))
        _apply(proxmox, overlay)
    elif awaited is not None:
        hosts = [host for host in hosts if host in awaited]

    def have_the_bridge() -> None:
        if troubles := list(_troubles(proxmox, overlay, hosts)):
            raise NotYet(
                f"{'; '.join(troubles)}. See the `srvreload` task there, and the hosts' "
                "prerequisites in docs/networking.md"
            )

    wait_for(f"the bridge `{overlay.name}` on every host", have_the_bridge, seconds)


def remove(proxmox: Proxmox, claim: OverlayClaim) -> str | None:
    """Remove the overlay. Return a note on what had to stay for the sake of others, if anything."""
    if not claim.own(list_sdn(proxmox)):
        return None
    objects = undisputed_sdn(proxmox, claim)
    doomed = [each for each in claim.own(objects) if each.state != "deleted"]
    strangers = [each for each in objects if each not in claim.own(objects)]
    users = [str(each) for each in strangers if each.settings.get("vnet") == claim.name]
    users += _attached_guests(proxmox, claim)
    tenants = [str(each) for each in strangers if each.settings.get("zone") == claim.name]
    kept = doomed if users else [each for each in doomed if each.kind == "zone" and tenants]
    for each in doomed:
        if each not in kept:
            proxmox.delete(*_collection(each, claim), each.name)
    if not users:
        _apply(proxmox, claim)
    if not kept:
        return None
    commands = (f"pvesh delete /{'/'.join(_collection(each, claim))}/{each.name}" for each in kept)
    return (
        f"The SDN {' and '.join(map(str, kept))} stayed, for {', '.join(users or tenants)}. "
        f"Once that is gone: {' && '.join(commands)} && pvesh set /cluster/sdn"
    )


def _write(proxmox: Proxmox, overlay: Overlay, objects: Sequence[SdnObject]) -> None:
    ours = overlay.own(objects)
    for wanted in overlay.objects():
        if (found := find(objects, wanted.kind, wanted.name)) and found not in ours:
            raise Failed(f"Someone else has made the SDN {found}. Set another `sdn.name`.")
    if not find(objects, "controller", overlay.controller):
        peers = ",".join(address for _, address in sorted(host_addresses(proxmox).items()))
        settings = {"type": "evpn", "asn": overlay.asn, "peers": peers}
        proxmox.post(*SDN_API, "controllers", controller=overlay.controller, **settings)
    for each in overlay.differences(objects):
        collection = _collection(each, overlay)
        if each.state == "changed":
            proxmox.put(*collection, each.name, **each.settings)
        elif each.kind == "subnet":
            rest = {key: value for key, value in each.settings.items() if key != "vnet"}
            proxmox.post(*collection, subnet=str(overlay.cidr), **rest)
        else:
            proxmox.post(*collection, **{each.kind: each.name}, **each.settings)


def _apply(proxmox: Proxmox, claim: OverlayClaim) -> None:
    undisputed_sdn(proxmox, claim)
    proxmox.finish(proxmox.put(*SDN_API), "the SDN to be applied", _APPLY_SECONDS)


def _collection(each: SdnObject, claim: OverlayClaim) -> tuple[str, ...]:
    if each.kind == "subnet":
        return (*SDN_API, "vnets", claim.name, "subnets")
    return (*SDN_API, f"{each.kind}s")


def _hosts_in_zone(proxmox: Proxmox, overlay: Overlay, objects: Sequence[SdnObject]) -> list[str]:
    zone = find(objects, "zone", overlay.name)
    standing = zone.settings.get("nodes") if zone else None
    members = overlay.nodes or (standing.split(",") if standing else ())
    online = [name for name, host in list_site(proxmox).hosts.items() if host.online]
    return sorted(name for name in online if name in members or not members)


def _troubles(proxmox: Proxmox, overlay: Overlay, hosts: Sequence[str]) -> Iterator[str]:
    for host in hosts:
        if trouble := bridge_trouble(proxmox, host, overlay.name):
            yield f"{host} lacks it: {trouble}"


def _attached_guests(proxmox: Proxmox, claim: OverlayClaim) -> Iterator[str]:
    """Name the guests that use the VNet, since Proxmox would delete it without a word."""
    attachment = re.compile(rf"(^|,)bridge={re.escape(claim.name)}(,|$)")
    for guest in proxmox.get("cluster", "resources", type="vm"):
        try:
            config = proxmox.get("nodes", guest["node"], guest["type"], guest["vmid"], "config")
        except ProxmoxError:
            if claim.id_tag not in guest.get("tags", ""):
                yield f"guest {guest['vmid']}, which could not be checked on {guest['node']}"
            continue
        if any(key.startswith("net") and attachment.search(str(config[key])) for key in config):
            yield f"guest {guest['vmid']}"
