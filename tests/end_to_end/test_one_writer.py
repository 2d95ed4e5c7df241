"""Two writers at one cluster: plain Pulumi, today's recipes, and those of the last release."""

import contextlib
import signal
import subprocess
import tempfile
import time

import psutil
import pytest

from tests.end_to_end.rehearsal import (
    QUICK,
    applied,
    calls_of,
    events,
    one_line,
    rehearsing,
    writes,
)
from tests.end_to_end.released import as_released
from tests.end_to_end.writers import another_writer
from tests.shortcuts.warm import cold
from tests.support import ONE_NODE, Project

pytestmark = pytest.mark.sandbox

PLAIN_UP = ("pulumi", "up", "--yes", "--skip-preview")
JUST_UP = ("just", "up", "--yes", "--skip-preview")
RESTART = ("just", "restart", "cp-1", "--yes")
DESTROY = ("just", "destroy", "--yes")


@contextlib.contextmanager
def paused(site, command, happened):
    """Run a command, and keep it still from the moment that `happened` holds for the new log."""
    start, inside = len(site.log()), {"cwd": site.box.project, "env": cold(site.box.environment)}
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **inside) as run,
    ):
        while not happened(site.log(start)) and run.poll() is None:
            time.sleep(0.05)
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        writers = [each for each in family if _is_writer(each)]
        for each in writers:
            each.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for each in writers:
                each.send_signal(signal.SIGCONT)
        status = run.wait()
        output.seek(0)
        assert status == 0, output.read()


def _is_writer(process):
    """Pulumi's engine, or the recipe `restart`."""
    with contextlib.suppress(psutil.Error):
        words = process.cmdline()
        return "restart" in words or (process.name() == "pulumi" and "up" in words)
    return False


def refusal(site, *command):
    return one_line(site.run(*command, status=2 if command[0] == "just" else None))


def elsewhere(site):
    return another_writer(site.box.project, cold(site.box.environment), host="desk")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project")).edit(ONE_NODE | QUICK)
    with rehearsing(project.config_file, project.versions_file) as site:
        with elsewhere(site), site.watching() as site.before_the_build:
            site.first_refusals = [refusal(site, *command) for command in (JUST_UP, PLAIN_UP)]
        site.up()
        yield site


def test_a_first_build_waits_for_another_machine(site):
    for output in site.first_refusals:
        assert "@desk (just restart" in output
    assert writes(site.before_the_build) == []


def test_a_recipe_keeps_every_writer_out_but_no_preview_or_report(site):
    with elsewhere(site) as writer, site.watching() as meanwhile:
        holder = f"@desk (just restart, pid {writer.pid})"
        for command in (PLAIN_UP, JUST_UP, RESTART, DESTROY):
            assert f"{holder} holds the cluster's lock" in refusal(site, *command)
        assert holder in one_line(site.run("just", "talos-health"))
        site.expect_no_changes()
    assert writes(meanwhile) + applied(meanwhile) + events(meanwhile, "boot") == []
    assert writer.returncode == 0


def test_no_recipe_starts_while_a_plain_up_has_an_edit_on_trial(site):
    site.edit({"talos/patches": [{"machine": {"sysctls": {"vm.swappiness": "10"}}}]})
    with (
        paused(site, PLAIN_UP, lambda log: ("cp-1", "try") in applied(log)),
        site.edited({"kubernetes": "v1.35.3"}, "versions.yaml"),
    ):
        refusal(site, "just", "talos-upgrade-k8s", "--yes")
        assert "(pulumi, pid " in refusal(site, *DESTROY)


def test_the_last_release_and_this_one_exclude_each_other(site):
    with elsewhere(site), as_released(site):
        assert "@desk (just restart" in refusal(site, *RESTART)

    today = site.box.environment
    with as_released(site), paused(site, RESTART, lambda log: calls_of(log, "EtcdSnapshot")):
        site.box.environment = today
        for command in (PLAIN_UP, JUST_UP):
            assert "holds the cluster's lock" in refusal(site, *command)
