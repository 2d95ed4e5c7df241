"""The disk writes by which a silent control plane is told from a dead one."""

import pytest

from tests.components import test_on_simulated_nodes

pytestmark = pytest.mark.sandbox

planes = test_on_simulated_nodes.planes


def test_a_control_plane_writes_to_its_disk_until_it_hangs(planes):
    planes.add("cp-1")
    planes.start_etcd()
    site = planes.site

    def growth():
        before, after = (site.on_loop(site.nodes.bytes_written, 11) for _ in range(2))
        return after - before

    assert growth() > 0
    site.fault("hang", "cp-1")
    assert growth() == 0
