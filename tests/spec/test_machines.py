"""Hardware, boot methods and further networks: what the loader refuses."""

import pytest

from cluster.plan.observed import Observed
from cluster.preflight.vm_arguments import check_vm_arguments
from cluster.spec.problems import Refused
from cluster.spec.tokens import parse_logins
from tests.support import GUEST_AGENT_SCHEMATIC, said

POOL = "workers/general"
IPV6 = {"cidr": "fd00:10::/64"}
SDN = {"proxmox/network/cluster": {"sdn": {}, "kubeapi_vip": "10.0.0.2"}}
MIRROR = {"url": "https://registry.lan"}
SECURE = {"talos/secure_boot": True, "talos/platform": "metal"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({f"{POOL}/pci": ["0000:01:00.0"]}, "Resource Mappings"),
        ({f"{POOL}/pci": [{"mapping": "01:00"}]}, "only a root login"),
        ({f"{POOL}/memory_floor": "32GiB"}, "more than the 16GiB"),
        ({f"{POOL}/encryption": "tpm"}, "needs SecureBoot"),
        ({f"{POOL}/data_disks": {"a,backup=0": {"size": "1GiB"}}}, "not a disk's name"),
        ({f"{POOL}/vm": {"rebootAfterUpdate": True}}, "would let an edit restart"),
        ({f"{POOL}/vm": {"disks": []}}, "would detach CSI volumes"),
        ({f"{POOL}/vm": {"cpu": {"cores": 2}}}, "a key of its own, `cores`"),
        ({f"{POOL}/vm": {"agent": None}}, "must be a mapping"),
        ({f"{POOL}/nodes/worker-1/vm": {"tags": ["id-theirs"]}}, "none starting with `id-`"),
        ({"talos/secure_boot": True, "talos/boot": "disk"}, "only the ISO enrols"),
        ({"talos/trusted_roots": ["config.yml"]}, "not a readable file of PEM certificates"),
        ({"talos/factory": "https://me:planted@factory.lan"}, "carries credentials"),
        ({"talos/mirrors": {"docker.io": "registry.lan"}}, "is not a URL"),
        (SDN | {"talos/platform": "metal"}, "needs DHCP, which a managed SDN does not have"),
        (SDN | {"network/dhcp": True}, "needs DHCP, which a managed SDN does not have"),
        (SDN | {"network/mtu": 1400}, "Set `sdn.mtu`"),
        ({"talos/mirrors": {n: MIRROR | {"login": f"{n}Login"} for n in "ab"}}, "one per host"),
        ({"network/service_cidr": "10.96.0.0/11"}, "from /12 to /28"),
        ({"workers": {}, "controlplane/schedulable": False}, "leaves no node for pods"),
        ({"network/ipv6": IPV6 | {"pod_cidr": "fd00:1::/62"}}, "from /48 to /61"),
        ({"network/ipv6": IPV6 | {"service_cidr": "fd00:10::/112"}}, "overlaps `cidr`"),
        ({"network/ipv6": IPV6 | {"gateway": "fd00:10::b"}}, "the address that cp-1 gets"),
        ({"network/ipv6": IPV6 | {"gateway": "fd00:99::1"}}, "out of the nodes' reach"),
        ({"network/ipv6": IPV6, "network/mtu": 1000}, "too small for IPv6"),
        (
            {"proxmox/network/storage": {"bridge": "b", "cidr": "10.0.0.0/25"}},
            "overlaps 10.0.0.0/24",
        ),
        (
            {"proxmox/network/storage": {"bridge": "b", "cidr": "10.9.0.0/28"}},
            "no room for worker-1",
        ),
    ],
)
def test_refused(project, changes, expected):
    report = said(project.edit(changes).problems())
    assert expected in report
    assert "planted" not in report


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({"extensions": []}, "cannot report their first address"),
        ({"file": "local:import/talos.qcow2"}, "is no ISO"),
        ({"kernel_args": ["a b"]}, "not a kernel argument"),
        ({"installer": "registry.lan/installer:v1.13.9"}, "no tag"),
        ({"installer": f"f.lan/metal-installer/{GUEST_AGENT_SCHEMATIC}"}, "not for SecureBoot"),
        ({"installer": f"f.lan/nocloud-installer-secureboot/{GUEST_AGENT_SCHEMATIC}"}, "platform"),
        ({"installer": f"f.lan/metal-installer-secureboot/{GUEST_AGENT_SCHEMATIC[1:]}"}, "64 hex"),
    ],
)
def test_an_image_that_does_not_suit_the_boot_is_refused(project, image, expected):
    project.edit(SECURE).pin({f"images/base/{key}": value for key, value in image.items()})
    assert expected in said(project.problems())


def test_passthrough_warns_that_it_disables_ballooning(project):
    project.edit({f"{POOL}/pci": ["gpu"], f"{POOL}/memory_floor": "8GiB"})
    assert "passthrough disables ballooning" in said(project.plan(Observed()).warnings)


def test_raw_arguments_are_checked_against_the_provider(project):
    raw = {"vga": {"typ": "std"}, "tabletDevise": False, "usbs": {"mapping": "x"}, "acpi": True}
    problems = list(check_vm_arguments(project.edit({f"{POOL}/vm": raw}).spec()))
    for expected in ("Did you mean `type`?", "`tablet_device`?", "must be a list of mappings"):
        assert expected in said(problems)
    assert len(set(problems)) == 3


def test_a_login_is_a_user_and_a_password_that_no_error_shows():
    assert parse_logins({"aLogin": "robot$x:p:w"}, ["aLogin"])["aLogin"].secret == "p:w"
    with pytest.raises(Refused) as refusal:
        parse_logins({"aLogin": "planted"}, ["aLogin", "bLogin"])
    assert ("2 problems" in str(refusal.value), "planted" in str(refusal.value)) == (True, False)
