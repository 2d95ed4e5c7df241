import pytest

from cluster.cli.operating import runner
from cluster.clients import talosctl_releases
from cluster.operations.roller import Pace
from cluster.spec.versions import Version
from tests.operations.fake_backend import FakeBackend
from tests.operations.fakes import World


@pytest.fixture
def clients(monkeypatch):
    """The versions of the talosctl programs that can be found, in their order."""
    versions = ["v1.12.6"]
    monkeypatch.setattr(talosctl_releases, "_candidates", lambda _: (f"/{v}" for v in versions))
    monkeypatch.setattr(talosctl_releases, "client_version", lambda path: Version.parse(path[1:]))
    return versions


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    fake = FakeBackend()
    monkeypatch.setattr("cluster.operations.lock.Backend", lambda _: fake)
    return fake


@pytest.fixture
def build(project, authority, clients, monkeypatch):
    """Makes the reference cluster in memory, on Talos 1.12 unless told otherwise."""
    monkeypatch.chdir(project.folder)
    for name in ("HOME", "KUBECONFIG", "TALOSCONFIG"):
        monkeypatch.setenv(name, str(project.folder / f"own-{name}"))

    def make(edits=None, **pins):
        return World(project.edit(edits or {}).pin({"talos": "v1.12.6"} | pins), authority)

    return make


@pytest.fixture
def carry_out():
    """Runs a recipe as its command does, on a fresh view of the world."""

    def run(world, plan, *arguments, dry_run=False, yes=True, parallel=1, skip_longhorn=False):
        cluster, pace = world.cluster(), Pace(parallel, not skip_longhorn)
        runner(dry_run, yes).run(lambda: plan(cluster, *arguments, pace))

    return run
