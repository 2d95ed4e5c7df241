"""The stand-in for pulumi-proxmoxve. It repeats the real plugin's dangerous habits."""

import os

from cluster.sandbox.plugins.base import PluginError, Props, Provider
from cluster.sandbox.plugins.base_server import serve
from cluster.sandbox.plugins.proxmoxve_api import Api
from cluster.sandbox.plugins.proxmoxve_file import DownloadedFile
from cluster.sandbox.plugins.proxmoxve_vm import VirtualMachine
from cluster.sandbox.plugins.proxmoxve_zone import EvpnZone, LegacyEvpnZone

_RESOURCES = {
    "proxmoxve:download/file:File": DownloadedFile,
    "proxmoxve:index/vmLegacy:VmLegacy": VirtualMachine,
    "proxmoxve:sdn/zone/evpn:Evpn": EvpnZone,
    "proxmoxve:sdn/zone/evpnLegacy:EvpnLegacy": LegacyEvpnZone,
}


class Proxmoxve(Provider[Api]):
    sdk = "pulumi_proxmoxve"
    resources = _RESOURCES

    def configure(self, config: Props) -> Api:
        endpoint = config.get("endpoint") or os.environ.get("PROXMOX_VE_ENDPOINT", "")
        token = config.get("apiToken") or os.environ.get("PROXMOX_VE_API_TOKEN", "")
        insecure = config.get("insecure", os.environ.get("PROXMOX_VE_INSECURE") in ("1", "true"))
        if not endpoint.startswith("https://"):
            raise PluginError("you must specify a secure endpoint (valid: https://host:port/)")
        if not token:
            raise PluginError("the sandbox simulates no login: the provider needs an API token")
        if "!" not in token or "=" not in token:
            raise PluginError("the API token must be in the format 'USER@REALM!TOKENID=UUID'")
        return Api(endpoint, token, insecure=insecure, min_tls=config.get("minTls", "1.3"))


if __name__ == "__main__":
    serve(Proxmoxve())
