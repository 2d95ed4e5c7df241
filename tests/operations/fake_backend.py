"""A state backend in memory, as far as the lock uses one."""

from dataclasses import replace

from cluster.clients.backend import ListedStack, NoSuchStack
from cluster.spec.problems import Failed

ADA = "ada@desk (just restart, pid 7)"


def add_marker(backend, renewed, stack="prod"):
    name = f"{stack}.lock.restart.ada.desk.7.abcdef60000000"
    backend.listed[name] = ListedStack(name, updated=renewed)
    return name


def adas_lease(renewed):
    spec = {"holderIdentity": ADA, "renewTime": renewed.isoformat()}
    return {"metadata": {"resourceVersion": "7"}, "spec": spec}


class FakeBackend:
    def __init__(self):
        self.listed = {"prod": ListedStack("prod", is_selected=True)}
        self.pulumis, self.is_down = [], False

    def stacks(self):
        return list(self.listed.values())

    def own_name(self, _stacks):
        return "prod"

    def create(self, name):
        self._answer()
        self.listed[name] = ListedStack(name)

    def touch(self, name, time):
        self._answer(name)
        self.listed[name] = replace(self.listed[name], updated=time)

    def remove(self, name):
        self._answer(name)
        del self.listed[name]

    def cancel(self, name):
        self._answer(name)
        if name == "prod":
            self.pulumis = []

    def updaters(self, _name):
        return self.pulumis

    def _answer(self, name=None):
        if self.is_down:
            raise Failed("the bucket does not answer")
        if name and name not in self.listed:
            raise NoSuchStack(f"no stack named '{name}' found")
