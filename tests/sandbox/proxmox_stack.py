"""A Pulumi stack on the Proxmox plugin: the stand-in, or with SANDBOX_PLUGINS=real the real one."""

import importlib.metadata
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.sandbox.proxmox_site import ENDPOINT, image_url
from tests.shortcuts import FRUGAL_GO, ONE_CHECKPOINT
from tests.shortcuts.vault import quick_secrets_provider
from tests.shortcuts.warm import warm

PLUGIN = "pulumi-resource-proxmoxve"
USES_REAL_PLUGIN = os.environ.get("SANDBOX_PLUGINS") == "real"
SAFE_OPTIONS = {"delete_before_replace": True, "ignore_changes": ["disks", "nodeName", "started"]}


def image(host="pve1", storage="nas", version="v1.13.9", name=None):
    return {
        "class": "download.File",
        "args": {
            "node_name": host,
            "datastore_id": storage,
            "content_type": "import",
            "url": image_url(version),
            "file_name": name or f"talos-{version}.qcow2",
            "overwrite": False,
            "overwrite_unmanaged": True,
        },
    }


def vm(vmid, options=SAFE_OPTIONS, **overrides):
    """A Talos node's VM, importing the resource called `image`."""
    args = {
        "vm_id": vmid,
        "node_name": "pve1",
        "name": f"vm{vmid}",
        "description": "A node.",
        "tags": ["talos", "prod"],
        "machine": "q35",
        "bios": "ovmf",
        "efi_disk": {
            "datastore_id": "local-lvm",
            "type": "4m",
            "file_format": "raw",
            "pre_enrolled_keys": False,
        },
        "cpu": {"type": "host", "cores": 2},
        "memory": {"dedicated": 2048},
        "scsi_hardware": "virtio-scsi-single",
        "disks": [
            {
                "interface": "scsi0",
                "datastore_id": "local-lvm",
                "import_from": "image",
                "size": 20,
                "iothread": True,
                "discard": "on",
                "ssd": True,
                "file_format": "raw",
            }
        ],
        "boot_orders": ["scsi0"],
        "cdrom": {"file_id": "none", "interface": "ide0"},
        "initialization": {
            "datastore_id": "local-lvm",
            "interface": "ide2",
            "ip_configs": [{"ipv4": {"address": f"192.0.2.{vmid}/24", "gateway": "192.0.2.1"}}],
            "dns": {"servers": ["192.0.2.1"]},
        },
        "network_devices": [
            {
                "bridge": "vmbr0",
                "mac_address": f"02:AA:BB:CC:DD:{vmid:02X}",
                "vlan_id": 100,
                "model": "virtio",
            }
        ],
        "agent": {"enabled": True, "wait_for_ip": {"disabled": True}},
        "operating_system": {"type": "l26"},
        "serial_devices": [{"device": "socket"}],
        "on_boot": True,
        "started": True,
        "stop_on_destroy": True,
        "reboot_after_update": False,
    }
    return {"class": "VmLegacy", "args": args | overrides, "options": dict(options)}


@dataclass
class Run:
    succeeded: bool
    output: str
    calls: list
    steps: dict
    """By resource name, the operations that were planned or begun."""
    diffs: dict
    """By resource name, the property paths that differ."""

    def writes(self, vmid):
        """The changing calls on one VM: `METHOD rest/of/path` with the parameters."""
        return [
            (f"{call['method']} {call['path'].partition(f'/qemu/{vmid}/')[2]}", call["params"])
            for call in self.calls
            if call["method"] != "GET" and f"/qemu/{vmid}/" in call["path"]
        ]

    @property
    def changed(self):
        return {name for name, steps in self.steps.items() if set(steps) - {"same", "refresh"}}


class Stack:
    def __init__(self, site, folder, token=None):
        self.site = site
        self.folder = folder
        self.provider = {"endpoint": ENDPOINT, "api_token": token or site.proxmox.admin_token}
        self.resources = {}
        tools = [Path(sys.executable).parent, Path(sys.prefix, "tools", "bin")]
        secrets_provider = f"--secrets-provider={quick_secrets_provider()}"
        self.env = {
            **{name: value for name, value in os.environ.items() if name.startswith("VAULT_")},
            **FRUGAL_GO,
            **ONE_CHECKPOINT,
            "PATH": os.pathsep.join([str(tools[0]), os.environ["PATH"], str(tools[1])]),
            "HOME": str(folder),
            "USER": "test",
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "HTTPS_PROXY": site.proxy,
            "SSL_CERT_FILE": str(site.ca_file),
            "PULUMI_HOME": str(folder / "home"),
            "PULUMI_BACKEND_URL": folder.as_uri(),
            "PULUMI_CONFIG_PASSPHRASE": "test",
            "PULUMI_DEBUG_COMMANDS": "true",
            # Or each run first spends seconds trying to download the other SDKs' plugins.
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PULUMI_IGNORE_AMBIENT_PLUGINS": "true",
            "PULUMI_PYTHON_CMD": sys.executable,
            "PULUMI_SKIP_UPDATE_CHECK": "true",
        }
        self._install_plugin()
        (folder / "Pulumi.yaml").write_text("name: facts\nruntime: python\n")
        shutil.copy(Path(__file__).with_name("proxmox_program.py"), folder / "__main__.py")
        self._pulumi("stack", "init", "test", secrets_provider).check_returncode()

    def attempt(self, command, *flags):
        wanted = {"provider": self.provider, "resources": self.resources}
        (self.folder / "resources.json").write_text(json.dumps(wanted))
        events = self.folder / "events.jsonl"
        calls_before = len(self.site.calls())
        unattended = [] if command == "preview" else ["--yes", "--skip-preview"]
        result = self._pulumi(
            command, *unattended, *flags, "--parallel=32", f"--event-log={events}"
        )
        steps, diffs = {}, {}
        for event in map(json.loads, events.read_text().splitlines()):
            if step := event.get("resourcePreEvent", {}).get("metadata"):
                name = step["urn"].rpartition("::")[2]
                steps.setdefault(name, []).append(step["op"])
                diffs.setdefault(name, set()).update(step.get("detailedDiff") or ())
        calls = self.site.calls()[calls_before:]
        return Run(result.returncode == 0, result.stdout + result.stderr, calls, steps, diffs)

    def run(self, command, *flags):
        run = self.attempt(command, *flags)
        assert run.succeeded, run.output
        return run

    def export(self):
        return self._pulumi("stack", "export").stdout

    def state(self):
        resources = json.loads(self.export())["deployment"].get("resources") or []
        return {resource["urn"].rpartition("::")[2]: resource for resource in resources}

    def _pulumi(self, *args):
        return subprocess.run(
            ["pulumi", "--non-interactive", *args],
            cwd=self.folder,
            env=warm(self.env),
            capture_output=True,
            text=True,
        )

    def _install_plugin(self):
        version = importlib.metadata.version("pulumi_proxmoxve")
        plugin = self.folder / "home" / "plugins" / f"resource-proxmoxve-v{version}" / PLUGIN
        plugin.parent.mkdir(parents=True)
        command = [sys.executable, "-m", "cluster.sandbox.plugins.proxmoxve"]
        if USES_REAL_PLUGIN:
            real = shutil.which(PLUGIN)
            if real is None:
                pytest.fail(f"SANDBOX_PLUGINS=real, but {PLUGIN} is not on PATH", pytrace=False)
            command = [str(Path(real).absolute())]
        plugin.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        plugin.chmod(0o755)
