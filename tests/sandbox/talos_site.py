"""A site of hand-made machines, for testing the simulated Talos and Kubernetes."""

import asyncio
import contextlib
import json
import os
import subprocess
import threading
import time
import uuid
from ipaddress import IPv4Interface

import yaml
from aiohttp import web

from cluster.sandbox.calls import CallLog
from cluster.sandbox.charts import ChartRepositories
from cluster.sandbox.factory import HOST as FACTORY
from cluster.sandbox.factory import ImageFactory
from cluster.sandbox.hardware import BootDisk, Image, Machine, Nic
from cluster.sandbox.https import serve_https
from cluster.sandbox.intranet import Intranet
from cluster.sandbox.pace import Pace
from cluster.sandbox.pki import KeyPair
from cluster.sandbox.proxy import serve_proxy
from cluster.sandbox.talos import Nodes, Outside
from cluster.sandbox.talos.uplink import Uplink

SCHEMATIC = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
AGENT = {"systemExtensions": {"officialExtensions": ["siderolabs/qemu-guest-agent"]}}
VIP = "192.0.2.10"
PROXMOX = "pve.example.net"
TOKEN = {"token_id": "kubernetes@pve!test", "token_secret": "right"}


def address(number):
    return f"192.0.2.{number}"


def mac(number):
    return f"BC:24:11:00:AB:{number:02X}"


def machine(name, number, version="v1.13.9", platform="nocloud"):
    image = Image(SCHEMATIC, version, platform, ("siderolabs/qemu-guest-agent",))
    nic = Nic(mac(number), "vmbr0", None, IPv4Interface(f"{address(number)}/24"), None)
    return Machine(number, name, str(uuid.uuid4()), 4, 8192, (nic,), BootDisk(image))


def installer(version, kind="nocloud-installer", host=FACTORY):
    return f"{host}/{kind}/{SCHEMATIC}:{version}"


def document(kind, **fields):
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def vip_documents(selected_mac):
    selector = {"match": f'mac(link.permanent_addr) == "{selected_mac}"'}
    return [
        document("LinkAliasConfig", name="net0", selector=selector),
        document("Layer2VIPConfig", name=VIP, link="net0"),
    ]


def eventually(probe, patience=90):
    """The first true result of `probe`. The patience only keeps a failure from hanging."""
    deadline = time.monotonic() + patience
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.15)
    return result


class Site:
    """Runs the simulators on a loop in another thread, and the real tools against them."""

    def __init__(self, folder, intranet=None):
        self.folder = folder
        self.intranet = intranet or Intranet()
        self.log = CallLog(folder / "log.jsonl")
        self.machines = {}
        self.public_ca = KeyPair.authority("public")
        self.proxmox_ca = KeyPair.authority("proxmox")
        self._web = {}
        self._loop = asyncio.new_event_loop()
        self._stack = contextlib.AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.wait_for(self._open())
        return self

    def __exit__(self, *_):
        self.wait_for(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _open(self):
        port = await self._stack.enter_async_context(serve_proxy(self._route, self.log))
        proxy = f"http://127.0.0.1:{port}"
        roots = self.folder / "roots.pem"
        roots.write_bytes(self.public_ca.certificate_pem)
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "HTTPS_PROXY": proxy,
            "SSL_CERT_FILE": str(roots),
            "TALOSCONFIG": str(self.folder / "talosconfig"),
            "KUBECONFIG": str(self.folder / "kubeconfig"),
        }
        outside = Outside(proxy, self.public_ca.certificate_pem)
        factory = ImageFactory(self.log, known=[{"customization": AGENT}])
        uplink = Uplink(self.intranet, {FACTORY: factory})
        self.nodes = Nodes(self.folder / "nodes", self.log, Pace.INSTANT, outside, uplink)
        self._stack.push_async_callback(self.nodes.close)
        charts = ChartRepositories(self.log)
        await self._serve(charts.app, self.public_ca, charts.HOSTS, 443)
        await self._serve(self._proxmox(), self.proxmox_ca, [PROXMOX], 8006)

    async def _serve(self, app, authority, hosts, port):
        identity = authority.issue(hosts[0], hosts=hosts)
        local = await self._stack.enter_async_context(serve_https(app, identity))
        self._web |= {(host, port): local for host in hosts}

    def serve(self, app, host):
        self.wait_for(self._serve(app, self.public_ca, [host], 443))

    async def _route(self, host, port):
        return self._web.get((host, port)) or await self.nodes.route(host, port)

    def _proxmox(self):
        """Just what the CCM and CSI read."""

        async def answer(request):
            if request.headers["Authorization"] != "PVEAPIToken={}={}".format(*TOKEN.values()):
                raise web.HTTPUnauthorized
            data = {"/api2/json/version": {"version": "9.0"}, "/api2/json/cluster/resources": []}
            for vm in self.machines.values():
                host = f"pve{vm.vmid}"
                listed = {"type": "qemu", "vmid": vm.vmid, "name": vm.name, "node": host}
                data["/api2/json/cluster/resources"].append(listed)
                path = f"/api2/json/nodes/{host}/qemu/{vm.vmid}/config"
                data[path] = {"smbios1": f"uuid={vm.uuid}"}
            return web.json_response({"data": data[request.path]})

        app = web.Application()
        app.router.add_get("/{path:.*}", answer)
        return app

    def wait_for(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def on_loop(self, function, *arguments):
        async def call():
            result = function(*arguments)
            await asyncio.sleep(0.01)  # Lets an instant boot finish.
            return result

        return self.wait_for(call())

    def answers(self, host, port):
        return self.wait_for(self.nodes.route(host, port)) is not None

    def power_on(self, vm):
        self.machines[vm.name] = vm
        self.on_loop(self.nodes.power_on, vm)
        return vm

    def power_off(self, vm):
        self.on_loop(self.nodes.power_off, vm.vmid)

    def fault(self, name, vm_name):
        self.on_loop(self.nodes.fault, name, vm_name)

    @contextlib.contextmanager
    def faulty(self, name, vm_name):
        self.fault(name, vm_name)
        try:
            yield
        finally:
            self.fault("heal", vm_name)

    def logged(self, **wanted):
        entries = map(json.loads, self.log.path.read_text().splitlines())
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def after(self, since, **wanted):
        """The first such entry since that time, once there is one."""
        return eventually(lambda: [e for e in self.logged(**wanted) if e["time"] >= since])[0]

    def run(self, *command, stdin="", check=True, timeout=120):
        result = subprocess.run(
            command,
            input=stdin,
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not (check and result.returncode), result.stderr
        return result

    def talosctl(self, vm, *arguments, via=None, **options):
        where = ["-n", address(vm.vmid), "-e", address((via or vm).vmid)]
        return self.run("talosctl", *arguments, *where, **options)

    def refusal(self, vm, *arguments, **options):
        result = self.talosctl(vm, *arguments, check=False, **options)
        assert result.returncode, result.stdout
        return result.stderr

    def apply(self, vm, config, *flags, **options):
        arguments = ["apply-config", "-f", "/dev/stdin", *flags]
        return self.talosctl(vm, *arguments, stdin=config, **options).stderr

    def resource(self, vm, *selector, **options):
        shown = self.talosctl(vm, "get", *selector, "-o", "json", **options).stdout
        return json.loads(shown)["spec"]

    def kubernetes(self, *arguments):
        result = self.run("kubectl", "get", *arguments, "-o", "json", check=False)
        return None if result.returncode else json.loads(result.stdout)

    def helm(self, release, chart, version, values, namespace="kube-system"):
        source = ["--repo", "https://helm.cilium.io"] if chart == "cilium" else []
        chart = chart if source else f"oci://ghcr.io/sergelogvinov/charts/{chart}"
        install = ["upgrade", "--install", release, chart, *source, "--version", version]
        self.run("helm", *install, "-n", namespace, "-f", "-", stdin=json.dumps(values))


class Configs:
    """The machine configs of one new cluster. Its talosconfig becomes the site's."""

    def __init__(self, site, endpoint=f"https://{VIP}:6443", kubernetes="1.35.2"):
        self._site = site
        flags = ["--with-docs=false", "--with-examples=false", f"--kubernetes-version={kubernetes}"]
        site.run("talosctl", "gen", "config", "test", endpoint, "--force", *flags)
        self._texts = {
            role: (site.folder / f"{role}.yaml").read_text() for role in ("controlplane", "worker")
        }

    def make(self, role, *documents, hostname=None, **sections):
        """`sections` are dotted paths of the v1alpha1 document, with `__` for the dot."""
        main, generated_name = yaml.safe_load_all(self._texts[role])
        for path, value in sections.items():
            *parents, key = path.split("__")
            section = main
            for parent in parents:
                section = section.setdefault(parent, {})
            section[key] = value
        name = document("HostnameConfig", hostname=hostname) if hostname else generated_name
        return yaml.safe_dump_all([main, name, *documents])
