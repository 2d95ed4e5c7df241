"""What becomes of a NIC that is plugged into a host's bridge."""

from cluster.sandbox.layout import BridgeLayout
from cluster.sandbox.proxmox.datacenter import Datacenter, Host
from cluster.sandbox.proxmox.errors import LaunchFailed, ProxmoxError
from cluster.sandbox.proxmox.parameters import split_list

_ETHERNET_MTU = 1500
_MINIMUM_MTU = 576
_BRIDGES_MTU = 1
_NATIVE_VLAN = 1
_LONGEST_INTERFACE_NAME = 15

Nic = dict[str, str]


def check(datacenter: Datacenter, host: Host, key: str, nic: Nic) -> None:
    """Fail as a start or a hot-plug would."""
    if "bridge" not in nic:
        return
    bridge = host.bridges.get(nic["bridge"])
    if bridge is None:
        raise ProxmoxError(f"bridge '{nic['bridge']}' does not exist")
    wanted = mtu(datacenter, host, nic)
    if "mtu" in nic and nic["model"] == "virtio":
        refusal = f"netdev {key}: MTU '{wanted}' is"
        if wanted < _MINIMUM_MTU:
            raise ProxmoxError(f"{refusal} smaller than the IP minimum MTU '{_MINIMUM_MTU}'")
        if wanted > bridge.mtu:
            raise ProxmoxError(f"{refusal} bigger than the bridge MTU '{bridge.mtu}'")
    if not (bridge.vlan_aware or bridge.ovs) and nic.keys() & {"tag", "trunks"}:
        _check_plain_bridge(datacenter, bridge, nic)


def mtu(datacenter: Datacenter, host: Host, nic: Nic) -> int:
    """What the guest is told."""
    if nic["model"] != "virtio" or "bridge" not in nic:
        return _ETHERNET_MTU
    unset = _ETHERNET_MTU if datacenter.major_version < 9 else _BRIDGES_MTU
    wanted = int(nic.get("mtu", unset))
    return host.bridges[nic["bridge"]].mtu if wanted == _BRIDGES_MTU else wanted


def is_connected(host: Host, nic: Nic) -> bool:
    """A VLAN that the bridge's ports do not let through is no error. It just leads nowhere."""
    if "bridge" not in nic or nic.get("link_down") == "1":
        return False
    bridge, vlan = host.bridges[nic["bridge"]], int(nic.get("tag", _NATIVE_VLAN))
    if not bridge.vlan_aware or vlan == _NATIVE_VLAN:
        return True
    spans = (span.split("-") for span in split_list(bridge.vids))
    return any(int(span[0]) <= vlan <= int(span[-1]) for span in spans)


def _check_plain_bridge(datacenter: Datacenter, bridge: BridgeLayout, nic: Nic) -> None:
    """For a tag, Proxmox builds a second bridge, on a VLAN interface of each port."""
    if datacenter.is_vnet(bridge.name):
        raise LaunchFailed(f"vm vlans are not allowed on vnet {bridge.name}")
    if "trunks" in nic:
        raise LaunchFailed("vlan aware feature need to be enabled to use trunks")
    if not bridge.ports:
        raise LaunchFailed(f"no physical interface on bridge '{bridge.name}'")
    for port in bridge.ports:
        if len(f"{port}.{nic['tag']}") > _LONGEST_INTERFACE_NAME:
            raise LaunchFailed(f"can't add vlan tag {nic['tag']} to interface {port}")
