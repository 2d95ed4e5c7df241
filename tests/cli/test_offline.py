"""The commands that need no site, run as users run them."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.shortcuts.warm import warm
from tests.support import GUEST_AGENT_SCHEMATIC, ROOT

pytestmark = pytest.mark.sandbox


def command(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "cluster.cli.main", *map(str, arguments)],
        cwd=folder,
        env=warm(dict(os.environ)),
        capture_output=True,
        text=True,
        check=False,
    )


def test_check_prints_the_plan():
    result = command(ROOT, "check", "--config", "config/config.yml")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["worker-3", "general", "pve3", "113", "10.0.0.23", "4", "16GiB", "100GiB"] in rows
    assert (result.returncode, result.stderr) == (0, "")


def test_check_reads_the_files_that_the_stack_names(project):
    project.edit({"name": "lab"})
    (project.folder / "Pulumi.lab.yaml").write_text("config: {'any:configFile': config.yml}")
    plan = json.loads(command(project.folder, "check", "--json").stdout)
    assert (plan["ok"], plan["name"], len(plan["nodes"])) == (True, "lab", 6)


def test_check_refuses_with_status_2_and_no_traceback(project):
    project.retype("bridge: vmbr0", "bridge: vmbr0, vlna: 7")
    result = command(project.folder, "check", "--config", "config.yml")
    assert result.returncode == 2
    assert result.stderr == (
        "1 problem; nothing was changed.\n\n"
        "config.yml:9: proxmox.network.cluster.vlna: unknown key.\n    Did you mean `vlan`?\n"
    )
    as_json = command(project.folder, "check", "--config", "config.yml", "--json")
    assert (as_json.returncode, json.loads(as_json.stdout)["problems"][0]["line"]) == (2, 9)


def test_check_names_a_missing_file(tmp_path):
    result = command(tmp_path, "check")
    assert (result.returncode, "config/config.yml: cannot be read" in result.stderr) == (2, True)


@pytest.mark.parametrize("talos", ["v1.12.6", "v1.13.9"])
def test_render_writes_configs_that_talos_accepts_strictly(project, talos):
    project.pin({"talos": talos})
    assert command(project.folder, "render", "--config", "config.yml", "out").returncode == 0
    out = project.folder / "out"
    assert sorted(file.stem for file in out.glob("values/*")) == [
        "cilium",
        "proxmox-ccm",
        "proxmox-csi",
    ]
    nodes = sorted(out.glob("nodes/*.yaml"))
    assert len(nodes) == 6
    for file in nodes:
        validate = ["talosctl", "validate", "--strict", "--mode", "cloud", "--config", file]
        subprocess.run(validate, check=True, capture_output=True)
        main, *others = yaml.safe_load_all(file.read_text())
        assert main["machine"]["install"]["image"].endswith(f"/{GUEST_AGENT_SCHEMATIC}:{talos}")
        assert [each["hostname"] for each in others if "hostname" in each] == [file.stem]


def test_token_needs_no_config_and_prints_a_script(tmp_path):
    result = command(tmp_path, "token")
    assert result.returncode == 0
    assert result.stdout.count("pveum user token add") == 3
    subprocess.run(["sh", "-n"], input=result.stdout, text=True, check=True)


def test_faults_are_refused_outside_the_sandbox(tmp_path):
    result = command(tmp_path, "fault", "host-off", "pve1")
    assert (result.returncode, "sandbox only" in result.stderr) == (2, True)
