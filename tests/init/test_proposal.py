from collections import Counter
from ipaddress import IPv4Address, IPv4Network

from hypothesis import given
from hypothesis import strategies as st

from cluster.operations.init.proposal import Proposal, Storages, Subnet, config_text, spread

GIB = 1024


@given(
    st.lists(st.integers(0, 256 * GIB), min_size=1, max_size=7),
    st.integers(1, 5),
    st.integers(0, 9),
)
def test_each_pool_is_spread_as_evenly_as_can_be(free, control_planes, workers):
    hosts = {f"pve{number}": mib for number, mib in enumerate(free)}
    for pool in spread(hosts, control_planes, workers, most_cores=8):
        counts = [Counter(pool.hosts)[host] for host in hosts]
        assert max(counts) - min(counts) <= 1


def test_a_small_host_gets_small_workers():
    _, workers = spread({"pve": 15 * GIB}, 1, 2, most_cores=2)
    assert (workers.cores, workers.memory_gib) == (2, 4)


def test_names_that_yaml_would_misread_stay_text(project):
    addresses = [IPv4Address(f"10.0.0.{number}") for number in (1, 10, 11)]
    subnet = Subnet("vnet", "on", 7, IPv4Network("10.0.0.0/24"), addresses[0], addresses[:1])
    pools = spread({"null": 64 * GIB}, 1, 0, most_cores=8)
    proposal = Proposal(
        "null", Storages("no", "Null", False), subnet, addresses[1], *pools, [(100, addresses[2])]
    )
    project.config_file.write_text(config_text(proposal, "https://[fd00::1]:8006", False, "s"))
    spec = project.spec()
    proxmox = spec.config.proxmox
    assert (spec.config.name, spec.members[0].settings.host) == ("null", "null")
    assert (proxmox.iso_storage, proxmox.network.cluster.vnet) == ("Null", "on")
    assert (proxmox.tls_verify, proxmox.network.cluster.vlan) == (False, 7)
