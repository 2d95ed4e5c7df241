"""The parts of the simulated Talos that need no server."""

import dataclasses
import subprocess
import sys
from ipaddress import IPv4Interface
from pathlib import Path

import pytest
import yaml
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from cluster.sandbox.talos import api_pb2
from cluster.sandbox.talos.changes import why_reboot
from cluster.sandbox.talos.config import MachineConfig
from cluster.sandbox.talos.network import network_of
from cluster.sandbox.talos.selectors import UnknownSelector, selects
from tests.sandbox.talos_site import VIP, address, document, mac, machine, vip_documents

ROOT = Path(__file__).parents[2]
SECOND_ADDRESS = document("LinkConfig", name="net0", addresses=[{"address": "198.51.100.7/24"}])


def config(*documents, **machine_section):
    main = {"version": "v1alpha1", "machine": {"type": "worker", **machine_section}}
    return MachineConfig(yaml.safe_dump_all([main, *documents]))


def network(*documents, **machine_section):
    return network_of(machine("vm", 7), "nocloud", config(*documents, **machine_section))


def test_the_generated_code_matches_the_proto(tmp_path):
    def without_json_names(messages):
        for message in messages:
            without_json_names(message.nested_type)
            for field in message.field:
                field.ClearField("json_name")

    compiled = tmp_path / "api.pb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"-o{compiled}"]
    subprocess.run([*protoc, "cluster/sandbox/talos/api.proto"], cwd=ROOT, check=True)
    fresh = FileDescriptorSet.FromString(compiled.read_bytes()).file[0]
    without_json_names(fresh.message_type)
    assert fresh == FileDescriptorProto.FromString(api_pb2.DESCRIPTOR.serialized_pb)


def test_a_matching_alias_configures_its_link_beside_cloud_init():
    result = network(*vip_documents(mac(7).lower()), SECOND_ADDRESS)
    assert (result.addresses, result.vips) == ([address(7), "198.51.100.7"], {VIP})
    assert result.address_within(["0.0.0.0/0", "!192.0.2.0/24"]) == "198.51.100.7"
    assert result.address_within(["10.0.0.0/8"]) is None


@pytest.mark.parametrize("documents", [vip_documents(mac(7)), vip_documents(mac(8).lower()), []])
def test_an_upper_case_mac_or_a_missing_link_configures_nothing(documents):
    result = network(*documents, SECOND_ADDRESS)
    assert (result.addresses, result.vips) == ([address(7)], set())
    assert "LinkConfig net0: no such link" in result.ignored


def test_each_family_has_its_address_and_a_link_local_one_never_counts():
    addresses = [{"address": each} for each in ("2001:db8::7/64", "169.254.0.7/32")]
    result = network(document("LinkConfig", name="eth0", addresses=addresses))
    assert result.addresses == [address(7), "2001:db8::7"]
    assert [result.address_within([], family) for family in (4, 6)] == result.addresses


@pytest.mark.parametrize(
    ("kinds", "leased"),
    [((), True), (("LinkConfig",), False), (("LinkConfig", "DHCPv4Config"), True)],
)
def test_any_link_document_ends_default_dhcp(kinds, leased):
    vm = machine("vm", 7)
    nic = dataclasses.replace(vm.nics[0], lease=IPv4Interface("198.51.100.9/24"))
    documents = (document(kind, name="ens18") for kind in kinds)
    result = network_of(dataclasses.replace(vm, nics=(nic,)), "metal", config(*documents))
    assert result.addresses == ["198.51.100.9"] * leased


def test_legacy_interfaces_still_work():
    interface = {"interface": "eth0", "addresses": ["198.51.100.7/24"], "vip": {"ip": VIP}}
    result = network(network={"interfaces": [interface]})
    assert (result.addresses[-1], result.vips) == ("198.51.100.7", {VIP})


def test_a_static_hostname_beats_cloud_init_which_beats_a_generated_one():
    assert network(document("HostnameConfig", hostname="cp-1.lab")).hostname == "cp-1"
    assert network(document("HostnameConfig", auto="stable")).hostname == "vm"


@pytest.mark.parametrize(
    ("expression", "selected"),
    [
        ("true", True),
        ('glob("bc:24:*", mac(link.hardware_addr)) && link.driver == "virtio_net"', True),
        ('!(link.driver != "e1000") || false', False),
    ],
)
def test_link_selectors(expression, selected):
    assert selects(expression, mac(7)) is selected


def test_a_selector_beyond_the_simulation_is_not_guessed():
    with pytest.raises(UnknownSelector):
        selects('link.bus_path.startsWith("00")', mac(7))


@pytest.mark.parametrize(
    ("changed", "needs_reboot"),
    [
        (config(SECOND_ADDRESS, nodeLabels={"a": "b"}, kernel={"modules": [{"name": "x"}]}), False),
        (config(features={"kubePrism": {"enabled": True}}), False),
        (config(features={"diskQuotaSupport": True}), True),
        (config(files=[{"path": "/var/x"}]), True),
    ],
)
def test_which_changes_need_a_reboot(changed, needs_reboot):
    assert bool(why_reboot(config(), changed)) is needs_reboot
