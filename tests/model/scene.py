"""A site with its project, and what can happen to them. Each step is a line of text."""

import contextlib
import copy
import pickle
import shlex
import shutil
import traceback
from collections import Counter
from pathlib import Path

from tests.model import adapter, happenings
from tests.model.project import Project, address, usual_settings
from tests.model.site import talos
from tests.model.site.world import Killed, World
from tests.model.witness import Broken, Run

SITES = {
    "three": (("cp1", "cp2", "cp3", "w1"), address(10)),
    "lone": (("cp1", "w1"), None),
    "unbuilt": (("cp1", "cp2", "cp3"), address(10)),
}
"""The nodes and the VIP of each."""

_BACKUPS = Path(".backups")


class Stage:
    """The product, in a folder of its own. It builds each site once, and hands out copies."""

    def __init__(self, product):
        self.product, self.counts, self.written = product, Counter(), {}
        self._built = {}

    def scene(self, site):
        shutil.rmtree(_BACKUPS, ignore_errors=True)
        if site not in self._built:
            self._built[site] = self._build(site)
        pickled, files = self._built[site]
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        world, project, history = pickle.loads(pickled[0]), *copy.deepcopy(pickled[1:2]), pickled[2]
        world.stack.history = list(history)
        return Scene(self, world, project)

    def _build(self, site):
        names, vip = SITES[site]
        world = World(schematics={adapter.SCHEMATIC[:12]: adapter.SCHEMATIC})
        scene = Scene(self, world, Project({name: usual_settings(name) for name in names}, vip))
        if site != "unbuilt":
            for line in ("just up --yes", *(f"claim {name}" for name in names), "just backup"):
                run = scene.play(line)
                assert not (run and run.status), str(run.terminal)
        # A checkpoint never changes, so the copies can share them.
        history, world.stack.history = world.stack.history, []
        files = {path: path.read_bytes() for path in _BACKUPS.glob("*/backup-*")}
        return (pickle.dumps(world), scene.project, history), files


@contextlib.contextmanager
def staged(folder):
    (folder / "config").mkdir(exist_ok=True)
    with contextlib.chdir(folder), adapter.Adapter().installed() as product:
        yield Stage(product)


class Scene:
    def __init__(self, stage, world, project):
        self.stage, self.world, self.project = stage, world, project
        self.first_state = world.stack.state
        self.backed_up = str(world.etcds and world.etcds[0].ca)
        """Text that holds the CA of the cluster that was last backed up."""
        self.log = []
        """The lines that were played, and the runs of the commands among them."""
        self.undoings = []
        """For each edit that the product may refuse, a function that takes it back."""
        self.left_behind = set()
        """The VMs that a plan has told the user to delete before their host returns."""

    def play(self, line):
        """A command may end in `| kill N`, `| interrupt N`, `| no` or `| meanwhile LINE`."""
        self.log.append(line)
        first, *twists = line.split(" | ")
        verb, *words = shlex.split(first) if "'" in first else first.split()
        if verb == "just":
            return self._just(words, dict(twist.partition(" ")[::2] for twist in twists))
        self.stage.counts[verb] += 1
        happenings.happen(self, verb, words)
        talos.reconcile(self.world)
        return None

    def backups(self):
        return sorted(_BACKUPS.glob("*/backup-*"), key=lambda file: file.name.rpartition("-")[2])

    def _just(self, words, twists):
        if "FILE" in words:
            words[words.index("FILE")] = str((self.backups() or ["none"])[-1])
        run = self.world.witness = Run(self.world, words, declines="no" in twists)
        if kill := twists.get("kill"):
            run.kill_at = int(kill) if kill.isdecimal() else kill
        if "interrupt" in twists:
            run.interrupt_at = int(twists["interrupt"])
        if "meanwhile" in twists:
            run.meanwhile = lambda: self.play(twists["meanwhile"])
        self.log.append(run)
        self._write_files()
        try:
            run.status = self.stage.product.just(run, words)
        except Killed:
            self.stage.counts["(killed)"] += 1
        except Exception as error:
            raise Broken("no traceback", "".join(traceback.format_exception(error)[-8:])) from None
        finally:
            self.world.witness = None
        self.stage.counts[f"just {words[0]}{' (did not end well)' * (run.status != 0)}"] += 1
        if any("/backup-" in what for what in run.writes):
            self.backed_up = str(self.world.stack.state.resources)
        happenings.clean_up_after(self, run)
        self.world.wait(1)
        return run

    def _write_files(self):
        for path, text in self.project.files(adapter.EXTENSIONS).items():
            if self.stage.written.get(path) != text:
                path.write_text(text)
                self.stage.written[path] = text

    def transcript(self):
        def shown(entry):
            if isinstance(entry, str):
                return f"$ {entry}"
            writes = "; ".join(entry.writes)
            return f"{str(entry.terminal).strip()}\n[status {entry.status}; writes: {writes}]"

        return "\n".join(map(shown, self.log))
