import pytest

from tests.model.scene import staged


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with staged(tmp_path_factory.mktemp("model")) as ready:
        yield ready
