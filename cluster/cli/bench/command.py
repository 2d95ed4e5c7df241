"""The command, which loads the sandbox only when it runs."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from cluster.cli import first_run, project
from cluster.cli.sandbox import PluginsOption
from cluster.clients.toolbox import search_path
from cluster.sandbox.plugin_home import PluginChoice


class Measure(StrEnum):
    PREVIEW = "preview"
    FIRST_UP = "first-up"
    GROWTH = "growth"
    LARGE_CONFIG = "large-config"


def bench(
    only: Annotated[list[Measure] | None, typer.Argument(help="By default, all.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs give each median.")] = 3,
    plugins: PluginsOption = PluginChoice.STAND_INS,
) -> None:
    """Measure the speed in the sandbox, against its targets. Takes about eight minutes."""
    from cluster.cli.bench.measures import Bench
    from cluster.sandbox.isolation import isolate

    first_run.ensure_tools()
    isolate()
    config, given = first_run.enter_project(None, None)
    _, versions = project.offline_files(config, given, None)
    os.environ["PATH"] = search_path()
    measures = Bench(versions, plugins, runs)
    print(f"{'Measure':<34}{'Result':>24}{'Ratio':>7}{'Target':>8}")
    for name in only or Measure:
        for each in getattr(measures, name.name.lower())():
            result = f"{each.value:.1f} / {each.against:.1f} {each.unit}"
            verdict = "" if each.ratio <= each.target else " missed"
            row = f"{each.measure:<34}{result:>24}{each.ratio:>7.2f}{each.target:>8g}{verdict}"
            print(row, flush=True)
