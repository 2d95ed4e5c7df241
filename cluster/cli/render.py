"""`render`: write what the nodes and Helm would get."""

from pathlib import Path
from typing import Annotated

import typer

from cluster.cli import project
from cluster.cli.check import show_warnings
from cluster.clients.private import write_private
from cluster.plan.observed import Observed
from cluster.preflight import prepare
from cluster.preflight.addon_charts import with_inline_addons
from cluster.preflight.machine_configs import MachineConfigs
from cluster.render.addons import releases
from cluster.spec.freeform import to_yaml
from cluster.spec.tokens import THROWAWAY_TOKENS


def render(
    folder: Annotated[
        Path, typer.Argument(help="Where to write `nodes/`, `values/` and `manifests/`.")
    ],
    config: project.ConfigOption = None,
    versions: project.VersionsOption = None,
    stack: project.StackOption = None,
) -> None:
    """Write whole machine configs, with throwaway secrets, and the Helm values."""
    plan = prepare.checked_plan(project.load_offline(config, versions, stack), Observed())
    plan = with_inline_addons(plan, THROWAWAY_TOKENS)
    configs = MachineConfigs(plan)
    files = {f"nodes/{node.name}.yaml": configs.render(node) for node in plan.nodes}
    for release in releases(plan, THROWAWAY_TOKENS):
        if release.chart:
            files[f"values/{release.name}.yaml"] = to_yaml(release.values)
        if objects := (*release.prerequisites, *release.manifests):
            files[f"manifests/{release.name}.yaml"] = to_yaml(*objects)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_private(folder / name, text)
        print(folder / name)
    show_warnings(plan)
