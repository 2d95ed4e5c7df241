"""A folder of archives takes the place of the small charts."""

import subprocess

import pytest

from cluster.sandbox.charts import ChartRepositories, ChartSource
from cluster.sandbox.charts.real import describe, read_charts
from cluster.spec.problems import Refused
from tests.sandbox.talos_site import Site

MIRROR = "charts.example.net"


@pytest.fixture
def folder(tmp_path):
    source = tmp_path / "cilium"
    source.mkdir()
    (source / "Chart.yaml").write_text("{apiVersion: v2, name: cilium, version: 1.20.0}")
    (source / "values.yaml").write_text("from: the folder\n")
    subprocess.run(["helm", "package", source, "-d", tmp_path], check=True, capture_output=True)
    return tmp_path


@pytest.mark.sandbox
def test_both_protocols_serve_the_archive_and_other_charts_stay_small(folder, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        charts = ChartRepositories(site.log, [ChartSource(MIRROR)], read_charts(folder))
        site.serve(charts.app, MIRROR)

        def values(*chart):
            return site.run("helm", "show", "values", *chart).stdout

        repository = f"--repo=https://{MIRROR}"
        assert "the folder" in values("cilium", repository, "--version=1.20.0")
        assert "the folder" in values(f"oci://{MIRROR}/a/cilium", "--version=1.20.0")
        assert "speaker" in values("metallb", repository, "--version=0.16.1")
        # With no version, helm takes the newest, and the small chart has newer ones.
        assert "the folder" in values("cilium", repository)


def test_the_banner_names_what_is_real(folder):
    assert describe(read_charts(folder)) == "real cilium 1.20.0; any other is a stand-in"


def test_a_folder_without_a_sound_archive_is_refused(tmp_path):
    with pytest.raises(Refused, match="holds no chart archive"):
        read_charts(tmp_path / "missing")
    (tmp_path / "cilium-1.20.0.tgz").write_text("<html>")
    with pytest.raises(Refused, match=r"cilium-1.20.0.tgz is not a chart archive"):
        read_charts(tmp_path)
