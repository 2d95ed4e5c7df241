from cluster.operations.live import LiveCluster
from cluster.operations.recipes.upgrade import plan_upgrade
from tests.edits.table import DEADLINES_OF_AN_UPGRADE


def test_an_upgrade_hands_each_time_out_to_its_wait(build, carry_out, monkeypatch):
    wanted = {key: 1000 + index for index, key in enumerate(DEADLINES_OF_AN_UPGRADE)}
    world = build({key.replace(".", "/"): f"{seconds}s" for key, seconds in wanted.items()})
    world.project.pin({"talos": "v1.12.7"})
    given, really_wait = {}, LiveCluster.wait

    def wait(cluster, awaited, check, seconds, *more, **options):
        given[awaited] = seconds
        really_wait(cluster, awaited, check, seconds, *more, **options)

    monkeypatch.setattr(LiveCluster, "wait", wait)
    carry_out(world, plan_upgrade, ("worker-1",), ())
    assert {key: given[awaited] for key, awaited in DEADLINES_OF_AN_UPGRADE.items()} == wanted
