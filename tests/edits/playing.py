"""Takes a round's edits there and back, and keeps what each row saw on the way."""

import contextlib
import os
import shutil
import time
from collections import defaultdict

from tests.edits.look import Look, keep_credentials
from tests.end_to_end.rehearsal import QUICK, events, one_line, rehearsing
from tests.support import ROOT, Project, edit_yaml

_CONTROL_PLANE = "10.0.0.11"
# A kubelet or an operator may act on an edit just after the run has ended.
_PATIENCE_SECONDS = 15


def project_of(cluster, folder):
    shutil.copytree(ROOT / "config/examples", folder / "examples", dirs_exist_ok=True)
    return Project(folder).edit(QUICK | cluster.config)


def playable(rows):
    """A real chart comes only in its own version."""
    return [row for row in rows if not (row.pins and os.environ.get("SANDBOX_CHARTS"))]


def make_edits(rows, config_file, versions_file):
    for row in rows:
        edit_yaml(config_file, row.edit)
        edit_yaml(versions_file, row.pins)


def expected(row):
    """What the row must see, step by step."""
    steps = {"at first": row.before, "edited": row.before if row.waits else row.after}
    if row.refusal:
        return steps | {"edited back": row.after, "refused": True}
    steps["edited back"] = row.after if row.waits or row.stays else row.before
    if row.waits:
        steps |= {"edited and restarted": row.after, "edited back and restarted": row.before}
    return steps


@contextlib.contextmanager
def built(cluster, folder):
    project = project_of(cluster, folder).edit(cluster.room)
    with rehearsing(project.config_file, project.versions_file) as rehearsal:
        project_of(cluster, rehearsal.box.project / "config")
        rehearsal.up()
        keep_credentials(rehearsal)
        yield rehearsal


class Play:
    def __init__(self, rehearsal, round_):
        self._rehearsal, self._rows = rehearsal, playable(round_.rows)
        self._seen, self._said = defaultdict(dict), ""
        self.disturbances = []
        """Reboots that `just up` caused, and what was still pending after `just restart`."""
        project = rehearsal.box.project
        files = {
            file: file.read_bytes()
            for file in (project / "config/config.yml", project / "versions.yaml")
        }
        self._look("at first")
        try:
            make_edits(self._rows, *files)
            self._deliver("edited")
        finally:
            for file, content in files.items():
                file.write_bytes(content)
        if any(row.refusal for row in self._rows):
            self._be_refused()
        else:
            self._deliver("edited back")

    def seen_by(self, row):
        return self._seen[id(row)]

    def _deliver(self, step):
        rehearsal = self._rehearsal
        with rehearsal.watching() as meanwhile:
            self._said = one_line(rehearsal.up())
        self.disturbances += [f"{step}: {name} halted" for name in events(meanwhile, "halt")]
        self._look(step)
        if any(row.waits for row in self._rows):
            rehearsal.run("just", "restart", "--yes")
            self._look(f"{step} and restarted")
        pending = Look(rehearsal, _CONTROL_PLANE).pending()
        self.disturbances += [f"{step}: {key} of {vm} is pending" for vm, key in sorted(pending)]

    def _be_refused(self):
        said = one_line(self._rehearsal.up(status=2))
        self._look("edited back")
        for row in self._rows:
            self.seen_by(row)["refused"] = row.refusal in said or said

    def _look(self, step):
        rows = [row for row in self._rows if step in expected(row)]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            look = Look(self._rehearsal, _CONTROL_PLANE, self._said)
            for row in rows:
                self.seen_by(row)[step] = _reading(row, look)
            rows = [row for row in rows if self.seen_by(row)[step] != expected(row)[step]]
            if not rows or time.monotonic() > deadline:
                return
            time.sleep(2)


def _reading(row, look):
    """What is missing from the site fails its own row, and no other."""
    try:
        return row.read(look)
    except (LookupError, ValueError, StopIteration, AssertionError, OSError) as error:
        return repr(error)
