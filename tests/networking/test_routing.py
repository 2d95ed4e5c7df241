"""The external NIC's routing on a real kernel, built from what a control plane is told.

client -- outer gateway -- eth1 [node] eth0 -- private gateway
                                  |
                                 pod
"""

import re
import shutil
import sys

import pytest

from cluster.render.talos import own_patch
from tests.networking.examples import example, of_kind
from tests.networking.namespaces import PATH, lab
from tests.sandbox.proxmox_site import eventually

pytestmark = pytest.mark.sandbox

CLIENT, POD, NODE = "198.51.100.7", "10.244.0.5", "10.0.100.11"
VIP, TO_POD, TO_HOST = "203.0.113.10", "203.0.113.20", "203.0.113.21"
PYTHON = (sys.executable, "-ISuc")
SERVER = """
import socket
server = socket.create_server(("", 6443))
print("listening")
while True:
    connection, (peer, _) = server.accept()
    connection.sendall(peer.encode())
    connection.close()
"""
CALL = "import socket, sys; print(socket.create_connection((sys.argv[1], 6443)).recv(99).decode())"
KUBE_PROXY = f"""table ip kube_proxy {{ chain services {{
    type nat hook prerouting priority dstnat;
    ip daddr {TO_POD} dnat to {POD}; ip daddr {TO_HOST} dnat to {NODE}; }}; }}"""
WATCH = f"""table ip watch {{ counter replies {{}}; chain arriving {{
    type filter hook prerouting priority 0; ip daddr {CLIENT} counter name replies; }}; }}"""


@pytest.fixture
def patch(project):
    plan = example(project, "external").plan()
    return own_patch(plan, plan.nodes[0])


@pytest.fixture
def site(patch):
    with lab() as site:
        site.add("client", "outer", "node", "private", "pod")
        site.wire("client", "eth0", "outer", "wan")
        site.wire("node", "eth1", "outer", "lan")
        site.wire("node", "eth0", "private", "lan")
        site.wire("node", "cni0", "pod", "eth0")
        for machine, address, gateway in (
            ("client", CLIENT, "198.51.100.1"),
            ("pod", POD, "10.244.0.1"),
        ):
            site.run(
                machine, f"ip addr add {address}/24 dev eth0", f"ip route add default via {gateway}"
            )
        site.run("private", "ip addr add 10.0.100.1/24 dev lan", f"nft '{WATCH}'")
        site.run("node", "ip addr add 10.244.0.1/24 dev cni0", f"nft '{KUBE_PROXY}'")
        macs = configure_links(site, patch)
        site.run(
            "outer",
            "ip addr add 198.51.100.1/24 dev wan; ip addr add 203.0.113.1/24 dev lan",
            f"nft '{WATCH}'",
            # MetalLB's part.
            *(f"ip neigh add {ip} lladdr {macs['external']} dev lan" for ip in (TO_POD, TO_HOST)),
        )
        for machine in ("node", "pod"):
            assert site.start(machine, *PYTHON, SERVER).stdout.readline() == "listening\n"
        yield site


def configure_links(site, patch):
    devices, macs = {"net0": "eth0", "external": "eth1"}, {}
    for name, alias in of_kind(patch, "LinkAliasConfig").items():
        macs[name] = re.search(r'"(.+)"', alias["selector"]["match"])[1]
    for name, link in of_kind(patch, "LinkConfig").items():
        on_link = f"dev {devices[name]}"
        site.run(
            "node",
            f"ip link set {on_link} address {macs[name]}",
            *(f"ip addr add {each['address']} {on_link}" for each in link["addresses"]),
            *(
                f"ip route add {route.get('destination', 'default')} {on_link} "
                f"table {route.get('table', 'main')} "
                + (f"via {route['gateway']}" if "gateway" in route else "scope link")
                for route in link["routes"]
            ),
        )
    for address, vip in of_kind(patch, "Layer2VIPConfig").items():
        site.run("node", f"ip addr add {address}/32 dev {devices[vip['link']]}")
    return macs


def add_rules(site, patch):
    for priority, rule in of_kind(patch, "RoutingRuleConfig").items():
        match = (
            f"from {rule['src']}" if "src" in rule else "fwmark {fwMark}/{fwMask}".format(**rule)
        )
        site.run("node", f"ip rule add priority {priority} {match} table {rule['table']}")


def start_static_pod(site, patch, folder):
    """With no programs but those of the kube-proxy image."""
    for program in ("nft", "sleep"):
        if not (folder / program).exists():
            (folder / program).symlink_to(shutil.which(program, path=PATH))
    (container,) = patch[0]["machine"]["pods"][0]["spec"]["containers"]
    assert not re.search(r"\$[$(]", container["command"][-1]), "the kubelet would expand that"
    pod = site.start("node", "env", f"PATH={folder}", *container["command"])
    assert pod.stdout.readline() == "marking the connections that arrive on eth1\n"
    return pod


def way_back(site, address):
    """The gateway that the reply to a new connection goes to."""
    before = {gateway: site.count(gateway, "replies") for gateway in ("outer", "private")}

    def used():
        return [name for name, count in before.items() if site.count(name, "replies") > count]

    call = site.start("client", *PYTHON, CALL, address)
    eventually(used)
    if used() == ["outer"]:
        assert call.communicate()[0] == f"{CLIENT}\n"
    return used()


def test_replies_leave_by_the_external_link(site, patch, tmp_path):
    add_rules(site, patch)
    start_static_pod(site, patch, tmp_path)
    assert [way_back(site, address) for address in (VIP, TO_POD, TO_HOST)] == [["outer"]] * 3
    assert "dev eth0" in site.run("node", f"ip route get {CLIENT} from {POD} iif cni0")


@pytest.mark.parametrize("address", [VIP, TO_POD])
def test_without_the_rules_they_do_not(site, patch, tmp_path, address):
    start_static_pod(site, patch, tmp_path)
    assert way_back(site, address) == ["private"]


def test_the_marks_go_with_the_static_pod_and_only_the_vip_does_without(site, patch, tmp_path):
    add_rules(site, patch)
    crashed = start_static_pod(site, patch, tmp_path)
    crashed.kill()
    pod = start_static_pod(site, patch, tmp_path)
    assert site.run("node", "nft list ruleset").count("iifname") == 1

    pod.terminate()

    assert pod.wait() == 0
    assert (way_back(site, VIP), way_back(site, TO_POD)) == (["outer"], ["private"])
