import gc
import os

import pytest
from hypothesis import settings

from cluster.clients.toolbox import search_path
from tests.shortcuts import FRUGAL_GO, SHORTCUTS
from tests.shortcuts.replay import replay_from
from tests.support import Project, after_building, empty_site

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["PATH"] = search_path()
os.environ.update(FRUGAL_GO)
# Or Python spends a tenth of the run on looking for garbage among the loaded modules.
gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _replays(tmp_path_factory):
    if SHORTCUTS:
        replay_from(tmp_path_factory.mktemp("replays"))


def pytest_collection_modifyitems(items):
    """The longest modules start first, or one of them would run alone at the end."""
    longest = ("test_operations.py", "test_repair.py", "test_reference.py", "test_growth.py")
    items.sort(
        key=lambda item: (item.path.parent.name != "end_to_end", item.path.name not in longest)
    )


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def built(project):
    """What is observed once the reference build stands."""
    return after_building(project.plan(empty_site()))
