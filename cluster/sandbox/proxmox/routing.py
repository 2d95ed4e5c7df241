"""How an API call is declared, found and handed its parameters."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from cluster.sandbox.proxmox import parameters
from cluster.sandbox.proxmox.access import Caller
from cluster.sandbox.proxmox.datacenter import Datacenter, Host
from cluster.sandbox.proxmox.errors import BadParameters, ProxmoxError
from cluster.sandbox.proxmox.parameters import Type
from cluster.sandbox.proxmox.tasks import Work
from cluster.sandbox.proxmox.vm import Vm

Json = dict[str, object]
VM_PATH = "/nodes/{node}/qemu/{vmid}"


@dataclass(frozen=True)
class Call:
    datacenter: Datacenter
    caller: Caller
    params: dict[str, str]
    """Validated, with those of the path."""

    def __getitem__(self, name: str) -> str:
        return self.params[name]

    def flag(self, name: str, default: bool = False) -> bool:
        return self.params[name] == "1" if name in self.params else default

    @property
    def host(self) -> Host:
        return self.datacenter.hosts[self["node"]]

    @property
    def vm(self) -> Vm:
        vm = self.datacenter.vms.get(int(self["vmid"]))
        if vm is None or vm.host != self["node"]:
            file = f"nodes/{self['node']}/qemu-server/{self['vmid']}.conf"
            raise ProxmoxError(f"Configuration file '{file}' does not exist")
        return vm

    def need_on_vm(self, *any_of: str) -> None:
        self.caller.need(f"/vms/{self['vmid']}", *any_of)

    def refuse_root_only(self, *names: str) -> None:
        for name in names:
            if self.params.get(name, "0") != "0" and not self.caller.is_root_login:
                raise BadParameters({name: "Only root may use this option."})

    def task(
        self, task_type: str, work: Work, subject: str | None = None, at_least: float = 0.0
    ) -> str:
        subject = self["vmid"] if subject is None else subject
        tasks = self.datacenter.tasks
        return tasks.start(self["node"], task_type, subject, self.caller.id, work, at_least)


@dataclass(frozen=True)
class Answer:
    """A result with attributes that the API puts beside `data`."""

    data: object
    attributes: Json


Handler = Callable[[Call], object]


@dataclass(frozen=True)
class Route:
    method: str
    pattern: re.Pattern[str]
    required: Mapping[str, Type]
    optional: Mapping[str, Type]
    handler: Handler
    since: int
    """The first major version that has it."""

    def match(self, method: str, raw_path: str) -> dict[str, str] | None:
        """The parameters in the path, if the call is this one."""
        found = self.pattern.fullmatch(raw_path.rstrip("/")) if method == self.method else None
        return {k: unquote(v) for k, v in found.groupdict().items()} if found else None

    def run(self, datacenter: Datacenter, caller: Caller, given: Mapping[str, str]) -> object:
        params = parameters.validate(given, self.required, self.optional)
        return self.handler(Call(datacenter, caller, params))


class Routes(list[Route]):
    def on(
        self,
        call: str,
        required: Mapping[str, Type] | None = None,
        optional: Mapping[str, Type] | None = None,
        since: int = 0,
    ) -> Callable[[Handler], Handler]:
        """Declare a handler for a call such as `GET /nodes/{node}/status`."""
        method, template = call.split()
        # Only a volume's name may hold a slash.
        source = re.sub(
            r"{(\w+)}", r"(?P<\1>[^/]+)", template.replace("{volume}", "(?P<volume>.+)")
        )
        pattern = re.compile(source)
        in_path: dict[str, Type] = {
            name: parameters.vmid if name == "vmid" else parameters.text
            for name in pattern.groupindex
        }

        def declare(handler: Handler) -> Handler:
            needed = {**in_path, **(required or {})}
            self.append(Route(method, pattern, needed, optional or {}, handler, since))
            return handler

        return declare
