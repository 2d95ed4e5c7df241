"""How the stand-ins check keys and keep secrets, shown on the Proxmox SDK."""

import pytest

from cluster.sandbox.plugins import base_schema, base_values
from cluster.sandbox.plugins.base import UNKNOWN, changed_paths


def problem_paths(**inputs):
    args = base_schema.args_class("pulumi_proxmoxve", "VmLegacyArgs")
    return [path for path, _ in base_schema.problems({"nodeName": "pve1"} | inputs, args)]


@pytest.mark.parametrize(
    ("inputs", "path"),
    [
        ({"vm_id": 101}, "vm_id"),
        ({"disks": [{"interface": "scsi0", "import_from": "a"}]}, "disks[0].import_from"),
        ({"agent": {"waitForIp": {"off": True}}}, "agent.waitForIp.off"),
        ({"disks": [{"size": 8}]}, "disks[0].interface"),
        ({"cpu": {"cores": "two"}}, "cpu.cores"),
        ({"tags": "talos"}, "tags"),
    ],
)
def test_a_wrong_key_or_type_is_found_at_any_depth(inputs, path):
    assert problem_paths(**inputs) == [path]


def test_an_unknown_value_passes_the_check_and_counts_as_a_change():
    assert problem_paths(cpu=UNKNOWN, disks=[{"interface": "scsi0", "size": UNKNOWN}]) == []
    assert changed_paths({"a": [1, 2], "b": 1}, {"a": [1, UNKNOWN], "b": 1}) == ["a[1]"]


def test_secrets_are_wrapped_at_their_paths_and_nowhere_else():
    props = {"users": [{"name": "a", "key": "x"}], "data": {"tls.key": "y"}, "database": "z"}
    wire = base_values.encode(props, ["users[*].key", 'data["tls.key"]'])
    assert base_values.secret_paths(wire) == {"users[0].key", 'data["tls.key"]'}
    assert base_values.secret_paths(base_values.encode(props, ["data"])) == {"data"}
    assert base_values.decode(wire) == props
