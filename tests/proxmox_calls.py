"""Holds every call to a simulated Proxmox to the real API's schemas, whichever test caused it."""

import functools
from http import HTTPStatus

import pytest

from cluster.sandbox.calls import CallLog
from tests import proxmox_schema

_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_IMPLEMENTED)


def pytest_configure(config):
    meaning = "makes calls that Proxmox's schemas forbid, to see them refused"
    config.addinivalue_line("markers", f"bad_proxmox_calls: {meaning}")


class Calls:
    """Those that have not been checked yet. The simulators add to them from their threads."""

    def __init__(self):
        self._unchecked = []

    def add(self, method, path, params, status):
        self._unchecked.append((method, path, tuple(params.items()), status in _REFUSALS))

    def take_faults(self, but_refused=False):
        taken = {self._unchecked.pop() for _ in range(len(self._unchecked))}
        judged = (call for *call, refused in taken if not (refused and but_refused))
        return sorted({fault for call in judged for fault in _faults(*call)})


@functools.cache
def _faults(method, path, params):
    return proxmox_schema.faults(method, path, dict(params))


@pytest.fixture(scope="session", autouse=True)
def proxmox_calls():
    calls, log = Calls(), CallLog.call

    def log_and_keep(self, api, method, path, params, *others, **details):
        if api == "proxmox":
            calls.add(method, path, params, details["status"])
        log(self, api, method, path, params, *others, **details)

    with pytest.MonkeyPatch.context() as patch:
        if not proxmox_schema.ABSENT:
            patch.setattr(CallLog, "call", log_and_keep)
        yield calls


@pytest.fixture(autouse=True)
def _proxmox_calls_fit_the_schemas(request, proxmox_calls):
    yield
    on_purpose = request.node.get_closest_marker("bad_proxmox_calls") is not None
    if faults := proxmox_calls.take_faults(but_refused=on_purpose):
        pytest.fail("\n".join(["Proxmox would refuse:", *faults]), pytrace=False)
