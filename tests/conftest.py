import os

import pytest
from hypothesis import settings

from cluster.clients.toolbox import search_path
from tests.support import Project

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["PATH"] = search_path()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
