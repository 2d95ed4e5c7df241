"""The simulated node is put through what a real one went through, and must answer the same."""

import dataclasses
import re
import subprocess
from ipaddress import IPv4Address

import pytest

from cluster.clients import talosctl as client
from cluster.clients.machine import Machine
from cluster.clients.waiting import NotYet
from cluster.observe import conditions
from tests.sandbox.talos_site import (
    Configs,
    Site,
    address,
    document,
    eventually,
    mac,
    machine,
    vip_documents,
)
from tests.sandbox.transcripts import answers, needs_transcripts, specs

pytestmark = [pytest.mark.sandbox, needs_transcripts]

CONFIGS = "get machineconfig --output json"
APPLY = "apply-config --file CONFIG --mode "
LIVE = {"machine__sysctls": {"vm.swappiness": "1"}}


@dataclasses.dataclass
class Rig:
    site: Site
    vm: object
    configs: Configs

    def config(self, gateway=1, **sections):
        number = self.vm.vmid
        link = document(
            "LinkConfig",
            name="net0",
            addresses=[{"address": f"{address(number)}/24"}],
            routes=[{"gateway": address(gateway)}],
        )
        documents = (*vip_documents(mac(number).lower()), link)
        return self.configs.make("controlplane", *documents, hostname="cp-1", **sections)

    def ask(self, command, config=""):
        arguments = command.replace("CONFIG", "/dev/stdin").split()
        return self.site.talosctl(self.vm, *arguments, stdin=config, check=False)

    def install(self):
        self.site.apply(self.vm, self.config(), "--insecure")
        eventually(lambda: not self.ask("service etcd").returncode)

    def agrees(self, transcript, command, index=0, config="", view=None):
        real, ours = answers(transcript, command)[index], self.ask(command, config)
        view = view or verdict
        assert (ours.returncode, view(ours)) == (real.returncode, view(real))

    def has_no_other_facts(self, transcript, command):
        """The simulator leaves resources and fields out, and makes none up."""
        real, ours = specs(answers(transcript, command)[0]), specs(self.ask(command))
        assert ours
        assert ours == {id_: {key: real[id_][key] for key in spec} for id_, spec in ours.items()}


@pytest.fixture
def rig(tmp_path, request):
    number = getattr(request, "param", 11)
    vm = machine("cp-1", number)
    nic = dataclasses.replace(vm.nics[0], cloud_init_gateway=IPv4Address(address(1)))
    with Site(tmp_path) as site:
        yield Rig(site, site.power_on(dataclasses.replace(vm, nics=(nic,))), Configs(site))


def verdict(answer):
    """What talosctl says, less diffs and the wrapping of errors, which differs by its version."""
    said = re.split(r"^--- a$", answer.stderr, flags=re.MULTILINE)[0]
    return " ".join(said.rpartition("rpc error: ")[2].split())


def server(answer):
    return re.findall(r"Tag: +(\S+)", answer.stdout.partition("Server:")[2])


def ids(answer):
    return sorted(specs(answer))


def service(answer):
    rows = re.findall(r"^(ID|STATE|HEALTH|EVENTS) +(.*?)(?: \(\w+ ago\))?$", answer.stdout, re.M)
    return dict(rows)


def gateways(answer):
    return [spec["gateway"] for spec in specs(answer).values() if spec["gateway"]]


def headings(answer):
    return re.split(r"  +", answer.stdout.splitlines()[0].strip())


def test_maintenance_mode(rig):
    rig.agrees(1, "version --insecure", view=server)
    for command in ("version --short", "service apid"):
        rig.agrees(1, command, view=lambda answer: "unknown authority" in answer.stderr)
    rig.has_no_other_facts(1, "get machinestatus -o json --insecure")
    first = "apply-config --insecure --mode auto --file tmp.yaml"
    (rig.site.folder / "tmp.yaml").write_text(rig.config())
    rig.agrees(6, first)


@pytest.mark.parametrize("rig", [21], indirect=True)
def test_a_configured_control_plane(rig):
    rig.install()
    rig.agrees(4, "version --insecure", view=server)
    rig.agrees(4, "version --short", view=server)
    rig.agrees(4, CONFIGS, view=ids)
    rig.agrees(4, "get machinestatus --output json", view=lambda a: specs(a)["machine"]["stage"])
    for kind in ("addresses", "routes", "hostname"):
        rig.has_no_other_facts(4, f"get {kind} --output json")
    needs_reboot = rig.config(machine__env={"FOO": "bar"})
    for index, config in enumerate([rig.config(), rig.config(gateway=254), needs_reboot]):
        rig.agrees(4, f"{APPLY}auto --dry-run", index, config)
    rig.agrees(4, f"{APPLY}no-reboot", config=needs_reboot)


@pytest.mark.parametrize("rig", [21], indirect=True)
def test_the_kernel_refuses_a_second_default_route(rig):
    rig.install()
    rig.agrees(5, f"{APPLY}no-reboot", config=rig.config(gateway=254))
    rig.agrees(5, "get routes --output json", view=gateways)
    assert "error adding route: netlink receive: file exists" in rig.ask("dmesg").stdout


def test_a_bootstrap_without_a_registry_is_accepted_and_lost_at_a_reboot(rig):
    rig.site.fault("no-etcd-image", "cp-1")
    rig.install()
    rig.agrees(6, "bootstrap")
    rig.agrees(6, f"{APPLY}staged", config=rig.config(**LIVE))
    rig.agrees(6, CONFIGS, view=ids)
    rig.agrees(6, "service etcd", -2, view=service)
    rig.site.power_off(rig.vm)
    rig.site.fault("heal", "cp-1")
    rig.site.power_on(rig.vm)
    rig.agrees(6, CONFIGS, -1, view=ids)
    rig.agrees(6, "service etcd", -1, view=service)

    rig.agrees(7, "bootstrap")
    rig.agrees(7, "service etcd", -1, view=service)
    rig.agrees(7, "etcd members", view=headings)
    rig.agrees(7, "etcd status", view=headings)
    rig.agrees(7, "bootstrap", -1)


def test_after_a_boot_only_a_commit_shows_a_persistent_config(rig):
    rig.install()
    rig.site.power_on(rig.vm)
    rig.agrees(9, CONFIGS, view=ids)
    rig.agrees(8, f"{APPLY}try --timeout=25s", config=rig.config(**LIVE))
    rig.agrees(9, CONFIGS, 1, view=ids)
    rig.agrees(8, f"{APPLY}no-reboot", config=rig.config(**LIVE))
    rig.agrees(8, CONFIGS, -1, view=ids)


@pytest.fixture
def replayed(monkeypatch):
    """Return a client of the product's that gets one real answer to whatever it asks."""

    def replayed(answer):
        result = subprocess.CompletedProcess([], *dataclasses.astuple(answer))
        monkeypatch.setattr(client.subprocess, "run", lambda *_, **__: result)
        return Machine(address(11), "talosconfig")

    return replayed


@pytest.mark.parametrize(
    ("transcript", "command", "said"),
    [(3, "service apid", "has not opened its API"), (6, "service etcd", "not got as far as etcd")],
)
def test_a_node_that_is_only_slow_is_not_blamed_on_the_network(replayed, transcript, command, said):
    with pytest.raises(NotYet, match=said):
        conditions.etcd_can_start(replayed(answers(transcript, command)[0]))


def test_a_closed_port_is_not_blamed_on_the_network(replayed):
    with pytest.raises(NotYet, match=r"has not opened port 50000.*reset the VM"):
        conditions.node_has_booted(replayed(answers(3, "service apid")[0]), "VM 101")
