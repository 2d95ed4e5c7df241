"""An ingress host's settings and bundle, and the programs that judge them."""

import os
import shutil
import subprocess
from ipaddress import IPv4Network

import pytest

from cluster.render.ingress_bundle import MODES, Account, bundle
from cluster.spec.addons.haproxy import Haproxy

HOST, ROUTER = "192.0.2.10", "192.0.2.1"
PODS = IPv4Network("10.244.0.0/16")
SETTINGS = {
    "address": HOST,
    "bgp": {"asn": 64513, "peers": {"router": {"address": ROUTER, "asn": 64520}}},
}
ACCOUNT = Account("prod", "https://192.0.2.20:6443", "no certificate", "planted-token")
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def write_bundle(folder, haproxy=None, account=ACCOUNT, **changes):
    haproxy = haproxy or Haproxy.model_validate(SETTINGS | changes)
    folder.mkdir(exist_ok=True)
    for name, text in bundle(haproxy, PODS, account).items():
        (folder / name).write_text(text)
        (folder / name).chmod(MODES[name])
    return folder


def run(*command, check=True, **variables):
    environment = {"PATH": PATH} | variables
    options = {"capture_output": True, "text": True, "timeout": 60, "env": environment}
    result = subprocess.run(list(map(str, command)), **options)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def needs(*programs, namespaces=False):
    """Skip with the reason, except in CI, which must run these tests."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    for program in (*programs, *(("unshare", "nsenter") if namespaces else ())):
        if not shutil.which(program, path=PATH):
            give_up(f"{program} is not installed; Debian has it in bird2, iproute2 or util-linux")
    if namespaces and (refusal := run("unshare", "-rnm", "true", check=False).stderr):
        give_up(f"this machine gives no namespaces: {refusal.strip()}")
