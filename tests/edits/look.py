"""One look at the simulated site. It asks the site's APIs, and never the stack's state."""

import base64
import gzip
import json
import re
from collections import defaultdict

import requests
import yaml

from cluster.clients.talosctl import objects_in

CORE, APPS, STORAGE = "/api/v1", "/apis/apps/v1", "/apis/storage.k8s.io/v1"


def once(ask):
    """Many rows ask the same question of one look."""

    def remembering(look, *arguments):
        answers = look.answers[ask]
        if arguments not in answers:
            answers[arguments] = ask(look, *arguments)
        return answers[arguments]

    return remembering


class Look:
    def __init__(self, rehearsal, api_address, said=""):
        self.rehearsal, self.api_address, self.said = rehearsal, api_address, said
        self.answers = defaultdict(dict)

    @once
    def _options(self, vm):
        return self.rehearsal.proxmox("GET", f"{self.rehearsal.vm_path(vm)}/pending")

    def option(self, vm, name):
        """What the VM runs with, whatever is pending."""
        found = (each.get("value") for each in self._options(vm) if each["key"] == name)
        return next((str(value) for value in found if value is not None), None)

    def properties(self, vm, name):
        return dict(each.partition("=")[::2] for each in (self.option(vm, name) or "").split(","))

    def pending(self):
        options = ((vm, each) for vm in self.rehearsal.vms() for each in self._options(vm))
        return {(vm, it["key"]) for vm, it in options if "pending" in it or it.get("delete")}

    @once
    def zone(self):
        (zone,) = self.rehearsal.proxmox("GET", "/cluster/sdn/zones?running=1")
        return zone

    @once
    def talos(self, node, resource):
        address = self.address(node)
        target = (f"--endpoints={address}", f"--nodes={address}")
        output = self.rehearsal.quietly("talosctl", *target, "get", resource, "--output=json")
        return {each["metadata"]["id"]: each["spec"] for each in objects_in(output)}

    @once
    def _documents(self, node):
        text = self.talos(node, "machineconfig")["v1alpha1"]
        return list(yaml.load_all(text, yaml.CSafeLoader))

    def active(self, node, kind=None, name=None):
        """A document of the config that the node runs with. A staged one does not count."""
        fitting = (each for each in self._documents(node) if each.get("kind") == kind)
        return next((each for each in fitting if name in (None, each.get("name"))), {})

    def routes(self, node, table="main", family="inet4"):
        """The gateway to each destination, where the default route's is the empty one."""
        routes = (it for it in self.talos(node, "routes").values() if it["family"] == family)
        return {it["dst"]: it["gateway"] for it in routes if str(it["table"]) == table}

    def _get(self, path, address=None):
        inside, folder = self.rehearsal.box.environment, self.rehearsal.box.project
        with requests.Session() as session:
            session.trust_env = False
            return session.get(
                f"https://{address or self.api_address}:6443{path}",
                proxies={"https": inside["HTTPS_PROXY"]},
                verify=str(folder / "kubernetes-ca.pem"),
                cert=str(folder / "kubernetes-admin.pem"),
                timeout=30,
            )

    @once
    def objects(self, api, plural):
        """By name, in all namespaces. A kind that is not served has none."""
        response = self._get(f"{api}/{plural}")
        if response.status_code == 404:
            return {}
        response.raise_for_status()
        return {each["metadata"]["name"]: each for each in response.json()["items"]}

    def spec(self, api, plural, name):
        return self.objects(api, plural)[name]["spec"]

    def node(self, name):
        return self.objects(CORE, "nodes")[name]

    def address(self, node):
        addresses = self.node(node)["status"]["addresses"]
        return next(each["address"] for each in addresses if each["type"] == "InternalIP")

    def taints(self, node):
        return {each["key"] for each in self.node(node)["spec"].get("taints", [])}

    def pod(self, plural, name):
        return self.spec(APPS, plural, name)["template"]["spec"]

    def config_map(self, name):
        return self.objects(CORE, "configmaps")[name]["data"]

    def proxmox_access(self, setting):
        """As the CCM and the CSI plugin have it."""
        found = []
        for name in ("proxmox-ccm", "proxmox-csi"):
            secret = self.objects(CORE, f"secrets?fieldSelector=metadata.name={name}")[name]
            config = yaml.safe_load(base64.b64decode(secret["data"]["config.yaml"]))
            found.append(config["clusters"][0][setting])
        return found

    def default_classes(self):
        mark = "storageclass.kubernetes.io/is-default-class"
        classes = self.objects(STORAGE, "storageclasses").items()
        return [k for k, it in classes if it["metadata"].get("annotations", {}).get(mark) == "true"]

    def chart_version(self, release):
        selector = f"labelSelector=owner=helm,status=deployed,name={release}"
        (secret,) = self.objects(CORE, f"secrets?{selector}").values()
        packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        return json.loads(gzip.decompress(packed))["chart"]["metadata"]["version"]

    @once
    def _log(self):
        return self.rehearsal.log()

    def chart_server(self, chart):
        """The host that last handed out this chart."""
        calls = (each for each in reversed(self._log()) if each.get("api") == "charts")
        return next(each["host"] for each in calls if f"/{chart}" in each["path"])

    def api_answers_at(self, *addresses):
        def answers(address):
            try:
                return self._get("/version", address).ok
            except requests.ConnectionError:
                return False

        return list(filter(answers, addresses))

    def api_is_certified_as(self, name):
        server = f"--server=https://{self.api_address}:6443"
        command = ("kubectl", server, f"--tls-server-name={name}", "get", "--raw=/version")
        return self.rehearsal.box.run(*command).returncode == 0

    @once
    def bundle(self):
        """The ingress host is not simulated, so this reads the files that it would be given."""
        self.rehearsal.run("just", "ingress-bundle", "bundle")
        folder = self.rehearsal.box.project / "bundle"
        return {file.name: file.read_text() for file in folder.iterdir()}

    def in_bundle(self, file, pattern):
        return re.findall(pattern, self.bundle().get(file, ""))


def keep_credentials(rehearsal):
    """Write the files with which a look reaches Talos and Kubernetes."""
    rehearsal.run("just", "credentials")
    folder = rehearsal.box.project
    config = yaml.safe_load((folder / "kubeconfig").read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    identity = (base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
    authority = base64.b64decode(cluster["certificate-authority-data"])
    (folder / "kubernetes-ca.pem").write_bytes(authority)
    (folder / "kubernetes-admin.pem").write_bytes(b"".join(identity))
