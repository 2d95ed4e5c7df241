"""`sdn.zone.Evpn`, as far as the real plugin gets with it: it makes the zone, and panics."""

import os
import sys

from cluster.sandbox.plugins.base import Props, Resource
from cluster.sandbox.plugins.proxmoxve_api import Api

_PARAMETERS = {
    "controller": "controller",
    "exitNodes": "exitnodes",
    "mtu": "mtu",
    "nodes": "nodes",
    "resourceId": "zone",
    "vrfVxlan": "vrf-vxlan",
}
_GO_PANIC_STATUS = 2


class EvpnZone(Resource[Api]):
    args = "sdn.zone.EvpnArgs"

    def create(self, inputs: Props) -> tuple[str, Props]:
        params = {
            _PARAMETERS[key]: ",".join(value) if isinstance(value, list) else value
            for key, value in inputs.items()
            if key in _PARAMETERS
        }
        self.client.call("POST", "/cluster/sdn/zones", params | {"type": "evpn"})
        print("panic: the real plugin reads a zone's id as a number", file=sys.stderr, flush=True)
        os._exit(_GO_PANIC_STATUS)


class LegacyEvpnZone(EvpnZone):
    args = "sdn.zone.EvpnLegacyArgs"
