"""Every client gets `timeouts.query`, and asks again after a missed deadline."""

import subprocess

import pytest
import requests

from cluster.clients import talosctl
from cluster.clients.deadlines import Late
from cluster.clients.proxmox import Unreachable
from cluster.observe.proxmox import connect
from cluster.operations.actions import pulumi
from cluster.operations.live import live_cluster
from cluster.preflight import prepare
from cluster.spec.tokens import PROXMOX_TOKEN
from tests.edits.table import DEADLINES_OF_A_QUERY
from tests.support import TOKENS

TOKEN = TOKENS[PROXMOX_TOKEN]


@pytest.fixture
def missed(monkeypatch):
    """No program runs and no request leaves. Each misses its deadline, which is listed here."""
    deadlines = []

    def run(command, timeout, **_):
        deadlines.append(timeout)
        raise subprocess.TimeoutExpired(command, timeout)

    def send(_session, _request, timeout, **_):
        deadlines.append(timeout[1] if isinstance(timeout, tuple) else timeout)
        raise requests.ReadTimeout

    monkeypatch.setattr(talosctl, "find_tool", str)
    monkeypatch.setattr(talosctl.subprocess, "run", run)
    monkeypatch.setattr(requests.Session, "send", send)
    return deadlines


@pytest.fixture
def cluster(build):
    [key] = DEADLINES_OF_A_QUERY
    faked = build({key.replace(".", "/"): "77s"}).cluster()
    with live_cluster(faked.spec, TOKEN, faked.stack, faked.state) as opened:
        yield opened


QUERIES = {
    "talosctl": lambda cluster: cluster.dial_talos("10.0.0.11").boot_id(),
    "Kubernetes": lambda cluster: cluster.dial_kubernetes("https://10.0.0.11:6443").get("/"),
    "Proxmox": lambda cluster: cluster.proxmox.get("version"),
}


@pytest.mark.parametrize("client", DEADLINES_OF_A_QUERY["timeouts.query"])
def test_a_query_gets_the_deadline_and_a_second_attempt(cluster, missed, client):
    with pytest.raises(Late):
        QUERIES[client](cluster)
    assert missed == [77, 77]


def test_a_request_that_changes_something_is_never_sent_twice(cluster, missed):
    api = cluster.dial_kubernetes("https://10.0.0.11:6443")
    for change in (lambda: api.delete("/x"), lambda: cluster.proxmox.post("x")):
        with pytest.raises(Late):
            change()
    with pytest.raises(Late):
        cluster.dial_talos("10.0.0.11").leave_etcd()
    assert len(missed) == 3


def test_the_steps_of_a_run_get_the_deadline_too(cluster, missed, monkeypatch):
    with pulumi._environment(cluster.spec) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(Late), talosctl.talos_node("10.0.0.11", "") as node:
            node.version()
    assert missed == [77, 77]


def test_proxmoxs_hosts_are_called_twice_only_if_all_are_silent(build, missed):
    urls = ["https://pve1.example.net:8006", "https://pve2.example.net:8006"]
    spec = build({"proxmox/url": urls}).project.spec()
    with pytest.raises(Unreachable, match="none of"):
        connect(spec, TOKEN)
    assert missed == [10] * 4


def test_a_preview_gives_its_questions_the_deadline(cluster, missed):
    live, silent = prepare.ask_nodes(cluster.state, (), cluster.timeouts.query)
    assert (live, silent.keys(), set(missed)) == ({}, cluster.nodes.keys(), {77})
