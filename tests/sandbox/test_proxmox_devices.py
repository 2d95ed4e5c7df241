"""The simulated Proxmox: what a guest gets of devices, firmware, ISOs and DHCP."""

from ipaddress import IPv4Address, IPv4Network

import pytest

from cluster.sandbox.layout import DhcpLayout
from tests.sandbox.proxmox_site import image_url, running_site

pytestmark = pytest.mark.sandbox

RESERVED = "02:00:00:00:00:01"
DHCP = DhcpLayout(
    "vmbr0",
    IPv4Network("10.0.0.0/24"),
    pool=(IPv4Address("10.0.0.200"),),
    reservations={RESERVED: IPv4Address("10.0.0.11")},
)


@pytest.fixture
def site(tmp_path):
    with running_site(
        tmp_path,
        pci_mappings={"gpu": {"pve1": ("0000:01:00.0",)}},
        dhcp=(DHCP,),
        files={"local:iso/talos.iso": image_url(file="metal-amd64.iso")},
    ) as site:
        yield site


def test_a_mapped_device_serves_one_vm_on_its_own_host(site):
    site.create_vm(101, start=True, hostpci0="mapping=gpu")
    assert "in use by VMID '101'" in site.start_log(site.create_vm(102, hostpci0="mapping=gpu"))
    assert "not found" in site.start_log(site.create_vm(103, "pve2", hostpci0="mapping=gpu"))
    assert site.get("/cluster/mapping/pci", **{"check-node": "pve2"})[0]["checks"]


def test_a_running_guest_sees_a_disk_come_and_grow(site):
    path = site.create_vm(101, start=True)
    site.run("POST", f"{path}/config", {"virtio0": "local-lvm:2"})
    site.run("PUT", f"{path}/resize", {"disk": "virtio0", "size": "3G"})
    assert {each.slot: each.size_gib for each in site.guests.running[101].drives}["virtio0"] == 3


def test_dhcp_honours_reservations_and_runs_out(site):
    for vmid, nic in [(101, f"virtio={RESERVED}"), (102, "virtio"), (103, "virtio")]:
        site.create_vm(vmid, start=True, net0=f"{nic},bridge=vmbr0")
    leases = [str(machine.nics[0].lease) for machine in site.guests.running.values()]
    assert leases == ["10.0.0.11/24", "10.0.0.200/24", "None"]


def test_an_iso_can_be_ejected_from_a_running_guest(site):
    vm = site.create_vm(
        101,
        start=True,
        machine="q35",
        bios="ovmf",
        efidisk0="local-lvm:1,efitype=4m,pre-enrolled-keys=1",
        scsi0="local-lvm:8",
        ide0="local:iso/talos.iso,media=cdrom",
        boot="order=scsi0;ide0",
    )
    guest = site.guests.running[101]
    assert (guest.efi.supports_secure_boot, guest.efi.keys) == (True, "microsoft")
    assert (guest.iso().platform, guest.boots_iso_first) == ("metal", False)

    site.call("PUT", f"{vm}/config", {"ide0": "none,media=cdrom"})
    assert guest.iso() is None
