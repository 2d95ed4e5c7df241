from dataclasses import replace

import pytest

from cluster.operations.deploy import check_destroyable
from cluster.spec.problems import Refused
from tests.support import after_building, empty_site, with_guest


@pytest.fixture
def built(project):
    return after_building(project.plan(empty_site()))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"tags": frozenset()}, "someone else's"),
        ({"status": "unknown"}, "pve1 is offline"),
        ({"host": "pve2"}, "pulumi refresh"),
    ],
)
def test_a_destroy_that_would_harm_or_stop_halfway_is_refused(built, change, said):
    check_destroyable(with_guest(built, 101, status="stopped"))
    with pytest.raises(Refused, match=said):
        check_destroyable(with_guest(built, 101, **change))


def test_a_vm_that_the_state_lacks_is_not_left_behind(built):
    built.stack.nodes["cp-1"] = replace(built.stack.nodes["cp-1"], vm_host=None)
    with pytest.raises(Refused, match="left behind"):
        check_destroyable(built)
