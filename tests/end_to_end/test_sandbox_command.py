"""`just sandbox`, from the outside."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from cluster.clients.waiting import NotYet, wait_for
from tests.support import ONE_NODE, ROOT

pytestmark = pytest.mark.sandbox

USERS_OWN = {
    "KUBECONFIG": "/users/kubeconfig",
    "PROXMOX_VE_API_TOKEN": "users@pve!own=secret",
    "PULUMI_ACCESS_TOKEN": "users",
    "no_proxy": "users",
}


def test_a_whole_script_runs_inside_and_reaches_nothing_of_the_users():
    script = (
        "pwd && env && pulumi stack ls && ls -A && just fault"
        " && ! helm repo add other https://elsewhere.invalid"
        " && grep -c elsewhere $SANDBOX_LOG && exit 7"
    )
    result = subprocess.run(
        ["just", "sandbox", "--", "sh", "-c", script],
        cwd=ROOT,
        env=os.environ | USERS_OWN,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 7, result.stderr
    assert "Plugins: proxmoxve" in result.stderr
    assert ("host-off" in result.stdout, "Pulumi.prod.yaml" in result.stdout) == (True, False)
    assert [name for name, value in USERS_OWN.items() if f"{name}={value}" in result.stdout] == []
    assert f"HOME={Path.home()}\n" not in result.stdout
    assert not Path(result.stdout.splitlines()[0]).parent.exists()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_outlives_the_sandbox_however_it_ends(ending):
    detach = (
        "import os, time; os.setsid(); print(os.getpid(), os.getcwd(), flush=True); time.sleep(600)"
    )
    with subprocess.Popen(
        [ROOT / ".venv/bin/talos-proxmox", "sandbox", "--", "python", "-c", detach],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
    ) as sandbox:
        pid, folder = sandbox.stdout.readline().strip().split(" ", 1)
        straggler = psutil.Process(int(pid))
        sandbox.send_signal(ending)

    def all_is_gone():
        if Path(folder).parent.exists():
            raise NotYet("the folder is still there")

    wait_for("the janitor", all_is_gone, 60)
    assert not straggler.is_running() or straggler.status() == psutil.STATUS_ZOMBIE


def test_the_demo_ends_by_showing_ready_nodes(project):
    demo = ["just", "demo", "--config", project.edit(ONE_NODE).config_file]
    result = subprocess.run(demo, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    name, status, *_, zone = result.stdout.splitlines()[-1].split()
    assert (name, status, zone) == ("cp-1", "Ready", "pve1")
