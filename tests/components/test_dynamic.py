import threading

import pytest

from cluster.clients.waiting import NotYet
from cluster.components.dynamic import base
from cluster.components.dynamic.settings import SettingsProvider
from cluster.spec.problems import Failed


def test_waits_that_queued_behind_a_failure_do_not_sit_out_their_deadline(monkeypatch):
    monkeypatch.setattr(base, "_run_has_failed", threading.Event())
    monkeypatch.setattr(base, "_LAST_LOOK_SECONDS", 0)

    def never():
        raise NotYet("it is down")

    with pytest.raises(Failed, match="cp-1"):
        base.wait_in_turn("cp-1", never, 0)
    with pytest.raises(Failed, match="after 0 s waiting for cp-2"):
        base.wait_in_turn("cp-2", never, 2)


def test_settings_differ_by_their_config_but_not_by_credentials_or_deadlines():
    provider = SettingsProvider()
    inputs = {
        "node": "a",
        "software": {},
        "config": "secret",
        "talosconfig": "old",
        "boot_seconds": 1,
    }
    outputs = provider.outputs(inputs)
    assert "secret" not in str(outputs)
    assert not provider.diff(
        "", outputs, inputs | {"talosconfig": "new", "boot_seconds": 2}
    ).changes
    assert provider.diff("", outputs, inputs | {"config": "other"}).changes
