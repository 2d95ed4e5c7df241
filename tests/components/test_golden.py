"""What users' states and nodes hold. `UPDATE_GOLDEN=1 just test` rewrites the files.

A changed URN replaces that resource in every stack, and a changed config is sent to every node.
"""

import re
from pathlib import Path

import pytest
import yaml

from cluster.preflight.machine_configs import MachineConfigs
from cluster.render.addons import releases
from cluster.spec.freeform import to_yaml
from tests.components.recording import declare
from tests.support import TOKENS, empty_site, expect_golden, node_of

GOLDEN = Path(__file__).parent / "golden"
SECRET = re.compile(r"^( *(?:crt|key|token|id|secret|\w+Secret)): \S+$", re.MULTILINE)


@pytest.fixture
def plan(project):
    return project.plan(empty_site())


def test_resource_identities(plan):
    urns = (each.urn.split("::", 2)[2] for each in declare(plan).resources.values())
    expect_golden(GOLDEN / "urns.txt", "".join(f"{urn}\n" for urn in sorted(urns)))


@pytest.mark.parametrize("name", ["cp-1", "worker-1"])
def test_machine_configs(plan, name):
    expect_golden(
        GOLDEN / f"{name}.yaml",
        SECRET.sub(r"\1: redacted", MachineConfigs(plan).render(node_of(plan, name))),
    )


def test_reordered_nodes_and_comments_change_nothing(project, built):
    before = declare(project.plan(built))
    config = yaml.safe_load(project.config_file.read_text())
    for pool in (config["controlplane"], config["workers"]["general"]):
        pool["nodes"] = dict(reversed(pool["nodes"].items()))
    project.config_file.write_text("# A comment.\n" + yaml.safe_dump(config, sort_keys=False))
    after = declare(project.plan(built))
    assert {each.urn: each.inputs for each in after.resources.values()} == {
        each.urn: each.inputs for each in before.resources.values()
    }


def test_vm_inputs(plan):
    expect_golden(GOLDEN / "vm.yaml", yaml.safe_dump(declare(plan)["cp-1-vm"].inputs))


def test_helm_values(plan):
    expect_golden(
        GOLDEN / "values.yaml", to_yaml({each.name: each.values for each in releases(plan, TOKENS)})
    )
