"""No sequence of accepted edits gives Pulumi a reason to replace or delete a VM or the secrets."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster.spec.problems import Refused
from tests.components.recording import declare
from tests.support import GONE, Project, after_building, empty_site

pytestmark = pytest.mark.sandbox

# What makes the Proxmox plugin replace a VM, or take a disk or a NIC away from it.
FATAL = ("vmId", "nodeName", "name", "disks", "efiDisk", "tpmState", "networkDevices", "bios")
WORKER = "workers/general/nodes/worker-1"
SMALL = {
    "controlplane/nodes": {"cp-1": {"host": "pve1", "vmid": 101, "ip": "10.0.0.11"}},
    "workers/general/nodes": {"worker-1": {"host": "pve1", "ip": "10.0.0.21"}},
}
CONFIG = {
    "name": ["prod", "other"],
    "proxmox/url": ["https://pve2.example.net:8006"],
    "proxmox/iso_storage": ["local", "nas"],
    "proxmox/cidata_storage": ["local-lvm", "tank"],
    "proxmox/network/cluster/kubeapi_vip": ["10.0.0.9", "10.0.0.10"],
    "proxmox/network/cluster/vlan": [7, None],
    "network/dns": [["1.1.1.1"], []],
    "controlplane/cores": [2, 8],
    "controlplane/nodes/cp-0": [{"ip": "10.0.0.8"}],
    "workers/general/memory": ["4GiB", "32GiB"],
    "workers/general/disk": ["50GiB", "200GiB"],
    "workers/general/labels": [{"tier": "a"}, {}],
    "workers/general/storage": ["tank", None],
    f"{WORKER}/ip": ["10.0.0.21", "10.0.0.31"],
    f"{WORKER}/host": ["pve2", None],
    f"{WORKER}/vmid": [111, None],
    f"{WORKER}/data_disks": [{"a": {"size": "5GiB"}}, {}],
    f"{WORKER}/encryption": ["node-id", None],
    f"{WORKER}/vm": [{"vga": {"type": "std"}}, {"vm_id": 500}],
    "talos/boot": ["iso", "disk"],
    "talos/platform": ["metal", "nocloud"],
    "talos/secure_boot": [True],
    "proxmox/network/storage": [{"bridge": "vmbr0", "cidr": "10.9.0.0/24"}],
    "workers/extra": [{"count": 1}, {"count": 2}, {"count": 0}],
    "workers": [GONE],
    "addons/proxmox-csi/enabled": [True, False],
}
VERSIONS = {
    "talos": ["v1.13.2", "v1.13.10", "v1.12.6", "v1.14.0"],
    "kubernetes": ["v1.34.1", "v1.36.0"],
    "images/base/extensions": [[], ["siderolabs/iscsi-tools", "siderolabs/qemu-guest-agent"]],
}
EDITS = [
    (method, {key: value})
    for method, choices in (("edit", CONFIG), ("pin", VERSIONS))
    for key, values in choices.items()
    for value in values
]


def precious(plan):
    declared = declare(plan)
    return declared.of_type(":VmLegacy") | declared.of_type(":Secrets")


def seen_by_the_plugin(before, after, keys):
    heeded = [key for key in keys if key not in after.request.ignoreChanges]
    return [key for key in heeded if before.inputs.get(key) != after.inputs.get(key)]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(EDITS), min_size=5, max_size=8))
def test_no_vm_and_no_secret_is_ever_replaced_or_deleted(edits):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder)).edit(SMALL)
        plan = project.plan(empty_site())
        before = precious(plan)
        for method, change in edits:
            files = {file: file.read_bytes() for file in project.folder.iterdir()}
            try:
                plan = getattr(project, method)(change).plan(after_building(plan))
            except Refused:
                for file, content in files.items():
                    file.write_bytes(content)
                continue
            after = precious(plan)
            for name, old in before.items():
                assert (after[name].urn, after[name].request.protect) == (old.urn, True)
                assert seen_by_the_plugin(old, after[name], (*FATAL, "talosVersion")) == []
            before = after
