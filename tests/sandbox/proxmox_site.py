"""A simulated Proxmox with an Image Factory, served from a thread, for tests to call."""

import asyncio
import contextlib
import dataclasses
import json
import shlex
import threading
import time
from concurrent.futures import Future
from dataclasses import replace

import requests

from cluster.sandbox.calls import CallLog
from cluster.sandbox.factory import ImageFactory
from cluster.sandbox.https import serve_https
from cluster.sandbox.layout import HostLayout, SiteLayout, StorageLayout
from cluster.sandbox.pace import Pace
from cluster.sandbox.pki import KeyPair
from cluster.sandbox.proxmox import Proxmox
from cluster.sandbox.proxy import LOOPBACK, serve_proxy

ENDPOINT = "https://pve1.example.net:8006"
OTHER_ENDPOINT = "https://pve2.example.net:8006"
FACTORY = "https://factory.talos.dev"
EMPTY_SCHEMATIC = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"

LAYOUT = SiteLayout(
    hosts=(HostLayout("pve1"), HostLayout("pve2"), HostLayout("pve3")),
    storages=(
        StorageLayout("local", "dir", frozenset({"iso", "import"})),
        StorageLayout("local-lvm", "lvmthin", frozenset({"images"})),
        StorageLayout("nas", "nfs", frozenset({"images", "import"}), shared=True),
        StorageLayout("ceph", "rbd", frozenset({"images"}), shared=True),
    ),
    vnets=("vnet1",),
)


def image_url(version="v1.13.9", schematic=EMPTY_SCHEMATIC, file="nocloud-amd64.qcow2"):
    return f"{FACTORY}/image/{schematic}/{version}/{file}"


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class RecordingGuests:
    def __init__(self):
        self.running = {}
        self.boots = []
        self.addresses = {}

    def power_on(self, machine):
        assert machine.vmid not in self.running
        self.running[machine.vmid] = machine
        self.boots.append(machine.vmid)

    def power_off(self, vmid):
        del self.running[vmid]

    def change_drives(self, vmid, drives):
        self.running[vmid] = dataclasses.replace(self.running[vmid], drives=drives)

    def obeys_shutdown(self, vmid):
        machine = self.running.get(vmid)
        return bool(machine and ((machine.disk and machine.disk.image) or machine.iso()))

    def bytes_written(self, vmid):
        return 0

    def agent_addresses(self, vmid):
        return self.addresses.get(vmid)


class Site:
    def __init__(self, folder, version, pace, layout, cold_factory):
        self.log = CallLog(folder / "calls.jsonl")
        self.guests = RecordingGuests()
        self.factory = ImageFactory(self.log)
        self.authority = KeyPair.authority("test site")
        layout = replace(layout, root_ca=self.authority.certificate_pem.decode())
        self.proxmox = Proxmox(
            layout,
            self.guests,
            self.factory.image,
            self.log,
            pace,
            version,
            self.factory.must_build if cold_factory else lambda url: False,
        )
        self.ca_file = folder / "ca.pem"
        self.ca_file.write_bytes(self.authority.certificate_pem)
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(self.ca_file)

    async def serve(self, ready):
        names = ["pve1.example.net", "pve2.example.net", "factory.talos.dev"]
        identity = self.authority.issue("site", hosts=names)
        self.loop, self.stopping = asyncio.get_running_loop(), asyncio.Event()
        async with (
            serve_https(self.proxmox.app, identity) as proxmox_port,
            serve_https(self.factory.app, identity) as factory_port,
        ):
            ports = dict(zip(names, [proxmox_port, proxmox_port, factory_port], strict=True))

            async def route(host, _port):
                return ports.get(host)

            async with serve_proxy(route, self.log) as proxy_port:
                self.proxy = f"http://{LOOPBACK}:{proxy_port}"
                self.session.proxies = {"https": self.proxy}
                ready.set_result(None)
                await self.stopping.wait()
                await self.proxmox.close()

    def do(self, method, *args):
        """Call a function, or the simulator's method of that name, on the site's loop."""

        async def call():
            return (method if callable(method) else getattr(self.proxmox, method))(*args)

        return asyncio.run_coroutine_threadsafe(call(), self.loop).result()

    def pveum(self, command):
        return self.do("pveum", ["pveum", *shlex.split(command)])

    def token(self, name, grants):
        """A token of a new user, who holds those privileges by path."""
        self.pveum(f"user add {name}@pve")
        for number, (path, privileges) in enumerate(grants.items()):
            self.pveum(f"role add {name}{number} --privs '{privileges}'")
            self.pveum(f"acl modify {path} --users {name}@pve --roles {name}{number}")
        return self.pveum(f"user token add {name}@pve api --privsep 0")

    def request(self, method, path, params=None, token=None):
        return self.session.request(
            method,
            f"{ENDPOINT}/api2/json{path}",
            headers={"Authorization": f"PVEAPIToken={token or self.proxmox.admin_token}"},
            **{"data" if method in ("POST", "PUT") else "params": params},
        )

    def call(self, method, path, params=None, token=None):
        response = self.request(method, path, params, token)
        assert response.ok, f"{response.status_code} {response.reason} {response.text}"
        return response.json()["data"]

    def get(self, path, token=None, /, **params):
        return self.call("GET", path, params, token)

    def outcome(self, method, path, params=None, token=None):
        """The exit status of the task that a call starts."""
        upid = self.call(method, path, params, token)
        status_path = f"/nodes/{upid.split(':')[1]}/tasks/{upid}/status"
        while (status := self.get(status_path, token))["status"] == "running":
            time.sleep(0.01)
        return status["exitstatus"]

    def run(self, method, path, params=None, token=None):
        assert self.outcome(method, path, params, token) == "OK"

    def download(self, host="pve1", storage="local", name="talos.qcow2", url=None):
        params = {"content": "import", "filename": name, "url": url or image_url()}
        self.run("POST", f"/nodes/{host}/storage/{storage}/download-url", params)
        return f"{storage}:import/{name}"

    def create_vm(self, vmid, host="pve1", start=False, **options):
        """Return the VM's path."""
        self.run("POST", f"/nodes/{host}/qemu", {"vmid": vmid, "name": f"vm{vmid}", **options})
        if start:
            self.run("POST", f"/nodes/{host}/qemu/{vmid}/status/start")
        return f"/nodes/{host}/qemu/{vmid}"

    def attach_claim(self, vm_path, name, storage="local-lvm"):
        """Attach another owner's volume at scsi1, as the CSI plugin does."""
        content = f"/nodes/{vm_path.split('/')[2]}/storage/{storage}/content"
        params = {"vmid": 9999, "filename": f"vm-9999-pvc-{name}", "size": "1G"}
        volid = self.call("POST", content, params)
        self.call("PUT", f"{vm_path}/config", {"scsi1": f"{volid},backup=0"})
        return volid

    def volumes(self, host="pve1", storage="local-lvm"):
        return {entry["volid"] for entry in self.get(f"/nodes/{host}/storage/{storage}/content")}

    def calls(self):
        entries = map(json.loads, self.log.path.read_text().splitlines())
        return [entry for entry in entries if "api" in entry]

    def events(self, name):
        entries = map(json.loads, self.log.path.read_text().splitlines())
        return [entry for entry in entries if entry.get("event") == name]

    def start_log(self, vm_path):
        """Try to start a VM, and return what the task wrote."""
        upid = self.call("POST", f"{vm_path}/status/start")
        task = f"/nodes/{upid.split(':')[1]}/tasks/{upid}"
        eventually(lambda: self.get(f"{task}/status")["status"] == "stopped")
        return "\n".join(line["t"] for line in self.get(f"{task}/log"))


@contextlib.contextmanager
def running_site(folder, version="9.0", pace=Pace.INSTANT, cold_factory=False, **changes):
    """`changes` are fields of the layout."""
    site, ready = Site(folder, version, pace, replace(LAYOUT, **changes), cold_factory), Future()

    def serve():
        try:
            asyncio.run(site.serve(ready))
        except Exception as error:
            ready.set_exception(error)

    thread = threading.Thread(target=serve)
    thread.start()
    ready.result()
    try:
        yield site
    finally:
        site.session.close()
        site.loop.call_soon_threadsafe(site.stopping.set)
        thread.join()
