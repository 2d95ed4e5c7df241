"""The `sdn` and `external` blocks: defaults, ranges and refusals."""

from ipaddress import IPv4Address

import pytest

from tests.networking.examples import EXTERNAL, LINK, SDN, example
from tests.support import GONE, said

VIP = f"{LINK}/kubeapi_vip"


def test_an_empty_sdn_block_takes_every_default(project):
    plan = example(project, "sdn").edit({SDN: {}}).plan()
    overlay = plan.sdn.overlay
    assert (overlay.name, overlay.controller, overlay.asn) == ("overlay", "evpnctl", 65000)
    assert (overlay.vrf_tag, overlay.tag) == (15303144, 15303145)
    assert (overlay.exit_nodes, overlay.primary_exit_node) == (("pve1", "pve2", "pve3"), "pve1")
    assert (overlay.mtu, plan.cni_mtu) == (None, 1450)
    assert [node.ip.rpartition(".")[2] for node in plan.nodes] == ["11", "12", "13", "61"]


def test_exit_nodes_default_to_the_zones_hosts(project):
    changes = {SDN: {"nodes": ["pve3", "pve2"]}, "proxmox/nodes": ["pve2"]}
    overlay = example(project, "sdn").edit(changes).plan().sdn.overlay
    assert (overlay.exit_nodes, overlay.primary_exit_node) == (("pve3", "pve2"), "pve3")


@pytest.mark.parametrize(
    "changes",
    [
        {f"{SDN}/asn": 0, f"{SDN}/vrf_tag": 16777215, f"{SDN}/tag": 1, f"{SDN}/zone": "evpn"},
        {f"{SDN}/asn": 4294967295, f"{SDN}/name": "A1", "name": "long-and-hyphenated"},
        {VIP: "10.40.0.9", "network/gateway": "10.40.0.1"},
        {VIP: "10.40.0.110"},
    ],
)
def test_the_edges_of_what_is_allowed(project, changes):
    assert example(project, "sdn").edit(changes).plan().sdn


@pytest.mark.parametrize(
    ("changes", "key", "words"),
    [
        ({f"{LINK}/bridge": "vmbr0"}, "cluster", "exactly one"),
        ({f"{LINK}/vnet": "blue"}, "cluster", "exactly one"),
        ({SDN: None}, "cluster", "sdn: {}"),
        ({f"{LINK}/vlan": 100}, "vlan", "together with `sdn`"),
        ({f"{SDN}/exitnodes": ["pve1"]}, "exitnodes", "Did you mean `exit_nodes`"),
        ({"name": "toolongname"}, "sdn.name", "cannot be an SDN id"),
        ({"name": "my-cl"}, "sdn.name", "cannot be an SDN id"),
        *(({f"{SDN}/name": name}, "name", "2 to 8") for name in ("a", "1a", "a-b", "abcdefghi")),
        ({f"{SDN}/zone": "vxlan"}, "zone", "'evpn'"),
        ({f"{SDN}/controller": "a/b"}, "controller", "not a controller id"),
        ({f"{SDN}/asn": -1}, "asn", "0"),
        ({f"{SDN}/asn": 4294967296}, "asn", "4294967295"),
        ({f"{SDN}/vrf_tag": 0}, "vrf_tag", "1"),
        ({f"{SDN}/tag": 16777216}, "tag", "16777215"),
        ({f"{SDN}/vrf_tag": 16777215}, "sdn.tag", "above 16777215"),
        ({f"{SDN}/vrf_tag": 7, f"{SDN}/tag": 7}, "sdn.tag", "also the `vrf_tag`"),
        ({f"{SDN}/primary_exit_node": "pve2"}, "primary_exit_node", "not an exit node"),
        ({f"{SDN}/mtu": 0}, "mtu", "1"),
        ({f"{SDN}/mtu": 500}, "mtu", "starts no VM"),
        ({f"{SDN}/nodes": ["pve1", "pve3"]}, "proxmox.nodes[1]", "pve2 is outside"),
        (
            {f"{SDN}/nodes": ["pve1", "pve2"], "proxmox/nodes": ["pve1"]},
            "exit_nodes[1]",
            "pve3 is outside",
        ),
        (
            {f"{SDN}/nodes": ["pve1", "pve3"], "proxmox/nodes": GONE, "workers/apps/host": "pve2"},
            "apps.host",
            "pve2 is outside",
        ),
        ({"network/dns": GONE}, "dns", "DHCP"),
        ({"network/gateway": "10.40.0.254"}, "gateway", "first address"),
        ({"network/cidr": "10.40.0.0/27"}, "count", "not a host address"),
        ({"workers/apps/count": 50}, "count", "49"),
        ({VIP: "10.40.0.1"}, "kubeapi_vip", "the gateway"),
        ({VIP: "10.41.0.20"}, "kubeapi_vip", "not a host address"),
        *(({VIP: f"10.40.0.{n}"}, "kubeapi_vip", "for `controlplane`") for n in (10, 59)),
        *(({VIP: f"10.40.0.{n}"}, "kubeapi_vip", "for `apps`") for n in (60, 109)),
        ({VIP: GONE}, "kubeapi_vip", "is missing"),
    ],
)
def test_sdn_refusals(project, changes, key, words):
    problem = example(project, "sdn").edit(changes).problem()
    assert problem.key.endswith(key)
    assert words in str(problem)


@pytest.mark.parametrize(
    ("key", "value", "blamed", "words"),
    [
        *((key, GONE, key, "is missing") for key in ("bridge", "cidr", "gateway", "anchor_cidr")),
        ("vlna", 200, "vlna", "Did you mean `vlan`"),
        ("vlan", 4095, "vlan", "4094"),
        ("gateway", "198.51.100.1", "gateway", "not a host address"),
        ("anchor_cidr", "10.9.0.0/20", "anchor_cidr", "not inside 169.254.0.0/16"),
        ("anchor_cidr", "169.254.32.0/30", "anchor_cidr", "collides with edge-"),
        ("anchor_cidr", "169.254.116.108/32", "anchor_cidr", "Talos's own name server"),
        ("kubeapi_vip", "198.51.100.10", "kubeapi_vip", "not a host address"),
        ("kubeapi_vip", "203.0.113.29", "kubeapi_vip", "inside `ingress_pool`"),
        ("kubeapi_vip", "203.0.113.1", "kubeapi_vip", "is the gateway"),
        ("ingress_pool", "203.0.113.20", "ingress_pool", "not a range"),
        ("ingress_pool", "203.0.113.0/28", "ingress_pool", "not a range"),
        ("ingress_pool", ["203.0.113.20"], "ingress_pool", "single value"),
        ("ingress_pool", "203.0.113.29-203.0.113.20", "ingress_pool", "ends before it starts"),
        ("ingress_pool", "203.0.113.250-203.0.114.5", "ingress_pool", "not a host address"),
        ("ingress_pool", "203.0.113.250-203.0.113.255", "ingress_pool", "not a host address"),
        ("ingress_pool", "203.0.113.1-203.0.113.5", "ingress_pool", "includes the gateway"),
    ],
)
def test_external_refusals(project, key, value, blamed, words):
    problems = example(project, "external").edit({f"{EXTERNAL}/{key}": value}).problems()
    assert {problem.key for problem in problems} == {f"proxmox.network.external.{blamed}"}
    assert words in said(problems)


def test_the_external_subnet_must_not_overlap_the_private_one(project):
    problem = example(project, "external").edit({"network/cidr": "203.0.112.0/23"}).problem()
    assert "overlaps `network.cidr`" in problem.message


def test_the_vip_is_on_one_link_only(project):
    problem = example(project, "external").edit({VIP: "10.0.100.2"}).problem()
    assert "also set under `cluster`" in problem.message


@pytest.mark.parametrize(
    ("anchor_cidr", "anchor"),
    [("169.254.32.0/20", "169.254.37.35"), ("169.254.32.7/32", "169.254.32.7")],
)
def test_an_anchor_follows_from_the_names(project, anchor_cidr, anchor):
    one_node = {"workers": GONE, "controlplane/count": 1, f"{EXTERNAL}/anchor_cidr": anchor_cidr}
    external = example(project, "external").edit(one_node).spec().config.proxmox.network.external
    assert external.anchor("testcluster", "rp001") == IPv4Address(anchor)


def test_both_blocks_go_together(project):
    external = example(project, "external").spec().config_source.documents[0]["proxmox"]
    block = {k: str(v) for k, v in external["network"]["external"].items() if k != "kubeapi_vip"}
    plan = example(project, "sdn").edit({EXTERNAL: block}).plan()
    assert (plan.endpoint, plan.keeps_kube_proxy) == ("https://10.40.0.2:6443", True)
