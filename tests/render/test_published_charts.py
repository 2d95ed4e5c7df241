"""Our values in the charts as their makers publish them. It needs the internet."""

import os

import pytest
import yaml

from cluster.preflight.addon_charts import renderings
from cluster.render.addons import releases
from tests.support import ROOT, TOKENS

pytestmark = pytest.mark.skipif(
    not os.environ.get("PUBLISHED_CHARTS"), reason="downloads charts; set PUBLISHED_CHARTS=1"
)

PINS = yaml.safe_load((ROOT / "versions.yaml").read_text())
SWITCHES = {
    "calico": {"cni": "calico"},
    "metallb": {"addons/metallb/pool": "10.0.0.200-10.0.0.209"},
}


@pytest.mark.parametrize("addon", PINS["charts"])
def test_the_pinned_chart_renders_its_workloads(project, addon):
    project.edit(SWITCHES.get(addon, {f"addons/{addon}/enabled": True}))
    extensions = {name for image in PINS["images"].values() for name in image["extensions"]}
    plan = project.pin({"images/base/extensions": sorted(extensions)}).plan()
    charts = plan.spec.config.addons.by_chart()[addon].charts
    kinds = {
        each["kind"]
        for release in releases(plan, TOKENS)
        if (release.chart or "").endswith(charts)
        for each in renderings(plan, release)[0]
    }
    assert kinds & {"Deployment", "DaemonSet"}
