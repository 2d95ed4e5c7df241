"""The calls that the Proxmox stand-in makes on one VM."""

import re
import time
from urllib.parse import quote

from cluster.sandbox.plugins import proxmoxve_vm_read as read
from cluster.sandbox.plugins.base import PluginError, Props
from cluster.sandbox.plugins.proxmoxve_api import Api, HttpError
from cluster.sandbox.plugins.proxmoxve_vm_write import GIB

_RESIZE_ATTEMPTS = 5
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


class VmApi:
    def __init__(self, api: Api, host: str, vmid: int) -> None:
        self.api = api
        self.host = host
        self.path = f"/nodes/{host}/qemu/{vmid}"

    def config(self) -> Props:
        return dict(self.api.get(f"{self.path}/config"))

    def is_running(self) -> bool:
        return bool(self.api.get(f"{self.path}/status/current")["status"] == "running")

    def resize(self, disk: Props) -> None:
        params = {"disk": disk["interface"], "size": disk["size"] * GIB}
        self.api.retry(
            lambda: self.api.run("PUT", f"{self.path}/resize", params),
            _RESIZE_ATTEMPTS,
            "got timeout",
            "does not exist",
        )

    def start(self, vm: Props) -> None:
        if not self.is_running():
            self.api.run("POST", f"{self.path}/status/start", {"timeout": vm["timeoutStartVm"]})
            self._await_status("running", vm["timeoutStartVm"])

    def reboot(self, vm: Props) -> None:
        self.api.run("POST", f"{self.path}/status/reboot")
        self._await_status("running", vm["timeoutReboot"])

    def stop(self, vm: Props) -> None:
        self.api.run("POST", f"{self.path}/status/stop")
        self._await_status("stopped", vm["timeoutStopVm"])

    def power_off(self, vm: Props) -> None:
        """Gracefully only if the VM has the agent flag."""
        if read.parsed(self.config().get("agent", ""), "enabled").get("enabled") == "1":
            params = {"forceStop": True, "timeout": vm["timeoutShutdownVm"]}
            self.api.run("POST", f"{self.path}/status/shutdown", params)
            self._await_status("stopped", vm["timeoutShutdownVm"])
        else:
            self.stop(vm)

    def format_of(self, volid: str) -> str:
        storage = f"/nodes/{self.host}/storage/{volid.partition(':')[0]}"
        try:
            return str(self.api.get(f"{storage}/content/{quote(volid, safe=':')}")["format"])
        except HttpError as error:
            if error.is_missing:
                return ""
            raise

    def addresses(self, vm: Props) -> Props:
        """The outputs that come from the guest agent."""
        agent = vm["agent"]
        asks_agent = vm["started"] and agent["enabled"]
        interfaces = []
        if asks_agent and not (agent["waitForIp"] or {}).get("disabled"):
            interfaces = self._await_address(agent["timeout"])

        def of_family(family: str) -> list[list[str]]:
            return [
                [ip["ip-address"] for ip in nic["ip-addresses"] if ip["ip-address-type"] == family]
                for nic in interfaces
            ]

        return {
            "ipv4Addresses": of_family("ipv4"),
            "ipv6Addresses": of_family("ipv6"),
            "macAddresses": [nic["hardware-address"].upper() for nic in interfaces]
            if asks_agent
            else [nic["macAddress"] for nic in vm["networkDevices"]],
            "networkInterfaceNames": [nic["name"] for nic in interfaces],
        }

    def _await_status(self, status: str, seconds: int) -> None:
        """HA acts only after the task has ended."""
        deadline = time.monotonic() + seconds
        while self.is_running() != (status == "running"):
            if time.monotonic() > deadline:
                raise PluginError(f'timeout while waiting for the VM to enter the state "{status}"')
            time.sleep(0.1)

    def _await_address(self, timeout: str) -> list[Props]:
        """Running out of time is no error."""
        parts = re.findall(r"([\d.]+)(h|ms|m|s)", timeout)
        deadline = time.monotonic() + sum(float(n) * _SECONDS[unit] for n, unit in parts)
        while time.monotonic() < deadline:
            try:
                found = self.api.get(f"{self.path}/agent/network-get-interfaces")["result"]
            except HttpError as error:
                if error.status == 403:
                    break
            else:
                if any(nic["ip-addresses"] for nic in found if nic["name"] != "lo"):
                    return list(found)
            time.sleep(1)
        return []
